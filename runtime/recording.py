"""A device that runs nothing and keeps what it was asked to run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import Array
from npu_ops.hardware.schedule import Schedule
from npu_ops.runtime.buffers import HostMemory, Memory, Region
from npu_ops.runtime.device import Device, RunReport
from npu_ops.runtime.plan import Plan
from npu_ops.toolchain.program import ArrayProgram


class Recorded(NamedTuple):
    plan: Plan
    operands: Sequence[Array]


class Recorder(Device):
    """Lets `explain` and `export` see a call's plans by making the call. Results are garbage."""

    def __init__(self, chip: Chip, memory: Memory | None = None) -> None:
        super().__init__(chip.name, chip, memory or HostMemory())
        self.recorded: list[Recorded] = []

    def run(self, plan: Plan, operands: Sequence[Array]) -> None:
        super().run(plan, operands)
        self.recorded.append(Recorded(plan, operands))

    def dispatch(
        self, program: ArrayProgram, schedule: Schedule, operands: Sequence[Region], *, timed: bool
    ) -> RunReport:
        return RunReport()


_copies: ContextVar[list[tuple[Array, Array]] | None] = ContextVar("noted_copies", default=None)


@contextmanager
def noted_copies() -> Iterator[list[tuple[Array, Array]]]:
    """The source and target of each plain copy inside the block: where the inputs went."""
    copies: list[tuple[Array, Array]] = []
    token = _copies.set(copies)
    try:
        yield copies
    finally:
        _copies.reset(token)


def note_copy(source: Array, target: Array) -> None:
    if (copies := _copies.get()) is not None:
        copies.append((source, target))
