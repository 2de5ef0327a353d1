"""Post-ops: steps that `gemm` and `conv2d` apply in the core, in f32, before the result leaves it.

A chain is an activation, an element-wise step and another activation, each of them optional. In
the formulas, x is the running result.
"""

from numpy.typing import ArrayLike

from npu_ops.operators.arguments import one_of
from npu_ops.operators.post_ops import Activation, ElementWise, Quantise, scalar
from npu_ops.operators.quantised import Quantised, result_parameters


def identity() -> Activation:
    """x"""
    return Activation("identity")


def linear(scale: float = 1.0, shift: float = 0.0) -> Activation:
    """scale * x + shift"""
    scale, shift = scalar("linear", "scale", scale), scalar("linear", "shift", shift)
    return Activation("linear", (scale, shift))


def relu() -> Activation:
    """max(x, 0)"""
    return Activation("relu")


def bounded_relu(hi: float) -> Activation:
    """clip(x, 0, hi)"""
    hi = scalar("bounded_relu", "hi", hi)
    if hi < 0:
        raise ValueError(f"bounded_relu: hi is {hi}, which is below the lower bound of 0")
    return Activation("bounded_relu", (hi,))


def clip(lo: float, hi: float) -> Activation:
    """min(max(x, lo), hi)"""
    lo, hi = scalar("clip", "lo", lo), scalar("clip", "hi", hi)
    if lo > hi:
        raise ValueError(f"clip: lo is {lo} and hi is {hi}; the lower bound comes first")
    return Activation("clip", (lo, hi))


def leaky_relu(slope: float = 0.01) -> Activation:
    """x, or slope * x below 0"""
    return Activation("leaky_relu", (scalar("leaky_relu", "slope", slope),))


def soft_relu() -> Activation:
    """log(1 + exp(x))"""
    return Activation("soft_relu")


def elu(alpha: float = 1.0) -> Activation:
    """x, or alpha * (exp(x) - 1) below 0"""
    return Activation("elu", (scalar("elu", "alpha", alpha),))


def logistic() -> Activation:
    """1 / (1 + exp(-x))"""
    return Activation("logistic")


def tanh(a: float = 1.0, b: float = 1.0) -> Activation:
    """a * tanh(b * x)"""
    a, b = scalar("tanh", "a", a), scalar("tanh", "b", b)
    return Activation("tanh", (a, b))


def abs() -> Activation:
    """|x|"""
    return Activation("abs")


def square() -> Activation:
    """x * x"""
    return Activation("square")


def sqrt() -> Activation:
    """The square root of x"""
    return Activation("sqrt")


def hard_sigmoid(alpha: float = 1 / 6, beta: float = 0.5) -> Activation:
    """clip(alpha * x + beta, 0, 1)"""
    alpha, beta = scalar("hard_sigmoid", "alpha", alpha), scalar("hard_sigmoid", "beta", beta)
    return Activation("hard_sigmoid", (alpha, beta))


def hard_swish() -> Activation:
    """x * clip(x + 3, 0, 6) / 6"""
    return Activation("hard_swish")


def silu() -> Activation:
    """x / (1 + exp(-x))"""
    return Activation("silu")


def gelu(approximate: str = "none") -> Activation:
    """x * (1 + erf(x / sqrt(2))) / 2, or with approximate="tanh" PyTorch's tanh form"""
    is_exact = one_of("gelu", "approximate", approximate, ("none", "tanh")) == "none"
    return Activation("gelu" if is_exact else "gelu_tanh")


def add(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """x + operand"""
    return ElementWise("add", operand, position)


def sub(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """x - operand, or operand - x with position=1"""
    return ElementWise("sub", operand, position)


def mul(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """x * operand"""
    return ElementWise("mul", operand, position)


def max(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """The greater of x and the operand, and NaN if either is"""
    return ElementWise("max", operand, position)


def min(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """The lesser of x and the operand, and NaN if either is"""
    return ElementWise("min", operand, position)


def prelu(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """x above 0 and otherwise x * operand. With position=1 the two change places"""
    return ElementWise("prelu", operand, position)


def quantise(scale: ArrayLike, zero_point: ArrayLike) -> Quantise:
    """ONNX's QuantizeLinear, to the type of `zero_point`. A later step gets it dequantised"""
    return Quantise(*result_parameters(scale, zero_point))
