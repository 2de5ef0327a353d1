"""The commands that block operands and multiply them. `gemm/matrix.h` runs them."""

from typing import NamedTuple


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
    """Each step gathers and converts A, and multiplies the next panels of B where they lie.

    The table lists four 16-bit numbers for each step: its source, its bytes in each row, where its
    panels of A start, and its table of rows. A step of no bytes uses the panels of an earlier one.
    """

    gather: Gather
    convert: Convert
    multiply: Multiply
    table: int
    steps: int
    b_bytes: int  # from one step's panels of B to the next's
    weights: int  # moves. Where B lies in the core, or 0 if the row's stream brings it
    chunk: int  # moves. While it is 0, the sums start from `zeros`
    zeros: int


class Unblock(NamedTuple):
    target: int
    source: int  # moves
    block_rows: int
    block_columns: int


COMMANDS = Gather, Transpose, Convert, Multiply, MultiplyStreams, GatherMultiply, Unblock
