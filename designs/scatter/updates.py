"""How the updates reach the lanes: from where they lie, or gathered into a staging buffer."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gather_lists import BYTES_WORTH_A_TRANSFER, GatherList
from npu_ops.designs.index_arrays import Indices, group_bounds, ranges, running_totals, steps
from npu_ops.designs.scatter.table_words import TableWords
from npu_ops.hardware.formats import U8, Array
from npu_ops.hardware.sizes import WORD_BYTES

# All of a job's transfers are in the instructions of one dispatch.
_MOST_RUNS_PER_JOB = 2048


class RowParts(NamedTuple):
    """The part of each addressed row that lies in each window, in order."""

    destinations: Indices  # which row it is
    positions: Indices  # along the table's gather list, in bytes
    lengths: Indices
    skipped: Indices  # the bytes of the row that are in earlier windows
    first_updates: Indices  # among the destinations' sources
    counts: Indices
    bounds: Indices  # window i has parts `bounds[i]` to `bounds[i + 1]`

    @staticmethod
    def of(table: TableWords, row_bytes: int, window_edges: Indices) -> "RowParts":
        starts, ends, update_bounds = window_edges[:-1], window_edges[1:], table.destinations.bounds
        firsts = table.positions.searchsorted(starts - row_bytes, "right")
        per_window = table.positions.searchsorted(ends) - firsts
        picked = ranges(firsts, per_window)
        rows = table.positions[picked]
        positions = np.maximum(rows, starts.repeat(per_window))
        lengths = np.minimum(rows + row_bytes, ends.repeat(per_window)) - positions
        updates = update_bounds[picked], steps(update_bounds)[picked]
        bounds = running_totals(per_window)
        return RowParts(picked, positions, lengths, positions - rows, *updates, bounds)


class UpdateWords(NamedTuple):
    """The words that hold the updates of the row parts."""

    gather: GatherList
    positions: Indices  # where each part's updates start along it, in bytes
    words: Indices  # window i takes `words[i]` to `words[i + 1]` of it


class Staging:
    """It lays the buffer out while jobs are planned, and fills it at each call."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._slices: list[tuple[Indices, int, int]] = []

    def add(self, parts: RowParts, sources: Indices) -> UpdateWords:
        """The parts' updates will lie back to back, after what came before."""
        *_, lengths, skipped, first_updates, counts, bounds = parts
        differ = (steps(lengths) | steps(skipped)) != 0
        for first, end in pairwise(group_bounds(differ).tolist()):
            alike = sources[first_updates[first] : first_updates[end - 1] + counts[end - 1]]
            self._slices.append((alike, int(skipped[first]), int(lengths[first])))
        edges = self.nbytes + running_totals(lengths * counts)
        self.nbytes = int(edges[-1])
        return _joined(edges[:-1], edges[1:], slice(None), bounds)

    def fill(self, buffer: Array, updates: Array) -> None:
        """`updates` has one row for each update."""
        rows = updates.view(U8)
        for sources, first_byte, length in self._slices:
            room = buffer[: len(sources) * length].reshape(len(sources), length)
            buffer = buffer[room.size :]
            if length == rows.shape[1]:
                # In its default mode, `take` gathers into a copy first.
                rows.take(sources, axis=0, out=room, mode="clip")
            else:
                room[:] = rows[sources, first_byte : first_byte + length]


def where_they_lie(
    parts: RowParts, sources: Indices, row_bytes: int, job_windows: list[int]
) -> UpdateWords | None:
    """None unless the core can take the updates so, and that beats gathering them."""
    affordable = len(sources) * row_bytes // BYTES_WORTH_A_TRANSFER + len(parts.bounds)
    if np.count_nonzero(steps(sources) != 1) > affordable:
        return None
    counts, bounds = parts.counts, running_totals(parts.counts)
    firsts = sources[ranges(parts.first_updates, counts)] * row_bytes + parts.skipped.repeat(counts)
    ends = firsts + parts.lengths.repeat(counts)
    if row_bytes % WORD_BYTES:
        # The core skips the rest of a word only between parts.
        breaks = np.append(False, firsts[1:] != ends[:-1])
        breaks[bounds[:-1]] = False
        if breaks.any():
            return None
    found = _joined(firsts, ends, bounds[:-1], bounds[parts.bounds])
    job_runs = steps(np.searchsorted(found.gather.bounds, found.words[job_windows]))
    is_cheap = found.gather.transfers <= affordable and job_runs.max() <= _MOST_RUNS_PER_JOB
    return found if is_cheap else None


def _joined(
    firsts: Indices, ends: Indices, part_starts: Indices | slice, window_starts: Indices
) -> UpdateWords:
    """Join ranges of bytes into runs, given which ranges start each row part and each window."""
    starts = np.concatenate(([True], firsts[1:] != ends[:-1], [True]))
    starts[window_starts] = True
    bounds = starts.nonzero()[0]
    gather = GatherList(firsts[bounds[:-1]], ends[bounds[1:] - 1])
    positions = firsts + gather.shifts.repeat(steps(bounds))
    window_words = np.array(gather.bounds)[bounds.searchsorted(window_starts)]
    return UpdateWords(gather, positions[part_starts], window_words)
