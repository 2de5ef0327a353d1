"""The smooth activations for a bf16 result, by the one command in `gemm/gate.h`.

It makes relu(x) - u * 2^t, where u is min(|x|, end). t is a cubic of u in 32 bits, plus a
correction in 16. That is a polynomial of min(u, knee), which is mapped to lie between -1 and 1.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.element_wise import Gate, Op
from npu_ops.designs.gemm.epilogue.formulas import GATES
from npu_ops.designs.gemm.epilogue.instructions import (
    FLOAT_ONE,
    SIGN,
    Argument,
    Code,
    Instruction,
    Value,
    float_bits,
)
from npu_ops.hardware.chips import VECTOR_WORDS
from npu_ops.hardware.formats import Array

_DEGREE, _SAMPLES = 9, 200
# Both factors are made so many binades too large, so that no lesser bf16 part is subnormal.
_RAISED = 24
# (1 + f - 2^f) / (f * (1 - f)) is nearest this line, where the error counts relative to 2^f.
_GAP, _GAP_SLOPE = 0.30457, 0.07802


class _Curve(NamedTuple):
    tail: Callable[[Array], Array]  # 2^t, of -u
    end: float  # from where the result is constant, or subnormal, which a core takes for zero
    knee: float
    degree: int  # of the part in 32 bits


_GELU = _Curve(GATES["gelu"], 13.25, 13.25, 2)
_GELU_TANH = _Curve(GATES["gelu_tanh"], 10.25, 3.9375, 3)
_LOGISTIC = _Curve(GATES["silu"], 92, 9.5, 1)
_TANH = _Curve(lambda x: np.tanh(x) / x, 5.5, 5.5, 2)


def _gate(
    curve: _Curve, code: Code, x: Value, bias: Argument = SIGN, omits_u: bool = False
) -> Value:
    return code.add(Instruction(Op.GATE, (x, bias, -omits_u), 0, _constants(curve, omits_u)))


def _of_sum(curve: _Curve, code: Code, x: Value) -> Value:
    return _gate(curve, code, *code.without_bias(x))


def _of_negative(curve: _Curve, code: Code, x: Value, omits_u: bool = False) -> Value:
    """At -|x|, where relu is 0. The bound keeps minus infinity from becoming NaN."""
    bounded = code.emit(Op.MAX, code.masked(x, -1, SIGN), float_bits(-curve.end))
    return _gate(curve, code, bounded, omits_u=omits_u)


def _logistic(code: Code, x: Value) -> Value:
    negated = _of_negative(_LOGISTIC, code, x, omits_u=True)
    return code.if_negative(x, code.masked(negated, ~SIGN), code.emit(Op.ADD, negated, FLOAT_ONE))


def _tanh(code: Code, x: Value, a: int, b: int) -> Value:
    x = code.scaled(x, b)
    return code.scaled(code.masked(x, SIGN, code.masked(_of_negative(_TANH, code, x), ~SIGN)), a)


GATED: dict[str, Callable[..., Value]] = {
    "gelu": partial(_of_sum, _GELU),
    "gelu_tanh": partial(_of_sum, _GELU_TANH),
    "silu": partial(_of_sum, _LOGISTIC),
    "logistic": _logistic,
    "tanh": _tanh,
}


def _fitted(x: Array, y: Array, points: list[int]) -> tuple[list[int], Array]:
    """Terms with these bits after the point, from the highest down to x, and what they leave."""
    terms = []
    for degree, point in zip(range(len(points), 0, -1), points, strict=True):
        # The lower terms make up for the rounding of each higher one.
        terms.append(round(np.polyfit(x, y, degree)[0] * 2**point))
        y = y - terms[-1] / 2**point * x**degree
    return terms, y


@cache
def _constants(curve: _Curve, omits_u: bool) -> bytes:
    tail, end, knee, degree = curve
    # The cubic reads u in this unit, so that it is below 16.
    unit, window = max(2 ** math.frexp(end)[1] / 16, 1), 2 ** math.frexp(knee)[1]
    nodes = (1 - np.cos((np.arange(_SAMPLES) + 0.5) * math.pi / _SAMPLES)) / 2
    # Beyond the knee, the cubic alone must follow the function.
    far, near = end * ((1 + nodes) / 2 if knee < end else nodes), knee * nodes
    points = [18, 29, 26]
    leading, _ = _fitted(far / unit, np.log2(tail(-far)), points[-degree:])
    leading = [0] * (len(points) - degree) + leading
    rest = np.log2(tail(-near)) - np.polyval(
        [*np.ldexp(leading, np.negative(points)), 0], near / unit
    )
    terms, rest = _fitted((2 * near - knee) / window, rest, [12] * _DEGREE)

    def twice(half: int) -> int:
        assert -(2**15) <= half < 2**15
        return half % 2**16 * 0x10001

    words = {
        Gate.END: float_bits(end),
        Gate.KNEE: float_bits(knee),
        Gate.CENTRING: float_bits(1.5 * 2**7 * window - knee / 2),
        Gate.COUNTER: float_bits(16 * unit),
        Gate.CUBE: twice(leading[0]),
        Gate.SQUARE: leading[1],
        Gate.SLOPE: leading[2],
        Gate.OFFSET: round((127 + _RAISED + rest.mean()) * 2**23),
        Gate.GAP: twice(round(_GAP * 2**15)),
        Gate.GAP_SLOPE: twice(round(_GAP_SLOPE * 2**15)),
        Gate.RAISING: _RAISED << 23,
        Gate.LOWERING: twice(float_bits(2.0 ** (-_RAISED * (1 if omits_u else 2))) >> 16),
    }
    elements = [*(words[name] for name in Gate if name < Gate.TERMS), *map(twice, reversed(terms))]
    return np.array(elements).astype("<u4").repeat(VECTOR_WORDS).tobytes()
