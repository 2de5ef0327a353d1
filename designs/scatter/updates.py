"""How the updates reach the lanes: from where they lie, or gathered into a staging buffer."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.designs.scatter.destinations import (
    Numbers,
    group_bounds,
    ranges,
    running_totals,
    steps,
)
from npu_ops.designs.scatter.spans import Spans, words_up_to
from npu_ops.designs.scatter.spec import STAGING, UPDATES
from npu_ops.hardware.sizes import WORD_BYTES, round_up

# The host gathers this much, at 10 GB/s, in the time that one more transfer takes to issue.
_BYTES_WORTH_A_TRANSFER = 5 * 1024
# All of a job's transfers are in one run's instructions.
_MOST_SPANS_PER_JOB = 2048


class Targets(NamedTuple):
    """The part of each row that lies in each window, in the order of the stream."""

    first_bytes: Numbers  # in the stream
    lengths: Numbers
    skipped: Numbers  # the bytes of the row that are in earlier windows
    first_updates: Numbers  # among the destinations' sources
    counts: Numbers
    bounds: Numbers  # window i has targets `bounds[i]` to `bounds[i + 1]`


class Feed(NamedTuple):
    """The words that hold the targets' updates, as a stream."""

    buffer: int
    spans: Spans
    first_bytes: Numbers  # where each target's updates start in this stream
    words: Numbers  # window i takes `words[i]` to `words[i + 1]` of it


class Staging:
    """Lays the buffer out while jobs are planned, and fills it once it has been allocated."""

    def __init__(self) -> None:
        self.gathered_bytes = 0
        self._pieces: list[tuple[Numbers, int, int]] = []

    @property
    def buffer_bytes(self) -> int:
        return round_up(max(1, self.gathered_bytes), WORD_BYTES)

    def add(self, sources: Numbers, first_byte: int, length: int) -> None:
        """The same bytes of several updates will lie back to back, after what came before."""
        self._pieces.append((sources, first_byte, length))
        self.gathered_bytes += len(sources) * length

    def fill(self, buffer: NDArray[np.uint8], updates: NDArray[np.uint8]) -> None:
        """`updates` has one row of bytes for each update."""
        for sources, first_byte, length in self._pieces:
            room = buffer[: len(sources) * length].reshape(len(sources), length)
            buffer = buffer[room.size :]
            if length == updates.shape[1]:
                # In its default mode, `take` gathers into a copy first.
                updates.take(sources, axis=0, out=room, mode="clip")
            else:
                room[:] = updates[sources, first_byte : first_byte + length]


def feed_in_place(
    targets: Targets, sources: Numbers, row_bytes: int, job_windows: list[int]
) -> Feed | None:
    """The updates where they lie, if the core can take them so and that beats gathering them."""
    affordable = len(sources) * row_bytes // _BYTES_WORTH_A_TRANSFER + len(targets.bounds)
    if np.count_nonzero(steps(sources) != 1) > affordable:
        return None
    counts = targets.counts
    first_bytes = sources[ranges(targets.first_updates, counts)] * row_bytes
    first_bytes += targets.skipped.repeat(counts)
    lengths, bounds = targets.lengths.repeat(counts), running_totals(counts)
    if row_bytes % WORD_BYTES:
        # The core skips the rest of a word only between targets.
        breaks = np.append(False, steps(first_bytes) != lengths[:-1])
        breaks[bounds[:-1]] = False
        if breaks.any():
            return None
    feed = _feed(UPDATES, first_bytes, lengths, bounds[:-1], bounds[targets.bounds])
    job_spans = np.searchsorted(feed.spans.bounds, feed.words[job_windows])
    if feed.spans.uneven_count > affordable or steps(job_spans).max() > _MOST_SPANS_PER_JOB:
        return None
    return feed


def gathered_feed(targets: Targets, sources: Numbers, staging: Staging) -> Feed:
    _, lengths, skipped, first_updates, counts, bounds = targets
    byte_counts = lengths * counts
    first_bytes = staging.gathered_bytes + running_totals(byte_counts)[:-1]
    differ = (lengths[1:] != lengths[:-1]) | (skipped[1:] != skipped[:-1])
    for first, end in pairwise(group_bounds(differ).tolist()):
        alike = sources[first_updates[first] : first_updates[end - 1] + counts[end - 1]]
        staging.add(alike, int(skipped[first]), int(lengths[first]))
    return _feed(STAGING, first_bytes, byte_counts, slice(None), bounds)


def _feed(
    buffer: int,
    first_bytes: Numbers,
    lengths: Numbers,
    target_pieces: Numbers | slice,
    window_pieces: Numbers,
) -> Feed:
    """Join pieces of a buffer into spans, given the pieces that start each target and window."""
    starts = np.ones(len(lengths) + 1, bool)
    starts[1:-1] = steps(first_bytes) != lengths[:-1]
    starts[window_pieces] = True
    bounds = starts.nonzero()[0]
    first_words, lasts = first_bytes[bounds[:-1]] // WORD_BYTES, bounds[1:] - 1
    word_counts = words_up_to(first_bytes[lasts] + lengths[lasts]) - first_words
    words = running_totals(word_counts)
    in_stream = first_bytes + (WORD_BYTES * (words[:-1] - first_words)).repeat(steps(bounds))
    window_words = words[bounds.searchsorted(window_pieces)]
    return Feed(buffer, Spans(first_words, word_counts), in_stream[target_pieces], window_words)
