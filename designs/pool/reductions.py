"""The arithmetic of each array program. One serves every layout, window and shape."""

from typing import NamedTuple

from npu_ops.designs.lanes import LaneSizes, SecondCore
from npu_ops.designs.pool.spec import Pool
from npu_ops.hardware.chips import KIB
from npu_ops.hardware.formats import BF16, F16, F32

SECOND_CORE = SecondCore(link_bytes=13 * KIB, state_bytes=27 * KIB + 512)
SIZES = LaneSizes(
    in_bytes=4 * KIB,
    out_bytes=4 * KIB,
    state_bytes=49 * KIB + 512,
    in_depth=3,
    second=SECOND_CORE,
)
# A tile's input must fit the FIFO, or the DMA would stand still while the core computes.
FIFO_BYTES = 2 * SIZES.in_bytes
# A core's own counters take the start of its state.
COUNTER_BYTES = 128
MEMORY_BYTES = SIZES.state_bytes - COUNTER_BYTES
# Between the two planes of 64-bit working values.
PLANE_DISTANCE = SECOND_CORE.link_bytes // 2
# A core's loops do at least this many vectors, so that they can be pipelined.
LEAST_BLOCKS = 8
# A fused pass starts its loop anew for each row if that skips this much.
SKIPPED_BYTES = 448


class Reduction(NamedTuple):
    name: str
    core_type: str  # in aie_cores/pool
    item_bytes: int  # of a working value, in each plane
    planes: int = 1
    selects: bool = False  # whether a tap may count twice
    rounds: bool = False  # whether it adds floats

    @property
    def partial_bytes(self) -> int:
        return self.item_bytes * self.planes


MAX8 = Reduction("max8", "Max8", 1, selects=True)
MAX16 = Reduction("max16", "Max16", 2, selects=True)
MAX32 = Reduction("max32", "Max32", 4, selects=True)
ARGMAX = Reduction("argmax", "Argmax", 4, planes=2, selects=True)
FLOAT_SUM = Reduction("sum-f32", "FloatSum", 4, rounds=True)
SQUARE_SUM = Reduction("squares", "SquareSum", 4, rounds=True)
SUM16 = Reduction("sum16", "Sum16", 2)
SUM32 = Reduction("sum32", "Sum32", 4)
SUM64 = Reduction("sum64", "Sum64", 4, planes=2)

MAX_BY_ITEM_BYTES = {1: MAX8, 2: MAX16, 4: MAX32}
# The most taps for which each integer sum, and its division, is exact.
INTEGER_SUMS = {SUM16: 64, SUM32: 2**22, SUM64: 2**40}


class Conversions(NamedTuple):
    """Rough cycles for each vector of working values, on its way in and on its way out."""

    load_cycles: int
    finish_cycles: int

    @classmethod
    def of(cls, pool: Pool) -> "Conversions":
        reduction = reduction_for(pool)
        load, finish = _CONVERSION_CYCLES[reduction]
        if reduction.item_bytes == 4:
            load += 3 * (pool.dtype == F16)
            finish += 12 * (pool.out_dtype == F16)
        if reduction == SQUARE_SUM:
            load += 16 * (pool.dtype != BF16)
            finish += 25 * (pool.out_dtype == F32) - 16 * (pool.kind == "l2")
        elif reduction == FLOAT_SUM and pool.out_dtype != F32:
            finish = 5 if pool.out_dtype == BF16 else 15
        return cls(load, finish)


_CONVERSION_CYCLES = {
    MAX8: (2, 2),
    MAX16: (5, 4),
    MAX32: (5, 5),
    ARGMAX: (14, 14),
    FLOAT_SUM: (2, 16),
    SQUARE_SUM: (2, 46),
    SUM16: (4, 3),
    SUM32: (3, 100),
    SUM64: (6, 300),
}


def reduction_for(pool: Pool, *, in_words: bool = False) -> Reduction:
    """The narrowest that is exact, or the narrowest of those whose values are whole words."""
    if pool.kind == "max":
        values_alone = MAX32 if in_words else MAX_BY_ITEM_BYTES[pool.out_dtype.itemsize]
        return ARGMAX if pool.return_indices else values_alone
    if pool.kind != "avg":
        return SQUARE_SUM
    if pool.out_dtype == F32 or pool.dtype.itemsize > 1:
        return FLOAT_SUM
    taps = pool.rows.taps * pool.columns.taps
    narrowest = next(reduction for reduction, most in INTEGER_SUMS.items() if taps <= most)
    return SUM32 if in_words and narrowest == SUM16 else narrowest
