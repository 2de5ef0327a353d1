"""What a pooling call asks for."""

from functools import lru_cache
from typing import Literal, NamedTuple, Self

import numpy as np

from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import ceildiv

Kind = Literal["max", "avg", "rms", "l2"]


class Axis(NamedTuple):
    """Window i has its taps at `i * stride - before + t * dilation`."""

    size: int
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0  # only divisors depend on it, since ceil mode may reach further

    @property
    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    @property
    def extent(self) -> int:
        """From the first window's start to the last one's end."""
        return (self.outputs - 1) * self.stride + self.span

    @property
    def is_global(self) -> bool:
        whole = self.taps == self.span == self.size
        return whole and self.outputs == 1 and self.before == 0

    def with_outputs(self, ceil_mode: bool) -> Self:
        slack = self.before + self.size + self.after - self.span
        last = ceildiv(slack, self.stride) if ceil_mode else slack // self.stride
        if ceil_mode and last * self.stride >= self.before + self.size:
            last -= 1
        return self._replace(outputs=last + 1)

    def crop(self, outputs: range, taps: range) -> tuple[int, Self]:
        """Where the input of these outputs and taps starts, and the axis of that part alone."""
        part = self._replace(outputs=len(outputs), taps=len(taps), after=0)
        first = outputs.start * self.stride + taps.start * self.dilation - self.before
        start, end = max(first, 0), min(first + part.extent, self.size)
        if end <= start:
            return 0, part._replace(size=0, before=0)
        return start, part._replace(size=end - start, before=start - first)

    def condensed(self) -> Self:
        """The same windows on the image, less the padding that a long stride steps over."""
        if not (self.dilation == 1 and self.size < self.stride < self.taps):
            return self
        # At most one window starts inside the image, and at most one ends there.
        starts, start = divmod(self.before, self.stride)
        ends, end = divmod(self.before - self.taps, self.stride)
        start, end = (min(self.stride - short, self.size) for short in (start, end))
        taps = end - start + (starts - ends) * self.size
        return self._replace(taps=taps, stride=self.size, before=(starts + 1) * self.size - start)

    def trimmed(self) -> Self:
        """Without the taps that lie in padding for every output."""
        last_start = (self.outputs - 1) * self.stride - self.before
        first = max(0, min(-last_start // self.dilation, self.taps - 1))
        end = min(self.taps, (self.size - 1 + self.before) // self.dilation + 1)
        return self._replace(taps=max(1, end - first), before=self.before - first * self.dilation)


class TapCounts(NamedTuple):
    """How many taps count towards each output's divisor, as runs of equal numbers."""

    ends: Array
    taps: Array

    def of(self, outputs: range) -> Array:
        runs = np.searchsorted(self.ends, np.arange(outputs.start, outputs.stop), side="right")
        return self.taps[runs]

    def within(self, outputs: range) -> "TapCounts":
        """The runs of these outputs alone, counted from the first."""
        first, last = np.searchsorted(self.ends, [outputs.start, outputs.stop - 1], side="right")
        ends = np.minimum(self.ends[first : last + 1], outputs.stop) - outputs.start
        return TapCounts(ends, self.taps[first : last + 1])


@lru_cache(maxsize=16)
def tap_counts(axis: Axis, with_padding: bool) -> TapCounts:
    low, high = (-axis.before, axis.size + axis.after) if with_padding else (0, axis.size)
    # Windows that reach neither edge are all alike, so the first of them stands for the rest.
    near = min(axis.outputs, ceildiv(low + axis.before, axis.stride) + 1)
    far = max(near, (high + axis.before - axis.span) // axis.stride + 1)
    outputs = np.concatenate([np.arange(near), np.arange(far, axis.outputs)])
    starts = outputs * axis.stride - axis.before
    first = np.maximum(0, -((starts - low) // axis.dilation))
    end = np.minimum(axis.taps, -((starts - high) // axis.dilation))
    taps = np.maximum(0, end - first)
    changes = np.flatnonzero(taps[1:] != taps[:-1]) + 1
    return TapCounts(np.append(outputs[changes], axis.outputs), taps[np.append(0, changes)])


class Pool(NamedTuple):
    """The input is [planes, rows, columns, channels]. NCHW is N * C planes of one channel."""

    operator: str  # for error messages
    kind: Kind
    dtype: DType
    out_dtype: DType
    planes: int
    channels: int
    rows: Axis
    columns: Axis
    count_include_pad: bool = True
    return_indices: bool = False

    @property
    def window(self) -> tuple[int, int]:
        return self.rows.taps, self.columns.taps
