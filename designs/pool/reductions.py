"""The arithmetic of each array program. One serves every layout, window and shape."""

from typing import NamedTuple

from npu_ops.designs.lanes import LaneSizes
from npu_ops.designs.pool.spec import Pool
from npu_ops.hardware.chips import KIB
from npu_ops.hardware.formats import F32

# A tile's input must fit the FIFO, or the DMA would stand still while the core computes.
SIZES = LaneSizes(in_bytes=4 * KIB, out_bytes=4 * KIB, state_bytes=45 * KIB + 512)
FIFO_BYTES = SIZES.in_depth * SIZES.in_bytes
# The core's own counters take the start of its state.
MEMORY_BYTES = SIZES.state_bytes - 128
# Between the two planes of 64-bit working values.
PLANE_DISTANCE = 15 * KIB
# A core's loops do at least this many vectors, so that they can be pipelined.
LEAST_BLOCKS = 8


class Reduction(NamedTuple):
    name: str
    core_type: str  # in aie_cores/pool
    item_bytes: int  # of a working value, in each plane
    planes: int = 1

    @property
    def partial_bytes(self) -> int:
        return self.item_bytes * self.planes


MAX8 = Reduction("max8", "Max8", 1)
MAX16 = Reduction("max16", "Max16", 2)
MAX32 = Reduction("max32", "Max32", 4)
ARGMAX = Reduction("argmax", "Argmax", 4, planes=2)
FLOAT_SUM = Reduction("sum-f32", "FloatSum", 4)
SUM16 = Reduction("sum16", "Sum16", 2)
SUM32 = Reduction("sum32", "Sum32", 4)
SUM64 = Reduction("sum64", "Sum64", 4, planes=2)

MAX_BY_ITEM_BYTES = {1: MAX8, 2: MAX16, 4: MAX32}
# The most taps for which each integer sum, and its division, is exact.
INTEGER_SUMS = {SUM16: 64, SUM32: 2**22, SUM64: 2**40}


def reduction_for(pool: Pool) -> Reduction:
    if pool.kind == "max":
        return ARGMAX if pool.return_indices else MAX_BY_ITEM_BYTES[pool.out_dtype.itemsize]
    if pool.out_dtype == F32 or pool.dtype.itemsize > 1:
        return FLOAT_SUM
    taps = pool.rows.taps * pool.columns.taps
    return next(reduction for reduction, most in INTEGER_SUMS.items() if taps <= most)
