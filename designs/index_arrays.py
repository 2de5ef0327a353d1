"""Arithmetic on arrays of indices, for planners that must not loop over them in Python."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from npu_ops.hardware.sizes import WORD_BYTES

Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool]


def group_bounds(breaks: Flags) -> Indices:
    """Where each group starts and where the last ends, given which neighbours are apart."""
    return np.concatenate(([True], breaks, [True])).nonzero()[0]


def running_totals(amounts: Indices) -> Indices:
    """The sum before each amount, and then the sum of them all."""
    totals = np.zeros(len(amounts) + 1, np.int64)
    amounts.cumsum(out=totals[1:])
    return totals


def steps(numbers: Indices) -> Indices:
    """As `np.diff`, whose overhead is several times a short array's work."""
    return numbers[1:] - numbers[:-1]


def ranges(firsts: Indices, counts: Indices) -> Indices:
    """The numbers of several ranges, one range after another."""
    numbers = (firsts - running_totals(counts)[:-1]).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers


def words_up_to(end_bytes: Indices) -> Indices:
    return (end_bytes + (WORD_BYTES - 1)) // WORD_BYTES
