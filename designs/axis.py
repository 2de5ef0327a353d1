"""Sliding windows along the rows or the columns of an image, for pooling and convolution."""

import math
from typing import NamedTuple, Self

from npu_ops.hardware.sizes import ceildiv


class Axis(NamedTuple):
    """Window i has its taps at `i * stride - before + t * dilation`."""

    size: int
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0  # Only divisors depend on it, since ceil mode may reach further.

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(size, size)

    @property
    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    @property
    def extent(self) -> int:
        """From the first window's start to the last one's end."""
        return (self.outputs - 1) * self.stride + self.span

    @property
    def is_identity(self) -> bool:
        return self.before == 0 and self.taps == 1 and self.size == self.outputs == self.extent

    @property
    def is_global(self) -> bool:
        return self.before == 0 and self.outputs == 1 and self.taps == self.span == self.size

    @property
    def is_unpadded(self) -> bool:
        return self.before == 0 and self.extent <= self.size

    def with_outputs(self, ceil_mode: bool) -> Self:
        slack = self.before + self.size + self.after - self.span
        last = ceildiv(slack, self.stride) if ceil_mode else slack // self.stride
        if ceil_mode and last * self.stride >= self.before + self.size:
            last -= 1
        return self._replace(outputs=last + 1)

    def with_taps(self, first: int, end: int) -> Self:
        return self._replace(taps=end - first, before=self.before - first * self.dilation)

    def with_windows(self, first: int, end: int) -> Self:
        return self._replace(outputs=end - first, before=self.before - first * self.stride)

    def cropping(self) -> tuple["Axis", "Axis"]:
        """One that copies what the windows reach, and the same windows on that copy."""
        start, part = self.crop(0, self.outputs)
        if 4 * part.size > 3 * self.size:
            return Axis.identity(self.size), self  # Whole rows move faster than a crop would save.
        start, size = min(start, self.size - 1), max(part.size, 1)
        on_copy = self._replace(size=size, before=self.before + start)
        return Axis(self.size, size, before=-start), on_copy

    def crop(self, first: int, end: int) -> tuple[int, "Axis"]:
        """Where the input of these outputs starts, and the axis of that part alone."""
        low = first * self.stride - self.before
        high = low + (end - first - 1) * self.stride + self.span
        start, stop = min(max(low, 0), self.size), min(max(high, 0), self.size)
        before = start - low if stop > start else 0
        return start, Axis(stop - start, end - first, self.taps, self.stride, self.dilation, before)

    def simplified(self) -> Self:
        """The same windows on the image, with as few taps in the padding as can be."""
        if self.dilation == 1 and self.size < min(self.stride, self.taps):
            # At most one window starts inside the image, and at most one ends there.
            starts, start = divmod(self.before, self.stride)
            ends, end = divmod(self.before - self.taps, self.stride)
            start, end = (min(self.stride - short, self.size) for short in (start, end))
            taps = end - start + (starts - ends) * self.size
            before = (starts + 1) * self.size - start if taps else self.outputs * self.size
            self = self._replace(taps=max(1, taps), stride=self.size, before=before)
        last_start = (self.outputs - 1) * self.stride - self.before
        first = max(0, min(-last_start // self.dilation, self.taps - 1))
        end = min(self.taps, (self.size - 1 + self.before) // self.dilation + 1)
        return self.with_taps(first, max(first + 1, end))

    def spacing(self, taps: int, apart: int = 1) -> int:
        """Between the pixels that so many taps read, which are so many taps apart."""
        return math.gcd(self.stride, self.dilation * apart) if taps > 1 else self.stride

    def reach(self, outputs: range, taps: range) -> range:
        """The pixels that these outputs read through these taps, padding included."""
        first = outputs[0] * self.stride + taps[0] * self.dilation - self.before
        last = outputs[-1] * self.stride + taps[-1] * self.dilation - self.before
        return range(first, last + 1, self.spacing(len(taps), taps.step))

    def inside(self, pixels: range) -> range:
        """Those that are not padding."""
        start, step = pixels.start, pixels.step
        return pixels[max(0, -(start // step)) : max(0, -((start - self.size) // step))]
