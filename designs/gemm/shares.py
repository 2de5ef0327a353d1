"""Which part of the result each column of the array makes, and how that part is written."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.designs.gemm.jobs import Flow, Offsets, Part, Steps
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN
from npu_ops.designs.gemm.spec import Grid
from npu_ops.hardware.dma import Loop
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up, words_for


class Cut(NamedTuple):
    """Blocks along one axis that are all divided among the cores in the same way."""

    starts: Offsets
    counts: tuple[int, ...]


def cuts(size: int, tile: int, ways: int, last_step: int) -> list[Cut]:
    """The whole blocks, then what is left, spread evenly in multiples of `last_step`."""
    whole, left = divmod(size, tile * ways)
    found = [Cut(np.arange(whole) * tile * ways, (tile,) * ways)] if whole else []
    if left:
        found.append(Cut(np.array([size - left]), spread(left, ways, last_step)))
    return found


def spread(size: int, ways: int, step: int) -> tuple[int, ...]:
    """Equal multiples of the step, until nothing is left."""
    each = round_up(ceildiv(size, ways), step)
    return tuple(max(0, min(each, size - way * each)) for way in range(ways))


class Share(NamedTuple):
    """A column's tiles in one job. Its cores have the same rows, and columns side by side."""

    starts: NDArray[np.int64]  # for each round, the first row's index along every axis but the last
    extents: tuple[int, ...]  # of the rows, along the last few of those axes
    first_columns: Offsets
    counts: tuple[int, ...]  # of columns, for each core

    @property
    def rows(self) -> int:
        return math.prod(self.extents) if self.counts[0] else 0

    def offsets(self, grid: Grid) -> Offsets:
        rows: Offsets = grid.offset + self.starts @ np.array(grid.strides)
        if grid.one_column:
            return rows
        return rows + self.first_columns * grid.element_bytes // WORD_BYTES

    def row_loops(self, grid: Grid) -> tuple[Loop, ...]:
        return tuple(zip(self.extents, grid.strides[-len(self.extents) :], strict=True))

    def written(self, out: Grid, chain_cores: int = CORES_PER_COLUMN) -> list[Flow]:
        """Core by core, as each chain's stream has them."""
        offsets, flows = self.offsets(out), []
        for lowest in range(0, len(self.counts), chain_cores):
            parts, words = [], 0
            for count, cores in _equal_neighbours(self.counts[lowest : lowest + chain_cores]):
                run = words_for(count * out.element_bytes)
                loops = ((cores, run), *self.row_loops(out))
                parts.append(Part(out.buffer, offsets + words, run, loops))
                words += cores * run
            flows.append(Flow(parts, [Steps(1, words * self.rows)]))
            offsets = offsets + words
        return flows


def _equal_neighbours(counts: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    return ((count, len(list(same))) for count, same in groupby(counts) if count)
