"""Rough cycle counts, to choose between tilings and to stay within the driver's time-out.

The figures were read off the cost model's lists of hot loops.
"""

from typing import NamedTuple

from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, FEED_BYTES, Kernel
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.sizes import WORD_BYTES

_SWEEP_CYCLES = 50  # to fill and drain the loop
_SLICE_CYCLES = 200
_STEP_CYCLES = 300
_OBJECT_CYCLES = 160
_DRAM_WASTE_BYTES = 52  # by each run
_ROUND_CYCLES_PER_COLUMN = 3500  # to issue its transfers
JOB_CYCLES_PER_COLUMN = 5000
UNALIGNED_ROW_CYCLES = 4  # more, to gather a row of a slice whose pitch is not whole slices


class Stream(NamedTuple):
    """What one stream brings in a round."""

    byte_count: int
    run_bytes: int
    steps: int = 1  # in which the cores take it


def slice_cycles(kernel: Kernel, rows: int, columns: int) -> float:
    """For one core to prepare and multiply one slice of K."""
    multiplier = kernel.multiplier
    products = kernel.slice_depth * multiplier.products
    # Loading and storing a sum takes a sixteenth of a cycle.
    per_sum = max(1.2 * products / multiplier.products_per_cycle, 1 / 16)
    sweeps = multiplier.products if multiplier.element_wise else 1
    per_line = 1.5 + 2 * kernel.converts
    if kernel.splits_into_bf16:
        per_line += 5 * kernel.slice_depth / kernel.dtype.itemsize
    return (
        max(rows * columns, 512) * per_sum
        + sweeps * _SWEEP_CYCLES
        + (rows + columns) * per_line
        + _SLICE_CYCLES
    )


def round_cycles(
    kernel: Kernel, slices_cycles: float, column: Stream, row: Stream, sums: int
) -> int:
    """For every core to make one tile."""
    chip = kernel.chip
    core = slices_cycles
    if not kernel.square:
        core += row.steps * _STEP_CYCLES + row.byte_count / FEED_BYTES * _OBJECT_CYCLES
        # While a core multiplies, no more arrives than its FIFO holds.
        late_bytes = column.byte_count - column.steps * kernel.feed_depths[0] * FEED_BYTES
        core += max(column.byte_count / FEED_BYTES * _OBJECT_CYCLES, late_bytes / WORD_BYTES)
    dram_bytes = sum(
        count * stream.byte_count * (1 + _DRAM_WASTE_BYTES / stream.run_bytes)
        for count, stream in ((chip.columns, column), (CORES_PER_COLUMN, row))
    )
    dram = dram_bytes / (28 if chip == NPU2 else 15)
    streams = max(column.byte_count, row.byte_count) / WORD_BYTES
    # What does not bind still overlaps imperfectly.
    *others, binding = sorted((core, dram, streams))
    per_sum = {"plain": 4, "fused": 15}.get(kernel.epilogue, 100)
    working = binding + others[-1] / 8 + sums * per_sum
    return int(max(working, chip.columns * _ROUND_CYCLES_PER_COLUMN))
