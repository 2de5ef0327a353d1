"""Post-ops: steps that `gemm` and `conv2d` apply in the core, in f32, before the result leaves it.

A chain is an activation, an element-wise step and another activation, each of them optional. In
the formulas, x is the running result.
"""

from numpy.typing import ArrayLike

from npu_ops.designs.gemm.epilogue import Instruction, Op, Register, scaling, with_constant
from npu_ops.operators.post_ops import Activation, ElementWise, scalar

_HARD = Instruction(Op.HARD)


def identity() -> Activation:
    """x"""
    return Activation("identity", ())


def linear(scale: float = 1.0, shift: float = 0.0) -> Activation:
    """scale * x + shift"""
    scale, shift = scalar("linear", "scale", scale), scalar("linear", "shift", shift)
    return Activation("linear", (*scaling(scale), with_constant(Op.ADD, shift)))


def relu() -> Activation:
    """max(x, 0)"""
    return Activation("relu", (Instruction(Op.RELU),))


def bounded_relu(hi: float) -> Activation:
    """clip(x, 0, hi)"""
    hi = scalar("bounded_relu", "hi", hi)
    if hi < 0:
        raise ValueError(f"bounded_relu: hi is {hi}, which is below the lower bound of 0")
    return Activation("bounded_relu", (Instruction(Op.RELU), with_constant(Op.MIN, hi)))


def clip(lo: float, hi: float) -> Activation:
    """min(max(x, lo), hi)"""
    lo, hi = scalar("clip", "lo", lo), scalar("clip", "hi", hi)
    if lo > hi:
        raise ValueError(f"clip: lo is {lo} and hi is {hi}; the lower bound comes first")
    return Activation("clip", (with_constant(Op.MAX, lo), with_constant(Op.MIN, hi)))


def leaky_relu(slope: float = 0.01) -> Activation:
    """x, or slope * x below 0"""
    return Activation(
        "leaky_relu", (with_constant(Op.PRELU, scalar("leaky_relu", "slope", slope)),)
    )


def soft_relu() -> Activation:
    """log(1 + exp(x))"""
    return Activation("soft_relu", (_HARD,), hard=True)


def elu(alpha: float = 1.0) -> Activation:
    """x, or alpha * (exp(x) - 1) below 0"""
    alpha = scalar("elu", "alpha", alpha)
    below = () if alpha == 1 else (with_constant(Op.PRELU, alpha),)
    return Activation("elu", (_HARD, *below), hard=True)


def logistic() -> Activation:
    """1 / (1 + exp(-x))"""
    return Activation("logistic", (_HARD,), hard=True)


def tanh(a: float = 1.0, b: float = 1.0) -> Activation:
    """a * tanh(b * x)"""
    a, b = scalar("tanh", "a", a), scalar("tanh", "b", b)
    return Activation("tanh", (*scaling(b), _HARD, *scaling(a)), hard=True)


def abs() -> Activation:
    """|x|"""
    return Activation("abs", (Instruction(Op.ABS),))


def square() -> Activation:
    """x * x"""
    return Activation("square", (Instruction(Op.MUL),))


def sqrt() -> Activation:
    """The square root of x"""
    return Activation("sqrt", (_HARD,), hard=True)


def hard_swish() -> Activation:
    """x * clip(x + 3, 0, 6) / 6"""
    gate = Register.TEMPORARY
    steps = (
        with_constant(Op.ADD, 3, target=gate),
        Instruction(Op.RELU, gate, gate, gate),
        with_constant(Op.MIN, 6, gate),
        with_constant(Op.MUL, 1 / 6, gate),
        Instruction(Op.MUL, right=gate),
    )
    return Activation("hard_swish", steps)


def gelu() -> Activation:
    """x * (1 + erf(x / sqrt(2))) / 2"""
    return Activation("gelu", (_HARD,), hard=True)


def add(operand: ArrayLike, position: int = 0) -> ElementWise:
    """x + operand"""
    return ElementWise(Op.ADD, operand, position)


def sub(operand: ArrayLike, position: int = 0) -> ElementWise:
    """x - operand, or operand - x with position=1"""
    return ElementWise(Op.SUB, operand, position)


def mul(operand: ArrayLike, position: int = 0) -> ElementWise:
    """x * operand"""
    return ElementWise(Op.MUL, operand, position)


def max(operand: ArrayLike, position: int = 0) -> ElementWise:
    """The greater of x and the operand, and NaN if either is"""
    return ElementWise(Op.MAX, operand, position)


def min(operand: ArrayLike, position: int = 0) -> ElementWise:
    """The lesser of x and the operand, and NaN if either is"""
    return ElementWise(Op.MIN, operand, position)


def prelu(operand: ArrayLike, position: int = 0) -> ElementWise:
    """x above 0 and otherwise x * operand. With position=1 the two change places"""
    return ElementWise(Op.PRELU, operand, position)
