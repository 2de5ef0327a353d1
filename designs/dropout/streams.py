"""The order in which the DMA visits words, and where rows of bytes lie among those words."""

import bisect
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from npu_ops.hardware.dma import SHIM_TILE, Loop, Pattern, linear, merged, strided
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, words_for
from npu_ops.limits import MAX_TENSOR_BYTES

# A transfer takes as long to issue as the host takes to copy about this much.
_WORTH_A_TRANSFER_BYTES = 4096
# This many transfers are lost in the fixed cost of a run.
_FEW_TRANSFERS = 64
# Reading through gaps stops paying when the words are this many times the rows.
_MAX_WASTE = 4
# More than any count or offset that a core meets.
ENDLESS = 2**32 - 1


class Walk(NamedTuple):
    """A run of words under nested loops, outermost first."""

    offset: int
    run_words: int
    loops: tuple[Loop, ...] = ()

    @property
    def words(self) -> int:
        return self.run_words * math.prod(count for count, _ in self.loops)

    def between(self, start: int, stop: int) -> list[Pattern]:
        if start >= stop:
            return []
        if not self.loops:
            return [linear(self.offset + start, stop - start)]
        (count, stride), inner = self.loops[0], self.loops[1:]
        size = self.words // count

        def part_of(step: int) -> list[Pattern]:
            walk = Walk(self.offset + step * stride, self.run_words, inner)
            return walk.between(max(start - step * size, 0), min(stop - step * size, size))

        first, last = ceildiv(start, size), stop // size
        if first > last:
            return part_of(last)
        whole = [(last - first, stride), *inner]
        middle = strided(self.offset + first * stride, self.run_words, whole)
        return [*part_of(first - 1), *middle, *part_of(last)]

    @property
    def is_quick(self) -> bool:
        """A stride that no descriptor can hold, such as a negative one, costs a transfer a step."""
        steps = transfers = 1
        for count, stride in self.loops:
            steps *= count
            if not 0 < stride <= SHIM_TILE.max_stride_words:
                transfers = steps
        return transfers <= max(_FEW_TRANSFERS, self.words * WORD_BYTES // _WORTH_A_TRANSFER_BYTES)


class Stream:
    """Walks, one after another."""

    def __init__(self, walks: Sequence[Walk]) -> None:
        self.walks = walks
        self._starts = [0, *accumulate(walk.words for walk in walks)]
        self.words = self._starts[-1]

    def between(self, start: int, stop: int) -> Iterator[Pattern]:
        first = bisect.bisect_right(self._starts, start) - 1
        for index in range(first, bisect.bisect_left(self._starts, stop)):
            low, high = self._starts[index : index + 2]
            yield from self.walks[index].between(max(start, low) - low, min(stop, high) - low)


class Rows(NamedTuple):
    """Rows in a stream, as `aie_cores/dropout/rows.h` reads them. Loops are in stream bytes."""

    stream: Stream
    lead_bytes: int
    row_bytes: int
    pad_bytes: int  # undefined bytes that the core adds after each row
    loops: tuple[Loop, ...] = ()  # at most three, outermost first

    @property
    def header(self) -> tuple[int, ...]:
        # The outermost loop never ends: what follows the last row is padding that no one uses.
        (_, outer_stride), *within = self.loops or [(1, self.row_bytes)]
        inner, middle, outer = (within[::-1] + [(ENDLESS, outer_stride)] * 3)[:3]
        return self.lead_bytes, self.row_bytes, self.pad_bytes, *inner, *middle, outer[1]

    def position_of(self, offset: int) -> int:
        row, column = divmod(offset, self.row_bytes + self.pad_bytes)
        position = self.lead_bytes + min(column, self.row_bytes - 1)
        for count, stride in reversed(self.loops):
            row, step = divmod(row, count)
            position += step * stride
        return position


def runs(unit_bytes: int, loops: Sequence[Loop]) -> tuple[int, list[Loop]]:
    """The longest run of adjacent units under loops of bytes, and the loops that remain."""
    (run_bytes, _), *outward = merged([(unit_bytes, 1), *reversed(loops)])
    return run_bytes, outward[::-1]


def read_rows(origin: int, row_bytes: int, loops: Sequence[Loop], pad_bytes: int) -> Rows | None:
    """The DMA steps over gaps where strides are whole words. The core skips the others."""
    stepped = [loop for loop in loops if loop[0] > 1]
    skipped: list[Loop] = []
    span = used = row_bytes
    while any(stride % WORD_BYTES for _, stride in stepped):
        count, stride = stepped.pop()
        if stride < span:
            return None
        skipped.insert(0, (count, stride))
        span, used = span + (count - 1) * stride, used * count
    offset, lead = divmod(origin, WORD_BYTES)
    walk = Walk(offset, words_for(lead + span), _in_words(stepped))
    # A core counts the bytes of the stream, and those of the padded rows, in 32 bits.
    padded = math.prod(count for count, _ in loops) * (row_bytes + pad_bytes)
    too_long = max(walk.words * WORD_BYTES, padded) > MAX_TENSOR_BYTES
    if too_long or span > _MAX_WASTE * used or not walk.is_quick:
        return None
    spans = [(walk.words // walk.run_words, walk.run_words * WORD_BYTES)] if stepped else []
    return Rows(Stream([walk]), lead, row_bytes, pad_bytes, (*spans, *skipped))


def write_rows(
    origin: int, unit_bytes: int, loops: Sequence[Loop], owns_end: bool
) -> Stream | None:
    """The DMA writes whole words only. One run may end inside a word that no other array sees."""
    run_bytes, loops = runs(unit_bytes, loops)
    edges = [origin, *(stride for _, stride in loops)]
    if loops or not owns_end:
        edges.append(run_bytes)
    if any(edge % WORD_BYTES for edge in edges):
        return None
    walk = Walk(origin // WORD_BYTES, words_for(run_bytes), _in_words(loops))
    return Stream([walk]) if walk.is_quick else None


def _in_words(loops: Sequence[Loop]) -> tuple[Loop, ...]:
    return tuple((count, stride // WORD_BYTES) for count, stride in loops)
