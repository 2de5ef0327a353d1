"""What the square kernel is sent: whole tiles and whole chunks, moved back from the edges.

Nothing is read outside a matrix, and the cores drop what an earlier tile or chunk has covered.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.headers import NONE_PER_CORE, Broadcast, Header, broadcast_of
from npu_ops.designs.gemm.jobs import Column, Flow, Offsets, Part, Steps
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CHUNK_BYTES,
    CORES_PER_COLUMN,
    SLICES_PER_CHUNK,
    SQUARE_CHAIN_CORES,
    SQUARE_COLUMNS,
    SQUARE_ROWS,
)
from npu_ops.designs.gemm.shares import Share
from npu_ops.designs.gemm.spec import A_BUFFER, B_BUFFER, Gemm, Grid
from npu_ops.hardware.dma import Loop, progressions
from npu_ops.hardware.schedule import CONTROL
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

_CHUNK_WORDS = CHUNK_BYTES // WORD_BYTES


class SquareProduct(NamedTuple):
    """One job of a matrix product."""

    spec: Gemm
    a_offsets: Offsets  # of each round's matrix within the batch
    b_offsets: Offsets

    def flows(self, shares: list[Share]) -> tuple[list[Column], list[Flow]]:
        spec, first = self.spec, shares[0]
        readable = spec.columns if spec.b.transposed else self._whole_words(spec.columns)
        # Only a job with one block along an axis reaches the edge, so any round will do.
        start = int(first.first_columns[0])
        own = list(accumulate(first.counts, initial=0))[:CORES_PER_COLUMN]
        skipped = [max(0, start + column + SQUARE_COLUMNS - readable) for column in own]
        tiles = [o - s for o, s, count in zip(own, skipped, first.counts, strict=True) if count]
        rows = [self._b(first.first_columns + tile) for tile in tiles]
        rows += [Flow()] * (CORES_PER_COLUMN - len(rows))
        return [self._column(share, skipped, tiles) for share in shares], rows

    @property
    def _chunk(self) -> int:
        return CHUNK_BYTES // self.spec.dtype.itemsize

    @property
    def _chunk_count(self) -> int:
        return ceildiv(self.spec.depth, self._chunk)

    def _whole_words(self, elements: int) -> int:
        return round_up(elements, WORD_BYTES // self.spec.dtype.itemsize)

    def _chunk_runs(self) -> Iterator[tuple[int, int]]:
        """(first place, how many), for the whole chunks and then the one that was moved back."""
        whole, left = divmod(self.spec.depth, self._chunk)
        yield 0, whole
        if left:
            yield self._whole_words(self.spec.depth) - self._chunk, 1

    def _column(self, share: Share, skipped: list[int], tiles: list[int]) -> Column:
        spec, steps = self.spec, self._chunk_count * SLICES_PER_CHUNK
        header = Header(
            0, share.counts, NONE_PER_CORE, share.counts, spec.depth, self._chunk, steps
        )
        if not share.rows:
            return Column(header)
        skipped_rows = max(0, int(share.starts[0, -1]) + SQUARE_ROWS - spec.rows)
        starts = share.starts.copy()
        starts[:, -1] -= skipped_rows
        first_rows = self.a_offsets + starts[:, -1] * spec.a.pitch
        feed = self._along_lines(A_BUFFER, first_rows, (SQUARE_ROWS, spec.a.pitch))
        for grid in spec.result.operands:
            feed = feed.then(_operand(grid, share._replace(starts=starts), tiles))
        header = header._replace(
            rows=share.rows,
            a_extent=(SQUARE_ROWS,) * CORES_PER_COLUMN,
            skipped_rows=skipped_rows,
            skipped_columns=skipped,
            cores_in_turn=_evenly_spaced(tiles)[0],
        )
        return Column(header, feed, share.written(spec.result.out, SQUARE_CHAIN_CORES))

    def _along_lines(self, buffer: int, offsets: Offsets, lines: Loop) -> Flow:
        element_bytes = self.spec.dtype.itemsize
        parts = [
            Part(
                buffer,
                offsets + first * element_bytes // WORD_BYTES,
                _CHUNK_WORDS,
                ((chunks, _CHUNK_WORDS), lines),
            )
            for first, chunks in self._chunk_runs()
        ]
        return Flow(parts, [Steps(self._chunk_count, lines[0] * _CHUNK_WORDS)])

    def _b(self, first_columns: Offsets) -> Flow:
        spec, pitch = self.spec, self.spec.b.pitch
        if spec.b.transposed:
            offsets = self.b_offsets + first_columns * pitch
            return self._along_lines(B_BUFFER, offsets, (SQUARE_COLUMNS, pitch))
        offsets = self.b_offsets + first_columns * spec.dtype.itemsize // WORD_BYTES
        run = SQUARE_COLUMNS * spec.dtype.itemsize // WORD_BYTES
        parts = []
        for first, chunks in self._chunk_runs():
            lines = min(chunks * self._chunk, spec.depth - first)
            parts.append(Part(B_BUFFER, offsets + first * pitch, run, ((lines, pitch),)))
        if missing := self._whole_words(spec.depth) - spec.depth:
            parts.append(_padding(offsets, missing, run))
        return Flow(parts, [Steps(self._chunk_count, self._chunk * run)])


def _evenly_spaced(tiles: Sequence[int]) -> Loop:
    """How many of the first cores' tiles are, and by how many columns."""
    _, (cores, gap) = next(progressions(tiles))
    return (cores, gap) if gap else (1, 0)


def _operand(grid: Grid, share: Share, tiles: Sequence[int]) -> Flow:
    """Each core's columns, as lines of a chunk's length, which is half of them in f32.

    Cores that one transfer can serve take turns, so that they work on the same chunk at once.
    """

    def words(columns: int) -> int:
        return columns * grid.element_bytes // WORD_BYTES

    in_turn, gap = _evenly_spaced(tiles)
    groups = [(tiles[0], (in_turn, words(gap))), *((tile, (1, 0)) for tile in tiles[in_turn:])]
    offsets, pitch = share.offsets(grid), grid.strides[-1]
    one_row = broadcast_of(grid, 1) != Broadcast.NONE
    halves = range(0, words(SQUARE_COLUMNS), _CHUNK_WORDS)
    parts = []
    for half in halves:
        for tile, cores in groups:
            blocks = (SQUARE_ROWS // BLOCK_SIDE, BLOCK_SIDE * pitch), cores, (BLOCK_SIDE, pitch)
            loops = (cores,) if one_row else blocks
            parts.append(Part(grid.buffer, offsets + words(tile) + half, _CHUNK_WORDS, loops))
        if one_row:
            parts.append(_padding(offsets, SQUARE_ROWS - len(tiles), _CHUNK_WORDS))
    chunks = len(halves) * (1 if one_row else len(tiles))
    return Flow(parts, [Steps(chunks, SQUARE_ROWS * _CHUNK_WORDS)])


def _padding(rounds: Offsets, lines: int, run_words: int) -> Part:
    """Lines that complete a chunk, and that the cores ignore."""
    return Part(CONTROL, np.zeros_like(rounds), run_words, ((lines, 1),))
