"""The commands of windows that keep channels apart. `gemm/taps.h` runs them."""

from enum import IntEnum
from typing import NamedTuple


class Combine(IntEnum):
    """What a `Tap` makes of the target and the source."""

    REPLACE = 0
    LARGER = 1
    MULTIPLY_ADD = 2  # of int8 or bf16, into 32-bit sums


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


TYPES = (Combine,)
COMMANDS = Tap, Spread
