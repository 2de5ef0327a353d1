"""Pieces of a host buffer, seen as one stream of words."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from npu_ops.designs.lane_jobs import Access
from npu_ops.designs.scatter.destinations import (
    Destinations,
    Numbers,
    group_bounds,
    ranges,
    running_totals,
    steps,
)
from npu_ops.hardware.dma import linear, strided
from npu_ops.hardware.sizes import WORD_BYTES


class Spans:
    def __init__(self, first_words: Numbers, word_counts: Numbers) -> None:
        self._first_words: list[int] = first_words.tolist()
        self.bounds: list[int] = running_totals(word_counts).tolist()
        # Spans that are alike and evenly spaced, as the heads of a KV cache are, share a transfer.
        strides = steps(first_words)
        alike = (word_counts[1:] == word_counts[:-1]) & (strides > 0)
        even = alike[1:] & alike[:-1] & (strides[1:] == strides[:-1])
        self._last_in_step: dict[int, int] = {}
        if even.any():
            firsts, breaks = even.nonzero()[0], np.append((~even).nonzero()[0], len(even))
            lasts = breaks[breaks.searchsorted(firsts)] + 1
            self._last_in_step = dict(zip(firsts.tolist(), lasts.tolist(), strict=True))

    def __len__(self) -> int:
        return len(self._first_words)

    @property
    def words(self) -> int:
        return self.bounds[-1]

    @property
    def uneven_count(self) -> int:
        """About how many transfers the whole stream takes."""
        return len(self) - len(self._last_in_step)

    def holding(self, word: int) -> int:
        """The span that holds a word of the stream."""
        return bisect_right(self.bounds, word) - 1

    def accesses(self, buffer: int, first: int, end: int) -> list[Access]:
        """The transfers that move those words of the stream."""
        bounds, first_words = self.bounds, self._first_words
        span, cut_span = self.holding(first), self.holding(end)
        accesses: list[Access] = []
        while first < end:
            offset, count = first_words[span] + first - bounds[span], 1
            if span in self._last_in_step and first == bounds[span]:
                count = max(1, min(self._last_in_step[span] + 1, cut_span) - span)
            words = min(end, bounds[span + 1]) - first
            if count > 1:
                loop = (count, first_words[span + 1] - offset)
                accesses += [(buffer, pattern) for pattern in strided(offset, words, [loop])]
            else:
                accesses.append((buffer, linear(offset, words)))
            span += count
            first = bounds[span]
        return accesses


class Visit(NamedTuple):
    """The words of the table that pass through the lanes, and where the rows lie among them."""

    spans: Spans
    destinations: Destinations  # in the order of the stream
    offsets: Numbers  # of each destination in the stream, in bytes


def all_words(destinations: Destinations, row_bytes: int, first_row: int, end_row: int) -> Visit:
    """Of those rows, the first of which starts a word."""
    first_word, byte_count = first_row * row_bytes // WORD_BYTES, (end_row - first_row) * row_bytes
    spans = Spans(np.array([first_word]), words_up_to(np.array([byte_count])))
    return Visit(spans, destinations, (destinations.rows - first_row) * row_bytes)


def addressed_words(destinations: Destinations, row_bytes: int, gap_words: int = 0) -> Visit:
    """One span for each run of rows whose words touch, so that no word has two owners.

    Runs come in the order of their first updates, which leaves most updates in the order in which
    they lie in memory, to be read in a few long transfers. A run goes on over gaps of `gap_words`.
    """
    bounds = run_bounds(destinations.rows, row_bytes, gap_words)
    by_first_update = destinations.sources[destinations.bounds[bounds[:-1]]].argsort()
    firsts, lengths = bounds[by_first_update], steps(bounds)[by_first_update]
    first_words = destinations.rows[firsts] * row_bytes // WORD_BYTES
    end_bytes = (destinations.rows[firsts + lengths - 1] + 1) * row_bytes
    word_counts = words_up_to(end_bytes) - first_words
    if len(firsts) > 1:
        destinations = destinations.picked(ranges(firsts, lengths))
    shifts = (WORD_BYTES * (running_totals(word_counts)[:-1] - first_words)).repeat(lengths)
    offsets = destinations.rows * row_bytes + shifts
    return Visit(Spans(first_words, word_counts), destinations, offsets)


def run_bounds(rows: Numbers, row_bytes: int, gap_words: int = 0) -> Numbers:
    first_bytes = rows * row_bytes
    reach = words_up_to(first_bytes[:-1] + (row_bytes + gap_words * WORD_BYTES))
    return group_bounds(first_bytes[1:] // WORD_BYTES > reach)


def words_up_to(end_bytes: Numbers) -> Numbers:
    return (end_bytes + (WORD_BYTES - 1)) // WORD_BYTES
