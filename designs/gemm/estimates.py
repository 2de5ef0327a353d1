"""Rough cycle counts, to choose between tilings and to stay within the driver's time-out."""

from npu_ops.designs.gemm.kernels import COLUMN_STEP, CORES_PER_COLUMN, Kernel
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.sizes import WORD_BYTES

_SLICE_OVERHEAD_CYCLES = 300
_LOOP_OVERHEAD_CYCLES = 30
_FULL_SPEED_RUN_BYTES = 96
_ROUND_CYCLES_PER_COLUMN = 2500  # to issue its transfers
JOB_CYCLES_PER_COLUMN = 5000


def slice_cycles(kernel: Kernel, rows: int, columns: int) -> float:
    """For one core to prepare and multiply one slice of K."""
    multiplier = kernel.multiplier
    products = rows * columns * kernel.slice_depth * multiplier.products
    per_line = 1.5 + (2 * multiplier.parts if kernel.converts else 0)
    overhead = _SLICE_OVERHEAD_CYCLES + columns // COLUMN_STEP * _LOOP_OVERHEAD_CYCLES
    return products / multiplier.products_per_cycle + (rows + columns) * per_line + overhead


def round_cycles(
    kernel: Kernel,
    core_cycles: float,
    column_bytes: tuple[int, int],
    row_bytes: tuple[int, int],
    sums: int,
) -> int:
    """For every core to make one tile. Each stream's bytes come with the length of their runs."""
    chip = kernel.chip
    dram_bytes = sum(
        streams * amount * max(1, _FULL_SPEED_RUN_BYTES / run)
        for streams, (amount, run) in ((chip.columns, column_bytes), (CORES_PER_COLUMN, row_bytes))
    )
    dram_cycles = dram_bytes / (28 if chip == NPU2 else 15)
    stream_cycles = max(column_bytes[0], row_bytes[0]) / WORD_BYTES
    per_sum = {"plain": 3, "fused": 10}.get(kernel.epilogue, 60)
    working = max(core_cycles, stream_cycles, dram_cycles) + sums * per_sum
    return int(max(working, chip.columns * _ROUND_CYCLES_PER_COLUMN))
