"""Each port's transfers, and an order of starts and waits for them that cannot deadlock."""

import heapq
import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from npu_ops.designs.sequencer import Sequencer
from npu_ops.hardware.dma import (
    MAX_ITERATIONS,
    QUEUE_DEPTH,
    SHIM_TILE,
    Loop,
    Pattern,
    linear,
    strided,
)
from npu_ops.hardware.schedule import CONTROL, Port, Transfer
from npu_ops.hardware.sizes import WORD_BYTES, round_up, words_for

# So many drains at a time write at about the rate that DRAM can spare while it reads.
_DRAINS_AT_ONCE = 4

_Four = tuple[int, int, int, int]


class Region(NamedTuple):
    """Runs of whole words in a host buffer, under nested loops. All sizes count bytes."""

    buffer: int
    offset: int
    run: int
    loops: tuple[Loop, ...] = ()

    @property
    def nbytes(self) -> int:
        return round_up(self.run, WORD_BYTES) * math.prod(count for count, _ in self.loops)

    @property
    def patterns(self) -> tuple[tuple[Pattern, int], ...]:
        """From offset 0, each with its bytes."""
        return _patterns(self.run, self.loops)


class _Task(NamedTuple):
    transfer: Transfer
    start: int  # in its port's stream
    end: int


class Queue:
    """One port's transfers, and the moment at which the cores reach each byte of them."""

    def __init__(self, port: Port, batch: int, takes_turns: bool) -> None:
        self.port, self.batch, self.takes_turns, self.sent = port, batch, takes_turns, 0
        self.tasks: deque[_Task] = deque()
        self.started: list[tuple[int, _Task]] = []
        self.in_line = 0  # of its tasks that come before those, and wait for their turns
        self._starts: list[int] = []
        self._pace: list[tuple[int, int]] = []  # the first moment, and the bytes of a chunk

    def add(self, moment: int, region: Region, chunks: int = 1) -> None:
        first, word, tasks = self.sent, region.offset // WORD_BYTES, self.tasks
        buffer = region.buffer
        merges = buffer != CONTROL and not self.takes_turns
        for (offset, sizes, strides), size in region.patterns:
            pattern, start = None, self.sent
            if merges and tasks and (last := tasks[-1].transfer).buffer == buffer:
                pattern = _one_more(last.pattern, word + offset, sizes, strides)
            if pattern:
                start = tasks.pop().start
            self.sent += size
            transfer = Transfer(
                self.port, buffer, pattern or Pattern(word + offset, sizes, strides)
            )
            tasks.append(_Task(transfer, start, self.sent))
        if self.sent > first:
            self._starts.append(first)
            self._pace.append((moment, (self.sent - first) // chunks))

    def pad(self, moment: int, multiple: int) -> None:
        """With any of the control words. After a header they are the next ones, to save a task."""
        size = -self.sent % multiple
        if self.tasks and self.tasks[-1].transfer.buffer == CONTROL:
            (port, _, pattern), start, end = self.tasks.pop()
            longer = linear(pattern.offset, pattern.words + size // WORD_BYTES)
            self.tasks.append(_Task(Transfer(port, CONTROL, longer), start, end + size))
            self.sent += size
            self._pace[-1] = self._pace[-1][0], self.sent - self._starts[-1]
        else:
            self.add(moment, Region(CONTROL, 0, size))

    def moment_of(self, byte: int) -> int:
        if byte < 0:
            return -1
        index = bisect_right(self._starts, byte) - 1
        moment, chunk_bytes = self._pace[index]
        return moment + 2 * ((byte - self._starts[index]) // chunk_bytes)

    def finishes_by(self, task: _Task) -> int:
        """A fill is in the mem tile well before it is used, and a drain waits for a whole batch.

        The two batches by which fills are said to be early keep every stream that far ahead, so
        that no core waits for a batch that transfers not yet started would complete.
        """
        end = task.end - 2 * self.batch if self.port.fills else round_up(task.end, self.batch)
        return self.moment_of(end - 1)


def in_order(queues: Sequence[Queue], round_moments: int) -> Sequencer:
    """Starts every transfer as soon as its queue has room, and awaits the one that ends first."""
    sequencer = Sequencer()
    lines = _lines_of_drains(queues, round_moments)
    # The moment at which a task finishes, the task, its queue, and its line if it is in one.
    waits: list[tuple[float, int, int, int]] = []
    lasts: dict[int, int] = {}

    def top_up(indices: Sequence[int]) -> None:
        ready = [
            (queues[index], index, queues[index].tasks.popleft())
            for index in indices
            for _ in range(min(QUEUE_DEPTH - len(queues[index].started), len(queues[index].tasks)))
        ]
        for queue, index, task in sorted(ready, key=lambda item: item[0].moment_of(item[2].start)):
            lasts[index] = sequencer.start(task.transfer)
            queue.started.append((lasts[index], task))
        for index in indices:
            if (queue := queues[index]).tasks:
                # Awaiting the second frees two places, and leaves the channel two tasks to run.
                number, task = queue.started[1]
                heapq.heappush(waits, (queue.finishes_by(task), number, index, -1))

    def take_turn(line: int) -> None:
        if lines[line]:
            moment, index, task = lines[line].popleft()
            heapq.heappush(waits, (moment, sequencer.start(task.transfer), index, line))

    top_up([index for index, queue in enumerate(queues) if not queue.in_line])
    for line in range(len(lines)):
        take_turn(line)
    while waits:
        _, number, index, line = heapq.heappop(waits)
        sequencer.wait(number)
        queue = queues[index]
        if line < 0:
            del queue.started[:2]
        else:
            queue.in_line -= 1
            take_turn(line)
        if not queue.in_line:
            top_up([index])
    for index in sorted(lasts):
        sequencer.wait(lasts[index])
    return sequencer


def _lines_of_drains(
    queues: Sequence[Queue], round_moments: int
) -> list[deque[tuple[float, int, _Task]]]:
    """Drains that take turns, each with a moment of the next round by which it should finish.

    Only those that end on a batch can, as any other waits for the results of later rounds.
    """
    lines: list[list[tuple[float, int, _Task]]] = [[] for _ in range(_DRAINS_AT_ONCE)]
    taking_turns = [index for index, queue in enumerate(queues) if queue.takes_turns]
    for place, index in enumerate(taking_turns):
        queue = queues[index]
        delay = (
            round_moments * (place // _DRAINS_AT_ONCE + 0.5) * _DRAINS_AT_ONCE / len(taking_turns)
        )
        while queue.tasks and not queue.tasks[0].end % queue.batch:
            task = queue.tasks.popleft()
            lines[place % _DRAINS_AT_ONCE].append((queue.finishes_by(task) + delay, index, task))
            queue.in_line += 1
    return [deque(sorted(line, key=lambda turn: turn[0])) for line in lines]


def _one_more(pattern: Pattern, offset: int, sizes: _Four, strides: _Four) -> Pattern | None:
    """The pattern with one more iteration, if that does what the next one would."""
    count, distance = pattern.sizes[0], offset - pattern.offset
    hop = distance if count == 1 else pattern.strides[0]
    if sizes[0] > 1 or distance != count * hop or not 0 <= hop <= SHIM_TILE.max_stride_words:
        return None
    if count == MAX_ITERATIONS or (sizes[1:], strides[1:]) != (
        pattern.sizes[1:],
        pattern.strides[1:],
    ):
        return None
    return Pattern(pattern.offset, (count + 1, *sizes[1:]), (hop, *strides[1:]))


@lru_cache(maxsize=1024)
def _patterns(run: int, loops: tuple[Loop, ...]) -> tuple[tuple[Pattern, int], ...]:
    found = strided(0, words_for(run), [(count, step // WORD_BYTES) for count, step in loops])
    return tuple((pattern, WORD_BYTES * pattern.words) for pattern in found)
