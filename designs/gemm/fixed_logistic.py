"""The logistic function of small integers, as one polynomial in fixed point.

A quantised input has few values, so a short polynomial is fitted to them and checked on every one.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from npu_ops.designs.gemm.instructions import POINT, Code, Value

RESULT_POINT = 26
MOST_LEVEL = 255
_MOST_DEGREE = 24
_FLAT_FROM = 15  # where it is within 2^-21 of 1


@lru_cache(maxsize=256)
def fitted_logistic(unit: float, bound: int, tolerance: float) -> tuple[int, ...] | None:
    """The constants of `logistic` for multiples of `unit`, or None if it cannot be so accurate."""
    top = max(2, int(min(bound, np.ceil(_FLAT_FROM / unit))))
    levels = np.arange(max(bound, top) + 1)
    exact = 1 / (1 + np.exp(-levels * unit))
    centred = np.minimum(levels, top) * _step(top) - (1 << POINT)
    for degree in range(2, min(top, _MOST_DEGREE) + 1):
        series = chebyshev.chebfit(centred[: top + 1] / 2**POINT, exact[: top + 1], degree)
        terms = np.rint(chebyshev.cheb2poly(series)[::-1] * 2**RESULT_POINT)
        if np.abs(terms).sum() >= 2**31:
            return None
        total = np.zeros_like(centred)
        for term in terms.astype(np.int64):
            total = (total * centred + (1 << POINT - 1) >> POINT) + term
        if np.abs(total / 2**RESULT_POINT - exact).max() <= tolerance:
            return top, *map(int, terms)
    return None


def logistic(code: Code, x: Value, top: int, first: int, second: int, *rest: int) -> Value:
    size = code.least(code.if_negative(x, code.minus(0, x), x), top)
    centred = code.times(size, _step(top), 0, -(1 << POINT))
    total = code.times(centred, first, plus=second)
    for term in rest:
        total = code.times(total, centred, plus=term)
    return code.if_negative(x, code.minus(1 << RESULT_POINT, total), total)


def _step(top: int) -> int:
    """It takes the levels up to `top` to nearly 2, in fixed point."""
    return ((2 << POINT) - 1) // top
