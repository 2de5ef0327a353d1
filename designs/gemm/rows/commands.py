"""Commands on a tile of f32 rows, and on their statistics, which hold one number for each row.

Norms, softmax and attention are made of these. The chips' own exponential and inverse are too
rough, so both are polynomials in fixed point, as long as the result's type needs.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import Copy
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.lists import Commands
from npu_ops.designs.gemm.commands.rows import Reduce
from npu_ops.designs.gemm.commands.taps import Spread
from npu_ops.designs.gemm.epilogue.instructions import POINT, float_bits, wrapped
from npu_ops.designs.gemm.epilogue.polynomials import fitted, power_gap
from npu_ops.designs.gemm.products.layout import LEAST_ELEMENTS
from npu_ops.hardware.chips import VECTOR_BYTES, VECTOR_WORDS
from npu_ops.hardware.formats import BF16, F16, F32, DType
from npu_ops.hardware.sizes import WORD_BYTES, round_up

MOST_ROWS = LEAST_ELEMENTS
STATISTIC_BYTES = MOST_ROWS * WORD_BYTES

_FRACTION_BITS, _BIAS = 23, 127
_LEADING_ONE = 1 << _FRACTION_BITS
# What a polynomial may be off by, which is a fraction of the result's last place.
_TOLERANCES = {BF16: 2.0**-11, F16: 2.0**-14, F32: 2.0**-25}
# Two to the minus this is subnormal, which a core takes for zero.
_MOST_HALVINGS = 126.9


class Constant(NamedTuple):
    """An argument that is these bits in every element. A plain integer is an address."""

    bits: int

    @classmethod
    def of(cls, value: float) -> "Constant":
        return cls(float_bits(value))


ZERO, INFINITY, NAN = map(Constant.of, (0.0, math.inf, math.nan))
LOWEST = Constant.of(float(np.finfo(F32).min))


class Elements:
    """Writes element-wise commands over so many elements."""

    def __init__(self, commands: Commands, dtype: DType, count: int = MOST_ROWS) -> None:
        self.commands, self.dtype, self.count = commands, dtype, count

    def map(
        self,
        op: Op,
        target: int,
        a: int | Constant,
        b: int | Constant = ZERO,
        c: int | Constant = ZERO,
        shift: int = 0,
        period: int = 0,
    ) -> None:
        constants = sum(isinstance(x, Constant) << place for place, x in enumerate((a, b, c)))
        period = VECTOR_BYTES if isinstance(b, Constant) else period
        a, b, c = (x.bits if isinstance(x, Constant) else x for x in (a, b, c))
        vectors = tile_bytes(self.count) // VECTOR_BYTES
        self.commands.map(op, ElementWise(target, a, b, c, constants, vectors, period, shift))

    def copy(self, target: int, source: int | Constant) -> None:
        self.map(Op.AND_OR, target, source, Constant(-1))

    def decay(self, x: int, spare: tuple[int, int], rate: float = 1) -> None:
        """exp(-rate * x) in place, for x from 0 to infinity."""
        halvings = rate * math.log2(math.e)
        bound = _MOST_HALVINGS / halvings
        self.map(Op.SELECT, x, x, x, Constant.of(bound), float_bits(bound))
        if self.dtype == F32:
            point, excess, shift = POINT - math.frexp(bound)[1], 0, POINT
            self.map(Op.TO_FIXED, x, x, shift=point)
        else:
            # Adding a power of two leaves x in the low bits, which is quicker and exact enough.
            point, shift = _FRACTION_BITS - math.frexp(bound)[1], 20
            excess = float_bits(2.0 ** (_FRACTION_BITS - point))
            self.map(Op.ADD, x, x, Constant(excess))
        factor = -round(math.ldexp(halvings, _FRACTION_BITS - point + shift))
        offset = Constant(wrapped(_BIAS * _LEADING_ONE - (excess * factor >> shift)))
        self.map(Op.INTEGER_MULTIPLY_ADD, x, x, Constant(factor), offset, shift)
        fraction, gap = spare
        self.map(Op.AND_OR, fraction, x, Constant(_LEADING_ONE - 1))
        self._polynomial(gap, fraction, power_gap(_TOLERANCES[self.dtype]))
        self.map(Op.INTEGER_MULTIPLY_ADD, x, gap, fraction, x, POINT)

    def inverse(self, x: int, spare: tuple[int, int], *, root: bool = False) -> None:
        """1 / x or 1 / sqrt(x) in place. It is NaN below 0."""
        exponent, result = spare
        self.map(Op.AND_OR, exponent, x, Constant(_LEADING_ONE - 1))
        self._polynomial(result, exponent, _inverse(root, _TOLERANCES[self.dtype]))
        if root:
            # An even biased exponent leaves a factor of 1 / sqrt(2).
            ratio = round(math.ldexp(math.sqrt(0.5), POINT))
            self.map(Op.AND_OR, exponent, x, Constant(_LEADING_ONE))
            odd = Constant((1 << POINT) - ratio), Constant(ratio), _FRACTION_BITS
            self.map(Op.INTEGER_MULTIPLY_ADD, exponent, exponent, *odd)
            self.map(Op.INTEGER_MULTIPLY_ADD, result, result, exponent, shift=POINT)
            self.map(Op.INTEGER_SUB, exponent, x, Constant(_LEADING_ONE))
        kept = Constant(INFINITY.bits - root * _LEADING_ONE)
        self.map(Op.AND_OR, exponent, exponent if root else x, kept)
        unbiased = Constant(-1), Constant((_BIAS >> root) - POINT), _FRACTION_BITS + root
        self.map(Op.INTEGER_MULTIPLY_ADD, exponent, exponent, *unbiased)
        self.map(Op.LDEXP, result, result, exponent)
        # From here on `exponent` is a difference, whose sign picks out 0, infinity and NaN.
        self.map(Op.INTEGER_SUB, exponent, x, Constant(_LEADING_ONE))
        self.map(Op.SELECT, result, exponent, INFINITY, result)
        for below, value in ((INFINITY.bits - 1, ZERO), (INFINITY.bits, NAN)):
            self.map(Op.INTEGER_SUB, exponent, Constant(below), x)
            self.map(Op.SELECT, result, exponent, value, result)
        self.map(Op.SELECT, x, x, NAN, result)

    def _polynomial(self, target: int, fraction: int, coefficients: list[int]) -> None:
        so_far: int | Constant = Constant(coefficients[0])
        for each in coefficients[1:]:
            self.map(
                Op.INTEGER_MULTIPLY_ADD, target, fraction, so_far, Constant(each), _FRACTION_BITS
            )
            so_far = target


class Tile(Elements):
    """Rows of `columns` values, each of which takes `pitch` elements."""

    def __init__(self, commands: Commands, dtype: DType, rows: int, columns: int, pitch: int):
        super().__init__(commands, dtype, rows * pitch)
        self.rows, self.columns, self.pitch = rows, columns, pitch

    def reduce(self, statistic: int, source: int, *, maximum: bool = False) -> None:
        pitch = self.pitch * WORD_BYTES
        self.commands.add(Reduce(statistic, source, self.rows, self.columns, pitch, maximum))

    def spread(self, target: int, statistic: int) -> int:
        self.commands.add(Spread(target, statistic, self.rows, self.pitch * WORD_BYTES, -1, 1))
        return target

    def with_row(self, op: Op, target: int, a: int, row: int) -> None:
        self.map(op, target, a, row, period=self.pitch * WORD_BYTES)

    def narrow(self, x: int) -> None:
        """To the program's own type, in place."""
        if self.dtype != F32:
            self.map(Op.NARROW, x, x)

    def pack(self, x: int) -> None:
        """In place, as the rows leave the core: in the program's type, and a word apart at most."""
        self.narrow(x)
        row_bytes = round_up(self.columns * self.dtype.itemsize, WORD_BYTES)
        if row_bytes < (pitch := self.pitch * self.dtype.itemsize):
            self.commands.add(Copy(x, x, self.rows, row_bytes, pitch))


def tile_bytes(elements: int) -> int:
    """That commands over so many elements touch. Widening and narrowing take vectors in pairs."""
    return max(LEAST_ELEMENTS, round_up(elements, 2 * VECTOR_WORDS)) * WORD_BYTES


@cache
def _inverse(root: bool, tolerance: float) -> list[int]:
    """Of a float's significand, from its fraction."""
    return fitted(lambda f: np.power(1 + f, -0.5 if root else -1), (0, 1), (0, 1), tolerance / 2)
