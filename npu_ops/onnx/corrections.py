"""Right versions of the operators that ONNX's evaluator gets wrong, pooling aside.

Each function has its node, the node's inputs and the attributes that the node sets.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto
from onnx.reference.ops import load_op

from npu_ops.hardware.formats import Array

Correction = Callable[..., Array]

_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")


def corrections_for(opset: int) -> dict[str, Correction]:
    corrections: dict[str, Correction] = {"ConvTranspose": _transposed_convolution}
    if opset < 7:
        corrections |= dict.fromkeys(_BROADCASTING, _broadcasting_at_axis) | {"PRelu": _prelu}
    if opset < 13:
        corrections |= dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _flattening_softmax)
        corrections |= {"Squeeze": _with_axes_as_input, "Unsqueeze": _with_axes_as_input}
    if 7 <= opset < 14:
        corrections["BatchNormalization"] = _batch_norm
    return corrections


def _newest(node: NodeProto, *inputs: Array, **attributes: Any) -> Array:
    """The evaluator's own result, at its newest opset."""
    result: Array = load_op("", node.op_type).eval(*inputs, **attributes)
    return result


def _aligned(operand: Array, x: Array, axis: int) -> Array:
    """The operand, with its first axis under that axis of `x`."""
    return operand.reshape(operand.shape + (1,) * (x.ndim - axis % x.ndim - operand.ndim))


def _transposed_convolution(
    node: NodeProto, x: Array, weight: Array, bias: Array | None = None, **attributes: Any
) -> Array:
    """The evaluator gives every group the first one's bias, and miscounts their weights."""
    groups = attributes.pop("group", 1)
    pairs = zip(np.split(x, groups, axis=1), np.split(weight, groups), strict=True)
    sums = np.concatenate([_newest(node, *pair, **attributes) for pair in pairs], axis=1)
    return sums if bias is None else sums + _aligned(bias, sums, 1)


def _broadcasting_at_axis(
    node: NodeProto, a: Array, b: Array, axis: int | None = None, **_: Any
) -> Array:
    """The evaluator ignores `axis`."""
    return _newest(node, a, b if axis is None else _aligned(b, a, axis))


def _prelu(node: NodeProto, x: Array, slope: Array, **_: Any) -> Array:
    """A vector held a slope for each channel. The evaluator tries the last axis first."""
    return _newest(node, x, _aligned(slope, x, 1) if slope.ndim == 1 < x.ndim else slope)


def _flattening_softmax(node: NodeProto, x: Array, axis: int = 1) -> Array:
    """The evaluator normalises one axis, where these opsets take all from `axis` on as one."""
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return _newest(node, rows, axis=1).reshape(x.shape)


def _with_axes_as_input(node: NodeProto, x: Array, axes: list[int] | None = None) -> Array:
    """The evaluator takes the axes one by one, so that each shifts the next."""
    return _newest(node, x, np.array(axes)) if axes else _newest(node, x)


def _batch_norm(
    node: NodeProto, x: Array, *statistics: Array, epsilon: float = 1e-5, **_: Any
) -> Array:
    """The evaluator mixes the batch's own statistics into an inference."""
    if any(node.output[1:]):
        raise ValueError("its further outputs ask for training, which runs only from opset 14 on")
    scale, shift, mean, variance = (_aligned(each, x, 1) for each in statistics)
    normalised: Array = scale * (x - mean) / np.sqrt(variance + epsilon) + shift
    return normalised.astype(x.dtype)
