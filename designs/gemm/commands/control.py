"""The commands that steer a core and move its bytes. `gemm/control.h` runs them."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, NamedTuple

LONGEST_TRANSFER_BYTES = 2**18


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


class Requests(NamedTuple):
    """What a paused core asks of its worker."""

    turn: Annotated[Sequence[int], 4]  # 1 for the stream that is to move
    release: int  # 1 if the object that the core holds is used up
    objects: int
    steps: int  # of `MultiplyStreams`
    # Whole objects of results, which go ahead of `objects`. A forward first takes one from above.
    forwards: int
    sends: int


class Jump(NamedTuple):
    target: int


class Finish(NamedTuple):
    """Ends a job, after which the core fetches the next header."""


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


class Forward(NamedTuple):
    """The next command sends results, and takes so many objects from above as it goes."""

    address: int  # moves, and is on a vector
    objects: int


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


def indexed(address: int, index: Index) -> int:
    return address + (index << 16)


TYPES = Stream, Requests
COMMANDS = Jump, Finish, Loop, Transfer, Forward, Copy, Clear
