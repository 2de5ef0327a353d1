"""What an operator hands to a device."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from npu_ops.hardware.schedule import BUFFER, CONTROL, Schedule
from npu_ops.toolchain.program import ArrayProgram


class Choice(NamedTuple):
    """The row of a variant table that was taken, and why each better row was not."""

    variant: str
    passed_over: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Plan:
    """The runs of one call, in order. There are several when one could pass the time-out."""

    program: ArrayProgram
    schedules: tuple[Schedule, ...]
    choice: Choice
    tiling: str  # one line for `npu-ops explain`
    needed_read_bytes: int  # what any implementation must read and write: the roofline's traffic
    needed_write_bytes: int
    multiply_adds: int = 0
    # What it reads of its outputs it has first written, so a failed run can be repeated. The linker
    # works this out, except for a step that reads and writes the caller's own array.
    starts_afresh: bool = False
    parts: tuple["Plan", ...] = ()  # of a linked plan: those of its steps

    @cached_property
    def reads(self) -> frozenset[int]:
        """Which operands, counted from 0."""
        return self._operands(fills=True)

    @cached_property
    def writes(self) -> frozenset[int]:
        return self._operands(fills=False)

    @cached_property
    def variants(self) -> frozenset[str]:
        return frozenset(part.choice.variant for part in self.parts or [self])

    def _operands(self, *, fills: bool) -> frozenset[int]:
        buffers: set[int] = set()
        for schedule in self.schedules:
            buffers.update(schedule.tasks[schedule.fills == fills, BUFFER].tolist())
        return frozenset(buffer - 1 for buffer in buffers - {CONTROL})
