"""The commands of which post-ops are made. `gemm/element_wise.h` runs them."""

from enum import IntEnum, auto
from typing import NamedTuple


class Op(IntEnum):
    """The opcodes that an `ElementWise` follows."""

    WIDEN = auto()
    NARROW = auto()  # integers become (a * b >> shift) + c, saturated
    NARROW_UNSIGNED = auto()  # the same, plus 128
    ADD = auto()
    SUB = auto()
    MUL = auto()
    MAX = auto()
    MIN = auto()
    INTEGER_MULTIPLY_ADD = auto()  # (a * b >> shift) + c
    INTEGER_SUB = auto()
    INTEGER_MIN = auto()
    INTEGER_CLAMP = auto()  # a, between b and c
    AND_OR = auto()  # a & b | c
    SELECT = auto()  # b where the integer a is less than shift, and otherwise c
    TO_FIXED = auto()  # a * 2^shift, as an integer
    LDEXP = auto()  # the positive integer a times 2^b, as a float
    FROM_INTEGER = auto()
    TO_INTEGER = auto()
    ACCUMULATE = auto()  # adds a to the target, and leaves in a what that rounded off


class ElementWise(NamedTuple):
    """Over 32-bit lanes. All four addresses move, and a bit of `constants` makes one a value."""

    target: int
    a: int
    b: int
    c: int
    constants: int
    vectors: int
    period: int = 0  # after this many bytes, b starts again
    shift: int = 0


TYPES = Op, ElementWise
