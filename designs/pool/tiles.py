"""What a lane's cores do to each tile of a spec: pad its rows, apply passes and gather results.

Where planes are small, a whole plane stands for one row, so that planes cost nothing one by one.
The cores cannot tell the difference.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.pool import passes
from npu_ops.designs.pool.copies import Copies, gather
from npu_ops.designs.pool.header import Gathering, Pass, PassKind
from npu_ops.designs.pool.program import FIFO_BYTES, LEAST_BLOCKS
from npu_ops.designs.pool.reductions import FLOAT_SUM, Reduction
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import ceildiv, round_up

# Rows are padded to whole vectors only if they grow no more than this.
_MOST_WIDENING = 1.2
# Rough cycles on npu1: either core's scalar work for a tile, and then for a vector or a segment.
_TILE_CYCLES, _COPY_CYCLES, _PAD_CYCLES = 700, 2, 6
_GATHER_CYCLES = {Gathering.AS_IS: 6, Gathering.EVERY_OTHER: 8, Gathering.COMPRESS: 16}


class TileSpec(NamedTuple):
    """All that the tiles of a strip depend on."""

    reduction: Reduction
    kernel: Kernel
    rows: Axis
    columns: Axis
    channels: int
    source_dtype: DType
    source_row_bytes: int
    lead_bytes: int  # in each source row, before its first column
    target_dtype: DType
    row_taps: int  # that one tile has
    most_rows: int  # of the output, in one tile
    row_divisors: int
    whole_planes: bool
    column_divisors_vary: bool

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.reduction.item_bytes


class Tile(NamedTuple):
    """Its height is chosen later, so sizes are for one row of the input or of the output."""

    spec: TileSpec
    source_row_bytes: int
    row_elements: int
    pitch: int  # the elements of one image row, which is less than a row if planes are whole
    stride: int
    span: int
    tiles_per_row: int
    out_row_elements: int
    padding: Copies
    passes: list[Pass]
    passes_down: int  # These come first. Extra taps are in the buffer that follows them.
    gathering: Gathering
    gather: Copies

    @property
    def shared_rows(self) -> int:
        return 0 if self.spec.kernel == Kernel.TREE else max(0, self.span - self.stride)

    @property
    def most_rows(self) -> int:
        out_bytes = self.out_row_elements * self.spec.target_dtype.itemsize
        in_fifo = FIFO_BYTES // max(self.stride * self.source_row_bytes, out_bytes)
        return max(1, min(self.spec.most_rows, in_fifo))

    def input_rows(self, rows: int) -> int:
        return (rows - 1) * self.stride + self.span

    def cycles(self, rows: int) -> dict[int, float]:
        """For each output row, in tiles of `rows`, by how many passes the first core does."""
        reduction, target = self.spec.reduction, self.spec.target_dtype
        load, finish = reduction.conversion_cycles(self.spec.source_dtype, target)
        fields, vectors = reduction.fields, reduction.item_bytes / VECTOR_BYTES
        first = (self.input_rows(rows) - self.shared_rows) * (
            _COPY_CYCLES * self.source_row_bytes / VECTOR_BYTES
            + _PAD_CYCLES * self.padding.segments
            + load * self.row_elements * vectors
        )
        keep = _COPY_CYCLES * fields * self.shared_rows * self.row_elements * vectors
        finishing = finish * vectors + _COPY_CYCLES * target.itemsize / VECTOR_BYTES
        gathering = fields * _GATHER_CYCLES[self.gathering] * self.gather.segments
        second = rows * (self.out_row_elements * finishing + gathering)
        each = [fields * passes.pass_cycles(one, rows) for one in self.passes]
        tiles, cycles = self.tiles_per_row, {}
        # One buffer crosses the link, so passes that share a source stay on one core.
        for split in {self.passes_down, *((0, len(each)) if tiles == 1 else ())}:
            on_first = first + keep * (1 if split else 2) + sum(each[:split])
            busier = max(tiles * on_first, sum(each[split:]) + second)
            cycles[split] = (tiles * _TILE_CYCLES + busier) / rows
        return cycles

    def index_offsets(self, rows: int, image_width: int) -> Array:
        """For each element of so many rows, its index less the first's, or -1 for padding."""
        spec, elements = self.spec, np.arange(rows * self.row_elements)
        row, in_row = np.divmod(elements % self.row_elements, self.pitch)
        column = in_row // spec.channels - spec.columns.before
        inside = (column >= 0) & (column < spec.columns.size)
        row = row - spec.rows.before if spec.whole_planes else elements // self.row_elements
        inside &= (row >= 0) & (row < spec.rows.size)
        return np.where(inside, row * image_width + column, -1).astype(np.int32)


