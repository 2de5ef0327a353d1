"""Rough cycle counts, to choose between tilings and to stay within the driver's time-out.

The figures were read off the cost model's lists of hot loops.
"""

from functools import lru_cache
from typing import NamedTuple

from npu_ops.designs.gemm.epilogue import Epilogue, Op
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CORES_PER_COLUMN,
    FEED_BYTES,
    SLICE_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.spec import Result
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.sizes import WORD_BYTES

_SWEEP_CYCLES = 50  # to fill and drain the loop
_SLICE_CYCLES = 200
_STEP_CYCLES = 300
_TILE_CYCLES = 1000
_TOTAL_CYCLES = 1  # to add one sum to its total
_OBJECT_CYCLES = 100
_COPY_CYCLES = 100  # of an object into an inbox
_ROW_COPY_CYCLES = 110  # of a row of the result that is not whole slices
_DRAM_WASTE_BYTES = 52  # by each run
_WRITES_OVERLAP = 1.2  # DRAM reads and writes together this much faster than it reads
_TRANSFER_CYCLES = 1300  # to issue and await one
_OP_CYCLES = {Op.MUL: 3, Op.PRELU: 3, Op.HARD: 100}  # for each sum; the others take 1
JOB_CYCLES_PER_COLUMN = 5000
TAP_CYCLES = 75
IRREGULAR_SLICE_CYCLES = 150  # more than a convolution's slice whose weights are read in place
UNALIGNED_LINE_CYCLES = 2  # more, to gather a line of a slice whose pitch is not whole slices


class Stream(NamedTuple):
    """What one stream brings in a round."""

    byte_count: int
    run_bytes: int
    steps: int = 1  # in which the cores take it
    whole: bool = True  # a step waits for all of its piece
    copied: float = 1  # the share of it that a core copies
    transfers: int = 1


class Sums(NamedTuple):
    """What one column of the flexible kernel makes in a round."""

    rows: int  # of the whole column
    core_rows: int
    core_columns: int
    ways: int  # in which its cores share out the result's columns
    result_columns: int


def slice_cycles(kernel: Kernel, rows: int, columns: int, partial_slices: int = 0) -> float:
    """For one core to prepare and multiply one slice of K, with its share of the totals."""
    multiplier = kernel.multiplier
    products = kernel.slice_depth * multiplier.products
    # Loading and storing a sum takes a sixteenth of a cycle.
    per_sum = max(1.2 * products / multiplier.products_per_cycle, 1 / 16)
    per_sum += _TOTAL_CYCLES / partial_slices if partial_slices else 0
    sweeps = multiplier.products if multiplier.element_wise else 1
    per_line = 1.5 + 2 * kernel.converts
    if kernel.splits_into_bf16:
        per_line += 11 if kernel.dtype.itemsize == 2 else 2
    return (
        max(rows * columns, 512) * per_sum
        + sweeps * _SWEEP_CYCLES
        + (rows + columns) * per_line
        + _SLICE_CYCLES
    )


def least_round_cycles(kernel: Kernel, slices_cycles: float, column_sums: int) -> float:
    """A bound on `flexible_cycles` that is quick to work out."""
    transfers = 2 * kernel.chip.columns + CORES_PER_COLUMN
    return max(slices_cycles + column_sums, transfers * _TRANSFER_CYCLES)


def flexible_cycles(
    kernel: Kernel, slices_cycles: float, column: Stream, row: Stream, sums: Sums, result: Result
) -> int:
    """A round of the flexible kernel, whose cores also cut up their streams and wait for them."""
    core = slices_cycles + column.steps * _STEP_CYCLES + _TILE_CYCLES
    for stream, depth in zip((column, row), kernel.feed_depths, strict=True):
        taking = stream.byte_count / FEED_BYTES * (_OBJECT_CYCLES + stream.copied * _COPY_CYCLES)
        # While a core multiplies, no more arrives than its FIFO holds.
        late_bytes = stream.byte_count - stream.steps * (depth - 0.5) * FEED_BYTES
        core += max(taking, stream.whole * late_bytes / WORD_BYTES)

    # A column's results, and operands as large, pass while its cores wait.
    columns = min(sums.core_columns * sums.ways, sums.result_columns)
    row_bytes = min(sums.core_columns, columns) * result.out.element_bytes
    out_bytes = sums.rows * columns * result.out.element_bytes
    # Shares that end within an object are shifted by each core that hands them down.
    shifted = (out_bytes | min(sums.rows, sums.core_rows) * row_bytes) % kernel.result_bytes
    core += out_bytes / WORD_BYTES * (1.5 if shifted else 1)
    core += sums.core_rows * _ROW_COPY_CYCLES * (row_bytes % SLICE_BYTES > 0)
    whole_operands = sum(grid.strides[-1] > 0 for grid in result.operands)
    core += whole_operands * sums.rows / BLOCK_SIDE * _STEP_CYCLES
    out = Stream(out_bytes, out_bytes if sums.ways == 1 else row_bytes)
    of_column = column.transfers + len(result.operands) + out.transfers
    transfers = kernel.chip.columns * of_column + CORES_PER_COLUMN * row.transfers
    return max(
        round_cycles(kernel, core, column, row, sums.core_rows * sums.core_columns, result),
        int(_dram_cycles(kernel, [column, out], row) / _WRITES_OVERLAP),
        transfers * _TRANSFER_CYCLES,
    )


def round_cycles(
    kernel: Kernel, core_cycles: float, column: Stream, row: Stream, sums: int, result: Result
) -> int:
    """For every core to make one tile."""
    dram = _dram_cycles(kernel, [column], row)
    streams = max(column.byte_count, row.byte_count) / WORD_BYTES
    # What does not bind still overlaps imperfectly.
    *others, binding = sorted((core_cycles, dram, streams))
    return int(binding + others[-1] / 8 + sums * _cycles_per_sum(result.epilogue))


@lru_cache(maxsize=16)
def _cycles_per_sum(epilogue: Epilogue) -> float:
    return 1 + sum(_OP_CYCLES.get(each.op, 1) for stage in epilogue.stages for each in stage)


def _dram_cycles(kernel: Kernel, of_column: list[Stream], row: Stream) -> float:
    def wasteful(stream: Stream) -> float:
        return stream.byte_count * (1 + _DRAM_WASTE_BYTES / stream.run_bytes)

    total = kernel.chip.columns * sum(map(wasteful, of_column)) + CORES_PER_COLUMN * wasteful(row)
    return total / (28 if kernel.chip == NPU2 else 15)
