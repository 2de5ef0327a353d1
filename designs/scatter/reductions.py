"""The reductions, as the words that pick one in the core."""

from enum import IntEnum
from typing import NamedTuple

from npu_ops.hardware.formats import BF16, F16, F32, FLOATS, I8, I16, I32, U8, U16, U32, DType

DTYPES = (F32, F16, BF16, I32, I16, I8, U32, U16, U8)

# Upper estimates for one update of one vector, the wait for DRAM included.
_SHORT_CYCLES, _LONG_CYCLES = 50, 200


class Operation(IntEnum):
    REPLACE = 0
    ADD = 1
    MUL = 2
    MAX = 3


REDUCTIONS = {
    "update": Operation.REPLACE,
    "add": Operation.ADD,
    "sub": Operation.ADD,
    "mul": Operation.MUL,
    "max": Operation.MAX,
    "min": Operation.MAX,
    "fmax": Operation.MAX,
    "fmin": Operation.MAX,
}


class Reduction(NamedTuple):
    """The first words of a job's header, as `scatter::Header` lays them out."""

    operation: Operation
    element_bytes: int
    opposite: bool = False  # sub for add, and min for max
    is_unsigned: bool = False
    ignores_nan: bool = False


def reduction_for(name: str, dtype: DType) -> Reduction:
    return Reduction(
        REDUCTIONS[name],
        dtype.itemsize,
        opposite=name in ("sub", "min", "fmin"),
        is_unsigned=dtype.kind == "u",
        ignores_nan=name in ("fmax", "fmin"),
    )


def vector_cycles(name: str, dtype: DType) -> int:
    """The chips have no f16 and no exact f32 product, so those are long sequences of steps."""
    operation = REDUCTIONS[name]
    emulated = (operation is Operation.MUL and dtype in FLOATS) or (
        operation is Operation.ADD and dtype == F16
    )
    return _LONG_CYCLES if emulated else _SHORT_CYCLES
