"""Post-ops: steps that an operator applies in f32, before its result leaves the array.

`gemm` and `conv2d` take an activation, a step with an operand and another activation, each of them
optional. `element_wise` takes any number of steps. In the formulas, `x` is the running result.

An `operand` broadcasts to the result, and `position=1` makes it the first argument of its step.
Each function returns a step to pass in `post_ops`. It raises `TypeError` or `ValueError` if a
parameter is not a number that it can use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from npu_ops.operators.arguments import one_of
from npu_ops.operators.post_ops import Activation, ElementWise, Quantise, scalar
from npu_ops.operators.quantisation.tensors import Quantised, result_parameters
from npu_ops.suggestions import no_attribute


def identity() -> Activation:
    """`x`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.identity())
    array([-1.,  2.], dtype=float32)
    """
    return Activation("identity")


def linear(scale: float = 1.0, shift: float = 0.0) -> Activation:
    """`scale * x + shift`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.linear(2, 1))
    array([-1.,  5.], dtype=float32)
    """
    scale, shift = scalar("linear", "scale", scale), scalar("linear", "shift", shift)
    return Activation("linear", (scale, shift))


def relu() -> Activation:
    """`max(x, 0)`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.relu())
    array([0., 2.], dtype=float32)
    """
    return Activation("relu")


def bounded_relu(hi: float) -> Activation:
    """`clip(x, 0, hi)`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.bounded_relu(1))
    array([0., 1.], dtype=float32)
    """
    hi = scalar("bounded_relu", "hi", hi)
    if hi < 0:
        raise ValueError(f"bounded_relu: hi is {hi}, which is below the lower bound of 0")
    return Activation("bounded_relu", (hi,))


def relu6() -> Activation:
    """`clip(x, 0, 6)`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 9.0], npu.post.relu6())
    array([0., 6.], dtype=float32)
    """
    return bounded_relu(6)


def clip(lo: float, hi: float) -> Activation:
    """`min(max(x, lo), hi)`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.clip(0, 1))
    array([0., 1.], dtype=float32)
    """
    lo, hi = scalar("clip", "lo", lo), scalar("clip", "hi", hi)
    if lo > hi:
        raise ValueError(f"clip: lo is {lo} and hi is {hi}; the lower bound comes first")
    return Activation("clip", (lo, hi))


def leaky_relu(slope: float = 0.01) -> Activation:
    """`x`, or `slope * x` below 0.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.leaky_relu(0.5))
    array([-0.5,  2. ], dtype=float32)
    """
    return Activation("leaky_relu", (scalar("leaky_relu", "slope", slope),))


def soft_relu() -> Activation:
    """`log(1 + exp(x))`. It is also called `softplus`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.soft_relu()).round(2)
    array([0.31, 2.13], dtype=float32)
    """
    return Activation("soft_relu")


def elu(alpha: float = 1.0) -> Activation:
    """`x`, or `alpha * (exp(x) - 1)` below 0.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.elu()).round(2)
    array([-0.63,  2.  ], dtype=float32)
    """
    return Activation("elu", (scalar("elu", "alpha", alpha),))


def logistic() -> Activation:
    """`1 / (1 + exp(-x))`. It is also called `sigmoid`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.logistic()).round(2)
    array([0.27, 0.88], dtype=float32)
    """
    return Activation("logistic")


def tanh(a: float = 1.0, b: float = 1.0) -> Activation:
    """`a * tanh(b * x)`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.tanh()).round(2)
    array([-0.76,  0.96], dtype=float32)
    """
    a, b = scalar("tanh", "a", a), scalar("tanh", "b", b)
    return Activation("tanh", (a, b))


def abs() -> Activation:
    """The magnitude of `x`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.abs())
    array([1., 2.], dtype=float32)
    """
    return Activation("abs")


def square() -> Activation:
    """`x * x`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.square())
    array([1., 4.], dtype=float32)
    """
    return Activation("square")


def sqrt() -> Activation:
    """The square root of `x`.

    Examples
    --------
    >>> npu.element_wise([4.0, 9.0], npu.post.sqrt())
    array([2., 3.], dtype=float32)
    """
    return Activation("sqrt")


def hard_sigmoid(alpha: float = 1 / 6, beta: float = 0.5) -> Activation:
    """`clip(alpha * x + beta, 0, 1)`. It is also called `hardsigmoid`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.hard_sigmoid()).round(2)
    array([0.33, 0.83], dtype=float32)
    """
    alpha, beta = scalar("hard_sigmoid", "alpha", alpha), scalar("hard_sigmoid", "beta", beta)
    return Activation("hard_sigmoid", (alpha, beta))


def hard_swish() -> Activation:
    """`x * clip(x + 3, 0, 6) / 6`. It is also called `hardswish`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.hard_swish()).round(2)
    array([-0.33,  1.67], dtype=float32)
    """
    return Activation("hard_swish")


def silu() -> Activation:
    """`x / (1 + exp(-x))`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.silu()).round(2)
    array([-0.27,  1.76], dtype=float32)
    """
    return Activation("silu")


def gelu(approximate: str = "none") -> Activation:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with `approximate="tanh"` PyTorch's tanh form.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.gelu()).round(2)
    array([-0.16,  1.95], dtype=float32)
    """
    is_exact = one_of("gelu", "approximate", approximate, ("none", "tanh")) == "none"
    return Activation("gelu" if is_exact else "gelu_tanh")


def add(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """`x + operand`, whatever the `position`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.add(1.0))
    array([0., 3.], dtype=float32)
    """
    return ElementWise("add", operand, position)


def sub(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """`x - operand`, or `operand - x` with `position=1`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.sub(5.0, position=1))
    array([6., 3.], dtype=float32)
    """
    return ElementWise("sub", operand, position)


def mul(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """`x * operand`, whatever the `position`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.mul([2.0, 3.0]))
    array([-2.,  6.], dtype=float32)
    """
    return ElementWise("mul", operand, position)


def max(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """The greater of `x` and `operand`, and NaN if either is, whatever the `position`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.max(1.0))
    array([1., 2.], dtype=float32)
    """
    return ElementWise("max", operand, position)


def min(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """The lesser of `x` and `operand`, and NaN if either is, whatever the `position`.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.min(1.0))
    array([-1.,  1.], dtype=float32)
    """
    return ElementWise("min", operand, position)


def prelu(operand: ArrayLike | Quantised, position: int = 0) -> ElementWise:
    """`x` above 0, and otherwise `x * operand`. With `position=1` the two change places.

    Examples
    --------
    >>> npu.element_wise([-1.0, 2.0], npu.post.prelu(0.5))
    array([-0.5,  2. ], dtype=float32)
    """
    return ElementWise("prelu", operand, position)


def quantise(scale: ArrayLike, zero_point: ArrayLike) -> Quantise:
    """ONNX's QuantizeLinear: `round(x / scale) + zero_point`, saturated, in `zero_point`'s type.

    It is for quantised products. A later step gets its result dequantised.

    Examples
    --------
    >>> a = np.array([[1, 2], [3, 4]], np.int8)
    >>> npu.gemm(a, a, post_ops=npu.post.quantise(0.5, np.uint8(100))).tolist()
    [[114, 120], [130, 144]]
    """
    return Quantise(*result_parameters(scale, zero_point))


# PyTorch's names for the activations that have Arm Compute Library's above.
hardsigmoid = hard_sigmoid
hardswish = hard_swish
sigmoid = logistic
softplus = soft_relu

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name, globals())
