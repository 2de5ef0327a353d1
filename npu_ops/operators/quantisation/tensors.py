"""Quantised tensors, and the checks of their scales and zero points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.hardware.formats import F32, FLOATS, I8, U8, Array, DType
from npu_ops.operators.arguments import any_array, shown, tensor

BYTES = (I8, U8)
_LEAST_SCALE = np.finfo(F32).smallest_normal


@dataclass(frozen=True, eq=False)
class Quantised:
    """Integers that stand for `(values - zero_point) * scale`, as in ONNX.

    Parameters
    ----------
    values
        An int8 or uint8 array.
    scale
        A positive number, or for a weight one for each output channel. Without it, the values stand
        for integers.
    zero_point
        An integer that the type of `values` holds, or for a weight one for each output channel.

    Examples
    --------
    >>> a = npu.Quantised(np.array([130, 132], np.uint8), scale=0.5, zero_point=128)
    >>> npu.gemm(a, np.ones((2, 1), np.int8))
    array([3.], dtype=float32)
    """

    values: ArrayLike = field(repr=False)
    scale: ArrayLike | None = None
    zero_point: ArrayLike = 0


def values_of(operator: str, name: str, given: Any, dtypes: Sequence[DType]) -> Array:
    if isinstance(given, Quantised):
        return tensor(operator, name, given.values, BYTES)
    return tensor(operator, name, given, dtypes)


def as_quantised(given: Any) -> Quantised:
    return given if isinstance(given, Quantised) else Quantised(given)


def scales(operator: str, owner: str, given: ArrayLike | None, channels: int = 1) -> Array:
    """One, or one for each channel, with float32's values in float64."""
    name = f"the scale of {owner}"
    array = _vector(operator, name, 1.0 if given is None else given, channels)
    if array.dtype.kind not in "iuf" and array.dtype not in FLOATS:
        raise TypeError(f"{operator}: {name} must be real numbers, not {shown(given)}")
    with np.errstate(over="ignore"):
        rounded = array.astype(F32)
    if not (is_valid := (rounded >= _LEAST_SCALE) & np.isfinite(rounded)).all():
        raise ValueError(
            f"{operator}: {name} is {array[~is_valid][0]}; it must be a positive, normal float32"
        )
    return rounded.astype(np.float64)


def zero_points(
    operator: str, owner: str, given: ArrayLike, dtype: DType, channels: int = 1
) -> Array:
    """One, or one for each channel, in int64."""
    name, limits = f"the zero point of {owner}", np.iinfo(dtype)
    array = _vector(operator, name, given, channels)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{operator}: {name} must be integers that {dtype} holds: {shown(given)}")
    if (is_outside := (array < limits.min) | (array > limits.max)).any():
        raise ValueError(
            f"{operator}: {name} is {array[is_outside][0]}, and {dtype} runs from {limits.min} "
            f"to {limits.max}"
        )
    return array.astype(np.int64)


def result_parameters(scale: ArrayLike, zero_point: ArrayLike) -> tuple[float, int, DType]:
    dtype = any_array("quantise", "zero_point", zero_point).dtype
    if dtype not in BYTES:
        raise TypeError(
            f"quantise: zero_point is {shown(zero_point)}; it gives the result its type, so it "
            "must be an np.int8 or an np.uint8"
        )
    (step,), (zero,) = (
        scales("quantise", "the result", scale),
        zero_points("quantise", "the result", zero_point, dtype),
    )
    return float(step), int(zero), dtype


def reach(dtype: DType, zero_point: Any) -> Any:
    """The furthest that a value of the type can be from the zero point."""
    return np.maximum(np.iinfo(dtype).max - zero_point, zero_point - np.iinfo(dtype).min)


def as_signed(dtype: DType, value: Any) -> Any:
    """The multiplier takes int8, so the cores subtract 128 from uint8."""
    return value - 128 if dtype == U8 else value


def _vector(operator: str, name: str, given: ArrayLike, channels: int) -> Array:
    array = any_array(operator, name, given)
    if array.size != 1 and array.shape != (channels,):
        wanted = "" if channels == 1 else f", or one for each of the {channels} output channels"
        raise ValueError(
            f"{operator}: {name} has shape {array.shape}; it must be one value{wanted}"
        )
    return array.reshape(-1)
