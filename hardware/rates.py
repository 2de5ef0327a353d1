"""The estimator by which planners rank tilings. The cost model, not this, gives modelled times."""

from npu_ops.hardware.chips import NPU1, NPU2, Chip
from npu_ops.hardware.sizes import WORD_BYTES

# DRAM moves whole lines, and starting a contiguous run takes as long as moving some bytes more.
LINE_BYTES = 64
RUN_LOSS_BYTES = 24
DRAM_BYTES_PER_CYCLE = {NPU1: 15, NPU2: 28}
# To issue one shim transfer and await it.
TRANSFER_CYCLES = 1300


def dram_cost_bytes(byte_count: float, run_bytes: float) -> float:
    """How many contiguous bytes DRAM could move in the time that these take in runs so long.

    Runs of whole lines are taken to start on one, and others at any word. Rows that lie a multiple
    of 4 KiB apart, and writes to parts of lines, cost more: docs/cost-model.md says how much.
    """
    unused_bytes = (LINE_BYTES - WORD_BYTES) * (run_bytes % LINE_BYTES > 0)
    return byte_count * (1 + (unused_bytes + RUN_LOSS_BYTES) / run_bytes)


def dram_cycles(chip: Chip, byte_count: float, run_bytes: float) -> float:
    return dram_cost_bytes(byte_count, run_bytes) / DRAM_BYTES_PER_CYCLE[chip]
