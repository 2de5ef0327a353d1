"""Along one axis of a convolution: the tiles of outputs, and the pixels that each of them reads."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from npu_ops.designs.gemm.spec import Axis
from npu_ops.hardware.sizes import ceildiv


class Reach(NamedTuple):
    """The pixels inside the image that some outputs read through some taps."""

    outputs: int
    taps: int
    pixels: int
    skipped: int  # in the padding before them; 0 if there are none inside


class AxisTiling(NamedTuple):
    """A patch holds only every `step`th pixel where the outputs and taps touch no others."""

    axis: Axis
    tile: int  # outputs
    group: int  # taps that one job sums

    @property
    def step(self) -> int:
        return math.gcd(self._stride, self._dilation) or 1

    @property
    def stride(self) -> int:
        return self._stride // self.step

    @property
    def dilation(self) -> int:
        return self._dilation // self.step

    @property
    def span(self) -> int:
        """A whole patch's pixels, padding included."""
        return self._span(self.tile, self.group)

    def most_pixels(self, outputs: int) -> int:
        """That some of a tile's outputs read."""
        return min(self._span(outputs, self.group), ceildiv(self.axis.size, self.step))

    @property
    def extents(self) -> set[int]:
        """The outputs of a whole tile, and of the last."""
        return {self.tile, (self.axis.outputs - 1) % self.tile + 1}

    @property
    def first_taps(self) -> range:
        return range(0, self.axis.taps, self.group)

    def kinds(self) -> dict[tuple[Reach, ...], list[int]]:
        """The tiles' first outputs, gathered by what each group of taps reaches."""
        starts = defaultdict(list)
        for start in range(0, self.axis.outputs, self.tile):
            starts[tuple(self._reaches(start))].append(start)
        return starts

    def first_pixel(self, first_tap: int, reach: Reach) -> int:
        """Of the patch of a tile that starts at output 0. Other tiles add the axis's stride."""
        return first_tap * self.axis.dilation - self.axis.padding_before + reach.skipped * self.step

    @property
    def _stride(self) -> int:
        return self.axis.stride if self.tile > 1 else 0

    @property
    def _dilation(self) -> int:
        return self.axis.dilation if self.group > 1 else 0

    def _span(self, outputs: int, taps: int) -> int:
        return ((outputs - 1) * self._stride + (taps - 1) * self._dilation) // self.step + 1

    def _reaches(self, start: int) -> Iterator[Reach]:
        axis, step = self.axis, self.step
        outputs = min(self.tile, axis.outputs - start)
        for first_tap in self.first_taps:
            taps = min(self.group, axis.taps - first_tap)
            origin = start * axis.stride + first_tap * axis.dilation - axis.padding_before
            skipped = max(0, ceildiv(-origin, step))
            pixels = min(self._span(outputs, taps), ceildiv(axis.size - origin, step)) - skipped
            yield (
                Reach(outputs, taps, pixels, skipped) if pixels > 0 else Reach(outputs, taps, 0, 0)
            )
