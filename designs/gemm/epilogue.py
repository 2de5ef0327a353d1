"""What a core does to its sums before they leave, as a list of element-wise instructions."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from npu_ops.designs.gemm.activations import ACTIVATIONS, prelu
from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.instructions import Argument, Code, Instruction, Value, float_bits
from npu_ops.hardware.formats import BF16, F16, F32, I8, I32, DType

_ELEMENT_WISE = {op.name.lower(): op for op in (Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN)}
# These take the stage's operand times the next one.
_WITH_PRODUCT = {"add_product": Op.ADD, "sub_product": Op.SUB}
_LEAST_NORMAL = 2.0**-126
# What a last activation may be off by, which is a sixteenth of the result's last place.
_TOLERANCES = {BF16: 2.0**-12, F16: 2.0**-15}


class Stage(NamedTuple):
    """An activation, or an element-wise step with an operand or else a constant."""

    name: str
    # As the bits of f32 values, so that -0.0 and NaN are keys like any other.
    constants: tuple[int, ...] = ()
    operand: int | None = None  # its constants, if any, scale the operand
    position: int = 0  # of the running result among the two arguments


class OperandType(NamedTuple):
    dtype: DType
    is_row: bool  # the same for every row of the result


class Epilogue(NamedTuple):
    """Value 0 is the sums, the operands are the next, and each instruction makes one more."""

    instructions: tuple[Instruction, ...]
    result: Value
    registers: tuple[int, ...]  # for each instruction's value. Register 0 holds the sums at first
    # An int8 result is the last value times the multiplier, shifted down, plus the zero point.
    multiplier: Argument = 1
    shift: int = 0
    zero_point: int = 0

    @property
    def temporaries(self) -> int:
        return max(self.registers, default=0)


@lru_cache(maxsize=256)
def epilogue_for(
    stages: tuple[Stage, ...], operands: tuple[OperandType, ...], dtype: DType, out_dtype: DType
) -> Epilogue:
    """Integer sums stay integers where that gives the result, and otherwise pass through f32."""
    code, x = Code(1 + len(operands)), Value(0)
    if dtype == I8 and out_dtype == I8 and (alpha := _only_factor(stages)) is not None:
        return Epilogue((), x, (), *_requantizing(alpha))
    as_floats = out_dtype != I32

    def operand(index: int) -> Value:
        value, (kind, is_row) = Value(1 + index), operands[index]
        if kind.itemsize < F32.itemsize and not is_row:
            value = code.emit(Op.WIDEN, value)
        if as_floats and kind in (I8, I32):
            value = code.emit(Op.FROM_INTEGER, code.copy(value) if is_row else value)
        return value

    if dtype == I8 and as_floats:
        x = code.emit(Op.FROM_INTEGER, x)
    for number, stage in enumerate(stages, start=1):
        code.tolerance = _TOLERANCES.get(out_dtype, 0) if number == len(stages) else 0
        y = None if stage.operand is None else operand(stage.operand)
        if y and stage.operand is not None and stage.name in _WITH_PRODUCT:
            y = code.copy(y) if operands[stage.operand].is_row else y
            y = code.emit(Op.MUL, y, operand(stage.operand + 1))
            x = code.emit(_WITH_PRODUCT[stage.name], x, y)
            continue
        x = code.times(x, 1, 0, code.copy(y)) if y and not as_floats else after(code, x, stage, y)
    if out_dtype == I8:
        x = code.emit(Op.TO_INTEGER, x)
    return Epilogue(
        tuple(code.instructions), x, registers_for(code.instructions, 1 + len(operands))
    )


def after(code: Code, x: Value, stage: Stage, y: Value | None) -> Value:
    """The stage, on f32 values. `y` is its operand."""
    name, constants, _, position = stage
    if name in ACTIVATIONS:
        return ACTIVATIONS[name](code, x, *constants)
    if y is None:
        return code.emit(_ELEMENT_WISE[name], x, *constants)
    for constant in constants:
        y = code.emit(Op.MUL, constant, y)
    x, y = (code.copy(y), x) if position else (x, y)
    return prelu(code, x, y) if name == "prelu" else code.emit(_ELEMENT_WISE[name], x, y)


def factors(value: float) -> tuple[int, ...]:
    """The constants that multiply by it. A core takes a subnormal for zero, so that needs two."""
    if 0 < abs(value) < _LEAST_NORMAL:
        return float_bits(_LEAST_NORMAL), float_bits(value / _LEAST_NORMAL)
    return () if value == 1 else (float_bits(value),)


def scaling(factor: float) -> tuple[Stage, ...]:
    return tuple(Stage("mul", (bits,)) for bits in factors(factor))


def _only_factor(stages: Sequence[Stage]) -> float | None:
    match stages:
        case []:
            return 1.0
        case [Stage("mul", (bits,), None)]:
            factor: float = struct.unpack("f", struct.pack("i", bits))[0]
            return factor if math.isfinite(factor) else None
    return None


def _requantizing(alpha: float) -> tuple[int, int]:
    """Scales int32 sums to int8 in integers, so that the only rounding is the last."""
    significant_bits, longest_shift, always_saturates = 31, 59, 256.0
    bounded = max(-always_saturates, min(alpha, always_saturates))
    shift = min(significant_bits - 1 - math.frexp(bounded)[1], longest_shift)
    return round(math.ldexp(bounded, shift)), shift


def registers_for(instructions: Sequence[Instruction], first: int) -> tuple[int, ...]:
    """A value's register is free again from its last use on."""
    last_use = {
        value.number: place for place, each in enumerate(instructions) for value in each.values
    }
    holders, chosen = [0], []
    for place in range(len(instructions)):
        free = [index for index, value in enumerate(holders) if last_use.get(value, -1) <= place]
        chosen.append(register := free[0] if free else len(holders))
        holders[register : register + 1] = [first + place]
    return tuple(chosen)
