"""What products and convolutions share in choosing a tile: the sizes to try, and the search."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from npu_ops.designs.gemm.jobs import ROUND_CYCLE_BUDGET
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, COLUMN_STEP, CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.shares import Cut, cuts
from npu_ops.hardware.sizes import ceildiv, round_up

_T = TypeVar("_T")

# A new shape has 5 ms to be planned in.
_MOST_TILES_TRIED = 10


class Split(NamedTuple):
    """How the rows or the columns of the result are divided."""

    tile: int
    ways: int
    last_step: int

    def cuts(self, size: int) -> list[Cut]:
        return cuts(size, self.tile, self.ways, self.last_step)

    def blocks(self, size: int) -> int:
        return ceildiv(size, self.tile * self.ways)

    def divides(self, size: int) -> bool:
        return size % (self.tile * self.ways) == 0


@dataclass
class Tile(Generic[_T]):
    """A size of tile to consider. Its tilings are worked out only if it could be the fastest."""

    rounds: float
    least_cycles: float  # of a round
    tilings: Iterator[_T]


def cheapest(tiles: Iterable[Tile[_T]], round_cycles_of: Callable[[_T], int]) -> _T:
    """The fastest tiling whose rounds keep within the time-out, or else the shortest rounds."""
    best, least, fitting = None, (math.inf, math.inf), 0
    for tile in sorted(tiles, key=lambda tile: tile.rounds * tile.least_cycles):
        hopeless = fitting >= _MOST_TILES_TRIED or tile.rounds * tile.least_cycles >= least[1]
        if hopeless and least[0] == ROUND_CYCLE_BUDGET:
            break
        tilings = list(tile.tilings)
        fitting += bool(tilings)
        for tiling in tilings:
            cycles = round_cycles_of(tiling)
            if (cost := (max(cycles, ROUND_CYCLE_BUDGET), tile.rounds * cycles)) < least:
                best, least = tiling, cost
    assert best is not None
    return best


def column_splits(kernel: Kernel, columns: int, ways: int) -> list[Split]:
    """With one way, a column's cores share out its rows instead."""
    widths = (width for width in (16, 32, 48, 64, 96, 128) if width <= kernel.max_columns)
    splits = list(dict.fromkeys(even_split(columns, width, ways, COLUMN_STEP) for width in widths))
    if ways == CORES_PER_COLUMN and columns <= kernel.max_columns:
        splits.append(even_split(columns, kernel.max_columns, 1, COLUMN_STEP))
    return splits


def most_rows(
    kernel: Kernel, columns: int, inbox_bytes: int, bytes_per_row: int, *, totals: bool
) -> int:
    """Of a tile that leaves the inboxes some bytes, and some more for each row. It may be 0."""
    heights = range(BLOCK_SIDE, kernel.max_rows(columns) + 1, BLOCK_SIDE)
    return BLOCK_SIDE * bisect_right(
        heights,
        -inbox_bytes,
        key=lambda rows: rows * bytes_per_row - kernel.inbox_bytes(rows, columns, totals=totals),
    )


def even_split(size: int, largest: int, ways: int, step: int) -> Split:
    """The smallest tile that needs no more blocks than the largest does."""
    blocks = ceildiv(size, largest * ways)
    return Split(round_up(ceildiv(size, blocks * ways), step), ways, step)
