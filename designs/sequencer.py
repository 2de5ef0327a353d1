"""Turns transfers into a schedule, adding the waits that the shim queues need."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from npu_ops.hardware.chips import RUN_CYCLE_BUDGET
from npu_ops.hardware.dma import QUEUE_DEPTH
from npu_ops.hardware.schedule import Port, Schedule, Step, Transfer, Wait


def take_turns(feeders: Iterable[Iterator[int]]) -> None:
    """Run feeders, each of which yields how many words its core must take before it can go on.

    The soonest goes first, and equals alternate, so that a wait for one seldom keeps another idle.
    """
    for _ in heapq.merge(*(zip(feeder, count()) for feeder in feeders)):
        pass


class Sequencer:
    """A fifth task on a shim channel is silently dropped, so starting one first awaits the oldest.

    A wait blocks every later step. Callers therefore start transfers in the order in which data
    flows: whatever a task needs in order to finish comes before the fourth task after it on its
    port.
    """

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._queues: list[deque[int]] = []  # of each task
        self._unfinished: defaultdict[Port, deque[int]] = defaultdict(deque)
        self._proves: dict[int, tuple[int, ...]] = {}
        # Of interleaved tasks: the words sent to each core, and how many it has when a task ends.
        self._filled: defaultdict[Port, int] = defaultdict(int)
        self._ends_at: dict[int, int] = {}

    def start(self, transfer: Transfer) -> int:
        queue = self._unfinished[transfer.port]
        if len(queue) == QUEUE_DEPTH:
            self.wait(queue[0])
        task = len(self._queues)
        self._queues.append(queue)
        self._steps.append(transfer)
        queue.append(task)
        return task

    def interleave(
        self, fills: Sequence[Transfer], drains: Sequence[Transfer], taken: Callable[[int], int]
    ) -> Iterator[int]:
        """Start any number of one core's transfers, pausing before each wait for `take_turns`.

        `taken(n)` is exactly how many words the core has taken in when n words have left it. Each
        drain starts just before the fills that it needs, so no task ever depends on a later one of
        its port, and one wait can serve several tasks.
        """
        feed, ends_at = fills[0].port, self._ends_at
        fill_queue, drain_queue = self._unfinished[feed], self._unfinished[drains[0].port]
        before = filled = self._filled[feed]
        waiting = enumerate(fills)
        unproved: deque[int] = deque()
        drained = 0
        for transfer in drains:
            drained += transfer.pattern.words
            needed = before + taken(drained)
            if len(drain_queue) == QUEUE_DEPTH:
                yield from self._make_room(drain_queue)
            drain = self.start(transfer)
            ends_at[drain] = needed
            while filled < needed:
                number, fill = next(waiting)
                if len(fill_queue) == QUEUE_DEPTH:
                    yield from self._make_room(fill_queue)
                filled += fill.pattern.words
                unproved.append(task := self.start(fill))
                ends_at[task] = filled
                if number == 1:
                    # This core has its header and some data. The others get theirs first.
                    yield 0
            while unproved and ends_at[unproved[0]] <= needed:
                self._proves[drain] = (unproved.popleft(),)
        self._filled[feed] = filled

    def depends(self, drain: int, fills: Iterable[int]) -> None:
        """Note that a drain cannot finish before these fills have, which saves awaiting them."""
        self._proves[drain] = tuple(fills)

    def wait(self, task: int) -> None:
        if task in self._queues[task]:
            self._steps.append(Wait(task, tuple(self._retire(task))))

    def wait_for_all(self) -> None:
        # Drains first, because they prove fills.
        for port in sorted(self._unfinished, key=lambda port: port.fills):
            if queue := self._unfinished[port]:
                self.wait(queue[-1])

    def finish(
        self,
        parameters: NDArray[np.uint32],
        scratch_words: int,
        cores: int,
        cycles: int = RUN_CYCLE_BUDGET,
    ) -> Schedule:
        self.wait_for_all()
        return Schedule.of(self._steps, parameters, scratch_words, cores, cycles)

    def _make_room(self, queue: deque[int]) -> Iterator[int]:
        # The newest task stays queued, as a channel that falls idle is slow to start again.
        awaited = queue[-2]
        yield self._ends_at.get(awaited, 0)
        self.wait(awaited)

    def _retire(self, last: int) -> list[int]:
        queue, retired = self._queues[last], []
        while queue and queue[0] <= last:
            task = queue.popleft()
            retired.append(task)
            for fill in self._proves.pop(task, ()):
                retired += self._retire(fill)
        return retired
