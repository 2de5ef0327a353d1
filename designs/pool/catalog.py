"""Pooling's entry in the catalog of operators."""

from npu_ops.designs.catalog import Operator
from npu_ops.designs.pool import reductions
from npu_ops.designs.pool.header import DTYPES
from npu_ops.designs.pool.program import program
from npu_ops.designs.pool.variants import VARIANTS
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import DType
from npu_ops.toolchain.program import ArrayProgram

_KINDS = "max", "avg", "rms", "l2", "global-max", "global-avg"


def _programs(chip: Chip, dtype: DType) -> list[ArrayProgram]:
    needed = [reductions.MAX_BY_ITEM_BYTES[dtype.itemsize], reductions.MAX32, reductions.ARGMAX]
    needed += reductions.FLOAT_SUM, reductions.SQUARE_SUM
    needed += reductions.INTEGER_SUMS if dtype.itemsize == 1 else ()
    return [program(reduction, chip) for reduction in dict.fromkeys(needed)]


OPERATOR = Operator("pool", tuple(f"{kind}-pool2d" for kind in _KINDS), VARIANTS, DTYPES, _programs)
