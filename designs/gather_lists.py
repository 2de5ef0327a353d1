"""Scatter-gather lists, for words that no strides can describe."""

from bisect import bisect_right

import numpy as np

from npu_ops.designs.index_arrays import Indices, running_totals, steps, words_up_to
from npu_ops.designs.lane_jobs import Access
from npu_ops.hardware.dma import linear, strided
from npu_ops.hardware.sizes import WORD_BYTES

# The host copies about this much in the time that one more transfer takes to issue.
BYTES_WORTH_A_TRANSFER = 4096


class GatherList:
    """Runs of words in a buffer, which pass through the DMA end to end.

    A position counts from the start of the first run, as if the runs had no gaps between them.
    """

    def __init__(self, first_bytes: Indices, end_bytes: Indices) -> None:
        """Each run is the words that hold one of these ranges."""
        first_words = first_bytes // WORD_BYTES
        lengths = words_up_to(end_bytes) - first_words
        bounds = running_totals(lengths)
        # Added to the address of a byte in each run, this gives its position.
        self.shifts = (bounds[:-1] - first_words) * WORD_BYTES
        self.bounds: list[int] = bounds.tolist()  # run i is from `bounds[i]` to `bounds[i + 1]`
        self.words = self.bounds[-1]
        self._first_words: list[int] = first_words.tolist()
        # Runs that are alike and evenly spaced, as the heads of a KV cache are, share a transfer.
        strides = steps(first_words)
        alike = (lengths[1:] == lengths[:-1]) & (strides > 0)
        even = alike[1:] & alike[:-1] & (strides[1:] == strides[:-1])
        self._last_even: dict[int, int] = {}
        if even.any():
            firsts, breaks = even.nonzero()[0], np.append((~even).nonzero()[0], len(even))
            lasts = breaks[breaks.searchsorted(firsts)] + 1
            self._last_even = dict(zip(firsts.tolist(), lasts.tolist(), strict=True))
        self.transfers = len(self) - len(self._last_even)  # roughly

    def __len__(self) -> int:
        return len(self._first_words)

    def run_at(self, position: int) -> int:
        return bisect_right(self.bounds, position) - 1

    def accesses(self, buffer: int, start: int, stop: int) -> list[Access]:
        """The transfers that move the words at those positions."""
        bounds, first_words = self.bounds, self._first_words
        run, cut_run = self.run_at(start), self.run_at(stop)
        accesses: list[Access] = []
        while start < stop:
            offset, count = first_words[run] + start - bounds[run], 1
            if run in self._last_even and start == bounds[run]:
                count = max(1, min(self._last_even[run] + 1, cut_run) - run)
            words = min(stop, bounds[run + 1]) - start
            if count > 1:
                loop = (count, first_words[run + 1] - offset)
                accesses += [(buffer, pattern) for pattern in strided(offset, words, [loop])]
            else:
                accesses.append((buffer, linear(offset, words)))
            run += count
            start = bounds[run]
        return accesses
