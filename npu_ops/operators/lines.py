"""Arrays as the DMA sees them: contiguous lines, each of which starts on a word."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from npu_ops.hardware.formats import U8, Array, DType
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.operators.arguments import check_size
from npu_ops.operators.operands import copy
from npu_ops.runtime.device import Device
from npu_ops.runtime.profiling import count_host_work

Shape = tuple[int, ...]


@lru_cache(maxsize=1024)
def _word_strides(shape: Shape, strides: Shape, element_bytes: int) -> Shape | None:
    *leading, last = (step if size > 1 else 0 for size, step in zip(shape, strides, strict=True))
    if last not in (0, element_bytes) or (shape[-1] > 1 and not last):
        return None
    if any(step < 0 or step % WORD_BYTES for step in leading):
        return None
    return tuple(step // WORD_BYTES for step in leading)


def word_strides(array: Array) -> Shape:
    """For each axis but the last, of an array that is in lines. An axis of one has 0."""
    strides = _word_strides(array.shape, array.strides, array.itemsize)
    assert strides is not None
    return strides


def lies_in_lines(device: Device, array: Array) -> bool:
    """Whether the DMA can read the array along its last axis, where it is."""
    if _word_strides(array.shape, array.strides, array.itemsize) is None:
        return False
    region = device.memory.locate(array)
    return region is not None and not region.lead_bytes


def without_repeats(array: Array, kept_axes: int = 0) -> Array:
    """A view in which each broadcast axis, but for the last few, has one entry."""
    if all(array.strides):
        return array
    leading = array.strides[: array.ndim - kept_axes]
    return array[tuple(slice(None if step else 1) for step in leading)]


def padded(shape: Shape, element_bytes: int) -> Shape:
    """The shape whose last axis is whole words, in elements of this size."""
    return (*shape[:-1], round_up(shape[-1], max(1, WORD_BYTES // element_bytes)))


def empty_lines(operator: str, device: Device, shape: Shape, dtype: DType) -> Array:
    whole = padded(shape, dtype.itemsize)
    if whole == shape:
        return device.memory.empty(shape, dtype)
    check_size(operator, "a tensor padded to whole words", whole, dtype)
    return device.memory.empty(whole, dtype)[..., : shape[-1]]


def empty_together(
    operator: str, device: Device, layouts: Sequence[tuple[Shape, DType]]
) -> tuple[Array, list[tuple[int, Array]]]:
    """One buffer, and in it an array of whole words for each layout, with its offset in words."""
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layouts]
    check_size(operator, "the buffer that the result or an operand shares", [sum(sizes)], U8)
    buffer, arrays, start = device.memory.empty((sum(sizes),), U8), [], 0
    for (shape, dtype), size in zip(layouts, sizes, strict=True):
        arrays.append(
            (start // WORD_BYTES, buffer[start : start + size].view(dtype).reshape(shape))
        )
        start += size
    return buffer, arrays


def in_lines(operator: str, device: Device, array: Array) -> Array:
    """The array if it lies in lines, and otherwise a copy that does."""
    if lies_in_lines(device, array):
        return array
    return fill(empty_lines(operator, device, array.shape, array.dtype), array)


def frozen_lines(operator: str, device: Device, array: Array) -> Array:
    """A read-only copy that lies in lines."""
    frozen = fill(empty_lines(operator, device, array.shape, array.dtype), array)
    frozen.flags.writeable = False
    return frozen


def fill(target: Array, source: Array) -> Array:
    """Copy, which counts as the host's work if it converts, repeats or reorders the elements."""
    steps = [abs(step) for size, step in zip(source.shape, source.strides, strict=True) if size > 1]
    same_order = source.shape[-1] <= 1 or steps[-1] == min(steps)
    if same_order and (source.shape, source.dtype) == (target.shape, target.dtype):
        return copy(source, target)
    np.copyto(target, source, casting="unsafe")
    count_host_work(target.nbytes)
    return target
