"""Tables of scattered copies, which a core follows to pad rows and to pick windows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.pool.header import COMPRESS_STAGES, PIECE, Picking
from npu_ops.designs.pool.reductions import LEAST_BLOCKS
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import ceildiv


class Pieces(NamedTuple):
    """The pieces of one row, which repeat for the next. Padding alone may come first."""

    sources: Array
    sizes: Array
    data_sizes: Array
    source_row_bytes: int
    leading_bytes: int = 0

    @property
    def per_row(self) -> int:
        return len(self.sources)

    @property
    def leading(self) -> int:
        return ceildiv(self.leading_bytes, VECTOR_BYTES)

    def table_bytes(self, rows: int) -> int:
        return PIECE.itemsize * max(LEAST_BLOCKS, self.leading + rows * self.per_row)

    def table(self, rows: int) -> Array:
        """Empty pieces make up the least number that a core does."""
        table = np.zeros(self.table_bytes(rows) // PIECE.itemsize, PIECE)
        leading = table[: self.leading]
        body = table[self.leading :][: rows * self.per_row].reshape(rows, self.per_row)
        leading["bytes"] = np.minimum(VECTOR_BYTES, np.arange(self.leading_bytes, 0, -VECTOR_BYTES))
        body["source"] = self.sources + self.source_row_bytes * np.arange(rows)[:, None]
        body["bytes"], body["padding_bytes"] = self.sizes, VECTOR_BYTES - self.data_sizes
        leading["padding_bytes"] = VECTOR_BYTES
        starts = np.cumsum(table["bytes"], dtype=np.int64) - table["bytes"]
        table["target_block"] = starts & -VECTOR_BYTES
        table["room"] = VECTOR_BYTES - starts % VECTOR_BYTES
        return table


NO_PIECES = Pieces(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), 0)


def cut_up(
    sources: Array, sizes: Array, data_size: ArrayLike, source_row_bytes: int, spread: int = 1
) -> Pieces:
    """Cut stretches of the target into vectors. Each byte stands for `spread` of the source."""
    counts = -(-sizes // VECTOR_BYTES)
    done = VECTOR_BYTES * (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts))
    piece_sizes = np.minimum(VECTOR_BYTES, np.repeat(sizes, counts) - done)
    data_sizes = np.minimum(piece_sizes, np.maximum(0, np.subtract(data_size, done)))
    piece_sources = (np.repeat(sources, counts) + spread * done) * (data_sizes > 0)
    return Pieces(piece_sources, piece_sizes, data_sizes, source_row_bytes)


class Picker(NamedTuple):
    """How to take `pixels` pixels, `pitch_bytes` apart, out of a row."""

    pixels: int
    pixel_bytes: int
    pitch_bytes: int

    @property
    def is_contiguous(self) -> bool:
        return self.pixels == 1 or self.pitch_bytes == self.pixel_bytes

    @property
    def per_vector(self) -> int:
        return max(1, (VECTOR_BYTES - self.pixel_bytes) // self.pitch_bytes + 1)

    @property
    def picking(self) -> Picking:
        if self.is_contiguous:
            return Picking.AS_IS
        if self.pitch_bytes == 2 * self.pixel_bytes and VECTOR_BYTES % self.pitch_bytes == 0:
            return Picking.EVERY_OTHER
        return Picking.COMPRESS if self.per_vector > 1 else Picking.AS_IS

    def pieces(self, row_starts: Array, spare_bytes: int, source_row_bytes: int) -> Pieces:
        """For rows that start at these offsets. Spare bytes complete the last word."""
        unzips = self.picking == Picking.EVERY_OTHER
        group = self.pixels if unzips or self.is_contiguous else self.per_vector
        firsts = np.arange(0, self.pixels, group)
        sources = (row_starts[:, None] + firsts * self.pitch_bytes).ravel()
        sizes = np.tile(np.minimum(group, self.pixels - firsts) * self.pixel_bytes, len(row_starts))
        sizes[-1] += spare_bytes
        return cut_up(sources, sizes, sizes.max(), source_row_bytes, spread=1 + unzips)

    def compression(self) -> dict[str, int]:
        """Each stage's shift, and the bytes that it moves pixels to."""
        pixels = range(self.per_vector if self.picking == Picking.COMPRESS else 0)
        gap = self.pitch_bytes - self.pixel_bytes
        fields = {}
        for stage in range(COMPRESS_STAGES):
            step = 1 << stage
            places = (n * self.pitch_bytes - n % (2 * step) * gap for n in pixels if n & step)
            mask = sum(((1 << self.pixel_bytes) - 1) << place for place in places)
            fields[f"compress_shifts.{stage}"] = gap * step if mask else 0
            fields[f"compress_masks.{2 * stage}"] = mask % 2**32
            fields[f"compress_masks.{2 * stage + 1}"] = mask >> 32
        return fields
