"""Checks the index tuples of a scatter, and turns them into row numbers."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.index_arrays import Indices
from npu_ops.hardware.formats import Array
from npu_ops.limits import MAX_INDEX_TUPLES, MAX_RANK, check_limit
from npu_ops.operators.arguments import any_array
from npu_ops.operators.scatter.lowering import OPERATOR


def index_tuples(indices: ArrayLike, data_rank: int) -> Array:
    array = any_array(OPERATOR, "indices", indices)
    if array.dtype.kind not in "iu":
        # NumPy finds no integer type for an empty list, nor for integers that no one type holds.
        listed = None if isinstance(indices, np.ndarray) else np.asarray(indices, object)
        if listed is None or not all(map(_is_integer, listed.ravel())):
            raise TypeError(f"{OPERATOR}: indices is {array.dtype}, and must be of an integer type")
        array = listed
    if not array.ndim:
        raise ValueError(f"{OPERATOR}: indices is a scalar, and its last axis must hold the tuples")
    check_limit(OPERATOR, "the rank of indices", array.ndim, MAX_RANK)
    check_tuple_count(array.shape[:-1])
    if array.shape[-1] > data_rank:
        raise ValueError(
            f"{OPERATOR}: indices has shape {array.shape}, so a tuple addresses {array.shape[-1]} "
            f"axes, and data has {data_rank}; indices[..., None] makes each number a tuple"
        )
    return array


def check_tuple_count(shape: Sequence[int]) -> None:
    check_limit(OPERATOR, "the count of index tuples", math.prod(shape), MAX_INDEX_TUPLES)


def row_numbers(indices: Array, shape: Sequence[int], *, drop: bool) -> tuple[Indices, Indices]:
    """The row that each tuple addresses, and the tuple's own number, for the tuples that count."""
    count = math.prod(indices.shape[:-1])
    rows = np.zeros(count, np.int64)
    outside = np.zeros(count, bool)
    columns = indices.reshape(count, indices.shape[-1]).T if count else ()
    for column, size in zip(columns, shape, strict=False):
        least = 0 if drop else -size
        # Compared before they are converted, as a large uint64 would turn negative.
        lowest, highest = int(column.min()), int(column.max())
        if lowest < least or highest >= size:
            outside |= (column < least) | (column >= size)
        inside = np.where(outside, 0, column) if column.dtype.hasobject else column
        rows *= size
        np.add(rows, inside, out=rows, dtype=np.int64, casting="unsafe")
        if lowest < 0:
            rows += size * (column < 0)
    if not outside.any():
        return rows, np.arange(count)
    if drop:
        kept = np.flatnonzero(~outside)
        return rows[kept], kept
    place = np.unravel_index(outside.argmax(), indices.shape[:-1])
    name = f"indices[{', '.join(map(str, place))}]" if place else "indices"
    raise IndexError(
        f"{OPERATOR}: {name} is {tuple(indices[place].tolist())}, which is outside data of shape "
        f"{tuple(shape)}; mode='drop' skips such tuples"
    )


def _is_integer(value: object) -> bool:
    return type(value) is int or isinstance(value, np.integer)
