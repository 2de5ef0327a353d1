"""A batch of images as it lies in a device buffer, whichever layout its caller has in mind."""

from typing import NamedTuple

from npu_ops.designs.dropout.capacities import MAX_GAP_BYTES
from npu_ops.designs.dropout.streams import Rows, Stream, read_rows, runs, write_rows
from npu_ops.hardware.dma import Loop


class View(NamedTuple):
    """Each axis is a count and a stride in bytes. Only an image of one pixel has one column."""

    images: Loop
    channels: Loop
    rows: Loop
    columns: Loop
    element_bytes: int
    origin: int = 0  # of the first element, from the word that holds the lowest one
    owns_end: bool = True  # no other array sees the rest of its last word
    mirrored: bool = False  # the images are these with each row backwards

    def packed(self, interleaved: bool) -> "View":
        """The same elements with no gaps, in a buffer of their own."""
        (n, _), (c, _), (h, _), (w, _), size = self[:5]
        channel, pixel = (size, c * size) if interleaved else (h * w * size, size)
        return View((n, c * h * w * size), (c, channel), (h, w * pixel), (w, pixel), size)

    @property
    def pixels(self) -> int:
        """In one image."""
        return self.rows[0] * self.columns[0]

    @property
    def nbytes(self) -> int:
        return self.images[0] * self.channels[0] * self.pixels * self.element_bytes

    @property
    def interleaved(self) -> bool:
        """Whether a pixel's channels lie together, in either order, perhaps with gaps."""
        if self.channels[0] == 1:
            return 0 < self._gap_bytes <= MAX_GAP_BYTES
        return self.channels[1] != 0 and 0 <= self._gap_bytes <= MAX_GAP_BYTES

    @property
    def unit_bytes(self) -> int:
        """From one column to the next: a pixel if they are interleaved, or else an element."""
        return self._used_bytes + self._gap_bytes if self.interleaved else self.element_bytes

    @property
    def gap_bytes(self) -> int:
        """The part of a unit after its last channel."""
        return self._gap_bytes if self.interleaved else 0

    @property
    def slots(self) -> range:
        """Which element of a unit each channel is, once a core has reversed any mirrored row."""
        if not self.interleaved:
            return range(1)
        count, stride = self.channels
        step = stride // self.element_bytes if count > 1 else 1
        first = max(0, (1 - count) * step)
        if self.mirrored:
            first, step = self.unit_bytes // self.element_bytes - 1 - first, -step
        return range(first, first + count * step, step)

    @property
    def unit_origin(self) -> int:
        """The lowest byte of the first unit."""
        count, stride = self.channels
        return self.origin + (count - 1) * min(stride, 0) if self.interleaved else self.origin

    @property
    def dense(self) -> bool:
        """Whether a unit holds its channels in order, and nothing else."""
        return self.slots == range(self.unit_bytes // self.element_bytes)

    @property
    def has_rows(self) -> bool:
        return self.columns[0] == 1 or self.columns[1] == self.unit_bytes

    @property
    def planes(self) -> Loop:
        """The planes of one image."""
        return (1, 0) if self.interleaved else self.channels

    @property
    def loops(self) -> list[Loop]:
        """Over the units, outermost first."""
        return [self.images, self.planes, self.rows, self.columns]

    def reading(self) -> Rows | None:
        """How the array reads the units in order, if the DMA rules allow it."""
        if not self.has_rows:
            return None
        run_bytes, loops = runs(self.unit_bytes, self.loops)
        return read_rows(self.unit_origin, run_bytes - self.gap_bytes, loops, self.gap_bytes)

    def writing(self) -> Stream | None:
        """How the array writes the units in order, and no other byte, if the DMA rules allow it."""
        if not (self.has_rows and self.dense and self.nested):
            return None
        return write_rows(self.origin, self.unit_bytes, self.loops, self.owns_end)

    @property
    def nested(self) -> bool:
        """Whether addresses rise from each unit to the next."""
        span = self.unit_bytes - self.gap_bytes
        for count, stride in reversed(self.loops):
            if count > 1 and stride < span:
                return False
            span += (count - 1) * stride
        return True

    @property
    def _used_bytes(self) -> int:
        count, stride = self.channels
        return (count - 1) * abs(stride) + self.element_bytes

    @property
    def _gap_bytes(self) -> int:
        count, stride = self.columns
        return stride - self._used_bytes if count > 1 else 0
