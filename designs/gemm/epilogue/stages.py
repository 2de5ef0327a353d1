"""What a core does to its sums before they leave, as a list of element-wise instructions."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.epilogue.activations import ACTIVATIONS, prelu
from npu_ops.designs.gemm.epilogue.gates import GATED
from npu_ops.designs.gemm.epilogue.instructions import (
    ABOVE_NEGATIVES,
    INFINITY,
    LONGEST_SHIFT,
    SATURATING,
    SIGN,
    Argument,
    Code,
    Instruction,
    Value,
    float_bits,
    wrapped,
)
from npu_ops.designs.gemm.epilogue.instructions import OperandType as OperandType
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.hardware.chips import NPU1, VECTOR_BYTES
from npu_ops.hardware.formats import BF16, F16, F32, I8, I32, DType

_ELEMENT_WISE = {op.name.lower(): op for op in (Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN)}
_LEAST_NORMAL = 2.0**-126
# What a last activation may be off by, which is a sixteenth of the result's last place.
_TOLERANCES = {BF16: 2.0**-12, F16: 2.0**-15}

# For one vector, as the cost model prices the commands that are not among the quickest.
VECTOR_CYCLES = {Op.MUL: 34, Op.LDEXP: 20, Op.MAX: 11, Op.MIN: 11, Op.TO_FIXED: 9, Op.LOOK_UP: 9}
VECTOR_CYCLES |= {Op.REQUANTISE: 7, Op.INTEGER_MULTIPLY_ADD: 7, Op.NARROW: 5, Op.RESCALE: 5}
VECTOR_CYCLES[Op.GATE] = 36


class Stage(NamedTuple):
    """An activation, or an element-wise step with an operand or else a constant."""

    name: str
    # As the bits of f32 values, so that -0.0 and NaN are keys like any other.
    constants: tuple[int, ...] = ()
    operand: int | None = None  # its constants, if any, scale the operand
    position: int = 0  # of the running result among the two arguments


class Epilogue(NamedTuple):
    """Value 0 is the sums, the operands are the next, and each instruction makes one more.

    The last value is the result, in its own type. Without instructions, value 0 is.
    """

    instructions: tuple[Instruction, ...]
    registers: tuple[int, ...]  # for each instruction's value. Register 0 holds the sums at first
    is_plain: bool  # it changes at most the type
    reads_bytes: bool = False  # value 0 is 8-bit codes, which lie in no register
    # It requantises the sums at once, which have not wrapped, and from there on keeps to codes.
    reads_blocks: bool = False
    gated: "Epilogue | None" = None  # a quicker one, for programs that have `Op.GATE`

    def on(self, kernel: Kernel) -> "Epilogue":
        if not (self.gated and kernel.has_gate):
            return self
        # On npu1 the logistic, whose gate leaves out u, keeps its slower and slightly closer form.
        gates = (each for each in self.gated.instructions if each.op is Op.GATE)
        is_logistic = any(each.arguments[2] for each in gates)
        return self if is_logistic and kernel.chip == NPU1 else self.gated

    @property
    def temporaries(self) -> int:
        return max(self.registers[:-1], default=0)

    @property
    def header_bytes(self) -> int:
        """An upper bound. A table of codes takes four times its size."""
        tables = (each for each in self.instructions if each.parameters)
        sizes = (len(each.parameters) * (4 if each.op is Op.LOOK_UP else 1) for each in tables)
        # A requantising from blocks takes up to three commands, and a vector for each constant.
        commands = 36 * len(self.instructions) + 300 * self.reads_blocks
        return commands + sum(size + VECTOR_BYTES for size in sizes)

    @property
    def vector_cycles(self) -> int:
        return sum(VECTOR_CYCLES.get(each.op, 3) for each in self.instructions)


def finished(code: Code, result: Value, is_plain: bool, reads_bytes: bool = False) -> Epilogue:
    assert result.number in (0, code.inputs + len(code.instructions) - 1)
    instructions = tuple(code.instructions)
    return Epilogue(instructions, _registers_for(instructions, code.inputs), is_plain, reads_bytes)


@lru_cache(maxsize=256)
def epilogue_for(
    stages: tuple[Stage, ...],
    operands: tuple[OperandType, ...],
    dtype: DType,
    out_dtype: DType,
    has_gate: bool = False,
) -> Epilogue:
    """Integer sums stay integers where that gives the result, and otherwise pass through f32."""
    code, x = Code(operands, has_gate), Value(0)
    if dtype == I8 and out_dtype == I8 and (alpha := _only_factor(stages)) is not None:
        factor, shift = _requantizing(alpha)
        x = code.requantise(x, factor, SATURATING._replace(shift=shift))
        return finished(code, x, is_plain=not stages)._replace(reads_blocks=True)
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
        # A relative error stays as it is in a product.
        is_last = all(later.name == "mul" for later in stages[number:])
        code.tolerance = _TOLERANCES.get(out_dtype, 0) * (number == len(stages))
        if has_gate and is_last and stage.name in GATED:
            x = GATED[stage.name](code, x, *stage.constants)
            continue
        y = None if stage.operand is None else operand(stage.operand)
        x = code.times(x, 1, 0, code.copy(y)) if y and not as_floats else after(code, x, stage, y)
    if out_dtype == I8:
        x = code.requantise(code.to_integer(x, 0), 1, SATURATING)
    elif out_dtype.itemsize < F32.itemsize:
        x = _to_bf16(code, x) if out_dtype == BF16 else code.emit(Op.NARROW, x)
    may_gate = out_dtype == BF16 and not has_gate
    gated = epilogue_for(stages, operands, dtype, out_dtype, has_gate=True) if may_gate else None
    return finished(code, x, is_plain=not stages)._replace(gated=gated)


def _to_bf16(code: Code, x: Value) -> Value:
    """The narrowing takes over a last bias, residual and clamp."""
    bounds = [SIGN | INFINITY, INFINITY]
    for side, op in ((1, Op.MIN), (0, Op.MAX)):
        if (last := code.maker_of(x, op)) and _is_number(bound := last.arguments[1]):
            assert isinstance(bound, int)
            x, bounds[side] = code.undo(), bound
    last = code.maker_of(x, Op.SELECT)
    is_relu = last and last == Instruction(
        Op.SELECT, (last.values[0], 0, last.values[0]), ABOVE_NEGATIVES
    )
    if is_relu and bounds[0] == SIGN | INFINITY:
        x, bounds[0] = code.undo(), 0
    residual: Argument = SIGN | SIGN >> 16 & 0xFFFF  # -0 in both halves
    x, bias = code.without_bias(x)
    if bias != x and code.maker_of(bias, Op.WIDEN):
        residual = code.undo()
        x, bias = code.without_bias(x)
    # No bound is 0 in the command, as each is given by how its bits differ from an infinity's.
    rounded = np.array(bounds, I32).view(F32).astype(BF16).view(np.uint16)
    low, high = rounded ^ np.array([-math.inf, math.inf], BF16).view(np.uint16)
    return code.emit(Op.NARROW, x, bias, residual, wrapped(int(low) | int(high) << 16))


def _is_number(bound: Argument) -> bool:
    return isinstance(bound, int) and bound & ~SIGN <= INFINITY


def after(code: Code, x: Value, stage: Stage, y: Value | None) -> Value:
    """The stage, on f32 values. `y` is its operand."""
    name, constants, _, position = stage
    if name in ACTIVATIONS:
        return ACTIVATIONS[name](code, x, *constants)
    if y is None and name == "mul":
        return code.scaled(x, *constants)
    if y is None:
        return code.emit(_ELEMENT_WISE[name], x, *constants)
    for constant in constants:
        y = code.emit(Op.MUL, constant, y)
    x, y = (code.copy(y), x) if position and name != "add" else (x, y)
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
    significant_bits, always_saturates = 31, 256.0
    bounded = max(-always_saturates, min(alpha, always_saturates))
    shift = min(significant_bits - 1 - math.frexp(bounded)[1], LONGEST_SHIFT)
    return round(math.ldexp(bounded, shift)), shift


def _registers_for(instructions: Sequence[Instruction], first: int) -> tuple[int, ...]:
    """A value's register is free again from its last use on. Only widening is never in place."""
    last_use = {
        value.number: place for place, each in enumerate(instructions) for value in each.values
    }
    holders, chosen = [0], []
    for place, each in enumerate(instructions):
        ended = place - (each.op is Op.WIDEN)
        free = [index for index, value in enumerate(holders) if last_use.get(value, -1) <= ended]
        chosen.append(register := free[0] if free else len(holders))
        holders[register : register + 1] = [first + place]
    return tuple(chosen)
