"""The least time that any design could take for some work."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npu_ops.hardware.chips import NPU1, NPU2, Chip
from npu_ops.runtime.plan import Plan
from npu_ops.runtime.profiling import Profile
from npu_ops.simulator.cost.constants import ARRAYS
from npu_ops.simulator.timing.playback import dram_us

# Multiply-adds a cycle in each core, by its widest instruction. npu2's is for bfp16, which only
# precision="fast" uses at full rate.
Peak = Mapping[Chip, int]
INT8_PEAK: Peak = {NPU1: 256, NPU2: 512}
FLOAT_PEAK: Peak = {NPU1: 128, NPU2: 512}


class Roofline(NamedTuple):
    chip: Chip
    read_bytes: int
    write_bytes: int
    operations: int  # a multiply-add is two
    peak_tops: float

    @property
    def traffic_bytes(self) -> int:
        return self.read_bytes + self.write_bytes

    @property
    def empty_run_us(self) -> float:
        return ARRAYS[self.chip].empty_run_us

    @property
    def least_us(self) -> float:
        moving_us = dram_us(self.chip, self.read_bytes, self.write_bytes)
        return self.empty_run_us + max(moving_us, self.us_at(self.peak_tops))

    def us_at(self, tops: float) -> float:
        return self.operations / tops / 1e6


def roofline_of(chip: Chip, plans: Sequence[Plan | Profile], peak: Peak = FLOAT_PEAK) -> Roofline:
    return Roofline(
        chip,
        sum(plan.needed_read_bytes for plan in plans),
        sum(plan.needed_write_bytes for plan in plans),
        2 * sum(plan.multiply_adds for plan in plans),
        2 * peak[chip] * chip.cores * ARRAYS[chip].clock_ghz / 1000,
    )
