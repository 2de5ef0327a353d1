"""A job's header, as aie_cores/scatter/scatter.cc reads it."""

from typing import NamedTuple

import numpy as np

from npu_ops.designs.scatter.destinations import Numbers
from npu_ops.designs.scatter.reductions import Reduction
from npu_ops.designs.scatter.spec import HELD_BYTES, OBJECT_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, round_up

_FIXED_WORDS, _COMMAND_WORDS = len(Reduction._fields) + 3, 2


class Commands(NamedTuple):
    """Each takes the next bytes of the input for some bytes of the stream of table words."""

    first_bytes: Numbers
    lengths: Numbers
    repeats: Numbers  # how many updates follow one another; 0 loads the old values instead
    skips: Numbers  # the bytes after it that only fill words, at most 6


def header_bytes(outputs: int, commands: int) -> int:
    """What a header takes of the core's memory."""
    return round_up((_FIXED_WORDS + outputs + commands * _COMMAND_WORDS) * WORD_BYTES, OBJECT_BYTES)


def passing_header(reduction: Reduction, outputs: int) -> tuple[int, ...]:
    return (*reduction, outputs, 0, OBJECT_BYTES)


def reducing_header(reduction: Reduction, inputs_before: Numbers, commands: Commands) -> Numbers:
    """`inputs_before` counts, for each output object, the objects that follow the header."""
    outputs, count = len(inputs_before), len(commands.lengths)
    listed_bytes = header_bytes(outputs, count)
    header = np.empty(_FIXED_WORDS + outputs + count * _COMMAND_WORDS, np.int64)
    header[:_FIXED_WORDS] = (*reduction, outputs, count, listed_bytes)
    inputs, listed = header[_FIXED_WORDS:][:outputs], header[_FIXED_WORDS + outputs :]
    inputs[:] = inputs_before
    inputs[1:] -= inputs_before[:-1]
    inputs[0] += listed_bytes // OBJECT_BYTES - 1
    in_ring = (commands.first_bytes - commands.first_bytes[0]) % (HELD_BYTES - listed_bytes)
    listed[0::2] = in_ring + listed_bytes | commands.lengths << 16
    listed[1::2] = commands.skips | commands.repeats << 3
    return header
