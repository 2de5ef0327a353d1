"""Checks a call's scaling, bias and post-ops, and compiles them to one epilogue."""

import math
import numbers
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.gemm.epilogue import (
    Epilogue,
    Instruction,
    Op,
    Register,
    Stage,
    Stages,
    requantizing,
    scaling,
)
from npu_ops.hardware.formats import BF16, F32, FLOATS, I8, I32, Array, DType
from npu_ops.operators.arguments import shown, tensor


@dataclass(frozen=True)
class Activation:
    name: str
    instructions: Stage = field(repr=False)
    hard: bool = field(default=False, repr=False)  # it needs a program of its own


@dataclass(frozen=True, eq=False)
class ElementWise:
    op: Op
    operand: ArrayLike = field(repr=False)
    position: int  # of the running result among the two arguments

    def __post_init__(self) -> None:
        if not isinstance(self.position, numbers.Integral) or self.position not in (0, 1):
            raise ValueError(f"{self.name}: position is 0 or 1, not {shown(self.position)}")

    @property
    def name(self) -> str:
        return self.op.name.lower()


PostOp: TypeAlias = Activation | ElementWise


class Fusion(NamedTuple):
    """An epilogue, and the three operands that it may have."""

    epilogue: Epilogue = Epilogue()
    bias: Array | None = None
    element_wise: Array | None = None
    scale: Array | None = None

    @property
    def operands(self) -> dict[str, Array]:
        """Those that it has, by their names in a `Result`."""
        named = zip(self._fields[1:], self[1:], strict=True)
        return {name: array for name, array in named if array is not None}


class Product(NamedTuple):
    """What the sums are, for checking operands against."""

    operator: str
    input_name: str
    dtype: DType
    out_dtype: DType
    shape: tuple[int, ...]

    def operand(self, name: str, value: ArrayLike) -> Array:
        if isinstance(value, float) and self.out_dtype != I32:
            value = np.float32(scalar(self.operator, name, value))
        allowed = (I32, F32, I8) if self.dtype == I8 else (F32, self.dtype)
        known = tuple(dict.fromkeys((*allowed, *FLOATS)))
        array = tensor(self.operator, name, value, known)
        if array.dtype not in allowed:
            raise TypeError(
                f"{self.operator}: {name} is {array.dtype} and {self.input_name} is {self.dtype}; "
                f"convert it with {name}.astype('float32')"
            )
        fits = zip(reversed(array.shape), reversed(self.shape), strict=False)
        if array.ndim > len(self.shape) or any(size not in (1, full) for size, full in fits):
            raise ValueError(
                f"{self.operator}: {name} has shape {array.shape}, which does not broadcast to "
                f"the result's {self.shape}"
            )
        return array

    def scale(self, value: ArrayLike, count: int, of_what: str) -> Array:
        """One float32 for each of the sums' columns."""
        array = tensor(self.operator, "scale", value, (F32,))
        if array.shape != (count,):
            raise ValueError(
                f"{self.operator}: scale has shape {array.shape}; it must be ({count},), with one "
                f"value for each {of_what}"
            )
        return array


def scalar(operator: str, name: str, value: float) -> float:
    """A real number that f32 has the range for."""
    if type(value) is not float:
        number = value[()] if isinstance(value, np.ndarray) else value
        if not isinstance(number, numbers.Real | BF16.type):
            raise TypeError(f"{operator}: {name} must be a real number, not {shown(value)}")
    try:
        struct.pack("<f", float(value))
    except OverflowError:
        raise ValueError(
            f"{operator}: {name} is {shown(value)}, which float32 cannot hold"
        ) from None
    return float(value)


def fuse(
    product: Product,
    alpha: float,
    bias: Array | None,
    beta: float,
    post_ops: Iterable[PostOp] | PostOp,
    scale: Array | None = None,
) -> Fusion:
    steps = list(post_ops) if isinstance(post_ops, Iterable) else [post_ops]
    first, step, second = _chain(product.operator, steps)
    if beta == 0:
        bias = None
    stages = Stages(
        (),
        () if scale is None else (Instruction(Op.MUL, right=Register.OPERAND),),
        scaling(alpha),
        () if bias is None else _adding(beta),
        first.instructions if first else (),
        () if step is None else (_combining(step),),
        second.instructions if second else (),
    )
    hard = {each.name for each in (first, second) if each and each.hard}
    if len(hard) > 1:
        raise ValueError(
            f"{product.operator}: {' and '.join(sorted(hard))} cannot be fused in one call, as "
            "each needs an array program of its own; apply one of them afterwards"
        )
    epilogue = Epilogue(stages, next(iter(hard), None))
    if product.dtype == I8:
        epilogue = _of_integers(product, epilogue, alpha, beta, bias)
    operand = product.operand(f"the operand of {step.name}", step.operand) if step else None
    return Fusion(epilogue, bias, operand, scale)


def _chain(
    operator: str, steps: list[Activation | ElementWise]
) -> tuple[Activation | None, ElementWise | None, Activation | None]:
    match steps:
        case []:
            return None, None, None
        case [Activation() as first]:
            return first, None, None
        case [ElementWise() as step]:
            return None, step, None
        case [Activation() as first, Activation() as second]:
            return first, None, second
        case [Activation() as first, ElementWise() as step]:
            return first, step, None
        case [ElementWise() as step, Activation() as second]:
            return None, step, second
        case [Activation() as first, ElementWise() as step, Activation() as second]:
            return first, step, second
    for each in steps:
        if not isinstance(each, Activation | ElementWise):
            raise TypeError(
                f"{operator}: post_ops holds {shown(each)}; use the result of a call such as "
                "npu_ops.post.relu()"
            )
    raise ValueError(
        f"{operator}: cannot fuse {', '.join(each.name for each in steps)}; a chain is at most an "
        "activation, an element-wise step and an activation, in that order"
    )


def _adding(beta: float) -> Stage:
    if beta == 1:
        return (Instruction(Op.ADD, right=Register.OPERAND),)
    scaled = scaling(beta, Register.OPERAND, Register.TEMPORARY)
    return *scaled, Instruction(Op.ADD, right=Register.TEMPORARY)


def _combining(step: ElementWise) -> Instruction:
    if step.position:
        return Instruction(step.op, Register.OPERAND, Register.RESULT)
    return Instruction(step.op, Register.RESULT, Register.OPERAND)


def _of_integers(
    product: Product, epilogue: Epilogue, alpha: float, beta: float, bias: Array | None
) -> Epilogue:
    """Sums stay integers where that gives the result, and otherwise pass through f32."""
    _, scale, by_alpha, adding, *post_ops = stages = epilogue.stages
    if product.out_dtype == I32:
        inexact_bias = bias is not None and (beta != 1 or bias.dtype == F32)
        if scale or by_alpha or any(post_ops) or inexact_bias:
            raise ValueError(
                f"{product.operator}: an int32 result is the exact sum, plus an integer c if there "
                "is one; for alpha, beta, scale, a float c or post-ops, ask for out_dtype int8 or "
                "float32"
            )
        exactly = (Instruction(Op.ADD_INTEGERS, right=Register.OPERAND),) if adding else ()
        return Epilogue(Stages(bias=exactly))
    if product.out_dtype == I8 and not (scale or adding or any(post_ops)) and math.isfinite(alpha):
        return requantizing(alpha)
    rounding = (Instruction(Op.TO_INTEGER),) if product.out_dtype == I8 else ()
    return epilogue._replace(
        stages=stages._replace(
            before_scale=(Instruction(Op.FROM_INTEGER),),
            second_activation=(*stages.second_activation, *rounding),
        )
    )
