"""One run's shim tasks and sequencer steps, packed for the engine."""

from array import array
from enum import IntEnum

import numpy as np

from npu_ops.hardware.dma import SHIM_TILE, Pattern
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.schedule import BUFFER, OFFSET, PORT, Port, Schedule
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
            raise _not_started(subject)
        self._steps[0] += 1
        self._steps.extend((action, subject, value, word))

    def packed(self) -> bytes:
        return (self._tasks + self._steps).tobytes()


def pack_schedule(schedule: Schedule) -> bytes:
    """As `Steps.packed` would."""
    tasks, awaited, started = schedule.tasks, schedule.awaited, schedule.started
    if (early := (awaited < 0) | (awaited >= started)).any():
        raise _not_started(int(awaited[early][0]))
    _check_patterns(schedule)
    slots = np.array([*map(_checked_slot, schedule.ports)], np.int64)[tasks[:, PORT]]
    packed = np.column_stack([slots, tasks[:, BUFFER], schedule.tokens, tasks[:, OFFSET:]])

    # Each step is followed by the frees that it allows.
    places = np.argsort(schedule.step_order)
    (freed,) = np.nonzero(schedule.finished_by >= 0)
    places = np.concatenate([places, places[len(tasks) + schedule.finished_by[freed]]])
    steps = np.zeros((len(places), 4), np.int64)
    counts = len(tasks), len(awaited), len(freed)
    steps[:, 0] = np.repeat([Action.START, Action.AWAIT, Action.FREE], counts)
    steps[:, 1] = np.concatenate([np.arange(len(tasks)), awaited, freed])
    steps = steps[np.argsort(places, kind="stable")]
    return np.concatenate([[len(packed)], packed.ravel(), [len(steps)], steps.ravel()]).tobytes()


def _not_started(task: int) -> HardwareRuleError:
    return HardwareRuleError(f"the sequence waits for task {task}, which has not started")


def _check_patterns(schedule: Schedule) -> None:
    """Only the sign of an offset matters, so a run has few patterns that differ."""
    tasks = schedule.tasks.copy()
    tasks[:, OFFSET] = np.minimum(tasks[:, OFFSET], 0)
    rows = tasks.view(f"V{tasks.itemsize * tasks.shape[1]}").ravel().tolist()
    chosen = np.zeros(len(tasks), np.bool_)
    chosen[[*dict(zip(rows, range(len(rows)), strict=True)).values()]] = True
    for port, _, pattern in schedule.transfers(chosen):
        try:
            check_shim_pattern(pattern)
        except IllegalPatternError as error:
            raise error.of(_name(port)) from None


def _checked_slot(port: Port) -> int:
    if not 0 <= port.channel < SHIM_TILE.channels:
        raise IllegalPatternError(f"a shim has no channel {port.channel}").of(_name(port))
    return shim_slot(port.column, port.channel, port.fills)


def _name(port: Port) -> str:
    return f"FIFO {port.fifo} on shim tile ({port.column}, 0)"
