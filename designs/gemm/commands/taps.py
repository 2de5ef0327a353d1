"""The commands of windows that keep channels apart. `gemm/taps.h` runs them."""

from enum import IntEnum
from typing import NamedTuple

# The pixels of a `Taps` go in groups of this many, and a sum has at least this many taps.
GROUP_PIXELS, LEAST_TAPS = 4, 3


class Combine(IntEnum):
    """What `Taps` makes of a window."""

    LARGER = 1  # of one tap, that is a copy
    MULTIPLY_ADD = 2  # of int8 or bf16, into 32-bit sums


class Taps(NamedTuple):
    """Makes one pixel of the target from each window of the source. Tables hold 16-bit offsets.

    It goes from the last vector of channels to the first, as the last may run on into the next
    pixel of the target. So the target, the source and the weights are those of the last vector.
    """

    combine: Combine
    target: int
    pitch: int  # of the target's pixels
    step: int  # in the target, for each vector
    source: int  # moves
    pixels: int  # moves. A table of where each window's first tap lies
    groups: int
    taps: int  # a table of where the others lie from there
    tap_count: int
    vectors: int  # of channels
    weights: int
    weight_pitch: int  # from one tap to the next
    aligned: bool  # every pixel of the source starts on a vector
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
COMMANDS = Taps, Spread
