"""How a core works through its part of the image: what is padded, swept and picked.

A core steps through rows. Where planes are small, each step is a whole plane instead, so that
they cost nothing one by one. The core cannot tell the difference.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.pool import passes
from npu_ops.designs.pool.header import Pass
from npu_ops.designs.pool.pieces import NO_PIECES, Picker, Pieces, cut_up
from npu_ops.designs.pool.reductions import FLOAT_SUM, LEAST_BLOCKS, Conversions, Reduction
from npu_ops.designs.pool.spec import Axis
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import round_up

# Skipping rows costs a loop for each, which pays for long rows or many skipped ones.
_LONG_ROW_BYTES = LEAST_BLOCKS * VECTOR_BYTES
_LONG_STRIDE = LEAST_BLOCKS
# Rows are padded to whole vectors only if they grow no more than this.
_MOST_WIDENING = 1.2


class Patch(NamedTuple):
    """The part of a call that one job sees. Jobs with equal patches share their tables."""

    reduction: Reduction
    conversions: Conversions
    kernel: Kernel
    rows: Axis  # one band's taps; the size and the padding matter only for whole planes
    columns: Axis
    channels: int
    whole_planes: bool
    in_bands: bool
    source_item_bytes: int
    source_row_bytes: int
    lead_bytes: int  # in each source row, before its first column
    target_item_bytes: int
    target_row_elements: int

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.reduction.item_bytes


class Steps(NamedTuple):
    """One step is a row or a plane, of the input or of the output."""

    source_bytes: int
    elements: int  # in the tile
    pitch: int  # elements in one row of the image there
    stride: int
    span: int
    out_elements: int
    padding: Pieces
    sweeps: list[Pass]
    picker: Picker
    picks: Pieces
    first_across: int  # the sweep whose source the extra taps are in


@lru_cache(maxsize=64)
def steps_of(patch: Patch) -> Steps:
    rows = patch.rows
    pitch, elements = _padded_sizes(patch)
    if patch.whole_planes:
        source_rows, out_rows, stride, span = rows.size, rows.outputs, 1, 1
    else:
        source_rows, out_rows, stride, span = 1, 1, rows.stride, rows.span
        if patch.kernel == Kernel.FOLD:
            span = folded_pixels(rows.taps, patch.pixel_bytes)

    item_bytes = patch.reduction.item_bytes
    row_starts = np.arange(out_rows) * rows.stride * pitch * item_bytes
    step_bytes = stride * elements * item_bytes
    sweeps = _sweeps(patch, pitch * item_bytes, int(row_starts[-1]), step_bytes)
    if sweeps:
        step_bytes = passes.target_row_bytes(sweeps[-1])

    columns = patch.columns
    picker = Picker(columns.outputs, patch.pixel_bytes, columns.stride * patch.pixel_bytes)
    out_elements = out_rows * patch.target_row_elements
    rows_adjoin = out_rows == 1 or rows.stride * pitch == patch.target_row_elements
    if picker.is_contiguous and rows_adjoin and step_bytes == out_elements * item_bytes:
        picks = NO_PIECES
    else:
        spare_bytes = (patch.target_row_elements - columns.outputs * patch.channels) * item_bytes
        picks = picker.pieces(row_starts, spare_bytes, step_bytes)
    source_bytes = source_rows * patch.source_row_bytes
    padding = _padding(patch, pitch, elements, source_bytes)
    sizes = source_bytes, elements, pitch, stride, span, out_elements
    return Steps(*sizes, padding, sweeps, picker, picks, int(rows.taps > 1 or patch.in_bands))


def folded_pixels(pixels: int, pixel_bytes: int) -> int:
    return round_up(pixels, passes.fold_width(pixels, pixel_bytes))


def index_offsets(patch: Patch, steps: Steps, count: int, image_width: int) -> Array:
    """For each element of `count` input steps, its index less the first's, or -1 for padding."""
    row, in_row = np.divmod(np.arange(count * steps.elements) % steps.elements, steps.pitch)
    column = in_row // patch.channels - patch.columns.before
    inside = (column >= 0) & (column < patch.columns.size)
    if patch.whole_planes:
        row -= patch.rows.before
        inside &= (row >= 0) & (row < patch.rows.size)
    else:
        row = np.repeat(np.arange(count), steps.elements)
    return np.where(inside, row * image_width + column, -1).astype(np.int32)


