"""The layout of a weight in 4- or 8-bit codes, which the cores expand.

A code stands for (code - zero point) * scale, with one of each for 32 values of K in a column. The
weight lies in entries of equal size, each with the same bytes for every panel. A chunk of K starts
with an entry of zero points, unless they are all the middle code, and one for each bf16 part of the
scales. It goes on with an entry of codes for each sliver.
"""

from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.kernels import BLOCK_SIDE, SLIVER_BYTES, SLIVER_ROW_BYTES
from npu_ops.hardware.formats import BF16, F16, F32, U8, Array, DType
from npu_ops.hardware.sizes import ceildiv, round_up

GROUP_DEPTH = 32
# That a core expands at a time, however narrow its tile, so that the trips can overlap.
LEAST_EXPANDED_PANELS = 3
# The bf16 parts that a scale of each type may need.
_SCALE_PARTS = {BF16: 1, F16: 2, F32: 3}
EXPANDED_DTYPES = tuple(_SCALE_PARTS)
# A panel's scales or zero points for one group.
_GROUP_BYTES = BLOCK_SIDE * BF16.itemsize
_HALF_BLOCK = BLOCK_SIDE * BLOCK_SIDE // 2


class Codes(NamedTuple):
    """`values` is indexed (column, K), and the other two (column, group)."""

    dtype: DType  # of the weight
    bits: int
    values: Array  # uint8
    scales: Array  # of that type, or bf16
    zero_points: Array | None = None


class Expansion(NamedTuple):
    dtype: DType
    bits: int
    scale_parts: int
    has_zero_points: bool

    @property
    def sliver_depth(self) -> int:
        return SLIVER_ROW_BYTES // self.dtype.itemsize

    @property
    def panel_bytes(self) -> int:
        return self.sliver_depth * self.bits

    @property
    def chunk(self) -> int:
        """As much of K as one entry has scales for."""
        return self.panel_bytes // _GROUP_BYTES * GROUP_DEPTH

    @property
    def planes(self) -> int:
        """The entries ahead of a chunk's codes."""
        return self.has_zero_points + self.scale_parts

    @property
    def planes_in_core(self) -> int:
        """A core reads all that its type could need. Those that do not arrive are zero."""
        return 1 + _SCALE_PARTS[self.dtype]

    def held_bytes(self, slivers: int) -> int:
        """For each panel of a core that expands so many slivers. f16 passes through f32."""
        wide = 2 * SLIVER_BYTES if self.dtype == F16 else 0
        return self.panel_bytes * (self.planes_in_core + slivers) + wide

    def entries(self, depth: int, step: int = GROUP_DEPTH) -> int:
        """For so much of K from the start of a chunk, in whole steps."""
        return ceildiv(depth, self.chunk) * self.planes + round_up(depth, step) // self.sliver_depth


def quantised(weight: Array, bits: int) -> Codes:
    """Of a matrix (K, N). Each group's value of greatest magnitude gets the lowest code."""
    depth, columns = weight.shape
    middle, groups = 1 << bits - 1, ceildiv(depth, GROUP_DEPTH)
    values = np.empty((groups, GROUP_DEPTH, columns), U8)
    scales = np.empty((groups, columns), BF16)
    # The cores take a subnormal scale for zero, and no code may stand for more than the type holds.
    least, greatest = float(np.finfo(F32).tiny), np.finfo(F16 if weight.dtype == F16 else F32).max
    most = float(_parts(np.array([greatest]))[0][0]) / middle
    for group, (codes, scale) in enumerate(zip(values, scales, strict=True)):
        part = weight[group * GROUP_DEPTH :][:GROUP_DEPTH].astype(F32)
        low, high = part.min(0), part.max(0)
        extreme = np.where(-low > high, low, high)
        size = np.where(np.isinf(extreme), np.inf, (abs(extreme) / middle).clip(least, most))
        scale[:] = np.copysign(size, -extreme)
        codes[: len(part)] = np.rint(part / scale.astype(F32)).clip(-middle, middle - 1) + middle
    return Codes(weight.dtype, bits, values.reshape(-1, columns)[:depth].T, scales.T)


def expansion_of(codes: Codes) -> Expansion:
    zeros, middle = codes.zero_points, 1 << codes.bits - 1
    has_zero_points = zeros is not None and bool((zeros != middle).any())
    return Expansion(codes.dtype, codes.bits, len(_parts(codes.scales)), has_zero_points)


def lay_out(target: Array, codes: Codes, expansion: Expansion) -> None:
    """`target` is indexed (group of panels, entry, byte)."""
    middle, chunk = 1 << codes.bits - 1, expansion.chunk
    planes = [part.view(np.int16) for part in _parts(codes.scales)]
    if expansion.has_zero_points:
        assert codes.zero_points is not None
        planes.insert(0, codes.zero_points.astype(np.int16) - middle)
    panels = target.shape[-1] // expansion.panel_bytes
    chunks, columns = ceildiv(codes.values.shape[1], chunk), panels * BLOCK_SIDE

    def padded(array: Array, first: int, length: int) -> Array:
        part = array[first : first + columns]
        return np.pad(part, ((0, columns - len(part)), (0, length - part.shape[1])))

    for number, entries in enumerate(target):
        first, laid = number * columns, []
        for plane in planes:
            values = padded(plane, first, chunks * chunk // GROUP_DEPTH)
            values = values.reshape(panels, BLOCK_SIDE, chunks, -1).transpose(2, 0, 3, 1)
            laid.append(np.ascontiguousarray(values).view(U8).reshape(chunks, 1, -1))
        values = padded(codes.values, first, chunks * chunk)
        # Past the end of K the codes stand for 0, as any other value could overflow.
        zeros = codes.zero_points
        last = middle if zeros is None else padded(zeros[:, -1:], first, 1)
        values[:, codes.values.shape[1] :] = last
        values = values.reshape(panels, BLOCK_SIDE, -1, expansion.sliver_depth)
        values = values.transpose(2, 0, 3, 1)
        # A sliver has the upper halves of its blocks, and then their lower halves. Codes of 4 bits
        # have those in the low and the high nibbles of the same bytes.
        halves = values.reshape(-1, expansion.sliver_depth // BLOCK_SIDE, 2, _HALF_BLOCK)
        values = (
            halves.swapaxes(1, 2) if codes.bits == 8 else halves[:, :, 0] | halves[:, :, 1] << 4
        )
        laid.append(values.reshape(chunks, -1, target.shape[-1]))
        entries[:] = np.concatenate(laid, axis=1).reshape(-1, target.shape[-1])[: len(entries)]


def _parts(scales: Array) -> list[Array]:
    """bf16 values that add up to them. They are cut off, as rounding could overflow."""
    parts: list[Array] = []
    rest = scales.astype(F32, order="C")
    while not parts or (rest.any() and len(parts) < 3):
        parts.append((rest.view(np.uint32) >> 16).astype(np.uint16).view(BF16))
        rest = rest - parts[-1].astype(F32)
    return parts
