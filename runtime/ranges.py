"""Which words of each operand a run touches, so that a sync flushes those and little else."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npu_ops.hardware.dma import Pattern
from npu_ops.hardware.schedule import BUFFER, Schedule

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
        reads: defaultdict[int, list[Pattern]] = defaultdict(list)
        writes: defaultdict[int, list[Pattern]] = defaultdict(list)
        chosen = np.array([False, *synced])[schedule.tasks[:, BUFFER]]
        for port, buffer, pattern in schedule.transfers(chosen):
            (reads if port.fills else writes)[buffer - 1].append(pattern)
        after = {operand: spans(patterns) for operand, patterns in writes.items()}
        before = {
            operand: _joined(spans(patterns) + after.get(operand, []))
            for operand, patterns in reads.items()
        }
        return cls(after | before, after)


def spans(patterns: Sequence[Pattern]) -> list[Span]:
    """Disjoint spans that hold every word of the patterns."""
    hulls = _joined((pattern.offset, pattern.end) for pattern in patterns)
    # Tiles of a matrix are sparse one by one and dense together, and are not worth unrolling.
    if sum(end - start for start, end in hulls) <= 2 * sum(map(_words_once, patterns)):
        return hulls
    return _joined(span for pattern in set(patterns) for span in _dense_pieces(pattern))


def _words_once(pattern: Pattern) -> int:
    return pattern.words if pattern.strides[0] else pattern.words // pattern.sizes[0]


def _dense_pieces(pattern: Pattern) -> list[Span]:
    starts, words = np.array([pattern.offset], np.int64), 1
    for stride, count in sorted(zip(pattern.strides, pattern.sizes, strict=True)):
        if stride <= words + _GAP_WORDS:
            words += (count - 1) * stride
        else:
            starts = np.add.outer(np.arange(count) * stride, starts).ravel()
    return [(start, start + words) for start in starts.tolist()]


def _joined(pieces: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(pieces):
        if joined and start <= joined[-1][1] + _GAP_WORDS:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined
