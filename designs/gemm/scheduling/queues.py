"""Each port's transfers, with the moments at which the cores reach them."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from npu_ops.designs.gemm.scheduling.header import Header
from npu_ops.hardware.dma import MAX_ITERATIONS, SHIM_TILE, Loop, Pattern, linear, strided
from npu_ops.hardware.schedule import CONTROL, OFFSET, SIZES, STRIDES, TASK_FIELDS, Port
from npu_ops.hardware.sizes import WORD_BYTES, round_up, words_for

# Counted back from the end of a queue's fields, these are its last task's.
_ITERATIONS, _HOP = SIZES.start - TASK_FIELDS, STRIDES.start - TASK_FIELDS
_RUN = SIZES.stop - 1
_MAX_HOP = SHIM_TILE.max_stride_words


class Region(NamedTuple):
    """Runs of whole words in a host buffer, under nested loops. All sizes count bytes."""

    buffer: int
    offset: int
    run: int
    loops: tuple[Loop, ...] = ()

    @property
    def nbytes(self) -> int:
        return round_up(self.run, WORD_BYTES) * math.prod(count for count, _ in self.loops)


class StreamPart(NamedTuple):
    """Of a stream. The cores move its chunks at every other moment, from the first."""

    moment: int
    source: Region | Header
    chunks: int = 1
    starts_object: bool = False
    once: bool = False  # like a header, it serves all the tiles in a row that share it


class Place(NamedTuple):
    """Of some control words, in a queue's lists."""

    task: int
    pace: int


class Queue:
    """One port's transfers. Its lists are flat, as a model has very many of them."""

    def __init__(self, number: int, port: Port, batch: int, takes_turns: bool) -> None:
        self.number, self.port, self.batch, self.takes_turns = number, port, batch, takes_turns
        self.sent = 0
        self.tasks: list[int] = []  # rows of a schedule's table
        self.pace: list[int] = []  # for each stretch of the stream: its moment, bytes and chunks
        # The last task's buffer, offset and inner dimensions, if it could iterate once more.
        self._buffer, self._offset = CONTROL, 0
        self._inner: object = None

    def extend(self, start: int, parts: Iterable[StreamPart], shifts: Sequence[int] = ()) -> None:
        """With regions, whose moments count from `start`. A buffer's lie `shifts` bytes further on.

        A pattern that continues the last task becomes one more iteration of it.
        """
        tasks = self.tasks
        for moment, region, chunks, _, _ in parts:
            buffer, offset, run, loops = cast("Region", region)
            size, shapes = _shapes(run, loops)
            self._keep_pace(start + moment, size, chunks)
            word = (offset + shifts[buffer] if shifts else offset) // WORD_BYTES
            for first, shape, inner in shapes:
                first += word
                if inner == self._inner and buffer == self._buffer and shape[0] == 1:
                    count, distance = tasks[_ITERATIONS], first - self._offset
                    hop = distance if count == 1 else tasks[_HOP]
                    if distance == count * hop and 0 <= hop <= _MAX_HOP and count < MAX_ITERATIONS:
                        tasks[_ITERATIONS], tasks[_HOP] = count + 1, hop
                        continue
                tasks += self.number, buffer, first
                tasks += shape
                self._buffer, self._offset = buffer, first
                self._inner = None if self.takes_turns else inner

    def add_control(self, moment: int, offset: int, size: int) -> Place:
        _, sizes, strides = linear(0, size // WORD_BYTES)
        self.tasks += self.number, CONTROL, offset // WORD_BYTES, *sizes, *strides
        self._keep_pace(moment, size, 1)
        self._buffer, self._inner = CONTROL, None
        return self._last_place()

    def redirect(self, place: Place, offset: int) -> None:
        self.tasks[place.task + OFFSET] = offset // WORD_BYTES

    def lengthen(self, place: Place, size: int) -> None:
        self.tasks[place.task + _RUN] += size // WORD_BYTES
        self.pace[place.pace + 1] += size
        self.sent += size

    def pad(self, moment: int, multiple: int) -> None:
        """With any of the control words. After a header they are the next ones, to save a task."""
        if not (size := -self.sent % multiple):
            return
        if self._buffer == CONTROL:
            self.lengthen(self._last_place(), size)
        else:
            self.add_control(moment, 0, size)

    def _keep_pace(self, moment: int, size: int, chunks: int) -> None:
        self.sent += size
        if (pace := self.pace) and pace[-3] == moment and pace[-1] == chunks == 1:
            pace[-2] += size
        elif size:
            pace += moment, size, chunks

    def _last_place(self) -> Place:
        return Place(len(self.tasks) - TASK_FIELDS, len(self.pace) - 3)


_Shape = tuple[int, tuple[int, ...], tuple[int, ...]]


@lru_cache(maxsize=4096)
def _shapes(run: int, loops: tuple[Loop, ...]) -> tuple[int, list[_Shape]]:
    """A region's bytes. For each of its patterns, the offset, all dimensions and the inner ones."""
    found: list[Pattern] = strided(
        0, words_for(run), [(count, step // WORD_BYTES) for count, step in loops]
    )
    shapes = [(first, sizes + steps, sizes[1:] + steps[1:]) for first, sizes, steps in found]
    return WORD_BYTES * sum(pattern.words for pattern in found), [*shapes]
