"""ATen's operators for transformers, and the words in which their pieces are matched."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.nn import functional

from npu_ops.hardware.formats import F32, FLOATS, Array, DType
from npu_ops.networks import transformers
from npu_ops.networks.graph import Node, Role, Rule
from npu_ops.networks.patterns import Layer, Pattern, Term
from npu_ops.networks.transformers import LayerCall
from npu_ops.operators.language.rotary import as_long_as, rotate_and_store, rotated, store
from npu_ops.torch.cache_windows import Span

aten = torch.ops.aten

ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default

FLOAT_DTYPES = {getattr(torch, dtype.name): dtype for dtype in FLOATS}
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


def eager_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None,
    scale: float,
) -> tuple[Tensor]:
    """Attention that a model wrote out, in which a query that sees no key gives NaN."""
    k, v = (each.repeat_interleave(q.shape[1] // (k.shape[1] or 1), 1) for each in (k, v))
    scores = q @ k.mT * scale
    scores = scores if attn_mask is None else scores + attn_mask
    return (scores.softmax(-1) @ v,)


def cached_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    window: Tensor,
    first: int,
    span: Span | None,
    mask: Tensor | bool,
    scale: float | None,
    is_eager: bool,
) -> Tensor:
    """It writes k and v into two of the tensors in a cache's window, and attends to those.

    A `mask` that is no tensor says whether attention is causal.
    """
    span = span_of(k, span, mask)
    both = window[first : first + 2, :, :, : span.keys]
    both[:, :, :, span.first_new :][..., : k.shape[2], :] = torch.stack((k, v))
    added, is_causal = (None, mask) if isinstance(mask, bool) else (mask, False)
    if is_eager and scale is not None:
        return eager_attention(q, both[0], both[1], added, scale)[0]
    return functional.scaled_dot_product_attention(
        q, both[0], both[1], added, is_causal=is_causal, scale=scale, enable_gqa=True
    )


def span_of(new: Any, span: Span | None, mask: Any) -> Span:
    """With none given, the mask has an entry for each key, and the new ones are the last."""
    return span or Span(mask.shape[-1] - new.shape[2], mask.shape[-1])


def elastic_inputs(node: Any) -> tuple[tuple[str, int], ...]:
    """A longer window needs a new plan, but no new trace."""
    is_cached = node.target is cached_attention
    return ((node.args[3].name, -2), (node.args[6].name, -1)) if is_cached else ()


ATTENTIONS = ATTENTION, eager_attention


def term_of(node: Node) -> Term | None:
    source: fx.Node = node.source
    if source.target is cached_attention:
        return "cached attention", *(getattr(each, "name", each) for each in source.args)
    match source.target, source.args, {**source.kwargs}:
        case aten.mean.dim, (fx.Node(name=x), [int(axis)], True), options if not options:
            return "mean", x, axis
        case aten._to_copy.default, (fx.Node(name=x),), {"dtype": dtype} if dtype in FLOAT_DTYPES:
            is_plain = source.meta["val"].device.type == "cpu"
            return ("cast", x, FLOAT_DTYPES[dtype]) if is_plain else None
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
    return isinstance(value, torch.Tensor) and value.dtype in FLOAT_DTYPES


def _half(whole: fx.Node, axis: int, first: int, end: int) -> str | None:
    """Which half of the last axis a slice is, if either."""
    *leading, size = whole.meta["val"].shape
    if axis not in (-1, len(leading)) or not isinstance(size, int):
        return None
    halves = {(0, size / 2): "first half", (size / 2, size): "second half"}
    return halves.get((first, min(end, size)))


def _check_angles(x: Array, cos: Any, sin: Any, dtype: DType | None = None) -> None:
    if dtype is not None and dtype != x.dtype:
        raise ValueError(f"its input is {x.dtype}, and its result is not")
    for each in (cos, sin):
        fits = getattr(each, "dtype", None) == x.dtype and each.shape[-1:] == x.shape[-1:]
        if not fits or np.broadcast_shapes(each.shape, x.shape) != x.shape:
            raise ValueError("its sines or cosines differ from it in type or shape")


def _rotary(x: Array, cos: Any, sin: Any, dtype: DType | None = None) -> LayerCall:
    _check_angles(x, cos, sin, dtype)
    return lambda _: [rotated(x, cos, sin)]


def _cached_attention(
    x: Array,
    k: Array,
    v: Array,
    window: Array,
    first: int,
    span: Span | None,
    mask: Array | bool,
    scale: float | None,
    is_eager: bool,
    **angles: Any,
) -> LayerCall:
    """With the cosines and sines of rotary positions, the step that writes k turns it and q too."""
    for each in (x, k) if angles else ():
        _check_angles(each, **angles)
    added, is_causal = (None, mask) if isinstance(mask, bool) else (mask, False)

    def run(precision: str) -> Sequence[Array]:
        q, both, count = x, window[first : first + 2], k.shape[2]
        if span is None:
            assert added is not None
            both = as_long_as(both, added)
            rows = both[..., -count:, :]
        else:
            both = both[..., : span.keys, :]
            rows = both[..., span.first_new : span.first_new + count, :]
        if angles:
            q = rotate_and_store(rows, k, v, q, angles["cos"], angles["sin"])
        else:
            store(rows, k, v)
        return _attention(q, both[0], both[1], 0, is_causal, added, scale, is_eager)(precision)

    return run


def _attention(
    q: Array,
    k: Array,
    v: Array,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Array | None = None,
    scale: float | None = None,
    is_eager: bool = False,
) -> LayerCall:
    if dropout_p:
        raise ValueError("it has dropout")
    options = {"is_causal": is_causal, "scale": scale, "enable_gqa": True}
    return transformers.attention(q, k, v, attn_mask, blind_is_nan=is_eager, **options)


def _layer_norm(x: Array, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> LayerCall:
    return transformers.layer_norm(x, weight, bias, eps, len(shape))


def _turned(x: str) -> Pattern:
    """A 16-bit model may widen x first and narrow the sum, which is what the array does anyway."""

    def of(x: Pattern) -> Pattern:
        swapped = "cat", ("neg", ("second half", x)), ("first half", x)
        return "add", ("mul", x, "cos"), ("mul", swapped, "sin")

    return [("cast", of(("cast", x, F32)), "dtype"), of(x)]


_CACHED = "v", "window", "first", "span", "mask", "scale", "is_eager"
_TURNED_AND_CACHED = "cached attention", _turned("x"), _turned("k"), *_CACHED
LAYERS = (
    *transformers.LAYERS,
    Layer("rotary", Role.LAYER, _turned("x"), _rotary),
    Layer("attention", Role.LAYER, _TURNED_AND_CACHED, _cached_attention),
)

_CALLS: dict[object, Callable[..., LayerCall]] = {
    ATTENTION: _attention,
    eager_attention: partial(_attention, is_eager=True),
    cached_attention: _cached_attention,
    aten._softmax.default: lambda x, dim, half_to_float: transformers.softmax(x, dim),
    aten.native_layer_norm.default: _layer_norm,
}
RULES = {op: Rule(Role.LAYER, make) for op, make in _CALLS.items()}
