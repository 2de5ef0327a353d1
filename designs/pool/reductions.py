"""The arithmetic of each array program. One serves every layout, window and shape."""

from typing import NamedTuple

import numpy as np

from npu_ops.designs.pool.spec import Pool
from npu_ops.hardware.formats import BF16, F16, F32, DType


class Reduction(NamedTuple):
    """A core computes on working values: integers that sort as the input does, or wider sums."""

    name: str
    core_type: str  # in aie_cores/pool
    item_bytes: int  # of each field of a working value
    # Rough cycles to convert a vector of working values, on its way in and on its way out.
    load_cycles: int
    finish_cycles: int
    fields: int = 1
    identity: int = 0  # the bits of the working value that padding has

    @property
    def partial_dtype(self) -> DType:
        return np.dtype(f"V{self.item_bytes * self.fields}")

    @property
    def adds_floats(self) -> bool:
        return self in (FLOAT_SUM, SQUARE_SUM)

    def conversion_cycles(self, source: DType, target: DType) -> tuple[int, int]:
        load, finish = self.load_cycles, self.finish_cycles
        if self.item_bytes == 4:
            load, finish = load + 3 * (source == F16), finish + 12 * (target == F16)
        if self == SQUARE_SUM:
            load, finish = load + 16 * (source != BF16), finish + 25 * (target == F32)
        elif self == FLOAT_SUM and target != F32:
            finish = 5 if target == BF16 else 15
        return 2 if source == self.partial_dtype else load, (target != self.partial_dtype) * finish


MAX8 = Reduction("max8", "Max8", 1, 2, 2)
MAX16 = Reduction("max16", "Max16", 2, 5, 4, identity=2**15)
MAX32 = Reduction("max32", "Max32", 4, 5, 5, identity=2**31)
ARGMAX = Reduction("argmax", "Argmax", 4, 14, 14, fields=2, identity=2**31)
FLOAT_SUM = Reduction("sum-f32", "FloatSum", 4, 2, 16)
SQUARE_SUM = Reduction("squares", "SquareSum", 4, 2, 46)
SUM16 = Reduction("sum16", "Sum16", 2, 4, 3)
SUM32 = Reduction("sum32", "Sum32", 4, 3, 100)
SUM64 = Reduction("sum64", "Sum64", 4, 6, 300, fields=2)

MAX_BY_ITEM_BYTES = {1: MAX8, 2: MAX16, 4: MAX32}
MAXIMA = MAX8, MAX16, MAX32, ARGMAX
# The most taps for which each integer sum, and its division, is exact.
INTEGER_SUMS = {SUM16: 64, SUM32: 2**22, SUM64: 2**40}
# Each reduction whose working values are less than a word, and the same one in words.
IN_WORDS = {MAX8: MAX32, MAX16: MAX32, SUM16: SUM32}


def reduction_for(pool: Pool) -> Reduction:
    """The narrowest that is exact."""
    if pool.kind == "max":
        return ARGMAX if pool.return_indices else MAX_BY_ITEM_BYTES[pool.out_dtype.itemsize]
    if pool.kind != "avg":
        return SQUARE_SUM
    if pool.out_dtype.itemsize > 1:
        return FLOAT_SUM
    taps = pool.rows.taps * pool.columns.taps
    return next(reduction for reduction, most in INTEGER_SUMS.items() if taps <= most)
