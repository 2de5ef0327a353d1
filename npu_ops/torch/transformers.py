"""ATen's operators for transformers, and the words in which their pieces are matched."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from npu_ops.hardware.formats import FLOATS, Array
from npu_ops.networks import transformers
from npu_ops.networks.graph import Node, Role, Rule
from npu_ops.networks.patterns import Layer, Term
from npu_ops.networks.transformers import LayerCall
from npu_ops.operators.rotary import rotated

aten = torch.ops.aten

ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in FLOATS}
_ARITHMETIC: dict[object, str] = {
    **dict.fromkeys((aten.add.Tensor, aten.add.Scalar), "add"),
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), "mul"),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), "div"),
    aten.erf.default: "erf",
    aten.neg.default: "neg",
    aten.pow.Tensor_Scalar: "pow",
    aten.reciprocal.default: "reciprocal",
    aten.rsqrt.default: "rsqrt",
    aten.sigmoid.default: "sigmoid",
    aten.sqrt.default: "sqrt",
    aten.sub.Tensor: "sub",
    aten.tanh.default: "tanh",
}


def term_of(node: Node) -> Term | None:
    source: fx.Node = node.source
    match source.target, source.args, {**source.kwargs}:
        case aten.mean.dim, (fx.Node(name=x), [int(axis)], True), options if not options:
            return "mean", x, axis
        case aten._to_copy.default, (fx.Node(name=x),), {"dtype": dtype} if dtype in _DTYPES:
            is_plain = source.meta["val"].device.type == "cpu"
            return ("cast", x, _DTYPES[dtype]) if is_plain else None
        case target, arguments, options if target in _ARITHMETIC and not options:
            if all(_is_float(each) or type(each) in (int, float) for each in arguments):
                given = (x.name if isinstance(x, fx.Node) else float(x) for x in arguments)  # type: ignore[arg-type]
                return _ARITHMETIC[target], *given
        case aten.slice.Tensor, (fx.Node() as whole, int(axis), int(first), int(end)), _:
            half = _half(whole, axis, first, end)
            return (half, whole.name) if half else None
        case aten.cat.default, ([fx.Node(name=a), fx.Node(name=b)], int(axis)), _:
            return ("cat", a, b) if axis in (-1, source.meta["val"].ndim - 1) else None
    return None


def _is_float(argument: object) -> bool:
    value = argument.meta.get("val") if isinstance(argument, fx.Node) else None
    return isinstance(value, torch.Tensor) and value.dtype in _DTYPES


def _half(whole: fx.Node, axis: int, first: int, end: int) -> str | None:
    """Which half of the last axis a slice is, if either."""
    *leading, size = whole.meta["val"].shape
    if axis not in (-1, len(leading)) or not isinstance(size, int):
        return None
    halves = {(0, size / 2): "first half", (size / 2, size): "second half"}
    return halves.get((first, min(end, size)))


def _rotary(x: Array, cos: Any, sin: Any) -> LayerCall:
    for each in (cos, sin):
        fits = getattr(each, "dtype", None) == x.dtype and each.shape[-1:] == x.shape[-1:]
        if not fits or np.broadcast_shapes(each.shape, x.shape) != x.shape:
            raise ValueError("its sines or cosines differ from it in type or shape")
    return lambda _: [rotated(x, cos, sin)]


def _attention(
    q: Array,
    k: Array,
    v: Array,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Array | None = None,
    scale: float | None = None,
) -> LayerCall:
    if dropout_p:
        raise ValueError("it has dropout")
    options = {"is_causal": is_causal, "scale": scale, "enable_gqa": True}
    return transformers.attention(q, k, v, attn_mask, **options)


def _layer_norm(x: Array, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> LayerCall:
    return transformers.layer_norm(x, weight, bias, eps, len(shape))


_TURNED = "cat", ("neg", ("second half", "x")), ("first half", "x")
_ROTARY = "add", ("mul", "x", "cos"), ("mul", _TURNED, "sin")
LAYERS = (
    *transformers.LAYERS,
    Layer("rotary", Role.LAYER, _ROTARY, _rotary),
)

_CALLS: dict[object, Callable[..., LayerCall]] = {
    ATTENTION: _attention,
    aten._softmax.default: lambda x, dim, half_to_float: transformers.softmax(x, dim),
    aten.native_layer_norm.default: _layer_norm,
}
RULES = {op: Rule(Role.LAYER, make) for op, make in _CALLS.items()}
