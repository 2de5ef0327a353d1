"""Tables of scattered copies, which a core follows to pad rows and to gather the wanted windows."""

from typing import NamedTuple

import numpy as np

from npu_ops.designs.pool.header import COMPRESS_SHIFTS, SEGMENT, Gathering, Shift
from npu_ops.designs.pool.program import LEAST_BLOCKS
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import ceildiv


class Copies(NamedTuple):
    """One row's worth: from each of `outer` plus each of `inner`, `size` bytes, back to back."""

    outer: range = range(0)
    inner: range = range(1)
    size: int = 0
    last_size: int = 0  # for the last of `inner`
    source_row_bytes: int = 0
    data_size: int | None = None  # The rest of each size is padding.
    leading_bytes: int = 0  # of padding before the first row
    spread: int = 1  # bytes of the source for each byte of the target

    @property
    def segments(self) -> int:
        most, last = ceildiv(self.size, VECTOR_BYTES), ceildiv(self.last_size, VECTOR_BYTES)
        return len(self.outer) * ((len(self.inner) - 1) * most + last)

    @property
    def leading_segments(self) -> int:
        return ceildiv(self.leading_bytes, VECTOR_BYTES)

    def table_length(self, rows: int) -> int:
        """Empty segments make up the least number that a core does."""
        return max(LEAST_BLOCKS, self.leading_segments + rows * self.segments)

    def table(self, rows: int) -> Array:
        sizes = [self.size] * (len(self.inner) - 1) + [self.last_size]
        cuts = [
            (start, done, min(VECTOR_BYTES, size - done))
            for start, size in zip(self.inner, sizes, strict=True)
            for done in range(0, size, VECTOR_BYTES)
        ]
        starts, done, lengths = np.array(cuts, np.int64).reshape(-1, 3).T
        table = np.zeros(self.table_length(rows), SEGMENT)
        leading, body = table[: self.leading_segments], table[self.leading_segments :]
        leading["bytes"] = np.arange(self.leading_bytes, 0, -VECTOR_BYTES).clip(0, VECTOR_BYTES)
        leading["padding_bytes"] = VECTOR_BYTES
        body = body[: rows * self.segments].reshape(rows * len(self.outer), len(cuts))
        sources = starts + self.spread * done
        if self.data_size is not None:
            data = (self.data_size - done).clip(0, VECTOR_BYTES)
            sources, body["padding_bytes"] = (sources + data) * (data > 0), VECTOR_BYTES - data
        outer = np.add.outer(self.source_row_bytes * np.arange(rows), self.outer)
        body["source"], body["bytes"] = outer.reshape(-1, 1) + sources, lengths
        targets = np.cumsum(table["bytes"], dtype=np.int64) - table["bytes"]
        table["target_block"] = targets & -VECTOR_BYTES
        table["room"] = VECTOR_BYTES - targets % VECTOR_BYTES
        return table


def gather(
    rows: range, pixels: int, pixel_bytes: int, stride: int, source_row_bytes: int
) -> tuple[Gathering, Copies]:
    """Takes `pixels` pixels, `stride` apart, from each of the image rows that start at `rows`."""
    pitch = stride * pixel_bytes
    if pixels == 1 or stride == 1:
        how, together = Gathering.AS_IS, pixels
    elif stride == 2 and VECTOR_BYTES % pitch == 0:
        how, together = Gathering.EVERY_OTHER, pixels
    else:
        together = _per_vector(pixel_bytes, stride)
        how = Gathering.COMPRESS if together > 1 else Gathering.AS_IS
    starts = range(0, pixels * pitch, together * pitch)
    sizes = together * pixel_bytes, ((pixels - 1) % together + 1) * pixel_bytes
    spread = 2 if how == Gathering.EVERY_OTHER else 1
    return how, Copies(rows, starts, *sizes, source_row_bytes, spread=spread)


def compress_shifts(pixel_bytes: int, stride: int) -> list[Shift]:
    """Shift k moves the pixels whose number has bit k set, by 2^k of the gaps between them."""
    shifts, gap = [], (stride - 1) * pixel_bytes
    for bit in (1 << k for k in range(COMPRESS_SHIFTS)):
        moved = (n for n in range(_per_vector(pixel_bytes, stride)) if n & bit)
        places = (n * stride * pixel_bytes - n % (2 * bit) * gap for n in moved)
        mask = sum(((1 << pixel_bytes) - 1) << place for place in places)
        shifts.append(Shift(gap * bit if mask else 0, mask % 2**32, mask >> 32))
    return shifts


def _per_vector(pixel_bytes: int, stride: int) -> int:
    return max(1, (VECTOR_BYTES - pixel_bytes) // (stride * pixel_bytes) + 1)
