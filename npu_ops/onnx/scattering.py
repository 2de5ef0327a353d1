"""ONNX's ScatterND."""

import math

import numpy as np

from npu_ops.hardware.formats import F32, Array
from npu_ops.networks.graph import Indexing
from npu_ops.operators.scatter.functions import scatter_nd
from npu_ops.operators.scatter.indices import index_tuples, row_numbers
from npu_ops.runtime.profiling import count_host_work

REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
# A float32 this large has no fraction, so adding it and taking it away rounds to an integer.
_ROUNDING_SHIFT = 1.5 * 2**23
# Up to here, float32's errors cannot move a quotient to another integer.
_LARGEST_INTEGER_SUM = 2**19


def scatter(data: Array, indices: Array, updates: Array, reduction: str = "none") -> Indexing:
    indices = index_tuples(indices, data.ndim)
    expected = indices.shape[:-1] + data.shape[indices.shape[-1] :]
    if updates.shape != expected:
        raise ValueError(f"its updates have shape {updates.shape}, and must have {expected}")
    if reduction == "mean":
        return _mean(data, indices, updates)
    name = "update" if reduction == "none" else reduction
    return Indexing([scatter_nd(data, indices, updates, name)])


def _mean(data: Array, indices: Array, updates: Array) -> Indexing:
    """The host counts the indices, and the array sums and scales, in float32."""
    rows, _ = row_numbers(indices, data.shape, drop=False)
    rows, repeats = np.unique(rows, return_counts=True)
    _check_mean_fits(data, updates, int(repeats.max(initial=0)))
    table = scatter_nd(_converted(data), indices, _converted(updates), "add")
    axes = indices.shape[-1]
    slices = table.reshape(math.prod(data.shape[:axes]), math.prod(data.shape[axes:]))

    def apply(reduction: str, numbers: Array | float) -> None:
        """To each addressed slice, one number."""
        operands = np.broadcast_to(np.asarray(numbers, F32), (slices.shape[1], len(rows))).T
        scatter_nd(slices, rows[:, None], operands, reduction, out=slices)

    if data.dtype == F32:
        apply("mul", 1 / (repeats + 1))
        return Indexing([table])
    # ONNX rounds down: floor(sum / n) is the integer nearest to (sum - (n - 1) / 2) / n.
    apply("sub", repeats / 2)
    apply("mul", 1 / (repeats + 1))
    apply("add", _ROUNDING_SHIFT)
    apply("sub", _ROUNDING_SHIFT)
    count_host_work(table.nbytes)
    return Indexing([table], lambda results: [results[0].astype(data.dtype)])


def _check_mean_fits(data: Array, updates: Array, repeats: int) -> None:
    if data.dtype != F32 and data.dtype.kind not in "iu":
        raise ValueError(f"the array takes means of float32 and integers, not {data.dtype}")
    limit = float(np.finfo(F32).max) / 2 if data.dtype == F32 else _LARGEST_INTEGER_SUM - repeats
    count_host_work(data.nbytes + updates.nbytes)
    if not _magnitude(data) + repeats * _magnitude(updates) <= limit:
        raise ValueError("the sums of its mean may be too large for float32")


def _magnitude(array: Array) -> float:
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def _converted(array: Array) -> Array:
    if array.dtype != F32:
        count_host_work(array.nbytes)
    return array.astype(F32, copy=False)
