"""What the flexible kernel is sent: exactly a tile's words, a chunk of K at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from npu_ops.designs.gemm.headers import Broadcast, Header, PerCore, broadcast_of
from npu_ops.designs.gemm.jobs import Column, Flow, Offsets, Part, Steps
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORES_PER_COLUMN
from npu_ops.designs.gemm.shares import Share
from npu_ops.designs.gemm.spec import A_BUFFER, B_BUFFER, Gemm, Grid, Result
from npu_ops.hardware.dma import Loop
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up, words_for

_T = TypeVar("_T")


class Chunks(NamedTuple):
    """How K, or a convolution's channels, is walked."""

    depth: int
    size: int
    element_bytes: int

    @property
    def total(self) -> int:
        return ceildiv(self.depth, self.size)

    def pieces(self) -> Iterator[tuple[int, int, int]]:
        """The whole chunks and then the short one, as (first place, how many, size)."""
        whole, left = divmod(self.depth, self.size)
        if whole:
            yield 0, whole, self.size
        if left:
            yield self.depth - left, 1, left

    def along_lines(
        self, buffer: int, offsets: Offsets, lines: Sequence[Loop], ticks: int, more_words: int = 0
    ) -> Flow:
        """Of lines in which K is contiguous. Each run may go on for some words past its chunk."""
        count = math.prod(size for size, _ in lines)
        parts, steps = [], []
        for first, chunks, size in self.pieces():
            step = words_for(size * self.element_bytes)
            start = offsets + first * self.element_bytes // WORD_BYTES
            run = step + more_words
            parts.append(Part(buffer, start, run, ((chunks, step), *lines)))
            steps.append(Steps(chunks, count * run, ticks))
        return Flow(parts if count else (), steps)

    def across_lines(
        self, buffer: int, offsets: Offsets, pitch: int, extent: int, taps: tuple[Loop, ...] = ()
    ) -> Flow:
        """Of lines that are a pitch apart along K, each `extent` elements long."""
        run = words_for(extent * self.element_bytes)
        tap_count = math.prod(count for count, _ in taps)
        steps = [Steps(chunks * tap_count, size * run) for _, chunks, size in self.pieces()]
        if tap_count == 1:
            return Flow([Part(buffer, offsets, run, ((self.depth, pitch),))], steps)
        parts = [
            Part(buffer, offsets + first * pitch, run, ((n, size * pitch), *taps, (size, pitch)))
            for first, n, size in self.pieces()
        ]
        return Flow(parts, steps)


def per_core(values: Sequence[_T]) -> list[_T]:
    """Where the result's columns go one way, every core has the same."""
    return list(values) * (CORES_PER_COLUMN // len(values))


def core_rows(rows: int, ways: int) -> int:
    """The most of a column's rows that one core takes, if the result's columns go so many ways."""
    return round_up(ceildiv(rows * ways, CORES_PER_COLUMN), BLOCK_SIDE)


def column_of(header: Header, share: Share, feed: Flow, result: Result) -> Column:
    """A column whose products take `feed`. The epilogue's operands follow it."""
    if len(share.counts) == 1:
        header = header._replace(rows_per_core=core_rows(share.rows, 1))
    if not (share.rows and header.ends):
        return Column(header, feed)
    for grid in result.operands:
        feed = feed.then(_operand(share, grid))
    return Column(header, feed, share.written(result.out))


def _operand(share: Share, grid: Grid) -> Flow:
    broadcast = broadcast_of(grid, len(share.extents))
    run = 1 if grid.one_column else words_for(sum(share.counts) * grid.element_bytes)
    if broadcast == Broadcast.ONE_ROW:
        return Flow([Part(grid.buffer, share.offsets(grid), run)], [Steps(1, run)])
    blocks, left = (0, share.rows) if grid.one_column else divmod(share.rows, BLOCK_SIDE)
    return Flow(
        [Part(grid.buffer, share.offsets(grid), run, share.row_loops(grid))],
        [Steps(blocks, BLOCK_SIDE * run), Steps(int(left > 0), left * run)],
    )


class Product(NamedTuple):
    """One job of a matrix product."""

    spec: Gemm
    chunks: Chunks
    a_offsets: Offsets  # of each round's matrix within the batch
    b_offsets: Offsets
    row_room: int
    row_steps: int  # that each piece of a skinny product's A lasts
    partial_slices: int

    def tall(self, shares: list[Share]) -> tuple[list[Column], list[Flow]]:
        """Each column has rows of its own. Its cores share out the columns, or else those rows."""
        first = shares[0]
        b_extent = per_core(first.counts)
        columns = [
            self._column(share, self._a(share), (share.rows,) * CORES_PER_COLUMN, b_extent)
            for share in shares
        ]
        starts = accumulate(first.counts, initial=0)
        rows = [
            self._b(first.first_columns + start, count)
            for start, count in zip(starts, first.counts, strict=False)
        ]
        return columns, per_core(rows)

    def skinny(self, shares: list[Share]) -> tuple[list[Column], list[Flow]]:
        """B, which is most of the traffic, takes the columns' streams, as there are more."""
        first = shares[0]
        rows_of_cores = zip(*(share.counts for share in shares), strict=True)
        a_extent = [first.rows if any(counts) else 0 for counts in rows_of_cores]
        columns = [
            self._column(
                share,
                self._b(share.first_columns, sum(share.counts)),
                a_extent,
                (sum(share.counts),) * CORES_PER_COLUMN,
                b_by_column=True,
            )
            for share in shares
        ]
        a = self._a(first, self.row_steps)
        return columns, [a if extent else Flow() for extent in a_extent]

    def _column(
        self,
        share: Share,
        feed: Flow,
        a_extent: PerCore,
        b_extent: PerCore,
        *,
        b_by_column: bool = False,
    ) -> Column:
        spec, chunks = self.spec, self.chunks
        header = Header(
            *(share.rows, per_core(share.counts), a_extent, b_extent),
            *(chunks.depth, chunks.size, chunks.total),
            *(spec.a.transposed, spec.b.transposed, b_by_column),
            row_room=self.row_room,
            row_steps=self.row_steps,
            partial_slices=self.partial_slices,
        )
        return column_of(header, share, feed, spec.result)

    def _a(self, share: Share, steps: int = 1) -> Flow:
        a, first_rows = self.spec.a, share.starts[:, -1]
        if a.transposed:
            return self._across(A_BUFFER, self.a_offsets, a.pitch, first_rows, share.rows)
        return self._along(A_BUFFER, self.a_offsets, a.pitch, first_rows, share.rows, steps)

    def _b(self, first_columns: Offsets, count: int) -> Flow:
        b = self.spec.b
        lines = self._along if b.transposed else self._across
        return lines(B_BUFFER, self.b_offsets, b.pitch, first_columns, count)

    def _along(
        self, buffer: int, bases: Offsets, pitch: int, firsts: Offsets, count: int, steps: int = 1
    ) -> Flow:
        chunks = self.chunks._replace(size=steps * self.chunks.size)
        offsets, lines = bases + firsts * pitch, ((count, pitch),)
        return chunks.along_lines(buffer, offsets, lines, steps) if count else Flow()

    def _across(self, buffer: int, bases: Offsets, pitch: int, firsts: Offsets, count: int) -> Flow:
        offsets = bases + firsts * self.chunks.element_bytes // WORD_BYTES
        return self.chunks.across_lines(buffer, offsets, pitch, count) if count else Flow()
