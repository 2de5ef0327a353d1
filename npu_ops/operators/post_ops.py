"""Checks a call's scaling, bias and post-ops, and lists them as the stages of one epilogue."""

import numbers
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.gemm.epilogue.instructions import float_bits
from npu_ops.designs.gemm.epilogue.stages import Stage, factors, scaling
from npu_ops.hardware.formats import BF16, F32, FLOATS, I8, I32, Array, DType
from npu_ops.operators.arguments import dtype_option, shown, tensor
from npu_ops.operators.packed import as_vector
from npu_ops.operators.quantisation.tensors import Quantised


@dataclass(frozen=True)
class Activation:
    name: str
    parameters: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class ElementWise:
    name: str
    operand: ArrayLike | Quantised = field(repr=False)
    position: int  # of the running result among the two arguments

    def __post_init__(self) -> None:
        if not isinstance(self.position, numbers.Integral) or self.position not in (0, 1):
            raise ValueError(f"{self.name}: position is 0 or 1, not {shown(self.position)}")


@dataclass(frozen=True)
class Quantise:
    scale: float
    zero_point: int
    dtype: DType
    name = "quantise"


@dataclass(frozen=True)
class Lookup(Quantise):
    """Replaces each 8-bit code, read as unsigned, by its entry. The rest describes the entries."""

    table: bytes = field(repr=False)


PostOp: TypeAlias = Activation | ElementWise | Quantise
# The stages in order, and the operands that they number.
Fused: TypeAlias = tuple[tuple[Stage, ...], list[Array]]


class Sums(NamedTuple):
    """What the sums are, for checking operands against."""

    operator: str
    input_name: str
    dtype: DType
    out_dtype: DType
    shape: tuple[int, ...]
    is_quantised: bool = False
    zero_point: int = 0  # what an image's padding reads as

    def operand(self, name: str, value: ArrayLike | Quantised) -> Array:
        if isinstance(value, Quantised):
            raise TypeError(f"{self.operator}: {name} is Quantised, and must be a plain array here")
        if isinstance(value, float) and self.out_dtype != I32:
            value = np.float32(scalar(self.operator, name, value))
        allowed = (I32, F32, I8) if self.dtype == I8 else (F32, self.dtype)
        known = tuple(dict.fromkeys((*allowed, *FLOATS)))
        array = tensor(self.operator, name, as_vector(value), known)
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
        array = tensor(self.operator, "scale", as_vector(value), (F32,))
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


def result_dtype(operator: str, dtype: DType, asked: DTypeLike | None) -> DType:
    if asked is None:
        return I32 if dtype == I8 else dtype
    offered = (I32, I8, F32) if dtype == I8 else tuple(dict.fromkeys((dtype, F32)))
    return dtype_option(operator, "out_dtype", asked, offered)


def fuse(
    sums: Sums,
    post_ops: Iterable[PostOp] | PostOp,
    scale: Array | None,
    bias: Array | None,
    alpha: float = 1,
    beta: float = 1,
    *,
    any_order: bool = False,
) -> Fused:
    if scale is None and bias is None and alpha == 1 and post_ops == []:
        return (), []
    stages: list[Stage] = []
    operands: list[Array] = []

    def combine(name: str, operand: Array, factor: float = 1, position: int = 0) -> None:
        stages.append(Stage(name, factors(factor), len(operands), position))
        operands.append(operand)

    if scale is not None:
        combine("mul", scale)
    stages += scaling(alpha)
    if bias is not None and beta != 0:
        combine("add", bias, beta)
    is_exact = stages == [Stage("add", operand=0)][: len(stages)]
    is_exact &= all(operand.dtype != F32 for operand in operands)
    for step in (listed if any_order else _chain)(sums.operator, post_ops):
        is_exact &= step.name == "identity"
        if isinstance(step, ElementWise):
            operand = sums.operand(f"the operand of {step.name}", step.operand)
            combine(step.name, operand, position=int(step.position))
        elif isinstance(step, Quantise):
            raise TypeError(f"{sums.operator}: quantise follows only products of int8 or uint8")
        elif step.name != "identity":
            stages.append(Stage(step.name, tuple(map(float_bits, step.parameters))))
    if sums.out_dtype == I32 and not is_exact:
        raise ValueError(
            f"{sums.operator}: an int32 result is the exact sum, plus an integer c if there is "
            "one; for alpha, beta, scale, a float c or post-ops, ask for out_dtype int8 or float32"
        )
    return tuple(stages), operands


def listed(operator: str, post_ops: Iterable[PostOp] | PostOp) -> list[PostOp]:
    steps = list(post_ops) if isinstance(post_ops, Iterable) else [post_ops]
    for each in steps:
        if not isinstance(each, PostOp):
            given = post_ops if isinstance(post_ops, str) else each
            raise TypeError(
                f"{operator}: post_ops holds {shown(given)}; use the result of a call such as "
                "npu_ops.post.relu()"
            )
    return steps


def _chain(operator: str, post_ops: Iterable[PostOp] | PostOp) -> list[PostOp]:
    steps = listed(operator, post_ops)
    kinds = "".join("a" if isinstance(each, Activation) else "e" for each in steps)
    if kinds not in ("", "a", "e", "aa", "ae", "ea", "aea"):
        raise ValueError(
            f"{operator}: cannot fuse {', '.join(each.name for each in steps)}; a chain is at most "
            "an activation, an element-wise step and an activation, in that order"
        )
    return steps
