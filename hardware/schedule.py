"""A schedule: everything about one run that depends on shapes, as plain data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from npu_ops.hardware.chips import RUN_CYCLE_BUDGET
from npu_ops.hardware.dma import Pattern
from npu_ops.hardware.sizes import WORD_BYTES

# Host buffer 0 holds the parameter words, then scratch. Operands are buffers 1 and up.
CONTROL = 0


class Port(NamedTuple):
    """The shim end of an object FIFO, pinned so that a schedule needs nothing from the compiler."""

    fifo: str
    column: int
    channel: int
    fills: bool  # from the host into the array; otherwise it drains


class Transfer(NamedTuple):
    """Queue one shim task. Offsets count words from the word that holds the buffer's first byte."""

    port: Port
    buffer: int
    pattern: Pattern


class Wait(NamedTuple):
    """Await one task, then free the descriptors of all that it proves finished, itself included.

    A task is named by its position among the schedule's transfers.
    """

    task: int
    finished: tuple[int, ...]


Step = Transfer | Wait

Integers: TypeAlias = NDArray[np.int64]
# For some of a schedule's buffers, the arena that each lies in and its first word there.
Places: TypeAlias = Mapping[int, tuple[int, int]]
# The columns of a table of tasks. A port is an index into the schedule's, and the rest is as in
# `Transfer` and `Pattern`.
PORT, BUFFER, OFFSET, SIZES, STRIDES = 0, 1, 2, slice(3, 7), slice(7, 11)
TASK_FIELDS = STRIDES.stop


def table_of(fields: list[int], columns: int) -> Integers:
    return np.fromiter(fields, np.int64, len(fields)).reshape(-1, columns)


# Compared by identity, so that a device can remember its own form of a schedule cheaply.
@dataclass(frozen=True, eq=False)
class Schedule:
    """One run. It leaves every FIFO empty and every core ready for the next.

    A model has tens of thousands of transfers, so they are arrays and not objects.
    """

    ports: tuple[Port, ...]
    tasks: Integers  # a row for each transfer, in the order in which they start
    awaited: Integers  # the task of each wait
    started: Integers  # how many tasks start before each wait
    finished_by: Integers  # for each task, the wait that proves it finished, or -1
    parameters: NDArray[np.uint32]
    scratch_words: int
    cores: int  # how many have work
    # An upper estimate. A schedule that gives none is taken to fill a run.
    cycles: int = RUN_CYCLE_BUDGET
    # A drain to scratch holds only padding, is its port's last task and follows one that is not
    # awaited. Each port has scratch of its own, and starts with a place free in its queue. So such
    # a drain may still be under way when a later schedule of the same program starts.
    drains_padding: bool = False
    # From itself and the places of its constant operands, the same run with fewer tasks.
    shortened: Callable[["Schedule", Places], "Schedule"] | None = None

    @classmethod
    def of(
        cls,
        steps: Iterable[Step],
        parameters: NDArray[np.uint32],
        scratch_words: int,
        cores: int,
        cycles: int = RUN_CYCLE_BUDGET,
    ) -> "Schedule":
        ports: dict[Port, int] = {}
        fields: list[int] = []
        waits: list[int] = []
        finished_by: list[int] = []
        for step in steps:
            if isinstance(step, Transfer):
                port, buffer, (offset, sizes, strides) = step
                fields += (ports.setdefault(port, len(ports)), buffer, offset, *sizes, *strides)
                finished_by.append(-1)
                continue
            for task in step.finished:
                finished_by[task] = len(waits) // 2
            waits += step.task, len(finished_by)
        tasks, (awaited, started) = table_of(fields, TASK_FIELDS), table_of(waits, 2).T
        order = awaited, started, np.array(finished_by, np.int64)
        return cls(tuple(ports), tasks, *order, parameters, scratch_words, cores, cycles)

    def then(self, later: "Schedule") -> "Schedule":
        """One run of both, on the same ports and buffers. The later starts when this has ended."""
        assert self.ports == later.ports
        first, second = self.tasks.copy(), later.tasks.copy()
        # The two share the scratch behind both their parameters.
        is_scratch = first[:, OFFSET] >= len(self.parameters)
        first[(first[:, BUFFER] == CONTROL) & is_scratch, OFFSET] += len(later.parameters)
        second[second[:, BUFFER] == CONTROL, OFFSET] += len(self.parameters)
        return Schedule(
            self.ports,
            np.concatenate([first, second]),
            np.append(self.awaited, later.awaited + len(first)),
            np.append(self.started, later.started + len(first)),
            np.append(self.finished_by, later.finished_by + len(self.awaited)),
            np.append(self.parameters, later.parameters),
            max(self.scratch_words, later.scratch_words),
            max(self.cores, later.cores),
            self.cycles + later.cycles,
        )

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        finished: list[list[int]] = [[] for _ in range(len(self.awaited) + 1)]
        for task, wait in enumerate(self.finished_by.tolist()):
            finished[wait].append(task)
        steps = [*self.transfers(), *map(Wait, self.awaited.tolist(), map(tuple, finished))]
        return tuple(steps[index] for index in self.step_order.tolist())

    @property
    def step_order(self) -> Integers:
        """It sorts the tasks, followed by the waits, into the order of the steps."""
        places = np.concatenate([2 * np.arange(len(self.tasks)) + 1, 2 * self.started])
        return np.argsort(places, kind="stable")

    def transfers(self, chosen: NDArray[np.bool_] | slice = np.s_[:]) -> list[Transfer]:
        return [
            Transfer(self.ports[port], buffer, Pattern(offset, (a, b, c, d), (e, f, g, h)))
            for port, buffer, offset, a, b, c, d, e, f, g, h in self.tasks[chosen].tolist()
        ]

    @property
    def control_words(self) -> int:
        return len(self.parameters) + self.scratch_words

    @cached_property
    def fills(self) -> NDArray[np.bool_]:
        """Of each task, whether it is a fill."""
        return np.array([port.fills for port in self.ports], np.bool_)[self.tasks[:, PORT]]

    @cached_property
    def tokens(self) -> NDArray[np.bool_]:
        """Of each task, whether it issues a token."""
        tokens = np.zeros(len(self.tasks), np.bool_)
        tokens[self.awaited] = True
        return tokens

    @cached_property
    def ends(self) -> Integers:
        """One past the highest word that each task visits."""
        last = np.einsum("ij,ij->i", self.tasks[:, SIZES] - 1, self.tasks[:, STRIDES])
        return np.asarray(self.tasks[:, OFFSET] + last + 1)

    @cached_property
    def dram_bytes(self) -> int:
        return WORD_BYTES * int(words_of(self.tasks).sum())

    @cached_property
    def extents(self) -> dict[int, int]:
        """How many words long each buffer must be."""
        buffers = self.tasks[:, BUFFER]
        ends = np.full(buffers.max(initial=CONTROL) + 1, -1)
        ends[CONTROL] = self.control_words
        np.maximum.at(ends, buffers, self.ends)
        return {buffer: end for buffer, end in enumerate(ends.tolist()) if end >= 0}


def words_of(tasks: Integers) -> Integers:
    iterations, planes, rows, run = tasks[:, SIZES].T
    return np.asarray(iterations * planes * rows * run)
