"""The tile, the patch and the chunk of channels that a convolution gives each core."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from npu_ops.designs.gemm.estimates import (
    IRREGULAR_SLICE_CYCLES,
    JOB_CYCLES_PER_COLUMN,
    TAP_CYCLES,
    UNALIGNED_LINE_CYCLES,
    Stream,
    Sums,
    flexible_cycles,
    least_round_cycles,
    slice_cycles,
)
from npu_ops.designs.gemm.flexible import core_rows
from npu_ops.designs.gemm.inboxes import needs_no_row_room, operand_steps, sliced_row_room
from npu_ops.designs.gemm.kernels import (
    CORES_PER_COLUMN,
    PIXEL_CHUNK_BYTES,
    SLICE_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.long_sums import partial_slices
from npu_ops.designs.gemm.patches import AxisTiling
from npu_ops.designs.gemm.spec import Axis, Convolution
from npu_ops.designs.gemm.tile_search import Split, Tile, cheapest, column_splits, most_rows
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

# A core holds places within a patch in 16 bits.
_LONGEST_SPAN = 2**14


class PatchTiling(NamedTuple):
    down: AxisTiling
    across: AxisTiling
    filters: Split
    chunk: int
    job_cycles: int  # for one round of one group of taps
    row_room: int

    @property
    def groups(self) -> int:
        return len(self.down.first_taps) * len(self.across.first_taps)


def patch_tiling(kernel: Kernel, spec: Convolution) -> PatchTiling:
    return cheapest(_tiles(kernel, spec), lambda tiling: tiling.groups * tiling.job_cycles)


def overlap_step(spec: Convolution, across: AxisTiling) -> int:
    """The bytes from one of a patch's pixels to the next if they overlap, and otherwise 0."""
    step = spec.image_strides[-1] * across.step * WORD_BYTES
    return step if step < min(spec.channels * spec.dtype.itemsize, PIXEL_CHUNK_BYTES // 4) else 0


def _tiles(kernel: Kernel, spec: Convolution) -> Iterator[Tile[PatchTiling]]:
    pixel_bytes = min(SLICE_BYTES, round_up(spec.channels * spec.dtype.itemsize, WORD_BYTES))
    slices = spec.down.taps * spec.across.taps * ceildiv(spec.channels, kernel.slice_depth)
    partial = partial_slices(kernel, spec)
    totals = partial > 0
    for filters in column_splits(kernel, spec.filters, CORES_PER_COLUMN):
        if not (rows := most_rows(kernel, filters.tile, 0, pixel_bytes, totals=totals)):
            continue
        outputs, blocks = rows * CORES_PER_COLUMN // filters.ways, filters.blocks(spec.filters)
        room = kernel.inbox_bytes(rows // 2, filters.tile, totals=totals)
        room -= sliced_row_room(filters.tile)
        groups = _groups(spec, max(2, room // pixel_bytes))
        for high, wide in _extents(spec, outputs):
            tiles = ceildiv(spec.down.outputs, high) * ceildiv(spec.across.outputs, wide)
            rounds = ceildiv(spec.images * tiles, kernel.chip.columns)
            # Tiles at the edges are smaller, but not as much faster.
            filled = spec.down.outputs * spec.across.outputs / (tiles * high * wide)
            rows = core_rows(high * wide, filters.ways)
            per_slice = slice_cycles(kernel, rows, filters.tile, partial)
            yield Tile(
                blocks * (1 + (rounds - 1) * (1 + filled) / 2),
                least_round_cycles(
                    kernel, slices * per_slice, CORES_PER_COLUMN * rows * filters.tile
                ),
                _grouped(kernel, spec, (high, wide), groups, filters, per_slice),
            )


def _grouped(
    kernel: Kernel,
    spec: Convolution,
    extents: tuple[int, int],
    groups: list[tuple[int, int]],
    filters: Split,
    per_slice: float,
) -> Iterator[PatchTiling]:
    for group in groups:
        down, across = map(AxisTiling, (spec.down, spec.across), extents, group)
        yield from _chunked(kernel, spec, down, across, filters, per_slice)


def _groups(spec: Convolution, most_pixels: int) -> list[tuple[int, int]]:
    """The whole window, and smaller groups of taps if its patch would leave little room."""
    down, across = spec.down, spec.across
    spans = [(axis.taps - 1) * axis.dilation + 1 for axis in (down, across)]
    if 4 * spans[0] * spans[1] <= most_pixels:
        return [(down.taps, across.taps)]
    wide = min(across.taps, most_pixels // 2)
    high = min(down.taps, most_pixels // 2 // wide)
    return list(dict.fromkeys([(down.taps, across.taps), (high, wide), (1, wide), (1, 1)]))


def _extents(spec: Convolution, most_outputs: int) -> Iterator[tuple[int, int]]:
    """Heights and widths of tiles, from the largest allowed down to one output."""
    for wide in _shrinking(spec.across, most_outputs, (2, 3, 4, 7)):
        for high in _shrinking(spec.down, most_outputs // wide, (2, 4)):
            yield high, wide


def _shrinking(axis: Axis, largest: int, divisors: tuple[int, ...]) -> Iterable[int]:
    """Sizes that cut the axis evenly."""
    fewest = ceildiv(axis.outputs, largest)
    counts = (fewest, fewest + 1, *(fewest * each for each in divisors), axis.outputs)
    return dict.fromkeys(ceildiv(axis.outputs, count) for count in counts)


def _kept_patches(down: AxisTiling, across: AxisTiling, ways: int) -> Iterator[tuple[int, int]]:
    """For each size of tile, the rows and columns of pixels that its neediest core keeps."""
    if ways == CORES_PER_COLUMN:
        yield down.most_pixels(down.tile), across.most_pixels(across.tile)
        return
    for high, wide in product(down.extents, across.extents):
        rows = core_rows(high * wide, ways)
        reached = max(
            (min(first + rows, high * wide) - 1) // wide - first // wide + 1
            for first in range(0, high * wide, rows)
        )
        yield down.most_pixels(reached), across.most_pixels(wide)


def _chunked(
    kernel: Kernel,
    spec: Convolution,
    down: AxisTiling,
    across: AxisTiling,
    filters: Split,
    per_slice: float,
) -> Iterator[PatchTiling]:
    """With each chunk of channels that is worth trying, if the tile leaves room for one."""
    if max(down.span, across.span) > _LONGEST_SPAN:
        return
    channels, element_bytes, taps = spec.channels, spec.dtype.itemsize, down.group * across.group
    outputs, pixel_step = down.tile * across.tile, overlap_step(spec, across)
    sums = Sums(outputs, core_rows(outputs, filters.ways), filters.tile, filters.ways, spec.filters)
    totals = partial_slices(kernel, spec) > 0
    room = kernel.inbox_bytes(sums.core_rows, filters.tile, totals=totals)
    operand_bytes = operand_steps(spec.result, 2).most_bytes(outputs, filters.ways * filters.tile)
    kept = set(_kept_patches(down, across, filters.ways))
    lines, pixels = down.most_pixels(down.tile), across.most_pixels(across.tile)
    whole_window = taps == spec.down.taps * spec.across.taps
    # An operand with a word for each output would leave the next patch unaligned.
    aligned = not (pixel_step or any(grid.one_column for grid in spec.result.operands))
    even = whole_window and aligned and filters.divides(spec.filters)
    slices = ceildiv(channels, kernel.slice_depth)
    whole_slices = even and channels % kernel.slice_depth == 0
    queued_room = sliced_row_room(filters.tile, whole_slices=whole_slices)
    filter_bytes = min(filters.tile, spec.filters) * element_bytes
    for count in (1, 2, 4, PIXEL_CHUNK_BYTES // SLICE_BYTES):
        chunk = count * kernel.slice_depth
        chunks = ceildiv(channels, chunk)
        run_bytes = round_up(min(chunk, channels) * element_bytes, WORD_BYTES)
        pitch = pixel_step or run_bytes
        kept_bytes = max(high * ((wide - 1) * pitch + run_bytes) for high, wide in kept)
        step_bytes = max(kept_bytes, operand_bytes)
        if step_bytes > room:
            return
        in_place = (
            even and not totals and needs_no_row_room(kernel, filters.tile, channels, chunk, taps)
        )
        row_room = 0 if in_place else queued_room
        if step_bytes + row_room > room:
            continue

        unaligned = slices * filters.tile if spec.filters * element_bytes % SLICE_BYTES else 0
        if pixel_step or channels * element_bytes % SLICE_BYTES:
            unaligned += sums.core_rows * (slices if pixel_step else slices - (chunks - 1) * count)
        per_tap = slices * (per_slice + (not in_place) * IRREGULAR_SLICE_CYCLES)
        per_tap += unaligned * UNALIGNED_LINE_CYCLES + chunks * TAP_CYCLES
        line_bytes = (pixels - 1) * pitch + run_bytes
        transfers = 2 if channels % min(chunk, channels) else 1
        patch = Stream(
            ceildiv(lines * line_bytes * channels, min(chunk, channels)),
            # Pixels that arrive whole join up into one run.
            line_bytes if chunks == 1 else run_bytes,
            chunks,
            copied=kept_bytes / (lines * line_bytes),
            transfers=transfers,
        )
        weights = Stream(
            taps * channels * filter_bytes,
            filter_bytes * (chunk if filters.tile >= spec.filters else 1),
            whole=False,
            copied=not in_place,
            transfers=transfers,
        )
        cycles = flexible_cycles(kernel, taps * per_tap, patch, weights, sums, spec.result)
        cycles += 0 if whole_window else kernel.chip.columns * JOB_CYCLES_PER_COLUMN
        yield PatchTiling(down, across, filters, chunk, cycles, row_room)
        if chunks == 1:
            return
