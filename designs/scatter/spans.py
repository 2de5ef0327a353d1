"""Pieces of a host buffer, seen as one stream of words."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from npu_ops.designs.lane_jobs import Access
from npu_ops.designs.scatter.destinations import (
    Destinations,
    Numbers,
    group_bounds,
    running_totals,
)
from npu_ops.hardware.dma import linear
from npu_ops.hardware.sizes import WORD_BYTES

# Each span is a transfer, and all of a job's transfers are in one run's instructions.
MOST_SPANS_PER_JOB = 512


class Spans:
    def __init__(self, first_words: Numbers, word_counts: Numbers) -> None:
        self.word_counts = word_counts
        self._first_words: list[int] = first_words.tolist()
        self._bounds: list[int] = running_totals(word_counts).tolist()

    @classmethod
    def single(cls, first_word: int, words: int) -> "Spans":
        return cls(np.array([first_word]), np.array([words]))

    def __len__(self) -> int:
        return len(self._first_words)

    @property
    def words(self) -> int:
        return self._bounds[-1]

    def job_limit(self, first: int) -> int:
        """The word of the stream at which a job that starts at word `first` has to end."""
        span = bisect_right(self._bounds, first) - 1
        return self._bounds[min(span + MOST_SPANS_PER_JOB, len(self))]

    def accesses(self, buffer: int, first: int, end: int) -> list[Access]:
        """The transfers that move those words of the stream."""
        accesses = []
        for span in range(bisect_right(self._bounds, first) - 1, bisect_left(self._bounds, end)):
            span_first = self._bounds[span]
            low, high = max(first, span_first), min(end, self._bounds[span + 1])
            accesses.append(
                (buffer, linear(self._first_words[span] + low - span_first, high - low))
            )
        return accesses


class Visit(NamedTuple):
    """The words of the table that pass through the lanes, and where the rows lie among them."""

    spans: Spans
    destinations: Destinations  # in the order of the stream
    offsets: Numbers  # of each destination in the stream, in bytes


def whole_table(destinations: Destinations, row_bytes: int, table_words: int) -> Visit:
    return Visit(Spans.single(0, table_words), destinations, destinations.rows * row_bytes)


def addressed_words(destinations: Destinations, row_bytes: int) -> Visit:
    """One span for each run of rows whose words touch, so that no word has two owners.

    Runs come in the order of their first updates, which leaves most updates in the order in which
    they lie in memory, to be read in a few long transfers.
    """
    bounds = run_bounds(destinations.rows, row_bytes)
    by_first_update = np.argsort(destinations.sources[destinations.bounds[bounds[:-1]]])
    firsts, lengths = bounds[by_first_update], np.diff(bounds)[by_first_update]
    first_words = _first_words(destinations.rows[firsts], row_bytes)
    word_counts = _end_words(destinations.rows[firsts + lengths - 1], row_bytes) - first_words
    if len(firsts) > 1:
        moves = np.repeat(firsts - running_totals(lengths)[:-1], lengths)
        destinations = destinations.picked(np.arange(len(moves)) + moves)
    shifts = np.repeat(WORD_BYTES * (running_totals(word_counts)[:-1] - first_words), lengths)
    offsets = destinations.rows * row_bytes + shifts
    return Visit(Spans(first_words, word_counts), destinations, offsets)


def run_bounds(rows: Numbers, row_bytes: int) -> Numbers:
    return group_bounds(_first_words(rows[1:], row_bytes) > _end_words(rows[:-1], row_bytes))


def _first_words(rows: Numbers, row_bytes: int) -> Numbers:
    return rows * row_bytes // WORD_BYTES


def _end_words(rows: Numbers, row_bytes: int) -> Numbers:
    return ((rows + 1) * row_bytes + (WORD_BYTES - 1)) // WORD_BYTES
