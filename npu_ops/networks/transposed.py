"""A transposed convolution, as a plain one with a set of filters for each pixel of a stride."""

from typing import Any, NamedTuple

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.networks.windows import Numbers, Window
from npu_ops.operators.maps.arranging import depth_to_space


class Transposed(NamedTuple):
    stride: tuple[int, int]
    kept: tuple[slice, slice]  # of the result's rows and columns, which its padding crops

    @classmethod
    def of(cls, x: Array, window: Window, output_padding: Numbers) -> "tuple[Transposed, Window]":
        """With the window of the plain convolution. It raises ValueError if there is none."""
        kernel, stride, padding, dilation, _ = window
        if x.ndim != 4 or any(each != 1 for each in dilation):
            raise ValueError("it is transposed, and dilated or not 2-D")
        if any(taps % step for taps, step in zip(kernel, stride, strict=True)):
            raise ValueError("it is transposed, and its kernel is not a multiple of its stride")
        taps = [size // step for size, step in zip(kernel, stride, strict=True)]
        rows, columns = (
            slice(padding[n], (x.shape[2 + n] + taps[n] - 1) * stride[n] - padding[2 + n] + extra)
            for n, extra in enumerate(output_padding)
        )
        grows = any(map(int.__gt__, output_padding, padding[2:]))
        if grows or not x.size or rows.start >= rows.stop or columns.start >= columns.stop:
            raise ValueError("it is transposed, and is empty or adds more pixels than it crops")
        plain = Window(taps, (1, 1), [each - 1 for each in taps] * 2, (1, 1))
        return cls((stride[0], stride[1]), (rows, columns)), plain

    def weight(self, weight: Array) -> Array:
        """From (channels, filters, rows, columns) to those of the plain convolution."""
        (channels, filters, rows, columns), (down, across) = weight.shape, self.stride
        taps = weight.reshape(channels, filters, rows // down, down, columns // across, across)
        turned = taps[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4)
        return turned.reshape(-1, channels, rows // down, columns // across)

    def row(self, vector: Any) -> Array | None:
        """A bias or a scale, for every set of filters."""
        return None if vector is None else np.tile(vector, self.stride[0] * self.stride[1])

    def result(self, sums: Array) -> Array:
        return depth_to_space(sums, self.stride)[(..., *self.kept)]
