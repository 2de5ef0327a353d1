"""Polynomials in fixed point, of the least degree that meets a tolerance."""

import math
from collections.abc import Callable
from functools import cache
from itertools import count

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from npu_ops.designs.gemm.epilogue.instructions import POINT
from npu_ops.hardware.formats import Array

_SAMPLES = 200


def fitted(
    function: Callable[[Array], Array],
    domain: tuple[float, float],
    window: tuple[float, float],
    tolerance: float,
    point: int = POINT,
) -> list[int]:
    """The highest coefficient comes first. The argument is the domain, mapped onto the window."""
    samples = np.linspace(*domain, _SAMPLES)[1:]
    every = (Chebyshev.interpolate(function, degree, domain) for degree in count(1))
    series = next(s for s in every if abs(s(samples) - function(samples)).max() <= tolerance)
    powers = series.convert(domain, Polynomial, window).coef
    return [round(math.ldexp(each, point)) for each in powers[::-1]]


@cache
def power_gap(tolerance: float) -> list[int]:
    """(2^f - 1 - f) / f, for f from 0 to 1.

    Read as a float, the fixed-point 127 + t is 2^t where t is whole, and a straight line between.
    This times the fraction of t is what the line lacks.
    """

    def gap(fraction: Array) -> Array:
        result: Array = np.expm1(fraction * math.log(2)) / fraction - 1
        return result

    return fitted(gap, (0, 1), (0, 1), tolerance)