@lru_cache(maxsize=64)
def tile_of(spec: TileSpec) -> Tile:
    rows, columns, item_bytes = spec.rows, spec.columns, spec.reduction.item_bytes
    per_vector, is_tree = VECTOR_BYTES // item_bytes, spec.kernel == Kernel.TREE
    pitch = spec.channels * (columns.size if _is_as_sent(spec) else columns.extent)
    if (spec.kernel, rows.taps, spec.reduction) == (Kernel.FUSED, 3, FLOAT_SUM):
        # Rows of whole vectors spare this pass a third of its time.
        widens = not _is_as_sent(spec) and round_up(pitch, per_vector) <= _MOST_WIDENING * pitch
        pitch = round_up(pitch, per_vector if widens else 1)
    span = rows.span
    if is_tree:
        span = round_up(spec.row_taps, passes.tree_width(spec.row_taps, spec.pixel_bytes))
    stride, elements, source_rows, out_rows = rows.stride, pitch, 1, 1
    tiles_per_row = ceildiv(rows.span, span)
    if spec.whole_planes:
        elements *= span if is_tree else rows.size if rows.is_unpadded else rows.extent
        elements = round_up(elements, per_vector if is_tree else 1)
        stride, span, source_rows, out_rows = 1, 1, rows.size, rows.outputs

    step = rows.stride * pitch * item_bytes
    row_starts, row_bytes = range(0, out_rows * step, step), stride * elements * item_bytes
    # A tree's tile has one output row, unless it has whole planes.
    row_bytes = 0 if is_tree and not spec.whole_planes else row_bytes
    down, across = _passes(spec, pitch * item_bytes, row_starts[-1], row_bytes)
    row_bytes = passes.last_row_bytes(down + across, row_bytes)
    out_elements = out_rows * columns.outputs * spec.channels
    gathering, wanted = gather(
        row_starts, columns.outputs, spec.pixel_bytes, columns.stride, row_bytes
    )
    adjoin = len(wanted.inner) == 1 and (out_rows == 1 or step == wanted.last_size)
    if gathering == Gathering.AS_IS and adjoin and row_bytes == out_elements * item_bytes:
        wanted = Copies()
    source_bytes = source_rows * spec.source_row_bytes
    sizes = source_bytes, elements, pitch, stride, span, tiles_per_row, out_elements
    padding = _padding(spec, pitch, elements, source_bytes)
    return Tile(spec, *sizes, padding, down + across, len(down), gathering, wanted)


def _is_as_sent(spec: TileSpec) -> bool:
    """Whether image rows can go into the tile as they arrive."""
    data_bytes = spec.columns.size * spec.channels * spec.source_dtype.itemsize
    return spec.columns.is_unpadded and spec.source_row_bytes == data_bytes


def _padding(spec: TileSpec, pitch: int, elements: int, source_bytes: int) -> Copies:
    """Each copy is an image row's data and all the padding up to the next one's."""
    item_bytes, as_sent = spec.source_dtype.itemsize, _is_as_sent(spec)
    top = min(spec.rows.before * pitch, elements) if spec.whole_planes else 0
    if as_sent and top == 0 and elements * item_bytes == source_bytes:
        return Copies()
    left = min(spec.columns.before * spec.channels, pitch)
    data = min(spec.columns.size * spec.channels, pitch - left)
    count = min(spec.rows.size, (elements - top) // pitch) if spec.whole_planes else 1
    if as_sent or count == 0:
        data, count = data * count, 1
    step = spec.source_row_bytes or 1
    starts = range(spec.lead_bytes, spec.lead_bytes + count * step, step)
    sizes = pitch * item_bytes, (elements - (count - 1) * pitch) * item_bytes
    leading_bytes = (top + left) * item_bytes
    return Copies(range(1), starts, *sizes, source_bytes, data * item_bytes, leading_bytes)


def _passes(
    spec: TileSpec, pitch_bytes: int, last_row_start: int, row_bytes: int
) -> tuple[list[Pass], list[Pass]]:
    """Those down the rows, and those that follow them."""
    rows, columns, pixel_bytes = spec.rows, spec.columns, spec.pixel_bytes
    if spec.kernel == Kernel.TREE:
        tree = passes.tree(spec.row_taps, pixel_bytes, row_bytes)
        return tree[:1], tree[1:]
    wanted_bytes = last_row_start + ((columns.outputs - 1) * columns.stride + 1) * pixel_bytes
    if spec.kernel == Kernel.FUSED:
        kind = PassKind.FUSED_2X2 if rows.taps == 2 else PassKind.FUSED_3X3
        return [Pass(kind, rows.taps, pitch_bytes, wanted_bytes, row_bytes)], []
    # Skipping rows costs a loop for each, which pays for long rows or many skipped ones.
    pays = pitch_bytes >= LEAST_BLOCKS * VECTOR_BYTES or rows.stride >= LEAST_BLOCKS
    skips = pays and rows.stride > 1 and not spec.whole_planes
    kind, tap_bytes = PassKind.PER_ROW if skips else PassKind.DENSE, rows.dilation * pitch_bytes
    with_halo = wanted_bytes + (columns.span - 1) * pixel_bytes
    down = [Pass(kind, rows.taps, tap_bytes, with_halo, row_bytes)] if rows.taps > 1 else []
    row_bytes, tap_bytes = passes.last_row_bytes(down, row_bytes), columns.dilation * pixel_bytes
    return down, passes.across(columns.taps, tap_bytes, wanted_bytes, row_bytes)
