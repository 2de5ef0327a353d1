"""What sums are divided by: a count of taps for each output row, times one for each column."""

import bisect
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.pool.reductions import SUM16, Reduction
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import ceildiv, round_up

# A job's table has no more. A plane that needs more is shared among several jobs.
MOST_ROW_DIVISORS = 512


class TapCounts(NamedTuple):
    """Run-length encoded: the outputs from `ends[n - 1]` up to `ends[n]` count `taps[n]` taps."""

    ends: list[int]
    taps: Array

    def vary(self, first: int, count: int) -> bool:
        return bisect.bisect(self.ends, first) != bisect.bisect(self.ends, first + count - 1)

    def of(self, first: int, count: int) -> Array:
        return self.taps[np.searchsorted(self.ends, np.arange(first, first + count), side="right")]


# For any axis of a reduction that does not divide.
ONES = TapCounts([2**32], np.ones(1, np.int64))


@lru_cache(maxsize=16)
def tap_counts(axis: Axis, with_padding: bool) -> TapCounts:
    low, high = (-axis.before, axis.size + axis.after) if with_padding else (0, axis.size)
    # Windows that reach neither edge are all alike, so the first of them stands for the rest.
    near = min(axis.outputs, ceildiv(max(0, low + axis.before), axis.stride) + 1)
    far = max(near, (high + axis.before - axis.span) // axis.stride + 1)
    outputs = np.concatenate([np.arange(near), np.arange(far, axis.outputs)])
    starts = outputs * axis.stride - axis.before
    first = np.maximum(0, -((starts - low) // axis.dilation))
    end = np.minimum(axis.taps, -((starts - high) // axis.dilation))
    taps = np.maximum(0, end - first)
    changes = np.flatnonzero(taps[1:] != taps[:-1]) + 1
    return TapCounts([*outputs[changes].tolist(), axis.outputs], taps[np.append(0, changes)])


def row_table(reduction: Reduction, rows: TapCounts, column_taps: int | None) -> Array:
    """`RowDivisor`s. Where all columns count the same taps, one multiplication may do for both."""
    taps = rows.taps
    if reduction.adds_floats:
        reciprocals, exponents = _float_reciprocals(taps * (column_taps or 1))
    else:
        reciprocals, exponents = _short_reciprocals(taps), np.zeros_like(taps)
    if reduction == SUM16 and column_taps:
        exponents = np.array([_one_product_is_exact(int(count) * column_taps) for count in taps])
        reciprocals = np.where(exponents, _short_reciprocals(taps * column_taps), reciprocals)
    return np.array([rows.ends, taps, reciprocals, exponents]).T


def column_table(reduction: Reduction, taps: Array) -> Array:
    """Two vectors for each vector of sums, whose elements count these taps."""
    elements = VECTOR_BYTES // reduction.item_bytes
    taps = np.resize(taps, round_up(len(taps), elements)).reshape(-1, elements)
    pair = _float_reciprocals(taps) if reduction.adds_floats else (taps, _short_reciprocals(taps))
    return np.hstack(pair).astype(f"i{reduction.item_bytes}")


@cache
def _one_product_is_exact(taps: int) -> bool:
    sums = np.arange(256 * taps)
    estimates = np.rint(sums * _short_reciprocals(np.array(taps)) / 2**15)
    return np.array_equal(estimates, np.rint(sums / taps))


def _float_reciprocals(taps: Array) -> tuple[Array, Array]:
    """A factor in [1, 2) with 30 fraction bits, and what to take off an f32's exponent field."""
    fractions, exponents = np.frexp(1 / taps)
    factors = np.minimum(np.rint(fractions * 2**31), 2**31 - 1).astype(np.int64)
    return factors, (1 - exponents) << 23


def _short_reciprocals(taps: Array) -> Array:
    reciprocals: Array = np.minimum((2**16 // taps + 1) // 2, 2**15 - 1)
    return reciprocals
