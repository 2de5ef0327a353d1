"""Builds straight-line code of the cores' element-wise commands."""

import math
import struct
from typing import NamedTuple, TypeAlias

from npu_ops.designs.gemm.commands.element_wise import Op

# Fixed-point numbers have this many bits after the point, unless their name says otherwise.
POINT = 30


class Value(NamedTuple):
    number: int


# An integer stands for a constant with those bits.
Argument: TypeAlias = Value | int


class Instruction(NamedTuple):
    op: Op
    arguments: tuple[Argument, Argument, Argument]
    shift: int

    @property
    def values(self) -> list[Value]:
        return [argument for argument in self.arguments if isinstance(argument, Value)]


def float_bits(value: float) -> int:
    bits: int = struct.unpack("i", struct.pack("f", value))[0]
    return bits


def wrapped(number: int) -> int:
    """As 32 bits hold it."""
    return (number + 2**31) % 2**32 - 2**31


class Code:
    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self._made: dict[Instruction, Value] = {}
        # The relative error that an approximation may have, where 0 asks for all of f32's bits.
        self.tolerance = 0.0

    @property
    def instructions(self) -> list[Instruction]:
        return list(self._made)

    def emit(self, op: Op, a: Argument, b: Argument = 0, c: Argument = 0, shift: int = 0) -> Value:
        fresh = Value(self._inputs + len(self._made))
        return self._made.setdefault(Instruction(op, (a, b, c), shift), fresh)

    def times(self, a: Argument, b: Argument, shift: int = POINT, plus: Argument = 0) -> Value:
        """Of integers. It rounds to nearest, and wraps."""
        return self.emit(Op.INTEGER_MULTIPLY_ADD, a, b, plus, shift)

    def minus(self, a: Argument, b: Argument) -> Value:
        return self.emit(Op.INTEGER_SUB, a, b)

    def least(self, a: Argument, b: Argument) -> Value:
        return self.emit(Op.INTEGER_MIN, a, b)

    def masked(self, a: Argument, mask: Argument, plus: Argument = 0) -> Value:
        return self.emit(Op.AND_OR, a, mask, plus)

    def if_negative(self, a: Value, then: Argument, otherwise: Argument) -> Value:
        return self.emit(Op.SELECT, a, then, otherwise)

    def relu(self, a: Value) -> Value:
        """As integers, -0 down to minus infinity are the floats whose bits are least."""
        return self.emit(Op.SELECT, a, 0, a, shift=float_bits(-math.inf) + 1)

    def copy(self, value: Value) -> Value:
        """A row can only be an instruction's second argument, but its copy can be any."""
        return self.masked(-1, value)
