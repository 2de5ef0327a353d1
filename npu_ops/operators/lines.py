"""Arrays as the DMA sees them: contiguous lines, each of which starts on a word."""

from collections.abc import Iterable
from typing import NamedTuple

from npu_ops.hardware.chips import KIB
from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.formats import DType
from npu_ops.hardware.rates import LINE_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, round_up, words_for
from npu_ops.hardware.views import Shape, View
from npu_ops.operators.arguments import check_size
from npu_ops.pipeline.lowering import Lowering

# Rows that lie a multiple of this apart fall on one of DRAM's channels, so a copy staggers them.
_ALIASED_PITCH_BYTES, _STAGGER_BYTES = 2 * KIB, 256
_LONGEST_PITCH_BYTES = SHIM_TILE.max_stride_words * WORD_BYTES


class Staged(NamedTuple):
    """Where the array can read an operand, and the copy that must first put it there, if any."""

    view: View
    source: View  # indexed like it
    pending: tuple[View, View] | None = None  # the copy's source and target

    def made(self, lowering: Lowering) -> View:
        if self.pending:
            fill(lowering, *self.pending)
        return self.view


def lies_in_lines(lowering: Lowering, view: View) -> bool:
    """Whether the DMA can read it along its last axis, where it is."""
    *leading, last = (
        step * (size > 1) for size, step in zip(view.shape, view.strides, strict=True)
    )
    return (
        (last == view.itemsize or view.shape[-1] == 1)
        and not any(step < 0 or step % WORD_BYTES for step in (view.offset, *leading))
        and view.dtype.isnative
        and lowering.on_device(view)
    )


def may_write(lowering: Lowering, out: View, dtype: DType, read: Iterable[View]) -> bool:
    """Whether a run that writes whole words of `out` changes nothing else."""
    return (
        out.dtype == dtype
        and out.shape[-1] * out.itemsize % WORD_BYTES == 0
        and lies_in_lines(lowering, out)
        and not any(may_share_words(out, view) for view in read)
    )


def may_share_words(first: View, second: View) -> bool:
    """Their bounds overlap, and no stride shows them to be different parts of the same rows."""

    def words_within(view: View, pitch: int) -> tuple[int, int]:
        inner = view.restrided(view.shape, [step % pitch for step in view.strides])
        start, end = inner.moved(0, -view.offset + view.offset % pitch).bounds
        return start // WORD_BYTES, words_for(end)

    def are_apart(pitch: int) -> bool:
        (_, low_end), (start, end) = sorted(words_within(view, pitch) for view in (first, second))
        return low_end <= start and end <= pitch // WORD_BYTES

    pitches = (step for step in first.strides if step > 0 and step % WORD_BYTES == 0)
    return first.overlaps(second) and not any(map(are_apart, pitches))


def with_last_stride(view: View) -> View:
    """A last axis of one may have any stride, and is given that of a contiguous one."""
    return view.restrided(view.shape, (*view.strides[:-1], view.itemsize))


def without_repeats(view: View, kept_axes: int = 0) -> View:
    """A view in which each broadcast axis, but for the last few, has one entry."""
    shape, leading = [*view.shape], view.strides[: view.ndim - kept_axes]
    for axis, step in enumerate(leading):
        shape[axis] = shape[axis] if step else min(shape[axis], 1)
    return view.restrided(shape, view.strides)


def empty_lines(
    operator: str, lowering: Lowering, shape: Shape, dtype: DType, *, spaced: bool = False
) -> View:
    """`spaced` lines are padded further if they are long, to where DRAM reads them fastest."""
    pitch = round_up(shape[-1] * dtype.itemsize, WORD_BYTES)
    if spaced and pitch >= 2 * _STAGGER_BYTES and max(shape[:-1], default=1) > 1:
        pitch = round_up(pitch, LINE_BYTES)
        pitch += 0 if pitch % _ALIASED_PITCH_BYTES else _STAGGER_BYTES
    whole = (*shape[:-1], pitch // dtype.itemsize)
    check_size(operator, "a tensor padded to whole words", whole, dtype)
    return lowering.empty(whole, dtype.newbyteorder("="))[..., : shape[-1]]


def in_lines(operator: str, lowering: Lowering, view: View, *, spaced: bool = False) -> Staged:
    if lies_in_lines(lowering, view):
        return Staged(with_last_stride(view), view)
    return copied_lines(operator, lowering, view, spaced=spaced)


def copied_lines(operator: str, lowering: Lowering, view: View, *, spaced: bool = False) -> Staged:
    copy = empty_lines(operator, lowering, view.shape, view.dtype, spaced=spaced)
    return Staged(copy, view, (view, copy))


def staged_matrix(lowering: Lowering, view: View, may_transpose: bool = True) -> Staged:
    """One with K last, as an image of one row. Any copy keeps the order that it has."""
    view = without_repeats(view, kept_axes=2)[..., None, :, :]
    (rows, depth), (row_step, depth_step) = view.shape[-2:], view.strides[-2:]
    transposed = rows > 1 and (
        abs(row_step) < abs(depth_step) if depth > 1 else row_step < WORD_BYTES
    )
    lines = view.swapaxes(-1, -2) if transposed else view
    count, length = lines.shape[-2:]
    # The DMA cannot step from one line so long to the next, and would need a transfer for each.
    is_long = count > 4 and length * view.itemsize > _LONGEST_PITCH_BYTES
    if flips := is_long or (transposed and not may_transpose):
        lines, transposed = lines.swapaxes(-1, -2), not transposed
    steps = not flips and (count == 1 or lines.strides[-2] > 0)
    steps &= count <= 4 or lines.strides[-2] <= _LONGEST_PITCH_BYTES
    found, _, copy = (in_lines if steps else copied_lines)("gemm", lowering, lines, spaced=True)
    if transposed:
        pitch = found.strides[-2] * (depth > 1)
        found = found.restrided(view.shape, (*found.strides[:-2], view.itemsize, pitch))
    return Staged(found, view if copy else found, copy)


def fill(lowering: Lowering, source: View, target: View) -> View:
    """Copy, which counts as the host's work if it repeats or reorders the elements."""
    steps = [abs(step) for size, step in zip(source.shape, source.strides, strict=True) if size > 1]
    same_order = source.shape[-1] <= 1 or steps[-1] == min(steps)
    return lowering.copy(source, target, plain=same_order and source.shape == target.shape)
