"""The updates of a call, grouped by the row that they go to."""

from collections.abc import Iterator
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool]

# The limits keep a row's number within 32 bits and an update's within these.
_SOURCE_BITS = 30


class Destinations(NamedTuple):
    """Row `rows[i]` takes the updates numbered `sources[bounds[i]:bounds[i + 1]]`, in order."""

    rows: Numbers
    bounds: Numbers
    sources: Numbers

    @property
    def counts(self) -> Numbers:
        return steps(self.bounds)

    def last_updates(self) -> Self:
        """Without the updates that a later one overwrites."""
        return self._replace(
            bounds=np.arange(len(self.bounds)), sources=self.sources[self.bounds[1:] - 1]
        )

    def picked(self, which: Numbers) -> Self:
        return self._from_slices(self.rows[which], self.bounds[which], self.counts[which])

    def between(self, first_row: int, end_row: int) -> Self:
        """Of destinations in the order of their rows."""
        first, end = self.rows.searchsorted([first_row, end_row])
        bounds = self.bounds[first : end + 1]
        sources = self.sources[bounds[0] : bounds[-1]]
        return self._replace(rows=self.rows[first:end], bounds=bounds - bounds[0], sources=sources)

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
        sources = self.sources[ranges(firsts, counts)]
        return self._replace(rows=rows, bounds=running_totals(counts), sources=sources)


def addresses(rows: Numbers, sources: Numbers) -> bytes:
    """Each update's row and its own number, as one key. Keys sort faster than `argsort` works."""
    keys = rows << _SOURCE_BITS
    keys |= sources
    return keys.tobytes()


def grouped(addresses: bytes) -> Destinations:
    """Group at least one update."""
    keys = np.sort(np.frombuffer(addresses, np.int64))
    rows = keys >> _SOURCE_BITS
    keys &= (1 << _SOURCE_BITS) - 1
    bounds = group_bounds(rows[1:] != rows[:-1])
    return Destinations(rows[bounds[:-1]], bounds, keys)


def group_bounds(breaks: Flags) -> Numbers:
    """Where each group starts and where the last ends, given which neighbours are apart."""
    return np.concatenate(([True], breaks, [True])).nonzero()[0]


def running_totals(amounts: Numbers) -> Numbers:
    """The sum before each amount, and then the sum of them all."""
    totals = np.zeros(len(amounts) + 1, np.int64)
    amounts.cumsum(out=totals[1:])
    return totals


def steps(numbers: Numbers) -> Numbers:
    """As `np.diff`, whose overhead is several times a short array's work."""
    return numbers[1:] - numbers[:-1]


def ranges(firsts: Numbers, counts: Numbers) -> Numbers:
    """The numbers of several ranges, one range after another."""
    bounds = running_totals(counts)
    numbers = (firsts - bounds[:-1]).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers
