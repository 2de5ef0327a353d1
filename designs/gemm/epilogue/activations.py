"""Activations, as data: each is a list of element-wise instructions, so all share one program.

The chips' own tanh and exp2 are percents off, so the smooth ones work in 32-bit fixed point and
round to f32 once. Polynomials list their highest coefficient first, and are within 2^-27 of their
function. Constants are the bits of f32 values.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.epilogue.instructions import (
    FLOAT_ONE,
    INFINITY,
    NAN,
    POINT,
    SIGN,
    Argument,
    Code,
    Value,
    float_bits,
    wrapped,
)
from npu_ops.designs.gemm.epilogue.polynomials import fitted, power_gap
from npu_ops.hardware.formats import Array

_ONE = 1 << POINT
_ARGUMENT_POINT = 24  # of an exponential's argument, which is below 128
_FRACTION_BITS, _BIAS = 23, 127
_LEADING_ONE = 1 << _FRACTION_BITS

# (1 - exp(-r)) / r, for |r| up to ln(2) / 2
_SLOPE = (-26631, 213044, -1491308, 8947849, -44739243, 178956971, -536870912, _ONE)
# The other three take 2t - 1, for t from 0 to 1. The first is log(1 + t) / t.
_LOG_OVER = (
    *(2076, -6824, 16845, -56575, 198756, -690260),
    *(2456943, -9084879, 35597161, -154901814, 870729690),
)
# erfc(u / sqrt(2)) * exp(u^2 / 2) / t, where t = 1 / (1 + u / 4)
_TAIL_OVER = (
    *(-24773, 118729, 92385, -878890, -1874755, 4049663),
    *(32426081, 100137977, 207842761, 326362030, 405490617),
)
# sqrt(1 + t)
_ROOT = (945, -3222, 9434, -36446, 148109, -634392, 3044092, -18264694, 219176634, 1315059792)

# Beyond this the normal distribution's tail is subnormal, which a core takes for zero.
_TAIL_END = 12.98

Activation = Callable[..., Value]


def _fixed(value: float, point: int = POINT) -> int:
    return round(math.ldexp(value, point))


def _magnitude(code: Code, x: Value) -> Value:
    return code.masked(x, ~SIGN)


def _with_sign_of(code: Code, x: Value, size: Value) -> Value:
    return code.masked(x, SIGN, size)


def _bounded(code: Code, x: Value, bound: float, point: int) -> tuple[Value, Value]:
    """min(|x|, bound), as a float and in fixed point."""
    size = code.least(_magnitude(code, x), float_bits(bound))
    return size, code.emit(Op.TO_FIXED, size, shift=point)


def _scaled(code: Code, x: Value, factor: Value, exponent: Value) -> Value:
    """|x| * factor * 2^exponent, for a fixed-point factor."""
    significand = code.masked(x, _LEADING_ONE - 1, _LEADING_ONE)
    product = code.times(significand, factor, _FRACTION_BITS + 1)
    unbiased = code.minus(exponent, _BIAS + POINT - 1)
    total = code.times(code.masked(x, INFINITY), 1, _FRACTION_BITS, unbiased)
    return code.emit(Op.LDEXP, product, total)


@cache
def _shortened(coefficients: Sequence[int], reach: float, tolerance: float) -> Sequence[int]:
    """Without the Chebyshev terms that are too small to matter between -reach and reach."""
    if not tolerance:
        return coefficients
    series = Polynomial(coefficients[::-1]).convert(domain=[-reach, reach], kind=Chebyshev)
    kept = series.trim(tolerance * _ONE / 8).convert(kind=Polynomial)
    return [round(coefficient) for coefficient in kept.coef[::-1]]


def _polynomial(code: Code, coefficients: Sequence[int], x: Value, reach: float = 1) -> Value:
    return _horner(code, _shortened(coefficients, reach, code.tolerance), x)


def _horner(code: Code, coefficients: Sequence[int], x: Value, point: int = POINT) -> Value:
    first, second, *rest = coefficients
    total = code.times(x, first, point, second)
    for coefficient in rest:
        total = code.times(total, x, point, coefficient)
    return total


def _centred(code: Code, t: Value) -> Value:
    return code.times(t, 2, 0, -_ONE)


def _reciprocal(code: Code, d: Value) -> Value:
    """1 / d for d from 1 to 5, given with 28 bits after the point."""
    point, error = 28, 2 / 7
    w = code.times(d, -_ONE // 7, point, 6 * _ONE // 7)
    while error > max(code.tolerance / 2, 2.0**-28):
        # Each of Newton's steps squares the error.
        w = code.times(w, code.minus(_ONE, code.times(d, w, point)), plus=w)
        error *= error
    return w


class _Decay:
    """exp(-a), which is mantissa * 2^exponent."""

    def __init__(self, code: Code, a: Value) -> None:
        self._code = code
        self.exponent = code.times(a, -_fixed(math.log2(math.e)), _ARGUMENT_POINT + POINT)
        widened = code.times(a, 1 << (POINT - _ARGUMENT_POINT), 0)
        rest = code.times(self.exponent, _fixed(math.log(2)), 0, widened)
        self._slope = _polynomial(code, _SLOPE, rest, math.log(2) / 2)
        self.mantissa = code.minus(_ONE, code.times(rest, self._slope))
        halvings = code.least(code.minus(0, self.exponent), _BIAS)
        power = code.times(halvings, -_LEADING_ONE, 0, FLOAT_ONE)
        self.fixed = code.times(self.mantissa, code.emit(Op.TO_FIXED, power, shift=POINT))

    @classmethod
    def of(cls, code: Code, x: Value, doublings: int = 0) -> "_Decay":
        """For a = |x| * 2^doublings. exp(-120) is 0 in f32."""
        return cls(code, _bounded(code, x, 120 >> doublings, _ARGUMENT_POINT + doublings)[1])

    def over_one_plus(self) -> Value:
        return _reciprocal(self._code, self._code.times(self.fixed, 1, 2, _ONE // 4))

    def rise(self, x: Value, doublings: int, factor: Argument) -> Value:
        """(1 - exp(-a)) * factor as a float, with no cancellation near 0."""
        code, exponent = self._code, self.exponent
        share = code.if_negative(exponent, code.minus(_ONE, self.fixed), self._slope)
        size, doubled = (
            code.if_negative(exponent, FLOAT_ONE, x),
            code.if_negative(exponent, 0, doublings),
        )
        return _scaled(code, size, code.times(share, factor), doubled)

    def logistic(self, x: Value) -> tuple[Value, Value]:
        """Of a, with the sign of x, as a fixed-point factor and an exponent."""
        code, reciprocal = self._code, self.over_one_plus()
        factor = code.times(code.if_negative(x, self.mantissa, _ONE), reciprocal)
        return factor, code.if_negative(x, self.exponent, 0)


def _passing_nan(function: Activation) -> Activation:
    @wraps(function)
    def passing(code: Code, x: Value) -> Value:
        result = function(code, x)
        return code.if_less(_magnitude(code, x), INFINITY + 1, result, x)

    return passing


def _gated(code: Code, x: Value, size: Value, factor: Value, exponent: Value) -> Value:
    """x * factor * 2^exponent. The bounded size stands for a negative x, unless that is infinite.

    Minus infinity times a gate of 0 is NaN, as in PyTorch.
    """
    result = _with_sign_of(code, x, _scaled(code, code.if_negative(x, size, x), factor, exponent))
    return code.if_negative(x, code.if_less(x, SIGN | INFINITY, result, NAN), result)


@_passing_nan
def _logistic(code: Code, x: Value) -> Value:
    factor, exponent = _Decay.of(code, x).logistic(x)
    return code.emit(Op.LDEXP, factor, code.minus(exponent, POINT))


@_passing_nan
def _silu(code: Code, x: Value) -> Value:
    size, a = _bounded(code, x, 120, _ARGUMENT_POINT)
    return _gated(code, x, size, *_Decay(code, a).logistic(x))


@_passing_nan
def _gelu_tanh(code: Code, x: Value) -> Value:
    """It is x * logistic(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)), which is 0 in f32 at -11."""
    point, slope = 27, 2 * math.sqrt(2 / math.pi)
    size, u = _bounded(code, x, 11, point)
    square, cubic = code.times(u, u, 2 * point - _ARGUMENT_POINT), _fixed(0.044715 * slope, 34)
    factor = code.times(square, cubic, _ARGUMENT_POINT + 34 - point, _fixed(slope, point))
    decay = _Decay(code, code.times(u, factor, 2 * point - _ARGUMENT_POINT))
    return _gated(code, x, size, *decay.logistic(x))


def _gelu(code: Code, x: Value) -> Value:
    return _short_gelu(code, x) if code.tolerance else _full_gelu(code, x)


@cache
def _tail_logarithm(tolerance: float) -> list[int]:
    """127 + log2 of the normal distribution's tail, with 23 bits after the point.

    It takes 2u / _TAIL_END - 1.
    """

    def logarithm(u: Array) -> Array:
        return np.array([_BIAS + math.log2(math.erfc(each / math.sqrt(2)) / 2) for each in u])

    return fitted(logarithm, (0, _TAIL_END), (-1, 1), tolerance, _FRACTION_BITS)


def _short_gelu(code: Code, x: Value) -> Value:
    """For a 16-bit result, in less than half the instructions. The tail is a power of two."""
    size = code.least(_magnitude(code, x), float_bits(_TAIL_END))
    # Adding 16 leaves the size in the low bits, with 19 after the point.
    sixteen, point, shift = float_bits(16), 19, 22
    factor = _fixed(2 / _TAIL_END, POINT - point + shift)
    offset = wrapped(-_ONE - (sixteen * factor >> shift))
    centred = code.times(code.emit(Op.ADD, size, sixteen), factor, shift, offset)
    bits = _horner(code, _tail_logarithm(code.tolerance), centred)
    fraction = code.masked(bits, _LEADING_ONE - 1)
    gap = _horner(code, power_gap(code.tolerance), fraction, _FRACTION_BITS)
    tail = code.times(gap, fraction, plus=bits)
    tail = code.if_less(size, float_bits(_TAIL_END), tail, 0)
    return code.emit(Op.MUL, x, code.if_negative(x, tail, code.emit(Op.SUB, FLOAT_ONE, tail)))


@_passing_nan
def _full_gelu(code: Code, x: Value) -> Value:
    point = 26
    size, u = _bounded(code, x, 15, point)  # gelu(-15) is 0 in f32
    t = _reciprocal(code, code.minus(u, -_ONE // 4))
    twice_tail = code.times(t, _polynomial(code, _TAIL_OVER, _centred(code, t)))
    decay = _Decay(code, code.times(u, u, 2 * point + 1 - _ARGUMENT_POINT))
    below = code.times(decay.mantissa, twice_tail)
    above = code.minus(_ONE, code.times(decay.fixed, twice_tail, POINT + 1))
    factor = code.if_negative(x, below, above)
    return _gated(code, x, size, factor, code.if_negative(x, code.minus(decay.exponent, 1), 0))


@_passing_nan
def _unit_tanh(code: Code, x: Value) -> Value:
    decay = _Decay.of(code, x, 1)
    return _with_sign_of(code, x, decay.rise(x, 1, decay.over_one_plus()))


@_passing_nan
def _unit_elu(code: Code, x: Value) -> Value:
    return code.if_negative(x, _with_sign_of(code, x, _Decay.of(code, x).rise(x, 0, _ONE)), x)


@_passing_nan
def _soft_relu(code: Code, x: Value) -> Value:
    decay = _Decay.of(code, x)
    share = code.times(decay.mantissa, _polynomial(code, _LOG_OVER, _centred(code, decay.fixed)))
    excess = code.emit(Op.LDEXP, share, code.minus(decay.exponent, POINT))
    return code.emit(Op.ADD, code.relu(x), excess)


@_passing_nan
def _sqrt(code: Code, x: Value) -> Value:
    fraction = code.masked(x, _LEADING_ONE - 1)
    root = _polynomial(code, _ROOT, code.times(fraction, 2 * _ONE // _LEADING_ONE, 0, -_ONE))
    exponent = code.times(code.masked(x, INFINITY), 1, _FRACTION_BITS, -_BIAS)
    odd = code.masked(exponent, 1)
    factor = code.times(root, code.times(odd, _fixed(math.sqrt(2)) - _ONE, 0, _ONE))
    finite = code.emit(Op.LDEXP, factor, code.times(code.minus(exponent, odd), 1, 1, -POINT))
    size = _magnitude(code, x)
    real = code.if_negative(x, NAN, code.if_less(size, INFINITY, finite, x))
    return code.if_less(size, _LEADING_ONE, code.masked(x, SIGN), real)


def prelu(code: Code, x: Value, slope: Argument) -> Value:
    return code.if_less(x, 1, code.emit(Op.MUL, x, slope), x)


def _elu(code: Code, x: Value, alpha: int) -> Value:
    unit = _unit_elu(code, x)
    return unit if alpha == FLOAT_ONE else prelu(code, unit, alpha)


def _clip(code: Code, x: Value, lo: int, hi: int) -> Value:
    return code.emit(Op.MIN, code.emit(Op.MAX, x, lo) if lo else code.relu(x), hi)


def _hard_sigmoid(code: Code, x: Value, alpha: int, beta: int) -> Value:
    return _clip(code, code.emit(Op.ADD, code.scaled(x, alpha), beta), 0, FLOAT_ONE)


def _hard_swish(code: Code, x: Value) -> Value:
    gate = _clip(code, code.emit(Op.ADD, x, float_bits(3)), 0, float_bits(6))
    return code.emit(Op.MUL, x, code.scaled(gate, float_bits(1 / 6)))


ACTIVATIONS: dict[str, Activation] = {
    "linear": lambda code, x, scale, shift: code.emit(Op.ADD, code.scaled(x, scale), shift),
    "relu": lambda code, x: code.relu(x),
    "bounded_relu": lambda code, x, hi: _clip(code, x, 0, hi),
    "clip": _clip,
    "leaky_relu": prelu,
    "abs": _magnitude,
    "square": lambda code, x: code.emit(Op.MUL, x, x),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": _hard_swish,
    "soft_relu": _soft_relu,
    "elu": _elu,
    "logistic": _logistic,
    "tanh": lambda code, x, a, b: code.scaled(_unit_tanh(code, code.scaled(x, b)), a),
    "sqrt": _sqrt,
    "silu": _silu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
}
