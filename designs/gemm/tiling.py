"""The tile that each variant gives a core, for one matrix product."""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from npu_ops.designs.gemm.estimates import (
    IRREGULAR_SLICE_CYCLES,
    UNALIGNED_LINE_CYCLES,
    Stream,
    Sums,
    flexible_cycles,
    least_round_cycles,
    round_cycles,
    slice_cycles,
)
from npu_ops.designs.gemm.flexible import core_rows
from npu_ops.designs.gemm.inboxes import operand_steps, row_room, sliced_row_room
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CHUNK_BYTES,
    CORES_PER_COLUMN,
    FEED_BYTES,
    SLICE_BYTES,
    SQUARE_COLUMN_STEP,
    SQUARE_COLUMNS,
    SQUARE_ROW_STEP,
    SQUARE_ROWS,
    Kernel,
)
from npu_ops.designs.gemm.long_sums import partial_slices
from npu_ops.designs.gemm.spec import Gemm
from npu_ops.designs.gemm.tile_search import (
    Split,
    Tile,
    cheapest,
    column_splits,
    even_split,
    most_rows,
)
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.sizes import ceildiv, round_up

# DRAM brings the square kernel this many tiles of A in the time that B's streams take anyway.
_COLUMNS_FED_FOR_NOTHING = 3


class Tiling(NamedTuple):
    rows: Split
    columns: Split
    chunk: int
    round_cycles: int
    row_room: int = 0  # these two are the flexible kernel's
    row_steps: int = 1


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
    cycles = round_cycles(kernel, core, a, b, SQUARE_ROWS * SQUARE_COLUMNS, spec.result)
    return Tiling(rows, columns, chunk, cycles)


def _ending_on_few(split: Split, size: int, least_ways: int) -> Split:
    """With the last block spread evenly over no more ways than it needs."""
    left = size % (split.tile * split.ways) or split.tile
    ways = max(least_ways, ceildiv(left, split.tile))
    return split._replace(last_step=round_up(ceildiv(left, ways), split.last_step))


def flexible_tiling(kernel: Kernel, spec: Gemm, *, b_by_column: bool) -> Tiling:
    return cheapest(_flexible_tiles(kernel, spec, b_by_column), attrgetter("round_cycles"))


def _flexible_tiles(kernel: Kernel, spec: Gemm, b_by_column: bool) -> Iterator[Tile[Tiling]]:
    chip = kernel.chip
    row_ways, column_ways = (1, chip.cores) if b_by_column else (chip.columns, CORES_PER_COLUMN)
    slices = ceildiv(spec.depth, kernel.slice_depth)
    partial = partial_slices(kernel, spec)
    totals = partial > 0
    for columns in column_splits(kernel, spec.columns, column_ways):
        b_bytes = columns.tile * SLICE_BYTES * (CORES_PER_COLUMN if b_by_column else 1)
        largest = most_rows(kernel, columns.tile, row_room(b_bytes), SLICE_BYTES, totals=totals)
        if not largest:
            continue
        sharers = CORES_PER_COLUMN if columns.ways == 1 else 1
        heights = (largest, *(each for each in (128, 96, 64, 48, 32, 16, 8) if each < largest))
        splits = (even_split(spec.rows, sharers * h, row_ways, BLOCK_SIDE) for h in heights)
        for rows in dict.fromkeys(splits):
            ways = CORES_PER_COLUMN // sharers
            sums = Sums(rows.tile, core_rows(rows.tile, ways), columns.tile, ways, spec.columns)
            per_slice = slice_cycles(kernel, sums.core_rows, columns.tile, partial)
            core = slices * (per_slice + IRREGULAR_SLICE_CYCLES)
            yield Tile(
                rows.blocks(spec.rows) * columns.blocks(spec.columns),
                least_round_cycles(kernel, core, CORES_PER_COLUMN * sums.core_rows * columns.tile),
                _chunked(kernel, spec, (rows, columns), sums, core, b_by_column),
            )


def _chunked(
    kernel: Kernel,
    spec: Gemm,
    splits: tuple[Split, Split],
    sums: Sums,
    core: float,
    b_by_column: bool,
) -> Iterator[Tiling]:
    """With each chunk of K that is worth trying, if the tile leaves room for one."""
    columns = splits[1]
    a = sums.rows, not spec.a.transposed
    b = columns.tile * (CORES_PER_COLUMN if b_by_column else 1), spec.b.transposed
    (column_lines, column_along), (row_lines, row_along) = (b, a) if b_by_column else (a, b)
    own_lines = columns.tile if b_by_column else sums.core_rows
    kept_lines = own_lines if column_along else column_lines
    totals = partial_slices(kernel, spec) > 0
    room = kernel.inbox_bytes(sums.core_rows, columns.tile, totals=totals)
    operand_bytes = operand_steps(spec.result, 1).most_bytes(sums.rows, sums.ways * columns.tile)
    if row_along:
        most = (room - row_room(0)) // ((kept_lines + row_lines) * SLICE_BYTES)
    else:
        most = (room - sliced_row_room(row_lines)) // (kept_lines * SLICE_BYTES)
    depth, element_bytes = spec.depth, spec.dtype.itemsize
    slices = ceildiv(depth, kernel.slice_depth)
    if not spec.b.transposed and spec.columns * element_bytes % SLICE_BYTES:
        core += slices * columns.tile * UNALIGNED_LINE_CYCLES / columns.blocks(spec.columns)

    def stream(lines: int, k_along_lines: bool, chunk: int) -> Stream:
        run = min(chunk, depth) if k_along_lines else lines
        transfers = 2 if k_along_lines and depth % min(chunk, depth) else 1
        return Stream(
            lines * depth * element_bytes,
            run * element_bytes,
            ceildiv(depth, chunk),
            transfers=transfers,
        )

    # Longer chunks make longer runs in DRAM, but only what a FIFO holds arrives ahead of time.
    ahead = max(1, kernel.feed_depths[0] * FEED_BYTES // (column_lines * SLICE_BYTES))
    for count in dict.fromkeys(min(each, most, slices) for each in (most, 8, 4, 2, ahead)):
        if count < 1:
            continue
        chunk, chunk_bytes = count * kernel.slice_depth, count * SLICE_BYTES
        spare = room - max(kept_lines * chunk_bytes, operand_bytes)
        row_steps = 1
        if b_by_column and row_along:
            row_bytes = min(spare - row_room(0), FEED_BYTES * kernel.feed_depths[1])
            row_steps = max(1, row_bytes // (row_lines * chunk_bytes))
        for_row = sliced_row_room(row_lines)
        if row_along:
            for_row = row_room(row_steps * row_lines * chunk_bytes)
        if for_row <= spare:
            column = stream(column_lines, column_along, chunk)
            column = column._replace(copied=kept_lines / column_lines)
            row = stream(row_lines, row_along, row_steps * chunk)._replace(whole=row_along)
            cycles = flexible_cycles(kernel, core, column, row, sums, spec.result)
            yield Tiling(*splits, chunk, cycles, for_row, row_steps)
