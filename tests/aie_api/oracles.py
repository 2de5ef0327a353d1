"""The chip's arithmetic in exact rational numbers and NumPy, written apart from the model."""

import math
from fractions import Fraction

import numpy as np
from ml_dtypes import bfloat16

HALF = Fraction(1, 2)


def nearest(on_tie):
    return lambda x: on_tie(x) if x % 1 == HALF else round(x)


def away(x):
    return math.ceil(x) if x > 0 else math.floor(x)


# By the value of aie::rounding_mode.
ROUNDINGS = {
    0: math.floor,
    1: math.ceil,
    2: math.trunc,
    3: away,
    8: nearest(math.floor),
    9: nearest(math.ceil),
    10: nearest(math.trunc),
    11: nearest(away),
    12: round,
    13: nearest(lambda x: math.floor(x) | 1),
}
EVEN = 12


def shifted_down(values, shift, rounding, saturation, dtype):
    exact = np.array([ROUNDINGS[rounding](int(v) / Fraction(2) ** shift) for v in values])
    limits = np.iinfo(dtype)
    lowest = -limits.max if saturation == 3 and limits.min else limits.min
    return (exact.clip(lowest, limits.max) if saturation else exact).astype(dtype)


def rounded_to_bfloat16(values, rounding):
    def one(value):
        unit = Fraction(2) ** (max(math.frexp(value)[1], -125) - 8)
        return float(ROUNDINGS[rounding](Fraction(value) / unit) * unit)

    return np.array([one(float(value)) for value in values]).astype(bfloat16)


def as_blocks(values, rounding):
    """bfp16 exponents and mantissas, a row for each block of eight."""
    exponents, mantissas = [], []
    for block in values.astype(np.float64).reshape(-1, 8):
        first = math.frexp(np.abs(block).max())[1] + 126
        for exponent in (first, first + 1):
            unit = Fraction(2) ** (exponent - 133)
            row = [ROUNDINGS[rounding](Fraction(value) / unit) for value in block]
            if max(row) < 128:
                break
        exponents.append([exponent])
        mantissas.append(row)
    return np.array(exponents), np.array(mantissas)


def through_blocks(values, rounding):
    exponents, mantissas = as_blocks(values, rounding)
    return mantissas * 2.0 ** (exponents - 133)
