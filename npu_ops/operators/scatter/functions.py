"""`scatter_nd`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.scatter.catalog import DTYPES, VARIANTS
from npu_ops.designs.scatter.destinations import sort_keys
from npu_ops.designs.scatter.headers import REDUCTIONS
from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import fewest_in_whole_words, round_up
from npu_ops.hardware.views import Shape
from npu_ops.operators.arguments import check_size, one_of, tensor, variant_name
from npu_ops.operators.calls.repeats import remembered
from npu_ops.operators.operands import check_result
from npu_ops.operators.scatter.indices import index_tuples, row_numbers
from npu_ops.operators.scatter.lowering import OPERATOR, ScatterND
from npu_ops.pipeline.graph import call

MODES = ("raise", "drop")


def scatter_nd(
    data: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    reduction: str = "update",
    *,
    mode: str = "raise",
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """`data` with `updates` reduced into the slices that `indices` addresses, in order.

    Parameters
    ----------
    data
        An array of float32, float16, bfloat16, or integers of up to 32 bits. A tuple of integers is
        a shape, and stands for zeros of the type of `updates`.
    indices
        Integers of shape `[..., k]`. Each tuple addresses the first `k` axes, and `k` may be 0.
    updates
        The type of `data`, in the shape `indices.shape[:-1] + data.shape[k:]`. It never broadcasts.
    reduction
        "update", "add", "sub" (old minus update), "mul", "max" or "min"; or "fmax" or "fmin", which
        ignore NaN.
    mode
        With "raise", a negative index counts from the end. With "drop", a tuple with a negative or
        too large index is skipped, as in Arm Compute Library.
    out
        `out=data` works in place, at a cost that follows the updates and not the size of `data`.
    device, variant
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An array of the shape and type of `data`.

    Raises
    ------
    IndexError
        If an index is out of range and `mode` is "raise".
    TypeError
        If a type is not one of those above.
    ValueError
        If the shapes do not agree.

    Examples
    --------
    >>> npu.scatter_nd(np.zeros(3, np.float32), [[0], [1], [0]], [1, 2, 3], "add")
    array([4., 2., 0.], dtype=float32)
    """
    table, dtype = _checked_data(data, updates)
    indices = index_tuples(indices, table.ndim)
    updates = tensor(OPERATOR, "updates", updates, [dtype])
    expected = indices.shape[:-1] + table.shape[indices.shape[-1] :]
    if updates.shape != expected:
        raise ValueError(
            f"{OPERATOR}: updates has shape {updates.shape}, and indices of shape {indices.shape} "
            f"into data of shape {table.shape} need {expected}"
        )
    check_result(OPERATOR, table.shape, dtype, out)
    may_narrow = out is data and isinstance(data, np.ndarray) and table.flags.c_contiguous
    options = indices, table.shape, dtype, reduction, mode, variant, may_narrow
    operation = remembered(_operation, *options)
    if out is not data:
        return call(operation, [updates, table], [(table.shape, dtype)], out, device)[0]
    if operation.rows:
        table = table.reshape(-1, *table.shape[indices.shape[-1] :])[operation.rows]
    call(operation, [updates], [(table.shape, dtype)], table if operation.rows else out, device)
    return out


def _operation(
    indices: Array,
    shape: Shape,
    dtype: DType,
    reduction: str,
    mode: str,
    variant: str | None,
    may_narrow: bool,
) -> ScatterND:
    reduction = one_of(OPERATOR, "reduction", reduction, REDUCTIONS)
    drop = one_of(OPERATOR, "mode", mode, MODES) == "drop"
    variant = variant_name(OPERATOR, variant, VARIANTS)
    axes, (rows, sources) = indices.shape[-1], row_numbers(indices, shape, drop=drop)
    if not (may_narrow and len(rows) and all(shape)):
        return ScatterND(sort_keys(rows, sources), axes, reduction, variant)
    # Counted from the first addressed row, indices that only shift, as those of a KV cache do at
    # each step, share a plan.
    step = fewest_in_whole_words(math.prod(shape[axes:]) * dtype.itemsize)
    first, end = int(rows.min()) // step * step, round_up(int(rows.max()) + 1, step)
    return ScatterND(sort_keys(rows - first, sources), 1, reduction, variant, slice(first, end))


def _checked_data(data: ArrayLike, updates: ArrayLike) -> tuple[Array, DType]:
    """The table, and the type of its elements in native byte order."""
    if isinstance(data, tuple) and all(isinstance(size, int | np.integer) for size in data):
        shape, dtype = tuple(map(int, data)), tensor(OPERATOR, "updates", updates, DTYPES).dtype
        if min(shape, default=0) < 0:
            raise ValueError(f"{OPERATOR}: data is the shape {shape}, which has a negative size")
        check_size(OPERATOR, "data", shape, dtype)
        return np.broadcast_to(np.zeros((), dtype), shape), dtype
    if isinstance(data, np.ndarray) and not data.dtype.isnative:
        # Its bytes are swapped as they are copied, so that in place only the addressed slices are.
        swapped = tensor(OPERATOR, "data", data.view(data.dtype.newbyteorder()), DTYPES)
        return np.asarray(data), swapped.dtype
    table = tensor(OPERATOR, "data", data, DTYPES)
    return table, table.dtype
