"""The simulator as a device."""

import logging
import mmap
import os
from collections.abc import Sequence
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from npu_ops.hardware.chips import HOST_BUFFERS, Chip
from npu_ops.hardware.errors import HardwareRuleError, naming_program
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.buffers import POISON, Memory, Region
from npu_ops.runtime.device import Device, RunReport
from npu_ops.runtime.locks import FORK_ADVICE, fork_safe_lock
from npu_ops.runtime.pages import page_bytes_for
from npu_ops.simulator.context import Context, HostBuffer
from npu_ops.simulator.image import NO_CLANG, Build, cached_image, clang, read_image
from npu_ops.simulator.steps import pack_schedule
from npu_ops.simulator.timing.playback import RunTiming, rates_of, read_timing
from npu_ops.simulator.timing.syncs import sync_us
from npu_ops.toolchain.program import ArrayProgram

_POISON_WORD = int.from_bytes(bytes([POISON]) * WORD_BYTES)

# One lock for all simulators: two may load the same library of cores, which runs one at a time.
_running = fork_safe_lock()
_packed: WeakKeyDictionary[Schedule, bytes] = WeakKeyDictionary()


class Simulator(Device):
    timed_build = Build.TIMED

    def __init__(self, chip: Chip, memory: Memory) -> None:
        super().__init__(f"sim:{chip.name}", chip, memory)
        self._loaded: dict[tuple[ArrayProgram, Build], Context] = {}  # least recently used first
        self._rates = rates_of(chip).packed()
        self._last: ArrayProgram | None = None
        self._opened_by = os.getpid()
        # Forked children share this byte, so that only the first of them warns.
        self._warned_of_fork = mmap.mmap(-1, 1)

    def dispatch(
        self, program: ArrayProgram, schedule: Schedule, operands: Sequence[Region], *, timed: bool
    ) -> RunReport:
        if os.getpid() != self._opened_by and not self._warned_of_fork[0]:
            self._warned_of_fork[0] = 1
            logging.getLogger("npu_ops").warning(
                "npu-ops: an NPU would refuse this call, made in a forked child; %s", FORK_ADVICE
            )
        if program.chip != self.chip:
            raise HardwareRuleError(f"{program.name} is for {program.chip.name}, not {self.name}")
        if 1 + len(operands) > HOST_BUFFERS:
            raise HardwareRuleError(
                f"{program.name}: a run has {1 + len(operands)} host buffers, past {HOST_BUFFERS}"
            )
        control = np.full(schedule.control_words, _POISON_WORD, np.uint32)
        control[: len(schedule.parameters)] = schedule.parameters
        buffers = [HostBuffer(control.ctypes.data, len(control)), *map(_host_buffer, operands)]

        timed = timed and can_time()
        kind = self.timed_build if timed else Build.PLAIN
        with _running:
            steps = _steps(program, schedule)
            # It is put back only after a whole run, so a fault, Ctrl-C or a fork in another
            # thread leaves no half-run context behind.
            context, built = self._take_context(program, kind)
            switched = self._last not in (None, program)
            self._last = program
            context.run(steps, buffers, self._rates if timed else None)
            self._loaded[program, kind] = context
            if not timed:
                return RunReport(built, switched)
            timing = read_timing(self.chip, context.layout, context.stopwatch_report(), switched)
        self._note(timing)
        return RunReport(
            built, switched, timing.total_us, None, timing.busy_us, sync_us(schedule, operands)
        )

    def build(self, program: ArrayProgram, *, timed: bool) -> bool:
        return cached_image(
            program, self.timed_build if timed and can_time() else Build.PLAIN
        ).built

    def _note(self, timing: RunTiming) -> None:
        """For a subclass that wants more of each timed run than a profile keeps."""

    def _take_context(self, program: ArrayProgram, kind: Build) -> tuple[Context, bool]:
        if context := self._loaded.pop((program, kind), None):
            return context, False
        folder, built = cached_image(program, kind)
        if len(self._loaded) == self.chip.contexts:
            del self._loaded[next(iter(self._loaded))]
        return Context(program.name, read_image(folder)), built


@cache
def can_time() -> bool:
    """If not, the first to ask is told why."""
    if not clang():
        logging.getLogger("npu_ops").warning("npu-ops: modelled_us is None: %s", NO_CLANG)
    return bool(clang())


def _host_buffer(region: Region) -> HostBuffer:
    block, first_word = region.block, region.first_word
    address = block.address + WORD_BYTES * first_word
    return HostBuffer(address, region.words, first_word, page_bytes_for(block.used_bytes))


def _steps(program: ArrayProgram, schedule: Schedule) -> bytes:
    if schedule not in _packed:
        with naming_program(program.name):
            _packed[schedule] = pack_schedule(schedule)
    return _packed[schedule]
