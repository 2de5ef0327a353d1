"""Weights that a model stores in 4 or 8 bits, with a scale for each block along K."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.products.expansion import EXPANDED_DTYPES, GROUP_DEPTH, Codes
from npu_ops.hardware.formats import U8, Array
from npu_ops.hardware.sizes import ceildiv
from npu_ops.networks.weights import digest


class Blocks(NamedTuple):
    """As in MatMulNBits: each column's codes lie together, and a byte's low nibble comes first."""

    bits: int
    size: int
    depth: int
    columns: int
    scales: Array
    zero_points: Array | None

    @property
    def key(self) -> Hashable:
        arrays = (each for each in (self.scales, self.zero_points) if each is not None)
        return *self[:4], self.scales.dtype, *map(digest, arrays)

    def check(self, weight: Array) -> None:
        if self.bits not in (4, 8):
            raise ValueError(f"its weight has {self.bits} bits, and the array expands 4 and 8")
        if self.size <= 0 or self.size % GROUP_DEPTH:
            raise ValueError(f"its block_size is {self.size}, not a multiple of {GROUP_DEPTH}")
        if self.scales.dtype not in EXPANDED_DTYPES:
            raise ValueError(f"it is {self.scales.dtype}; the array takes no such scales")
        count = ceildiv(self.depth, self.size)
        for name, array, size in (
            ("weight", weight, count * self.size * self.bits // 8),
            ("scales", self.scales, count),
            ("zero points", self.zero_points, ceildiv(count * self.bits, 8)),
        ):
            if array is None:
                continue
            if not isinstance(array, np.ndarray):
                raise ValueError(f"its {name} must be constant")
            if array is not self.scales and array.dtype != U8:
                raise ValueError(f"its {name} must be uint8, not {array.dtype}")
            if not 0 < array.size == self.columns * size:
                raise ValueError(f"the size of its {name} does not fit its attributes")
        if not np.isfinite(self.scales).all():
            raise ValueError("one of its scales is an infinity or a NaN")

    def codes(self, weight: Array) -> Codes:
        def unpacked(array: Array) -> Array:
            if self.bits == 4:
                array = np.stack([array & 0xF, array >> 4], axis=-1)
            return array.reshape(self.columns, -1)

        def for_each_group(array: Array) -> Array:
            return array.repeat(self.size // GROUP_DEPTH, 1)[:, : ceildiv(self.depth, GROUP_DEPTH)]

        zeros = None if self.zero_points is None else for_each_group(unpacked(self.zero_points))
        scales = for_each_group(self.scales.reshape(self.columns, -1))
        return Codes(scales.dtype, self.bits, unpacked(weight)[:, : self.depth], scales, zeros)
