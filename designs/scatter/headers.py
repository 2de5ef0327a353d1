"""What the host and the kernel agree on: a core's capacities, and a job's header.

A header is a `Header`, then how many input objects to take for each output, then the `Command`s.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from npu_ops.designs.headers import Unsigned, declarations, word_count, words
from npu_ops.designs.index_arrays import Indices, steps
from npu_ops.designs.lanes import LaneSizes
from npu_ops.hardware.chips import KIB, VECTOR_BYTES
from npu_ops.hardware.formats import DType
from npu_ops.hardware.sizes import WORD_BYTES, round_up

# Objects are small so that a window can be large: each window costs a transfer of updates.
OBJECT_BYTES = 2 * KIB
# This holds the header, and the rest of it is a ring buffer for the windows.
MEMORY_BYTES = 52 * KIB
# The emulated float sums and products spill about 1 KiB of constants to the stack.
SIZES = LaneSizes(OBJECT_BYTES, OBJECT_BYTES, MEMORY_BYTES + VECTOR_BYTES, stack_bytes=3 * KIB)


class Arithmetic(IntEnum):
    REPLACE = 0
    ADD = 1
    MUL = 2
    MAX = 3


REDUCTIONS = {
    "update": Arithmetic.REPLACE,
    **dict.fromkeys(["add", "sub"], Arithmetic.ADD),
    "mul": Arithmetic.MUL,
    **dict.fromkeys(["max", "min", "fmax", "fmin"], Arithmetic.MAX),
}


class Options(NamedTuple):
    """These let one piece of code serve several reductions."""

    opposite: bool  # sub for add, and min for max
    is_unsigned: bool
    ignores_nan: bool


class Header(NamedTuple):
    arithmetic: Arithmetic
    element_bytes: int
    options: Options
    outputs: int = 0
    commands: int = 0
    ring_offset: int = OBJECT_BYTES

    @staticmethod
    def of(reduction: str, dtype: DType) -> "Header":
        opposite, ignores_nan = reduction in ("sub", "min", "fmin"), reduction in ("fmax", "fmin")
        options = Options(opposite, dtype.kind == "u", ignores_nan)
        return Header(REDUCTIONS[reduction], dtype.itemsize, options)


class Command(NamedTuple):
    """It takes the input's next bytes for a range of the core's memory."""

    offset_and_length: Unsigned  # 16 bits each
    # 3 bits for the padding that follows, then how many updates. None means the old values.
    skip_and_count: Unsigned


DEFINES: dict[str, str | int] = {
    **SIZES.defines,
    "SCATTER_MEMORY_BYTES": MEMORY_BYTES,
    "SCATTER_HEADERS": declarations(Arithmetic, Options, Header, Command),
}


def header_bytes(outputs: int, commands: int) -> int:
    """What a header takes of the core's memory."""
    count = word_count(Header) + outputs + commands * word_count(Command)
    return round_up(count * WORD_BYTES, OBJECT_BYTES)


def with_commands(header: Header, inputs_before: Indices, commands: Indices) -> Indices:
    """The words of a whole header. `inputs_before` counts, from 0, the objects that follow it.

    `commands` has a row each for their positions, lengths, counts of updates and padding.
    """
    positions, lengths, counts, skips = commands
    ring = header_bytes(header.outputs, len(lengths))
    inputs = steps(inputs_before)
    inputs[0] += ring // OBJECT_BYTES - 1
    offsets = ring + (positions - positions[0]) % (MEMORY_BYTES - ring)
    listed = np.empty((len(lengths), word_count(Command)), np.int64)
    listed[:, 0], listed[:, 1] = offsets | lengths << 16, skips | counts << 3
    fixed = words(header._replace(commands=len(lengths), ring_offset=ring))
    return np.concatenate([fixed, inputs, listed.ravel()])
