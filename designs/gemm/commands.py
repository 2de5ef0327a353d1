"""The commands that a core runs.

Addresses count bytes in the core's memory. Where a field is said to move, `indexed` may tie it to
one of four indices, which loops advance. `gemm/gemm.cc` runs the commands.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Annotated, NamedTuple

from npu_ops.designs.headers import declarations, words

LONGEST_TRANSFER_BYTES = 2**18


class Op(IntEnum):
    JUMP = auto()
    END = auto()
    LOOP = auto()
    TRANSFER = auto()
    COPY = auto()
    CLEAR = auto()
    GATHER = auto()
    TRANSPOSE = auto()
    CONVERT = auto()
    EXPAND = auto()
    MULTIPLY = auto()
    MULTIPLY_STREAMS = auto()
    GATHER_MULTIPLY = auto()
    UNBLOCK = auto()
    TAP = auto()
    SPREAD = auto()
    REDUCE = auto()
    # The rest are `ElementWise` commands.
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


class Stream(IntEnum):
    COLUMN = 0  # every core of a column receives it
    ROW = 1  # every core of a row does
    ABOVE = 2  # the results of the core above, which this one passes on
    RESULT = 3


class Index(IntEnum):
    A = 1
    B = 2
    C = 3
    D = 4


class Combine(IntEnum):
    """What a `Tap` makes of the target and the source."""

    REPLACE = 0
    LARGER = 1
    MULTIPLY_ADD = 2  # of int8 or bf16, into 32-bit sums


class Requests(NamedTuple):
    """What a paused core asks of its worker."""

    turn: Annotated[Sequence[int], 4]  # 1 for the stream that is to move
    release: int  # 1 if the object that the core holds is used up
    objects: int
    steps: int  # of `MultiplyStreams`


class Jump(NamedTuple):
    target: int


class Loop(NamedTuple):
    """Jumps, and advances the indices, but on its last trip falls through and resets them.

    With 0 trips it always jumps.
    """

    distance: int
    trips: int
    steps: Annotated[Sequence[int], 4] = (0, 0, 0, 0)
    done: int = 0


class Transfer(NamedTuple):
    """Rows between memory and a stream, whose bytes before, between and after them are skipped."""

    stream: Stream
    address: int  # moves
    rows: int
    row_bytes: int
    pitch: int
    before: int
    gap: int
    after: int
    total: int


class Copy(NamedTuple):
    """Closes the gaps between rows."""

    target: int  # moves
    source: int  # moves
    rows: int
    row_bytes: int
    pitch: int
    planes: int = 1
    plane_pitch: int = 0


class Clear(NamedTuple):
    target: int
    bytes: int
    word: int = 0


class Gather(NamedTuple):
    """Makes slivers of rows, whose 16-bit offsets from `source` are listed in a table."""

    target: int  # moves
    source: int  # moves
    table: int
    slivers: int
    row_bytes: int  # the rest of each row's 32 bytes becomes zero
    block_stride: int
    sliver_stride: int
    aligned: bool
    is_unsigned: bool = False  # the rows are uint8, and become int8 by losing 128


class Transpose(NamedTuple):
    target: int  # moves
    slivers: int


class Convert(NamedTuple):
    target: int  # moves
    source: int
    panels: int
    sliver_stride: int


class Expand(NamedTuple):
    """Makes a sliver of each panel's 4- or 8-bit codes."""

    target: int
    codes: int
    parameters: int  # a plane of zero points, and then one for each part of the scales
    depth: int  # moves. How far along the chunk of K the codes are
    panels: int
    panel_bytes: int  # of codes, and in each plane
    plane_bytes: int
    nibbles: int


class Multiply(NamedTuple):
    a: int
    b: int
    c: int
    a_panels: int
    b_panels: int
    b_stride: int  # from the B of one panel of A to that of the next, and 0 if they share it
    second_tile: int  # from `c`, for a multiplier that sums its lesser parts apart


class MultiplyStreams(NamedTuple):
    """Each step multiplies the next objects of the column and the row, where they land."""

    multiply: Multiply
    steps: int


class GatherMultiply(NamedTuple):
    """Each step gathers and converts A, and multiplies the row's next panels where they land.

    The table lists two 16-bit numbers for each step: its source, and its bytes in each row.
    """

    gather: Gather
    convert: Convert
    multiply: Multiply
    table: int
    steps: int


class Unblock(NamedTuple):
    target: int
    source: int  # moves
    block_rows: int
    block_columns: int


class Tap(NamedTuple):
    """Combines each pixel of the target with one whose offset from `source` is in a table."""

    combine: Combine
    target: int
    source: int  # moves
    weights: int  # moves
    table: int
    pixels: int
    row_bytes: int  # of a pixel of the source
    pitch: int  # of the target's pixels
    step: int  # in the target, for each vector of the source
    flip: int  # -128 reads uint8 as the int8 that is 128 less


class Spread(NamedTuple):
    """Fills each row with the first element of one word, which `mask` and `copies` repeat."""

    target: int
    source: int
    rows: int
    row_bytes: int
    mask: int
    copies: int


class Reduce(NamedTuple):
    """Writes one f32 for each row: the sum of its first `values`, or their maximum."""

    target: int
    source: int
    rows: int
    values: int
    pitch: int
    maximum: bool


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


Command = (Jump | Loop | Transfer | Copy | Clear | Gather | Transpose | Convert | Expand) | (
    Multiply | MultiplyStreams | GatherMultiply | Unblock | Tap | Spread | Reduce
)

DECLARATIONS = declarations(Op, Stream, Combine, Requests, *Command.__args__, ElementWise)

_OPS = dict(zip(Command.__args__, (op for op in Op if op is not Op.END), strict=False))
_NESTED = frozenset([Loop, MultiplyStreams, GatherMultiply])


def indexed(address: int, index: Index) -> int:
    return address + (index << 16)


def encoded(command: Command) -> list[int]:
    return [_OPS[type(command)], *(words(command) if type(command) in _NESTED else command)]
