"""Lowers a scatter onto the caller's table if the array can reach it, and onto a copy if not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from npu_ops.designs.index_arrays import Indices
from npu_ops.designs.scatter.catalog import DENSE, VARIANTS, Workload, scatter_program
from npu_ops.designs.scatter.destinations import Destinations, grouped
from npu_ops.designs.scatter.jobs import Scatter, scatter_schedules
from npu_ops.designs.scatter.table_words import run_bounds
from npu_ops.designs.variants import choose
from npu_ops.hardware.formats import U8, Array
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.hardware.views import View, as_operands
from npu_ops.operators.calls.repeats import DataDependent
from npu_ops.pipeline.lowering import HostTask, Lowering, Refusal
from npu_ops.runtime.plan import Plan

OPERATOR = "scatter_nd"


@dataclass(frozen=True)
class ScatterND(DataDependent):
    """Its inputs are the updates and the data. Without the data, `out` holds the old values."""

    keys: bytes  # from `sort_keys`
    axes: int  # how many an index addresses
    reduction: str
    variant: str | None
    # The rows that the keys count from, if the call is to take just those of its table.
    rows: slice | None = field(default=None, compare=False)

    @property
    def entries(self) -> int:
        return len(self.keys) // 8

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> Sequence[View] | Refusal:
        updates, data, *_ = *inputs, out
        assert data
        in_place = out is not None and out.same_elements(data)
        if not (self.keys and data.size):
            return [data if out else lowering.copy(data, lowering.empty(data.shape, updates.dtype))]
        destinations = grouped(self.keys, last_only=self.reduction == "update")
        is_reachable = lowering.owns_its_words(data)
        if in_place and not is_reachable and self.axes and self.variant != DENSE.name:
            return self._lower_slices(lowering, destinations, data, updates) or [data]
        table = data
        if not (in_place and is_reachable):
            table = lowering.packed_target(data.shape, updates.dtype, out, [data, updates])
        return self._lower(lowering, destinations, data, table, updates) or [table]

    def _lower_slices(
        self, lowering: Lowering, destinations: Destinations, data: View, updates: View
    ) -> Refusal | None:
        """In place, by way of a table of just the addressed slices."""
        # In the order of their first updates, most updates need no gathering.
        destinations = destinations.picked(destinations.sources[destinations.bounds[:-1]].argsort())
        index = np.unravel_index(destinations.rows, data.shape[: self.axes])
        slices = lowering.empty((len(destinations.rows), *data.shape[self.axes :]), updates.dtype)
        renumbered = destinations._replace(rows=np.arange(len(destinations.rows)))
        lowering.tasks.append(HostTask(partial(_take, index), (slices,), (data,), slices.nbytes))
        refusal = replace(self, axes=1)._lower(lowering, renumbered, slices, slices, updates)
        lowering.tasks.append(HostTask(partial(_put, index), (data,), (slices,), slices.nbytes))
        return refusal

    def _lower(
        self, lowering: Lowering, destinations: Destinations, data: View, table: View, updates: View
    ) -> Refusal | None:
        """From the old values in `data`, which may be `table` itself."""
        width = math.prod(table.shape[self.axes :])
        row_bytes, (rows, _, sources) = width * table.itemsize, destinations
        addressed, runs = len(rows) * row_bytes, len(run_bounds(rows, row_bytes)) - 1
        in_place = data == table or not lowering.is_packed(data)
        work = Workload(table.nbytes, addressed, runs, in_place, forced=bool(self.variant))
        if isinstance(chosen := choose(OPERATOR, VARIANTS, work, lowering.chip, self.variant), str):
            return Refusal(chosen)
        row, choice = chosen
        old = data if row is DENSE and not in_place else table
        if old != data:
            lowering.copy(data, table)

        # The updates have two operands: where they lie, and a staging buffer that is sized later.
        matrix = table.reshape((table.size // width, width))
        named_table, lying, staged, named_old = as_operands(matrix, updates, updates, old)
        views = named_table if old == table else named_old, named_table, lying, staged
        scatter = Scatter(self.reduction, destinations, *views, dense=row is DENSE)
        schedules, staging = scatter_schedules(scatter, lowering.chip)
        if any(lying.buffer in each.extents for each in schedules) or not updates.is_contiguous:
            updates = lowering.packed(updates)
            if updates.overlaps(table):
                updates = lowering.copy(updates, lowering.empty(updates.shape, updates.dtype))
        staged = lowering.empty((round_up(staging.nbytes, WORD_BYTES),), U8)
        if staging.nbytes:
            read = updates.reshape((updates.size // width, width))
            lowering.tasks.append(HostTask(staging.fill, (staged,), (read,), 0, staging.nbytes))

        text = (
            f"updates: {len(sources):,}; slices: {len(rows):,} of {row_bytes:,} bytes; "
            f"bytes that the host gathers: {staging.nbytes:,}"
        )
        written = addressed if old == table else table.nbytes
        needed = len(sources) * row_bytes + written - addressed * (self.reduction == "update")
        program = scatter_program(lowering.chip, table.dtype)
        plan = Plan(program, schedules, choice, text, needed, written)
        lowering.run(plan, [table, updates, staged, old])
        return None


def _take(index: tuple[Indices, ...], slices: Array, data: Array) -> None:
    slices[...] = data[index]


def _put(index: tuple[Indices, ...], data: Array, slices: Array) -> None:
    data[index] = slices
