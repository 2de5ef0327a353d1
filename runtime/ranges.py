"""Which words of each operand a run touches, so that a sync flushes those and little else."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.hardware.schedule import (
    BUFFER,
    CONTROL,
    OFFSET,
    SIZES,
    STRIDES,
    Integers,
    Schedule,
    words_of,
)

Span = tuple[int, int]  # the first word, and one past the last

# Flushing a gap of this size costs about as much as a second call to sync.
_GAP_WORDS = 256


class Syncs(NamedTuple):
    """Spans by operand, counted from 0.

    Words that a run only writes are flushed before it too. Otherwise a line that the CPU has
    dirtied could be written back later, over the result.
    """

    before: dict[int, list[Span]]
    after: dict[int, list[Span]]

    @classmethod
    def of(cls, schedule: Schedule, synced: Sequence[bool]) -> "Syncs":
        """`synced` says of each operand whether the CPU touches it."""
        before, after = {}, {}
        for buffer in schedule.extents:
            if buffer == CONTROL or not synced[operand := buffer - 1]:
                continue
            own = schedule.tasks[:, BUFFER] == buffer
            reads, writes = own & schedule.fills, own & ~schedule.fills
            touched = [_touched(schedule, chosen) for chosen in (reads, writes) if chosen.any()]
            if writes.any():
                after[operand] = _listed(touched[-1])
            before[operand] = _listed(_joined(np.hstack(touched)) if touched[1:] else touched[0])
        return cls(before, after)


def _listed(spans: Integers) -> list[Span]:
    return [*zip(*spans.tolist(), strict=True)]


def _touched(schedule: Schedule, chosen: NDArray[np.bool_]) -> Integers:
    """A row of starts and a row of ends, of disjoint spans that hold every word of the tasks."""
    tasks = schedule.tasks[chosen]
    each = np.array([tasks[:, OFFSET], schedule.ends[chosen]])
    hulls, is_solid = _joined(each), each[1] - each[0] == tasks[:, SIZES.stop - 1]
    if is_solid.all():
        return hulls
    repeats = np.where(tasks[:, STRIDES.start], 1, tasks[:, SIZES.start])
    # Tiles of a matrix are sparse one by one and dense together, and are not worth unrolling.
    if (hulls[1] - hulls[0]).sum() <= 2 * (words_of(tasks) // repeats).sum():
        return hulls
    strided = {*map(tuple, tasks[~is_solid].tolist())}
    return _joined(np.hstack([each[:, is_solid], *map(_dense_pieces, strided)]))


def _dense_pieces(task: Sequence[int]) -> Integers:
    starts, words = np.array([task[OFFSET]], np.int64), 1
    for stride, count in sorted(zip(task[STRIDES], task[SIZES], strict=True)):
        if stride <= words + _GAP_WORDS:
            words += (count - 1) * stride
        else:
            starts = np.add.outer(np.arange(count) * stride, starts).ravel()
    return np.array([starts, starts + words])


def _joined(spans: Integers) -> Integers:
    if spans.shape[1] < 2:
        return spans
    starts, ends = spans[:, spans[0].argsort()]
    ends = np.maximum.accumulate(ends)
    is_apart = np.concatenate(([True], starts[1:] > ends[:-1] + _GAP_WORDS, [True]))
    return np.array([starts[is_apart[:-1]], ends[is_apart[1:]]])