def _is_unpadded(axis: Axis) -> bool:
    return axis.before == 0 and axis.extent <= axis.size


def _is_as_sent(patch: Patch) -> bool:
    """Whether rows can go into the tile as they arrive."""
    data_bytes = patch.columns.size * patch.channels * patch.source_item_bytes
    return _is_unpadded(patch.columns) and patch.source_row_bytes == data_bytes


def _padded_pitch(patch: Patch) -> int:
    """Rows of whole vectors spare a fused 3x3 sum of floats a third of its time."""
    pitch = patch.channels * patch.columns.extent
    aligned = round_up(pitch, VECTOR_BYTES // patch.reduction.item_bytes)
    gains = patch.kernel == Kernel.FUSED and patch.rows.taps == 3 and patch.reduction == FLOAT_SUM
    return aligned if gains and aligned <= _MOST_WIDENING * pitch else pitch


def _padded_sizes(patch: Patch) -> tuple[int, int]:
    """Elements in a row of the tile, and in one step."""
    rows, columns = patch.rows, patch.columns
    pitch = patch.channels * columns.size if _is_as_sent(patch) else _padded_pitch(patch)
    if not patch.whole_planes:
        return pitch, pitch
    if patch.kernel == Kernel.FOLD:
        folded = folded_pixels(rows.taps, patch.pixel_bytes) * pitch
        return pitch, round_up(folded, VECTOR_BYTES // patch.reduction.item_bytes)
    return pitch, pitch * (rows.size if _is_unpadded(rows) else rows.extent)


def _padding(patch: Patch, pitch: int, elements: int, source_bytes: int) -> Pieces:
    """Each stretch is a row's data and all the padding up to the next row's."""
    item_bytes, as_sent = patch.source_item_bytes, _is_as_sent(patch)
    top = min(patch.rows.before * pitch, elements) if patch.whole_planes else 0
    if as_sent and top == 0 and elements * item_bytes == source_bytes:
        return NO_PIECES
    left = min(patch.columns.before * patch.channels, pitch)
    data = min(patch.columns.size * patch.channels, pitch - left)
    data_rows = min(patch.rows.size, (elements - top) // pitch) if patch.whole_planes else 1
    if as_sent or data_rows == 0:
        data, data_rows = data * data_rows, 1
    sizes = np.full(data_rows, pitch * item_bytes)
    sizes[-1] = (elements - (data_rows - 1) * pitch) * item_bytes
    sources = patch.lead_bytes + np.arange(data_rows) * patch.source_row_bytes
    pieces = cut_up(sources, sizes, data * item_bytes, source_bytes)
    data_ends = pieces.sources + pieces.data_sizes
    return pieces._replace(sources=data_ends, leading_bytes=(top + left) * item_bytes)


def _sweeps(patch: Patch, pitch_bytes: int, last_row_start: int, step_bytes: int) -> list[Pass]:
    rows, columns, pixel_bytes = patch.rows, patch.columns, patch.pixel_bytes
    if patch.kernel == Kernel.FOLD:
        return passes.fold(rows.taps, pixel_bytes, step_bytes)
    wanted_bytes = last_row_start + ((columns.outputs - 1) * columns.stride + 1) * pixel_bytes
    if patch.kernel == Kernel.FUSED:
        return passes.fused(rows.taps, pitch_bytes, wanted_bytes, step_bytes)

    sweeps = []
    if rows.taps > 1 or patch.in_bands:
        pays = pitch_bytes >= _LONG_ROW_BYTES or rows.stride >= _LONG_STRIDE or patch.in_bands
        skips_rows = pays and rows.stride > 1 and not patch.whole_planes
        with_halo = wanted_bytes + (columns.span - 1) * pixel_bytes
        sweeps.append(passes.down(rows, pitch_bytes, with_halo, step_bytes, skips_rows=skips_rows))
        step_bytes = passes.target_row_bytes(sweeps[0])
    if columns.taps > 1:
        sweeps += passes.across(columns, pixel_bytes, wanted_bytes, step_bytes)
    return sweeps
