"""The tile that each variant gives a core, for one matrix product."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from npu_ops.designs.gemm.estimates import Stream, round_cycles, slice_cycles
from npu_ops.designs.gemm.jobs import ROUND_CYCLE_BUDGET
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CHUNK_BYTES,
    COLUMN_STEP,
    CORES_PER_COLUMN,
    ROW_STEP_BYTES,
    SLICE_BYTES,
    SQUARE_COLUMN_STEP,
    SQUARE_COLUMNS,
    SQUARE_ROW_STEP,
    SQUARE_ROWS,
    Kernel,
)
from npu_ops.designs.gemm.shares import Cut, cuts
from npu_ops.designs.gemm.spec import Gemm
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.sizes import ceildiv, round_up

# DRAM brings the square kernel this many tiles of A in the time that B's streams take anyway.
_COLUMNS_FED_FOR_NOTHING = 3


class Split(NamedTuple):
    """How the rows or the columns of the result are divided."""

    tile: int
    ways: int
    last_step: int

    def cuts(self, size: int) -> list[Cut]:
        return cuts(size, self.tile, self.ways, self.last_step)

    def blocks(self, size: int) -> int:
        return ceildiv(size, self.tile * self.ways)


class Tiling(NamedTuple):
    rows: Split
    columns: Split
    chunk: int
    round_cycles: int


def square_tiling(kernel: Kernel, spec: Gemm) -> Tiling:
    element_bytes = spec.dtype.itemsize
    chunk = CHUNK_BYTES // element_bytes
    depth = round_up(spec.depth, chunk)
    core = depth // kernel.slice_depth * slice_cycles(kernel, SQUARE_ROWS, SQUARE_COLUMNS)
    a, b = (
        Stream(lines * depth * element_bytes, CHUNK_BYTES)
        for lines in (SQUARE_ROWS, SQUARE_COLUMNS)
    )
    rows = Split(SQUARE_ROWS, kernel.chip.columns, SQUARE_ROW_STEP)
    columns = Split(SQUARE_COLUMNS, CORES_PER_COLUMN, SQUARE_COLUMN_STEP)
    multiplier = kernel.multiplier
    if kernel.chip == NPU2 and multiplier.products_per_cycle / multiplier.products > 256:
        # DRAM binds, and a core with any work is sent a whole tile.
        rows = _ending_on_few(rows, spec.rows, _COLUMNS_FED_FOR_NOTHING)
        columns = _ending_on_few(columns, spec.columns, 1)
    return Tiling(
        rows, columns, chunk, round_cycles(kernel, core, a, b, SQUARE_ROWS * SQUARE_COLUMNS)
    )


def _ending_on_few(split: Split, size: int, least_ways: int) -> Split:
    """With the last block spread evenly over no more ways than it needs."""
    left = size % (split.tile * split.ways) or split.tile
    ways = max(least_ways, ceildiv(left, split.tile))
    return split._replace(last_step=round_up(ceildiv(left, ways), split.last_step))


def flexible_tiling(kernel: Kernel, spec: Gemm, *, b_by_column: bool) -> Tiling:
    def cost(tiling: Tiling) -> tuple[int, int]:
        rounds = tiling.rows.blocks(spec.rows) * tiling.columns.blocks(spec.columns)
        return max(tiling.round_cycles, ROUND_CYCLE_BUDGET), rounds * tiling.round_cycles

    return min(_flexible_tilings(kernel, spec, b_by_column), key=cost)


def column_splits(kernel: Kernel, columns: int, ways: int) -> list[Split]:
    widths = (width for width in (16, 32, 48, 64, 96, 128) if width <= kernel.max_columns)
    return list(dict.fromkeys(_even(columns, width, ways, COLUMN_STEP) for width in widths))


@cache
def most_rows(kernel: Kernel, columns: int, step_bytes_per_row: int, step_bytes: int = 1) -> int:
    """Of a tile that leaves room for a step of some bytes and some for each row. It may be 0."""
    for rows in range(kernel.max_rows(columns), 0, -BLOCK_SIDE):
        if kernel.column_step_bytes(rows, columns) >= step_bytes + rows * step_bytes_per_row:
            return rows
    return 0


def _even(size: int, largest: int, ways: int, step: int) -> Split:
    """The smallest tile that needs no more blocks than the largest does."""
    blocks = ceildiv(size, largest * ways)
    return Split(round_up(ceildiv(size, blocks * ways), step), ways, step)


def _flexible_tilings(kernel: Kernel, spec: Gemm, b_by_column: bool) -> Iterator[Tiling]:
    chip = kernel.chip
    row_ways, column_ways = (1, chip.cores) if b_by_column else (chip.columns, CORES_PER_COLUMN)
    for columns in column_splits(kernel, spec.columns, column_ways):
        if b_by_column:
            b_bytes = CORES_PER_COLUMN * columns.tile * SLICE_BYTES
            largest = min(
                most_rows(kernel, columns.tile, 0, b_bytes), ROW_STEP_BYTES // SLICE_BYTES
            )
        else:
            largest = most_rows(kernel, columns.tile, SLICE_BYTES)
        if not largest:
            continue
        heights = (largest, *(height for height in (128, 64, 32, 16, 8) if height < largest))
        for rows in dict.fromkeys(_even(spec.rows, h, row_ways, BLOCK_SIDE) for h in heights):
            yield _flexible(kernel, spec, rows, columns, b_by_column)


def _flexible(kernel: Kernel, spec: Gemm, rows: Split, columns: Split, b_by_column: bool) -> Tiling:
    a = rows.tile, not spec.a.transposed
    b = columns.tile * (CORES_PER_COLUMN if b_by_column else 1), spec.b.transposed
    by_column, by_row = (b, a) if b_by_column else (a, b)
    room = kernel.column_step_bytes(rows.tile, columns.tile)
    step_bytes = min(room // by_column[0], ROW_STEP_BYTES // by_row[0])
    chunk = step_bytes // SLICE_BYTES * kernel.slice_depth
    element_bytes = spec.dtype.itemsize
    column_bytes, row_bytes = (
        Stream(
            lines * spec.depth * element_bytes,
            (chunk if k_along_lines else lines) * element_bytes,
            ceildiv(spec.depth, chunk),
        )
        for lines, k_along_lines in (by_column, by_row)
    )
    core = ceildiv(spec.depth, kernel.slice_depth) * slice_cycles(kernel, rows.tile, columns.tile)
    cycles = round_cycles(kernel, core, column_bytes, row_bytes, rows.tile * columns.tile)
    return Tiling(rows, columns, chunk, cycles)
