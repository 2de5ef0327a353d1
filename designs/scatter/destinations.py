"""The updates of a call, grouped by the row that they go to.

A row is the slice that one index tuple addresses, so the table is a matrix of rows.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.int64]


class Destinations(NamedTuple):
    """Row `rows[i]` takes the updates numbered `sources[bounds[i]:bounds[i + 1]]`, in order."""

    rows: Numbers
    bounds: Numbers
    sources: Numbers

    @property
    def counts(self) -> Numbers:
        return np.diff(self.bounds)

    @property
    def has_repeats(self) -> bool:
        return len(self.sources) > len(self.rows)

    def last_updates(self) -> Self:
        """Without the updates that a later one overwrites."""
        return self._replace(
            bounds=np.arange(len(self.bounds)), sources=self.sources[self.bounds[1:] - 1]
        )

    def picked(self, which: Numbers) -> Self:
        return self._from_slices(self.rows[which], self.bounds[which], self.counts[which])

    def rounds(self, most_updates: int) -> Iterator[Self]:
        """Parts to apply one after another, in which no row takes more than so many updates."""
        counts = self.counts
        if counts.max() <= most_updates:
            yield self
            return
        rows, firsts = self.rows, self.bounds[:-1]
        while len(rows):
            yield self._from_slices(rows, firsts, np.minimum(counts, most_updates))
            more = counts > most_updates
            rows, firsts, counts = rows[more], firsts[more], counts[more]
            firsts, counts = firsts + most_updates, counts - most_updates

    def _from_slices(self, rows: Numbers, firsts: Numbers, counts: Numbers) -> Self:
        bounds = running_totals(counts)
        picked = np.repeat(firsts - bounds[:-1], counts) + np.arange(bounds[-1])
        return self._replace(rows=rows, bounds=bounds, sources=self.sources[picked])


def grouped(rows: Numbers, sources: Numbers) -> Destinations:
    """Group at least one update, given each one's row and its number, in increasing order."""
    # The limits let both numbers share a key, and sorting keys is several times as fast as argsort.
    source_bits = int(sources[-1]).bit_length()
    keys = rows << source_bits
    keys |= sources
    keys.sort()
    sorted_rows = keys >> source_bits
    keys &= (1 << source_bits) - 1
    bounds = group_bounds(sorted_rows[1:] != sorted_rows[:-1])
    return Destinations(sorted_rows[bounds[:-1]], bounds, keys)


def group_bounds(breaks: NDArray[np.bool]) -> Numbers:
    """Where each group starts and where the last ends, given which neighbours are apart."""
    return np.flatnonzero(np.concatenate(([True], breaks, [True])))


def running_totals(amounts: Numbers) -> Numbers:
    """The sum before each amount, and then the sum of them all."""
    return np.concatenate(([0], amounts.cumsum()))
