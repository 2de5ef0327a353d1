"""Builds straight-line code of the cores' element-wise commands."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from npu_ops.designs.gemm.commands.element_wise import Op, Rescaling, Rounding
from npu_ops.designs.headers import words
from npu_ops.hardware.formats import DType

# Fixed-point numbers have this many bits after the point, unless their name says otherwise.
POINT = 30
# A longer shift could overflow the accumulator that a requantised product is added to.
LONGEST_SHIFT = 52
SATURATING = Rounding(0, -128, 127, 0)


class OperandType(NamedTuple):
    dtype: DType
    is_row: bool  # the same for every row of the result


class Value(NamedTuple):
    number: int


# An integer stands for a constant with those bits.
Argument: TypeAlias = Value | int


class Instruction(NamedTuple):
    op: Op
    arguments: tuple[Argument, Argument, Argument]
    shift: int = 0
    parameters: bytes = b""  # whose address takes the place of the shift

    @property
    def values(self) -> list[Value]:
        return [argument for argument in self.arguments if isinstance(argument, Value)]


def float_bits(value: float) -> int:
    bits: int = struct.unpack("i", struct.pack("f", value))[0]
    return bits


SIGN, INFINITY, NAN, FLOAT_ONE = map(float_bits, (-0.0, math.inf, math.nan, 1.0))
# A float whose low bits count whole numbers, up and down.
_COUNTER = float_bits(1.5 * 2**23)
# As integers, -0 down to minus infinity are the floats whose bits are least.
ABOVE_NEGATIVES = float_bits(-math.inf) + 1


def packed(parameters: NamedTuple) -> bytes:
    fields = words(parameters)
    return struct.pack(f"<{len(fields)}i", *fields)


def wrapped(number: int) -> int:
    """As 32 bits hold it."""
    return (number + 2**31) % 2**32 - 2**31


class Code:
    def __init__(self, operands: Sequence[OperandType], has_gate: bool = False) -> None:
        self.has_gate = has_gate
        self.inputs = 1 + len(operands)
        self.rows = {Value(number) for number, each in enumerate(operands, 1) if each.is_row}
        self._made: dict[Instruction, Value] = {}
        # The relative error that an approximation may have, where 0 asks for all of f32's bits.
        self.tolerance = 0.0

    @property
    def instructions(self) -> list[Instruction]:
        return list(self._made)

    def emit(self, op: Op, a: Argument, b: Argument = 0, c: Argument = 0, shift: int = 0) -> Value:
        return self.add(Instruction(op, (a, b, c), shift))

    def add(self, instruction: Instruction) -> Value:
        return self._made.setdefault(instruction, Value(self.inputs + len(self._made)))

    def maker_of(self, value: Argument, op: Op) -> Instruction | None:
        """The latest instruction, if it is such a one and makes the value, which none then uses."""
        last = next(reversed(self._made), None)
        return last if last and last.op is op and self._made[last] == value else None

    def undo(self) -> Value:
        """Drop the latest instruction, for the next to do its work. Returns what it worked on."""
        return self._made.popitem()[0].values[0]

    def without_bias(self, x: Value) -> tuple[Value, Argument]:
        """The two terms of a last addition, which is undone. Without one, the second is -0."""
        last = self.maker_of(x, Op.ADD)
        return (self.undo(), last.arguments[1]) if last and not last.shift else (x, SIGN)

    def scaled(self, x: Value, factor: int) -> Value:
        """It may take over the instruction that made x, which nothing else may then use."""
        if factor == FLOAT_ONE:
            return x
        if self.has_gate and 0 < factor < FLOAT_ONE and factor % (1 << 23) == 0:
            # Dividing by a power of two only lowers the exponent.
            return self.emit(Op.ADD, *self.without_bias(x), shift=FLOAT_ONE - factor)
        return self.emit(Op.MUL, x, factor)

    def times(self, a: Argument, b: Argument, shift: int = POINT, plus: Argument = 0) -> Value:
        """Of integers. It rounds to nearest, and wraps."""
        return self.emit(Op.INTEGER_MULTIPLY_ADD, a, b, plus, shift)

    def minus(self, a: Argument, b: Argument) -> Value:
        return self.emit(Op.INTEGER_SUB, a, b)

    def least(self, a: Value, bound: int) -> Value:
        return self.if_less(a, bound, a, bound)

    def masked(self, a: Argument, mask: Argument, plus: Argument = 0) -> Value:
        return self.emit(Op.AND_OR, a, mask, plus)

    def if_less(self, a: Value, bound: int, then: Argument, otherwise: Argument) -> Value:
        return self.emit(Op.SELECT, a, then, otherwise, bound)

    def if_negative(self, a: Value, then: Argument, otherwise: Argument) -> Value:
        return self.if_less(a, 0, then, otherwise)

    def relu(self, a: Value) -> Value:
        return self.if_less(a, ABOVE_NEGATIVES, 0, a)

    def copy(self, value: Value) -> Value:
        """A row can only be an instruction's second argument, but its copy can be any."""
        return self.masked(-1, value)

    def to_integer(self, x: Value, for_nan: int) -> Value:
        """Rounded to nearest even. Far outside the 8-bit types, it is only as far outside."""
        counted, least = self.emit(Op.ADD, x, _COUNTER), _COUNTER - 2**10
        # A sum that is NaN has no sign, so its bits are the greatest.
        bounded = self.if_less(counted, least, least, counted)
        return self.minus(
            self.if_less(bounded, INFINITY + 1, bounded, _COUNTER + for_nan), _COUNTER
        )

    def requantise(self, a: Value, factor: Argument, how: Rounding) -> Value:
        """It takes over the subtraction of a constant or a row, if that came last."""
        offset: Argument = 0
        last = self.maker_of(a, Op.INTEGER_SUB)
        if last and (isinstance(last.arguments[1], int) or last.arguments[1] in self.rows):
            a, offset = self.undo(), last.arguments[1]
        return self.add(Instruction(Op.REQUANTISE, (a, factor, offset), 0, packed(how)))

    def rescale(self, a: Value, c: Value, how: Rescaling) -> Value:
        return self.add(Instruction(Op.RESCALE, (a, 0, c), 0, packed(how)))

    def look_up(self, a: Value, table: bytes) -> Value:
        return self.add(Instruction(Op.LOOK_UP, (a, 0, 0), 0, table))
