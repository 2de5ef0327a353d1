"""The tile, the patch and the chunk of channels that a convolution gives each core."""

from collections.abc import Iterator
from typing import NamedTuple

from npu_ops.designs.gemm.estimates import (
    JOB_CYCLES_PER_COLUMN,
    UNALIGNED_ROW_CYCLES,
    Stream,
    round_cycles,
    slice_cycles,
)
from npu_ops.designs.gemm.jobs import ROUND_CYCLE_BUDGET
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CORES_PER_COLUMN,
    ROW_STEP_BYTES,
    SLICE_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.patches import AxisTiling
from npu_ops.designs.gemm.spec import Axis, Convolution
from npu_ops.designs.gemm.tiling import Split, column_splits, most_rows
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

# A core holds places within a patch in 16 bits.
_LONGEST_SPAN = 2**14


class PatchTiling(NamedTuple):
    down: AxisTiling
    across: AxisTiling
    filters: Split
    chunk: int
    job_cycles: int  # for one round of one group of taps

    @property
    def groups(self) -> int:
        return len(self.down.first_taps) * len(self.across.first_taps)


def patch_tiling(kernel: Kernel, spec: Convolution) -> PatchTiling:
    def cost(tiling: PatchTiling) -> tuple[int, int]:
        tiles = spec.images * tiling.down.tiles * tiling.across.tiles
        rounds = ceildiv(tiles, kernel.chip.columns) * tiling.filters.blocks(spec.filters)
        cycles = tiling.groups * tiling.job_cycles
        return max(cycles, ROUND_CYCLE_BUDGET), rounds * cycles

    return min(_tilings(kernel, spec), key=cost)


def _tilings(kernel: Kernel, spec: Convolution) -> Iterator[PatchTiling]:
    least_pixel_bytes = min(SLICE_BYTES, round_up(spec.channels * spec.dtype.itemsize, WORD_BYTES))
    splits = column_splits(kernel, spec.filters, CORES_PER_COLUMN)
    # With one way, a column's cores share out its pixels instead.
    splits += [each for each in column_splits(kernel, spec.filters, 1) if each.tile >= spec.filters]
    for filters in splits:
        if not (rows := most_rows(kernel, filters.tile, 2 * SLICE_BYTES)):
            continue
        outputs = rows * CORES_PER_COLUMN // filters.ways
        most_pixels = kernel.column_step_bytes(rows // 2, filters.tile) // least_pixel_bytes
        for group_down, group_across in _groups(spec, most_pixels):
            for across in _shrinking(spec.across, group_across, outputs):
                fitting = (
                    down
                    for down in _shrinking(spec.down, group_down, outputs // across.tile)
                    if max(down.span, across.span) <= _LONGEST_SPAN
                    and down.most_pixels * across.most_pixels * least_pixel_bytes
                    <= _patch_room(kernel, down, across, filters)
                )
                for down in fitting:
                    yield _estimated(kernel, spec, down, across, filters)


def core_rows(outputs: int, filters: Split) -> int:
    """How many of a tile's outputs one core has room for."""
    return round_up(ceildiv(outputs * filters.ways, CORES_PER_COLUMN), BLOCK_SIDE)


def _patch_room(kernel: Kernel, down: AxisTiling, across: AxisTiling, filters: Split) -> int:
    return kernel.column_step_bytes(core_rows(down.tile * across.tile, filters), filters.tile)


def _groups(spec: Convolution, most_pixels: int) -> list[tuple[int, int]]:
    """The whole window, and smaller groups of taps if its patch would leave little room."""
    down, across = spec.down, spec.across
    spans = [(axis.taps - 1) * axis.dilation + 1 for axis in (down, across)]
    if 4 * spans[0] * spans[1] <= most_pixels:
        return [(down.taps, across.taps)]
    wide = min(across.taps, most_pixels // 2)
    high = min(down.taps, most_pixels // 2 // wide)
    return list(dict.fromkeys([(down.taps, across.taps), (high, wide), (1, wide), (1, 1)]))


def _shrinking(axis: Axis, group: int, largest: int) -> Iterator[AxisTiling]:
    """Even tiles, from the largest allowed down through a few halvings to one output."""
    fewest = ceildiv(axis.outputs, largest)
    counts = (fewest, 2 * fewest, 4 * fewest, 8 * fewest, axis.outputs)
    for tile in dict.fromkeys(ceildiv(axis.outputs, count) for count in counts):
        yield AxisTiling(axis, tile, group)


def _estimated(
    kernel: Kernel, spec: Convolution, down: AxisTiling, across: AxisTiling, filters: Split
) -> PatchTiling:
    element_bytes, taps = spec.dtype.itemsize, down.group * across.group
    pixels = down.most_pixels * across.most_pixels
    rows = core_rows(down.tile * across.tile, filters)
    room = _patch_room(kernel, down, across, filters)
    step_bytes = min(room // pixels, ROW_STEP_BYTES // filters.tile)
    chunk = max(1, step_bytes // SLICE_BYTES) * kernel.slice_depth
    slices = taps * ceildiv(spec.channels, kernel.slice_depth)
    channel_bytes, filter_bytes = spec.channels * element_bytes, filters.tile * element_bytes
    # Pixels that arrive whole join up into one run.
    run_bytes = (
        channel_bytes * across.most_pixels if chunk >= spec.channels else chunk * element_bytes
    )
    chunks = ceildiv(spec.channels, chunk)
    last_slices = taps * ceildiv(spec.channels % chunk, kernel.slice_depth)
    unaligned_slices = last_slices if channel_bytes % SLICE_BYTES else 0
    cycles = round_cycles(
        kernel,
        slices * slice_cycles(kernel, rows, filters.tile)
        + unaligned_slices * rows * UNALIGNED_ROW_CYCLES,
        Stream(pixels * channel_bytes, run_bytes, chunks),
        Stream(taps * spec.channels * filter_bytes, filter_bytes, taps * chunks),
        rows * filters.tile,
    )
    if taps < spec.down.taps * spec.across.taps:
        cycles += kernel.chip.columns * JOB_CYCLES_PER_COLUMN
    return PatchTiling(down, across, filters, chunk, cycles)
