"""The estimator by which planners rank tilings. The cost model, not this, gives modelled times."""

from npu_ops.hardware.chips import NPU1, NPU2, Chip

# Starting a contiguous run in DRAM takes as long as moving this many bytes.
RUN_LOSS_BYTES = 50
DRAM_BYTES_PER_CYCLE = {NPU1: 15, NPU2: 28}
# To issue one shim transfer and await it.
TRANSFER_CYCLES = 1300


def dram_cost_bytes(byte_count: float, run_bytes: float) -> float:
    """How many contiguous bytes DRAM could move in the time that these take in runs so long."""
    return byte_count * (1 + RUN_LOSS_BYTES / run_bytes)


def dram_cycles(chip: Chip, byte_count: float, run_bytes: float) -> float:
    return dram_cost_bytes(byte_count, run_bytes) / DRAM_BYTES_PER_CYCLE[chip]
