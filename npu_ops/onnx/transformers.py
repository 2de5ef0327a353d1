"""ONNX's operators for transformers, and the words in which their pieces are matched."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from npu_ops.hardware.formats import F16, FLOATS, Array
from npu_ops.networks import transformers
from npu_ops.networks.graph import Node, Role, Rule
from npu_ops.networks.patterns import Layer, Pattern, Term
from npu_ops.networks.transformers import LayerCall
from npu_ops.onnx.model import attributes_of

# Before it, Softmax takes all the axes from `axis` on as one, and that is 1 by default.
FIRST_OPSET_OF_ONE_AXIS = 13

_DTYPES = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in FLOATS}
_ARITHMETIC = {
    *("Add", "Div", "Erf", "MatMul", "Mul", "Pow", "Reciprocal", "Sigmoid", "Sqrt", "Sub", "Tanh")
}
# The values of Attention's other attributes that the array's attention stands for.
_PLAIN_ATTENTION: dict[str, Container[object]] = {
    "left_window_size": (-1,),
    "qk_matmul_output_mode": range(4),
    "right_window_size": (-1,),
    "softcap": (0,),
    "softmax_precision": _DTYPES,
}


def term_of(constants: Mapping[str, Array], opset: int, node: Node) -> Term | None:
    def argument(name: str) -> str | float:
        # A number with more axes than one could add axes to the result.
        value = constants.get(name)
        is_number = value is not None and value.shape in ((), (1,)) and value.dtype.kind in "fiV"
        return float(value.item()) if value is not None and is_number else name

    if node.operator in _ARITHMETIC:
        return (
            None if node.source.attribute else (node.operator.lower(), *map(argument, node.inputs))
        )
    if node.operator not in ("Cast", "ReduceMean", "Softmax") or not node.inputs:
        return None
    (x, *others), attributes = node.inputs, attributes_of(node.source)
    if node.operator == "Cast":
        return ("cast", x, _DTYPES[to]) if (to := attributes.get("to", 0)) in _DTYPES else None
    if node.operator == "Softmax":
        return "softmax", x, attributes.get("axis", -1 if opset >= FIRST_OPSET_OF_ONE_AXIS else 1)
    axes = np.ravel(constants.get(others[0], []) if others else attributes.get("axes", []))
    return ("mean", x, int(axes[0])) if len(axes) == 1 and attributes.get("keepdims", 1) else None


def _axes_from(x: Array, axis: int, stash_type: int) -> int:
    if stash_type != TensorProto.FLOAT:
        raise ValueError("its statistics are not float32")
    return x.ndim - range(x.ndim)[axis]


def _layer_norm(
    x: Array,
    scale: Any,
    bias: Any = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> LayerCall:
    return transformers.layer_norm(x, scale, bias, epsilon, _axes_from(x, axis, stash_type))


def _rms_norm(
    x: Array, scale: Any, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> LayerCall:
    if scale.dtype != x.dtype:
        raise ValueError(f"its input is {x.dtype}, and its result is not")
    return transformers.rms_norm(x, scale, epsilon, _axes_from(x, axis, stash_type))


def _attention(
    x: Array,
    k: Array,
    v: Array,
    axis: int,
    mask: Any = None,
    factor: Any = 1.0,
    divisor: Any = 1.0,
    q_factor: Any = 1.0,
    k_factor: Any = 1.0,
) -> LayerCall:
    """`k` is transposed already."""
    numbers = factor, divisor, q_factor, k_factor
    if not all(isinstance(each, float) for each in numbers) or not divisor:
        raise ValueError("its scale is not a number")
    if any(isinstance(each, float) for each in (k, v)):
        raise ValueError("its keys or values are one number")
    if min(x.ndim, k.ndim, v.ndim) < 2 or axis not in (-1, max(x.ndim, k.ndim) - 1):
        raise ValueError("its softmax is not along the keys")
    scale = factor * q_factor * k_factor / divisor
    return transformers.attention(x, k.mT, v, mask, scale=scale, blind_is_nan=True)


def _attention_operator(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *cache: Array | None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    **others: Any,
) -> LayerCall:
    if any(each is not None for each in cache):
        raise ValueError("it has a KV cache, whose every length would need a new plan")
    for name, value in others.items():
        if value not in _PLAIN_ATTENTION.get(name, ()):
            raise ValueError(f"its {name} is {value}")
    if q.dtype == F16:
        raise ValueError("the array rounds the weights to float16, which misses ONNX's tolerance")
    is_merged = q.ndim == k.ndim == v.ndim == 3 and q_num_heads > 0 and kv_num_heads > 0
    if is_merged:
        counts = q_num_heads, kv_num_heads, kv_num_heads
        q, k, v = (
            x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)
            for x, heads in zip((q, k, v), counts, strict=True)
        )
    if not q.ndim == k.ndim == v.ndim == 4 or (q.shape[0], k.shape[:3]) != (len(k), v.shape[:3]):
        raise ValueError("its queries, keys and values do not agree")
    if mask is not None and mask.shape[-1:] != k.shape[2:3]:
        raise ValueError("its mask has not one entry for each key")
    if scale is not None and scale <= 0:
        raise ValueError(f"its scale is {scale}")
    options = {"is_causal": bool(is_causal), "scale": scale, "enable_gqa": True}
    attend = transformers.attention(q, k, v, mask, **options)
    if not is_merged:
        return attend
    merged = len(q), q.shape[2], q_num_heads * v.shape[3]
    return lambda precision: [attend(precision)[0].swapaxes(1, 2).reshape(merged)]


def _optionally(operator: str, inner: Pattern, variable: str) -> Pattern:
    return [(operator, inner, variable), inner]


_SCORES = "matmul", _optionally("mul", "x", "q_factor"), _optionally("mul", "k", "k_factor")
_SCALED = [("div", _SCORES, "divisor"), _optionally("mul", _SCORES, "factor")]
_ATTENTION = "matmul", ("softmax", _optionally("add", _SCALED, "mask"), "axis"), "v"
_NUMBERS = "factor", "divisor", "q_factor", "k_factor"
LAYERS = *transformers.LAYERS, Layer("attention", Role.LAYER, _ATTENTION, _attention, _NUMBERS)

_CALLS: dict[str, Callable[..., LayerCall]] = {
    "Attention": _attention_operator,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "Softmax": transformers.softmax,
}
RULES = {op: Rule(Role.LAYER, make) for op, make in _CALLS.items()}
