"""ONNX's ScatterND."""

from collections.abc import Sequence

import numpy as np

from npu_ops.hardware.formats import F32, I32, Array
from npu_ops.networks.graph import Standalone
from npu_ops.operators.scatter import scatter_nd
from npu_ops.operators.scatter_indices import index_tuples, row_numbers
from npu_ops.runtime.profiling import count_host_work


def scatter(data: Array, indices: Array, updates: Array, reduction: str = "none") -> Standalone:
    if reduction == "mean":
        return lambda device: _mean(data, indices, updates, device)
    name = "update" if reduction == "none" else reduction
    return lambda device: [scatter_nd(data, indices, updates, name, device=device)]


def _mean(data: Array, indices: Array, updates: Array, device: str | None) -> Sequence[Array]:
    """The array sums. The host, which holds the counts, divides the addressed slices."""
    if data.dtype != F32 and data.dtype.kind not in "iu":
        raise ValueError(f"the array would round each partial sum of a mean to {data.dtype}")
    rows, _ = row_numbers(index_tuples(indices, data.ndim), data.shape, drop=False)
    rows, counts = np.unique(rows, return_counts=True)
    if data.dtype != F32:
        bound = _magnitude(data) + int(counts.max(initial=0)) * _magnitude(updates)
        if bound > np.iinfo(I32).max:
            raise ValueError("the sums of its mean may not fit the array's 32 bits")
    working = F32 if data.dtype == F32 else I32
    table, updates = (array.astype(working, copy=False) for array in (data, updates))
    table = scatter_nd(table, indices, updates, "add", device=device)
    if rows.size and table.size:
        slices = table.reshape(-1, updates.size // counts.sum())
        sums = slices[rows]
        if not np.isfinite(sums).all():
            raise ValueError("a sum is not finite, although its mean may be")
        divide = np.divide if working == F32 else np.floor_divide
        slices[rows] = divide(sums, counts[:, None] + 1)
        count_host_work(sums.nbytes)
    return [table.astype(data.dtype, copy=False)]


def _magnitude(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))
