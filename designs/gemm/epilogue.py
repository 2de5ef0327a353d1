"""What a core does to a sum before it leaves, as the instructions that `gemm/post.h` runs."""

import math
import struct
from enum import IntEnum
from typing import NamedTuple

# Each of these is compiled into a program of its own.
HARD_ACTIVATIONS = ("soft_relu", "elu", "logistic", "tanh", "sqrt", "gelu")
_LEAST_NORMAL = 2.0**-126


class Op(IntEnum):
    ADD = 0
    SUB = 1
    MUL = 2
    MAX = 3
    MIN = 4
    PRELU = 5
    RELU = 6
    ABS = 7
    HARD = 8
    ADD_INTEGERS = 9
    FROM_INTEGER = 10
    TO_INTEGER = 11


class Register(IntEnum):
    RESULT = 0
    TEMPORARY = 1
    CONSTANT = 2
    OPERAND = 3


class Instruction(NamedTuple):
    op: Op
    left: Register = Register.RESULT
    right: Register = Register.RESULT
    target: Register = Register.RESULT
    # As the bits of an f32, so that -0.0 and NaN are keys like any other.
    constant: int = 0

    @property
    def words(self) -> tuple[int, int]:
        return self.op | self.target << 8 | self.left << 16 | self.right << 24, self.constant


Stage = tuple[Instruction, ...]


def with_constant(
    op: Op, value: float, left: Register = Register.RESULT, target: Register | None = None
) -> Instruction:
    (bits,) = struct.unpack("I", struct.pack("f", value))
    return Instruction(op, left, Register.CONSTANT, left if target is None else target, bits)


def scaling(
    factor: float, source: Register = Register.RESULT, target: Register = Register.RESULT
) -> Stage:
    if 0 < abs(factor) < _LEAST_NORMAL:
        # A core would take this factor for zero, so it is applied in two steps.
        rest = with_constant(Op.MUL, factor / _LEAST_NORMAL, target)
        return with_constant(Op.MUL, _LEAST_NORMAL, source, target), rest
    return (
        () if factor == 1 and source == target else (with_constant(Op.MUL, factor, source, target),)
    )


class Stages(NamedTuple):
    """In the order in which they run. `scale`, `bias` and `element_wise` each see an operand."""

    before_scale: Stage = ()
    scale: Stage = ()
    alpha: Stage = ()
    bias: Stage = ()
    first_activation: Stage = ()
    element_wise: Stage = ()
    second_activation: Stage = ()


class Epilogue(NamedTuple):
    stages: Stages = Stages()
    program: str | None = None  # a hard activation's, or "fused" although there are no stages
    # An int8 result is the sum times the multiplier, shifted down.
    multiplier: int = 1
    shift: int = 0

    @property
    def kind(self) -> str:
        """Which program it needs."""
        return self.program or ("fused" if any(self.stages) else "plain")


EPILOGUE_KINDS = ("plain", "fused", *HARD_ACTIVATIONS)


def requantizing(alpha: float) -> Epilogue:
    """Scale int32 sums to int8 in integers, so that the only rounding is the last."""
    significant_bits, longest_shift, always_saturates = 31, 59, 256.0
    bounded = max(-always_saturates, min(alpha, always_saturates))
    shift = min(significant_bits - 1 - math.frexp(bounded)[1], longest_shift)
    return Epilogue(multiplier=round(math.ldexp(bounded, shift)), shift=shift)
