"""One run's shim tasks and sequencer steps, packed for the engine."""

from array import array
from enum import IntEnum

from npu_ops.hardware.dma import SHIM_TILE, Pattern
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.schedule import Schedule, Transfer
from npu_ops.simulator.netlist import shim_slot
from npu_ops.simulator.patterns import IllegalPatternError, check_shim_pattern


class Action(IntEnum):
    START = 0  # a task
    AWAIT = 1
    FREE = 2
    WRITE_WORD = 3  # of a tile's buffer
    SET_LOCK = 4


class Steps:
    def __init__(self) -> None:
        # Each list starts with its length.
        self._tasks = array("q", [0])
        self._steps = array("q", [0])

    def start(self, slot: int, buffer: int, pattern: Pattern, issues_token: bool) -> int:
        task = self._tasks[0]
        self._tasks[0] += 1
        offset, sizes, strides = pattern
        self._tasks.extend((slot, buffer, issues_token, offset, *sizes, *strides))
        self.add(Action.START, task)
        return task

    def add(self, action: Action, subject: int, value: int = 0, word: int = 0) -> None:
        if action <= Action.FREE and not 0 <= subject < self._tasks[0]:
            raise HardwareRuleError(f"the sequence waits for task {subject}, which has not started")
        self._steps[0] += 1
        self._steps.extend((action, subject, value, word))

    def packed(self) -> bytes:
        return (self._tasks + self._steps).tobytes()


def pack_schedule(schedule: Schedule) -> bytes:
    steps = Steps()
    started = 0
    for step in schedule.steps:
        if isinstance(step, Transfer):
            steps.start(_checked_slot(step), step.buffer, step.pattern, started in schedule.awaited)
            started += 1
        else:
            steps.add(Action.AWAIT, step.task)
            for task in step.finished:
                steps.add(Action.FREE, task)
    return steps.packed()


def _checked_slot(transfer: Transfer) -> int:
    fifo, column, channel, fills = transfer.port
    try:
        if not 0 <= channel < SHIM_TILE.channels:
            raise IllegalPatternError(f"a shim has no channel {channel}")
        check_shim_pattern(transfer.pattern)
    except IllegalPatternError as error:
        raise error.of(f"FIFO {fifo} on shim tile ({column}, 0)") from None
    return shim_slot(column, channel, fills)
