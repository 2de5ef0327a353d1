"""`scatter_nd`."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.scatter.destinations import Numbers, addresses
from npu_ops.designs.scatter.plan import OPERATOR, plan_for
from npu_ops.designs.scatter.reductions import DTYPES, REDUCTIONS
from npu_ops.designs.scatter.spec import Scatter, Table
from npu_ops.designs.scatter.variants import DENSE, VARIANTS
from npu_ops.devices import get_device
from npu_ops.hardware.formats import U8, Array
from npu_ops.hardware.sizes import fewest_in_whole_words, round_up
from npu_ops.operators.arguments import check_size, one_of, tensor
from npu_ops.operators.operands import (
    check_result,
    copy,
    deliver,
    is_packed,
    owns_its_words,
    packed,
    packed_target,
    same_elements,
)
from npu_ops.operators.scatter_indices import index_tuples, row_numbers
from npu_ops.runtime.device import Device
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
    check_result(OPERATOR, data.shape, updates.dtype, out)
    rows, sources = row_numbers(indices, data.shape, drop=drop)
    npu = get_device(device)

    in_place = out is not None and (out is data or same_elements(out, data))
    if not (len(rows) and data.size):
        if out is None:
            return copy(data, npu.memory.empty(data.shape, updates.dtype))
        return out if in_place else copy(data, out)

    axes = indices.shape[-1]
    row_elements = math.prod(data.shape[axes:])
    call = _Call(npu, updates, sources, row_elements * data.itemsize, reduction, variant)
    if out is None or not in_place:
        table = packed_target(npu, data.shape, updates.dtype, out, [data, updates])
        call.run(table, rows, data)
        return deliver(table, out)

    # The caller's `data` may be a read-only view of `out`.
    data = np.asarray(out)
    if data.dtype.isnative and owns_its_words(npu, data):
        call.run_on_reach(data.reshape(-1, row_elements), rows)
    elif variant == DENSE.name or not axes:
        table = copy(data, npu.memory.empty(data.shape, updates.dtype))
        call.run(table, rows)
        copy(table, data)
    else:
        call.run_on_slices(data, axes, rows)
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
    if isinstance(data, np.ndarray) and not data.dtype.isnative:
        # Its bytes are swapped as they are copied, so that in place only the addressed slices are.
        dtype = tensor(OPERATOR, "data", data.view(data.dtype.newbyteorder()), DTYPES).dtype
        data = np.asarray(data)
    else:
        data = tensor(OPERATOR, "data", data, DTYPES)
        dtype = data.dtype
    indices = index_tuples(indices, data.ndim)
    updates = tensor(OPERATOR, "updates", updates, [dtype])
    expected = indices.shape[:-1] + data.shape[indices.shape[-1] :]
    if updates.shape != expected:
        raise ValueError(
            f"{OPERATOR}: updates has shape {updates.shape}, and indices of shape {indices.shape} "
            f"into data of shape {data.shape} need {expected}"
        )
    return data, indices, updates


class _Call(NamedTuple):
    """A checked call, but for its table. Update `sources[i]` goes to row `rows[i]` of that."""

    npu: Device
    updates: Array
    sources: Numbers
    row_bytes: int
    reduction: str
    variant: str | None

    def run_on_reach(self, table: Array, rows: Numbers) -> None:
        """In place, on the rows from the first addressed to the last.

        Indices that only shift, as those of a KV cache do at each step, then share a plan.
        """
        rows_per_step = fewest_in_whole_words(self.row_bytes)
        first = int(rows.min()) // rows_per_step * rows_per_step
        reach = table[first : round_up(int(rows.max()) + 1, rows_per_step)]
        updates = self.updates
        if np.may_share_memory(reach, updates):
            updates = copy(updates, self.npu.memory.empty(updates.shape, updates.dtype))
        self._replace(updates=updates).run(reach, rows - first)

    def run_on_slices(self, data: Array, axes: int, rows: Numbers) -> None:
        """In place, for a table that the array cannot reach: only addressed slices are copied."""
        distinct, places = np.unique(rows, return_inverse=True)
        if len(distinct) == len(rows):
            # In the order of the updates, which then need no gathering.
            distinct, places = rows, np.arange(len(rows))
        slices = np.unravel_index(distinct, data.shape[:axes])
        table = self.npu.memory.empty((len(distinct), *data.shape[axes:]), self.updates.dtype)
        self.run(copy(data[slices], table), places)
        data[slices] = table
        count_copy(table.nbytes)

    def run(self, table: Array, rows: Numbers, data: Array | None = None) -> None:
        """Scatter into `table`, which holds the old values unless `data` is given."""
        npu, updates = self.npu, self.updates
        scatter = Scatter(
            Table(table.dtype, table.nbytes // self.row_bytes, self.row_bytes),
            addresses(rows, self.sources),
            self.reduction,
            in_place=data is None or not (data.dtype.isnative and is_packed(npu, data)),
            variant=self.variant,
        )
        plan, staging, reads_updates, reads_data = plan_for(scatter, npu.chip)
        if reads_updates or not updates.flags.c_contiguous:
            updates = packed(npu, updates)
        # Of these two, one that no transfer names is stood in for by the other.
        staged = updates
        if staging.gathered_bytes:
            staged = npu.memory.empty((staging.buffer_bytes,), U8)
            staging.fill(staged, updates.reshape(-1).view(U8).reshape(-1, self.row_bytes))
            count_host_work(staging.gathered_bytes)
        operands = [table, staged, updates if reads_updates else staged]
        if data is not None and reads_data:
            operands.append(data)
        elif data is not None:
            copy(data, table)
        npu.run(plan, operands)
