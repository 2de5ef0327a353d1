"""The commands of which post-ops are made. `gemm/element_wise.h` runs them."""

from enum import IntEnum, auto
from typing import NamedTuple


class Op(IntEnum):
    """The opcodes that an `ElementWise` follows. The core tells them apart by their order."""

    ADD = auto()  # programs with `GATE` then take `shift` off the bits of a finite sum
    SUB = auto()
    INTEGER_MULTIPLY_ADD = auto()  # (a * b >> shift) + c
    INTEGER_SUB = auto()
    AND_OR = auto()  # a & b | c
    SELECT = auto()  # b where the integer a is less than shift, and otherwise c
    MUL = auto()  # c must be a constant
    MAX = auto()
    MIN = auto()
    TO_FIXED = auto()  # a * 2^shift, as an integer
    LDEXP = auto()  # the positive integer a times 2^(b - shift), as a float
    FROM_INTEGER = auto()
    ACCUMULATE = auto()  # adds a to the target, and leaves in a what that rounded off
    WIDEN = auto()  # from the inputs' type
    # To 16 bits. bf16 takes a + b + c, where c is bf16, and `shift` holds `bounds`.
    NARROW = auto()
    # For the rest, `shift` is the address of their parameters.
    GATE = auto()  # of a + b, by a vector for each `Gate`. If c is -1, the factor u is left out
    REQUANTISE = auto()  # (a - c) * b as bytes, by a `Rounding`. c starts again as b does
    RESCALE = auto()  # the bytes a and c, by a `Rescaling`
    LOOK_UP = auto()  # each byte of a, in a table that lies as aie::lut wants it


class Gate(IntEnum):
    """The order of the constants of `Op.GATE`."""

    END = 0
    KNEE = auto()
    CENTRING = auto()
    COUNTER = auto()
    CUBE = auto()
    SQUARE = auto()
    SLOPE = auto()
    OFFSET = auto()
    GAP = auto()
    GAP_SLOPE = auto()
    RAISING = auto()
    LOWERING = auto()
    TERMS = auto()  # from the first power up


class ElementWise(NamedTuple):
    """Over 32-bit elements. All four addresses move, and a bit of `constants` makes one a value."""

    target: int
    a: int
    b: int
    c: int
    constants: int
    vectors: int
    period: int = 0  # after this many bytes, b starts again
    shift: int = 0


class Rounding(NamedTuple):
    """A product is shifted down, clamped and added to the zero point."""

    shift: int
    low: int
    high: int
    zero_point: int


class Term(NamedTuple):
    """Bytes times a factor. They are int8 once `flip` is added, and then lose the zero point."""

    flip: int
    zero_point: int
    factor: int


class Rescaling(NamedTuple):
    a: Term
    c: Term
    rounding: Rounding


class RequantiseBlocks(NamedTuple):
    """`Op.REQUANTISE` from blocks to rows, which must not overlap. No sum may have wrapped."""

    target: int
    source: int
    row_pairs: int
    columns: int
    factors: int
    factor_step: int  # for each 16 columns
    offsets: int
    offset_step: int
    rounding: Rounding


COMMANDS = (RequantiseBlocks,)
TYPES = Op, Gate, ElementWise, Rounding, Term, Rescaling
