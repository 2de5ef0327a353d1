"""Tensors as the DMA sees them: contiguous lines, each of which starts on a word."""

from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.hardware.views import Shape, View
from npu_ops.operators.arguments import check_size
from npu_ops.pipeline.lowering import Lowering
from npu_ops.runtime.device import Device
from npu_ops.runtime.weights import frozen_copy


def word_strides(view: View) -> Shape:
    """For each axis but the last, of a tensor that is in lines. An axis of one has 0."""
    return tuple(step // WORD_BYTES for step in _steps(view)[:-1])


def lies_in_lines(lowering: Lowering, view: View) -> bool:
    """Whether the DMA can read the tensor along its last axis, where it is."""
    *leading, last = _steps(view)
    return (
        lowering.on_device(view)
        and (view.shape[-1] <= 1 or last == view.itemsize)
        and not any(step < 0 or step % WORD_BYTES for step in (view.offset, *leading))
    )


def without_repeats(view: View, kept_axes: int = 0) -> View:
    """Each broadcast axis, but for the last few, has one entry."""
    leading = view.strides[: view.ndim - kept_axes]
    return view[tuple(slice(None if step else 1) for step in leading)]


def padded(shape: Shape, element_bytes: int) -> Shape:
    """The shape whose last axis is whole words, in elements of this size."""
    return (*shape[:-1], round_up(shape[-1], max(1, WORD_BYTES // element_bytes)))


def empty_lines(operator: str, lowering: Lowering, shape: Shape, dtype: DType) -> View:
    whole = padded(shape, dtype.itemsize)
    check_size(operator, "a tensor padded to whole words", whole, dtype)
    return lowering.empty(whole, dtype)[..., : shape[-1]]


def in_lines(operator: str, lowering: Lowering, view: View) -> View:
    """The tensor if it lies in lines, and otherwise a copy that does."""
    if lies_in_lines(lowering, view):
        return view
    return fill(lowering, empty_lines(operator, lowering, view.shape, view.dtype), view)


def frozen_lines(operator: str, device: Device, array: Array) -> Array:
    """A read-only copy that lies in lines."""
    whole = padded(array.shape, array.itemsize)
    check_size(operator, "a tensor padded to whole words", whole, array.dtype)
    return frozen_copy(device.memory, array, whole)


def fill(lowering: Lowering, target: View, source: View) -> View:
    """Copy, which counts as the host's work if it converts, repeats or reorders the elements."""
    steps = [abs(step) for size, step in zip(source.shape, source.strides, strict=True) if size > 1]
    same_order = source.shape[-1] <= 1 or steps[-1] == min(steps)
    plain = same_order and (source.shape, source.dtype) == (target.shape, target.dtype)
    return lowering.copy(source, target, plain=plain)


def _steps(view: View) -> list[int]:
    return [step if size > 1 else 0 for size, step in zip(view.shape, view.strides, strict=True)]
