"""`scatter_nd`."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.scatter.destinations import grouped
from npu_ops.designs.scatter.plan import plan_runs
from npu_ops.designs.scatter.program import program_for
from npu_ops.designs.scatter.reductions import DTYPES, REDUCTIONS
from npu_ops.designs.scatter.spec import UPDATES, Scatter
from npu_ops.designs.scatter.variants import DENSE, VARIANTS
from npu_ops.designs.variants import choose
from npu_ops.devices import get_device
from npu_ops.hardware.formats import U8, U32, Array
from npu_ops.operators.arguments import check_size, one_of, tensor
from npu_ops.operators.operands import (
    check_result,
    copy,
    deliver,
    is_packed,
    owns_its_words,
    packed,
    packed_target,
)
from npu_ops.operators.scatter_indices import OPERATOR, index_tuples, row_numbers
from npu_ops.runtime.device import Device
from npu_ops.runtime.plan import Plan
from npu_ops.runtime.profiling import count_copy, count_host_work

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

    `indices` has shape `[..., k]`, and `updates` has `indices.shape[:-1] + data.shape[k:]`. A tuple
    of integers for `data` is a shape, and stands for zeros. `reduction` is "update", "add", "sub",
    "mul", "max", "min", or "fmax" or "fmin", which ignore NaN. A negative index counts from the
    end, and one out of range raises IndexError; `mode="drop"` skips the tuple in both cases.
    `out=data` works in place, at a cost that follows the updates and not the size of `data`.
    """
    reduction = one_of(OPERATOR, "reduction", reduction, REDUCTIONS)
    drop = one_of(OPERATOR, "mode", mode, MODES) == "drop"
    if variant is not None:
        variant = one_of(OPERATOR, "variant", variant, [row.name for row in VARIANTS])
    data, indices, updates = _checked_tensors(data, indices, updates)
    check_result(OPERATOR, data.shape, data.dtype, out)
    rows, sources = row_numbers(indices, data.shape, drop=drop)
    npu = get_device(device)

    in_place = out is not None and _same_elements(out, data)
    if not (len(rows) and data.size):
        if out is None:
            return copy(data, npu.memory.empty(data.shape, data.dtype))
        return out if in_place else copy(data, out)

    destinations = grouped(rows, sources)
    if reduction == "update":
        destinations = destinations.last_updates()
    table_rows = math.prod(data.shape[: indices.shape[-1]])
    row_bytes = data.nbytes // table_rows
    scatter = Scatter(data.dtype, reduction, table_rows, row_bytes, destinations, in_place, variant)
    if out is None or not in_place:
        table = packed_target(npu, data.shape, data.dtype, out, [data, updates])
        _run(npu, scatter, table, updates, data)
        return deliver(table, out)

    _run_in_place(npu, scatter, data, indices.shape[-1], updates)
    return out


def _checked_tensors(
    data: ArrayLike, indices: ArrayLike, updates: ArrayLike
) -> tuple[Array, Array, Array]:
    if isinstance(data, tuple) and all(isinstance(size, int | np.integer) for size in data):
        updates = tensor(OPERATOR, "updates", updates, DTYPES)
        shape = tuple(map(int, data))
        if min(shape, default=0) < 0:
            raise ValueError(f"{OPERATOR}: data is the shape {shape}, which has a negative size")
        check_size(OPERATOR, "data", shape, updates.dtype)
        data = np.broadcast_to(np.zeros((), updates.dtype), shape)
    data = tensor(OPERATOR, "data", data, DTYPES)
    indices = index_tuples(indices, data.ndim)
    updates = tensor(OPERATOR, "updates", updates, [data.dtype])
    expected = indices.shape[:-1] + data.shape[indices.shape[-1] :]
    if updates.shape != expected:
        raise ValueError(
            f"{OPERATOR}: updates has shape {updates.shape}, and indices of shape {indices.shape} "
            f"into data of shape {data.shape} need {expected}"
        )
    return data, indices, updates


def _same_elements(out: Array, data: Array) -> bool:
    return out is data or out.__array_interface__ == data.__array_interface__


def _run_in_place(npu: Device, scatter: Scatter, data: Array, axes: int, updates: Array) -> None:
    if owns_its_words(npu, data):
        if np.may_share_memory(data, updates):
            updates = copy(updates, npu.memory.empty(updates.shape, updates.dtype))
        _run(npu, scatter, data, updates)
    elif scatter.variant == DENSE.name or not axes:
        table = copy(data, npu.memory.empty(data.shape, data.dtype))
        _run(npu, scatter, table, updates)
        copy(table, data)
    else:
        _run_on_slices(npu, scatter, data, axes, updates)


def _run_on_slices(npu: Device, scatter: Scatter, data: Array, axes: int, updates: Array) -> None:
    """In place, for a table that the array cannot reach: only its addressed slices are copied."""
    destinations = scatter.destinations
    if not destinations.has_repeats:
        # In the order of the updates, which then need no gathering.
        destinations = destinations.picked(np.argsort(destinations.sources))
    count = len(destinations.rows)
    slices = np.unravel_index(destinations.rows, data.shape[:axes])
    table = copy(data[slices], npu.memory.empty((count, *data.shape[axes:]), data.dtype))
    compact = destinations._replace(rows=np.arange(count))
    _run(npu, replace(scatter, table_rows=count, destinations=compact), table, updates)
    data[slices] = table
    count_copy(table.nbytes)


def _run(
    npu: Device, scatter: Scatter, table: Array, updates: Array, data: Array | None = None
) -> None:
    """Scatter into `table`, which holds the old values unless `data` is given."""
    if data is not None and not is_packed(npu, data):
        copy(data, table)
        scatter = replace(scatter, in_place=True)
    row, choice = choose(OPERATOR, VARIANTS, scatter, npu.chip, scatter.variant)
    apart = [] if data is None or scatter.in_place else [data]
    if apart and row is not DENSE:
        copy(apart.pop(), table)
        scatter = replace(scatter, in_place=True)

    runs = plan_runs(scatter, npu.chip, dense=row is DENSE)
    staged = npu.memory.empty((runs.staging_words,), U32)
    read_in_place = any(UPDATES in schedule.extents for schedule in runs.schedules)
    if read_in_place or not updates.flags.c_contiguous:
        updates = packed(npu, updates)
    runs.staging.fill(staged, updates.reshape(-1).view(U8).reshape(-1, scatter.row_bytes))
    count_host_work(runs.staging.gathered_bytes)

    program = program_for(npu.chip, scatter.dtype)
    plan = Plan(program, runs.schedules, choice, runs.tiling, *_needed_bytes(scatter))
    npu.run(plan, [table, staged, updates if read_in_place else staged[:1], *apart])


def _needed_bytes(scatter: Scatter) -> tuple[int, int]:
    """What any implementation must read, and write."""
    written = scatter.addressed_bytes if scatter.in_place else scatter.table_bytes
    overwritten = scatter.addressed_bytes if scatter.reduction_name == "update" else 0
    return len(scatter.destinations.sources) * scatter.row_bytes + written - overwritten, written
