"""Rough cycle counts, to choose between tilings and to stay within the driver's time-out.

The figures were read off the cost model's lists of hot loops.
"""

from typing import NamedTuple

from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORES_PER_COLUMN, FEED_BYTES, Kernel
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.sizes import WORD_BYTES

_SWEEP_CYCLES = 60  # to load what is held, and to fill and drain the loop
_SLICE_CYCLES = 350
_STEP_CYCLES = 350
_OBJECT_CYCLES = 120
_DRAM_WASTE_BYTES = 52  # by each run
_ROUND_CYCLES_PER_COLUMN = 2500  # to issue its transfers
JOB_CYCLES_PER_COLUMN = 5000


class Stream(NamedTuple):
    """What one stream brings in a round."""

    byte_count: int
    run_bytes: int


def slice_cycles(kernel: Kernel, rows: int, columns: int) -> float:
    """For one core to prepare and multiply one slice of K."""
    multiplier = kernel.multiplier
    cycles = (
        rows * columns * kernel.slice_depth * multiplier.products / multiplier.products_per_cycle
    )
    sweeps = columns / BLOCK_SIDE / 2
    if multiplier.element_wise:
        sweeps = 2 * multiplier.products * kernel.slice_depth * min(rows, columns) / BLOCK_SIDE**2
        cycles *= 4 if max(rows, columns) < 7 * BLOCK_SIDE else 1
    per_line = 2 + (4 * multiplier.parts if kernel.converts else 0)
    return cycles + sweeps * _SWEEP_CYCLES + (rows + columns) * per_line + _SLICE_CYCLES


def round_cycles(
    kernel: Kernel, slices_cycles: float, steps: int, column: Stream, row: Stream, sums: int
) -> int:
    """For every core to make one tile."""
    chip = kernel.chip
    core = slices_cycles + steps * _STEP_CYCLES
    if not kernel.square:
        core += (column.byte_count + row.byte_count) / FEED_BYTES * _OBJECT_CYCLES
    dram_bytes = sum(
        count * stream.byte_count * (1 + _DRAM_WASTE_BYTES / stream.run_bytes)
        for count, stream in ((chip.columns, column), (CORES_PER_COLUMN, row))
    )
    dram = dram_bytes / (28 if chip == NPU2 else 15)
    streams = max(column.byte_count, row.byte_count) / WORD_BYTES
    # What does not bind still overlaps imperfectly.
    *others, binding = sorted((core, dram, streams))
    per_sum = {"plain": 4, "fused": 15}.get(kernel.epilogue, 100)
    working = binding + others[-1] / 4 + sums * per_sum
    return int(max(working, chip.columns * _ROUND_CYCLES_PER_COLUMN))
