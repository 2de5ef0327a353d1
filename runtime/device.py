"""What the simulator and the NPU have in common."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.formats import Array
from npu_ops.hardware.schedule import CONTROL, Schedule
from npu_ops.runtime.buffers import Memory, Region
from npu_ops.runtime.plan import Plan
from npu_ops.runtime.profiling import Profile, open_profiles
from npu_ops.toolchain.program import ArrayProgram


class RunReport(NamedTuple):
    built: bool = False  # the program was not in the cache
    switched: bool = False  # another program ran last
    modelled_us: float | None = None
    measured_us: float | None = None
    busy_us: Mapping[str, float] = {}  # of a modelled run: see Profile
    sync_us: float = 0.0  # likewise


Meanwhile = Callable[[], object]


class Device(ABC):
    # Whether the host is free while a run is under way, so that it pays to cut a large call up.
    asynchronous = False

    def __init__(self, name: str, chip: Chip, memory: Memory) -> None:
        self.name = name
        self.chip = chip
        self.memory = memory
        self._built: set[tuple[ArrayProgram, bool]] = set()

    @abstractmethod
    def dispatch(
        self, program: ArrayProgram, schedule: Schedule, operands: Sequence[Region], *, timed: bool
    ) -> RunReport:
        """Do one run, whole, or raise. Safe to call from several threads."""

    def build(self, program: ArrayProgram, *, timed: bool) -> bool:
        """Put into the cache what a dispatch would build, and say whether it was missing."""
        return False

    def build_all(self, programs: Iterable[ArrayProgram]) -> None:
        """Build at once the programs that dispatches would otherwise build one after another."""
        profiles = open_profiles()
        timed = any(counts.timed for counts in profiles)
        new = [each for each in dict.fromkeys(programs) if (each, timed) not in self._built]
        if len(new) < 2:
            return
        from npu_ops.toolchain.parallel import build_each  # its progress bar is slow to load

        built, failures = build_each(new, partial(self.build, timed=timed))
        self._built.update((program, timed) for program in built)
        for counts in profiles:
            counts.builds += sum(built.values())
        if failures:
            raise next(iter(failures.values()))

    def run(self, plan: Plan, operands: Sequence[Array]) -> None:
        """Run a plan on arrays in this device's buffers, which it knows as buffers 1 and up."""
        self._run_on(plan, self._regions(operands))

    def run_beside(self, plan: Plan, operands: Sequence[Array], meanwhile: Meanwhile) -> None:
        """Submit the plan, call `meanwhile` once, and wait. The two must not share memory."""
        meanwhile()
        self.run(plan, operands)

    def _run_on(self, plan: Plan, regions: Sequence[Region]) -> None:
        profiles = open_profiles()
        timed = bool(profiles) and any(counts.timed for counts in profiles)
        for schedule in plan.schedules:
            _check_extents(plan, schedule, regions)
            start = time.perf_counter()
            report = self.dispatch(plan.program, schedule, regions, timed=timed)
            for counts in profiles:
                counts.dispatch_us += 1e6 * (time.perf_counter() - start)
                self._count(counts, plan, schedule, report)
        for counts in profiles:
            counts.needed_read_bytes += plan.needed_read_bytes
            counts.needed_write_bytes += plan.needed_write_bytes
            counts.multiply_adds += plan.multiply_adds

    def _regions(self, operands: Sequence[Array]) -> list[Region]:
        regions = [*filter(None, map(self.memory.locate, operands))]
        if len(regions) < len(operands):
            raise HardwareRuleError(f"{self.name}: an operand is not in a device buffer")
        return regions

    def _count(self, counts: Profile, plan: Plan, schedule: Schedule, report: RunReport) -> None:
        counts.devices.add(self.name)
        counts.variants |= plan.variants
        counts.programs.add(plan.program.name)
        counts.dispatches += 1
        counts.builds += report.built
        counts.context_switches += report.switched
        counts.cores = max(counts.cores, schedule.cores)
        counts.dram_bytes += schedule.dram_bytes
        if report.modelled_us is not None:
            counts.add_modelled(report.modelled_us, report.busy_us)
            counts.sync_us += report.sync_us
        if report.measured_us is not None:
            counts.measured_us = (counts.measured_us or 0.0) + report.measured_us


def _check_extents(plan: Plan, schedule: Schedule, regions: Sequence[Region]) -> None:
    """The DMA checks nothing, so a transfer past its buffer would corrupt the host's memory."""
    for buffer, needed in schedule.extents.items():
        words = schedule.control_words if buffer == CONTROL else regions[buffer - 1].words
        if needed > words:
            raise HardwareRuleError(
                f"{plan.program.name}: a transfer reaches word {needed} of host buffer {buffer}, "
                f"which has {words}"
            )
