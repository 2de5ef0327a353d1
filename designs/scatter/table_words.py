"""Which words of the table pass through the lanes. A row is the slice that one index addresses."""

from typing import NamedTuple

import numpy as np

from npu_ops.designs.gather_lists import GatherList
from npu_ops.designs.index_arrays import Indices, group_bounds, ranges, steps, words_up_to
from npu_ops.designs.scatter.destinations import Destinations
from npu_ops.hardware.sizes import WORD_BYTES


class TableWords(NamedTuple):
    gather: GatherList
    destinations: Destinations  # in the order of the gather list
    positions: Indices  # of each destination along the gather list, in bytes


def all_words(destinations: Destinations, row_bytes: int, first: int, end: int) -> TableWords:
    """Of the rows from `first`, which starts a word, to `end`."""
    gather = GatherList(np.array([first * row_bytes]), np.array([end * row_bytes]))
    return TableWords(gather, destinations, (destinations.rows - first) * row_bytes)


def addressed_words(destinations: Destinations, row_bytes: int, gap_words: int = 0) -> TableWords:
    """One run for each group of rows whose words touch, so that no word has two owners.

    Runs come in the order of their first updates, which leaves most updates in the order in which
    they lie in memory, to be read in a few long transfers. A run goes on over gaps of `gap_words`.
    """
    bounds = run_bounds(destinations.rows, row_bytes, gap_words)
    by_first_update = destinations.sources[destinations.bounds[bounds[:-1]]].argsort()
    firsts, counts, rows = (
        bounds[by_first_update],
        steps(bounds)[by_first_update],
        destinations.rows,
    )
    gather = GatherList(rows[firsts] * row_bytes, (rows[firsts + counts - 1] + 1) * row_bytes)
    if len(firsts) > 1:
        destinations = destinations.picked(ranges(firsts, counts))
    positions = destinations.rows * row_bytes + gather.shifts.repeat(counts)
    return TableWords(gather, destinations, positions)


def run_bounds(rows: Indices, row_bytes: int, gap_words: int = 0) -> Indices:
    first_bytes = rows * row_bytes
    reach = words_up_to(first_bytes[:-1] + (row_bytes + gap_words * WORD_BYTES))
    return group_bounds(first_bytes[1:] // WORD_BYTES > reach)
