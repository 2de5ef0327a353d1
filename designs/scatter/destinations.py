"""The updates of a call, grouped by the row that they go to."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from npu_ops.designs.index_arrays import Indices, group_bounds, ranges, running_totals, steps

# The limits keep a row's number within 32 bits and an update's within these.
_SOURCE_BITS = 30


class Destinations(NamedTuple):
    """Row `rows[i]` takes the updates numbered `sources[bounds[i]:bounds[i + 1]]`, in order."""

    rows: Indices
    bounds: Indices
    sources: Indices

    @property
    def counts(self) -> Indices:
        return steps(self.bounds)

    def picked(self, which: Indices) -> Self:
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

    def _from_slices(self, rows: Indices, firsts: Indices, counts: Indices) -> Self:
        sources = self.sources[ranges(firsts, counts)]
        return self._replace(rows=rows, bounds=running_totals(counts), sources=sources)


def sort_keys(rows: Indices, sources: Indices) -> bytes:
    """Each update's row and its own number, as one key. Keys sort faster than `argsort` works."""
    keys = rows << _SOURCE_BITS
    keys |= sources
    return keys.tobytes()


def grouped(packed_keys: bytes, *, last_only: bool = False) -> Destinations:
    """At least one update, in the order of the rows. `last_only` drops those that are replaced."""
    keys = np.sort(np.frombuffer(packed_keys, np.int64))
    rows = keys >> _SOURCE_BITS
    keys &= (1 << _SOURCE_BITS) - 1
    bounds = group_bounds(rows[1:] != rows[:-1])
    if last_only:
        return Destinations(rows[bounds[:-1]], np.arange(len(bounds)), keys[bounds[1:] - 1])
    return Destinations(rows[bounds[:-1]], bounds, keys)
