"""What sums are divided by: a count of taps for each row, times one for each column."""

from functools import cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.pool.reductions import SUM16, Reduction
from npu_ops.designs.pool.spec import Axis, Pool, TapCounts, tap_counts
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import round_up


class Divisors(NamedTuple):
    rows: TapCounts
    columns: TapCounts

    @classmethod
    def of(cls, pool: Pool) -> "Divisors":
        axes = pool.rows, pool.columns
        if pool.kind in ("max", "l2"):
            return cls.none(*axes)
        return cls(*(tap_counts(axis, pool.count_include_pad) for axis in axes))

    @classmethod
    def none(cls, *axes: Axis) -> "Divisors":
        return cls(*(TapCounts(np.array([axis.outputs]), np.ones(1, np.int64)) for axis in axes))

    @property
    def vary_down(self) -> bool:
        return len(self.rows.ends) > 1

    @property
    def vary_across(self) -> bool:
        return len(self.columns.ends) > 1


def run_table(reduction: Reduction, rows: TapCounts, column_taps: int | None) -> Array:
    """Where all columns have the same count of taps, one multiplication may do for both."""
    taps = rows.taps
    if reduction.rounds:
        reciprocals, exponents = _inverses(taps * (column_taps or 1))
    else:
        reciprocals, exponents = _short_reciprocals(taps), np.zeros_like(taps)
    if reduction == SUM16 and column_taps:
        exponents = np.array([_one_product_is_exact(int(count) * column_taps) for count in taps])
        reciprocals = np.where(exponents, _short_reciprocals(taps * column_taps), reciprocals)
    return np.array([rows.ends, taps, reciprocals, exponents]).T.astype(np.uint32, order="C")


@cache
def _one_product_is_exact(taps: int) -> bool:
    sums = np.arange(256 * taps)
    estimates = np.rint(sums * _short_reciprocals(np.array(taps)) / 2**15)
    return np.array_equal(estimates, np.rint(sums / taps))


def column_table(reduction: Reduction, taps: Array) -> Array:
    """Two vectors for each vector of sums."""
    lanes = VECTOR_BYTES // reduction.item_bytes
    taps = np.resize(taps, round_up(len(taps), lanes)).reshape(-1, lanes)
    pair = _inverses(taps) if reduction.rounds else (taps, _short_reciprocals(taps))
    return np.hstack(pair).astype(f"i{reduction.item_bytes}")


def _inverses(taps: Array) -> tuple[Array, Array]:
    """A factor in [1, 2) with 30 fraction bits, and what to take off an f32's exponent field."""
    fractions, exponents = np.frexp(1 / taps)
    factors = np.minimum(np.rint(fractions * 2**31), 2**31 - 1).astype(np.int64)
    return factors, (1 - exponents) << 23


def _short_reciprocals(taps: Array) -> Array:
    reciprocals: Array = np.minimum((2**16 // taps + 1) // 2, 2**15 - 1)
    return reciprocals
