"""ATen's indexed writes, as `scatter_nd`."""

from collections.abc import Sequence

import numpy as np

from npu_ops.designs.scatter.catalog import DTYPES
from npu_ops.hardware.formats import BF16, F16, Array
from npu_ops.networks.graph import Indexing
from npu_ops.operators.scatter.functions import scatter_nd
from npu_ops.operators.scatter.indices import check_tuple_count


def index_put(
    table: Array,
    indices: Sequence[Array | None],
    values: Array,
    accumulate: bool = False,
    in_place: bool = False,
) -> Indexing:
    """None among the indices takes a whole axis."""
    if table.dtype not in DTYPES:
        raise ValueError(f"the array has no {table.dtype}")
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype.kind != "i" for index in given.values()):
        raise ValueError("it indexes with a mask")
    first, end = min(given), max(given) + 1
    if end - first != len(given):
        raise ValueError("it takes a whole axis between two indexed ones")

    picked = np.broadcast_shapes(*(index.shape for index in given.values()))
    updates = np.broadcast_to(values, (*table.shape[:first], *picked, *table.shape[end:]))
    check_tuple_count(table.shape[:first] + picked)
    whole_axes = np.indices(table.shape[:first] + (1,) * len(picked), sparse=True)[:first]
    tuples = np.stack(np.broadcast_arrays(*whole_axes, *given.values()), axis=-1)
    reduction, out = "add" if accumulate else "update", table if in_place else None
    return Indexing([scatter_nd(table, tuples, updates, reduction, out=out)])


def index_copy(
    table: Array, dim: int, index: Array, source: Array, in_place: bool = False
) -> Indexing:
    return index_put(table, _along(table, dim, index, source), source, False, in_place)


def index_add(
    table: Array, dim: int, index: Array, source: Array, alpha: float = 1, in_place: bool = False
) -> Indexing:
    if alpha != 1:
        raise ValueError("its alpha is not 1")
    if table.dtype in (F16, BF16):
        raise ValueError(f"PyTorch may sum {table.dtype} in float32, and the array rounds each sum")
    return index_put(table, _along(table, dim, index, source), source, True, in_place)


def _along(table: Array, dim: int, index: Array, source: Array) -> list[Array | None]:
    """Unlike `index_put`, these operators neither broadcast nor count from the end."""
    if not table.ndim or index.ndim > 1:
        raise ValueError("the table has no axis, or the index has several")
    axis = dim % table.ndim
    if source.shape != (*table.shape[:axis], index.size, *table.shape[axis + 1 :]):
        raise ValueError("its source is not one slice for each index")
    if index.min(initial=0) < 0:
        raise ValueError("an index is negative")
    return [*[None] * axis, index.reshape(-1)]
