"""A scatter's plan, remembered by its indices."""

from functools import lru_cache
from typing import NamedTuple

from npu_ops.designs.scatter.program import program_for
from npu_ops.designs.scatter.runs import scatter_runs
from npu_ops.designs.scatter.spec import UPDATES, Scatter
from npu_ops.designs.scatter.updates import Staging
from npu_ops.designs.scatter.variants import DENSE, VARIANTS
from npu_ops.designs.variants import choose
from npu_ops.hardware.chips import Chip
from npu_ops.runtime.plan import Plan

OPERATOR = "scatter_nd"

# A plan grows with the indices and with the bytes that it moves. These keep each to a few MB.
_MOST_REMEMBERED_UPDATES, _MOST_REMEMBERED_BYTES = 4096, 2**26
_ADDRESS_BYTES = 8


class ScatterPlan(NamedTuple):
    plan: Plan
    staging: Staging
    reads_updates: bool  # where they lie, and not only from the staging buffer
    reads_data: bool  # otherwise the old values must be in the table when it runs


def plan_for(scatter: Scatter, chip: Chip) -> ScatterPlan:
    count = len(scatter.addresses) // _ADDRESS_BYTES
    rows = count if scatter.in_place else count + scatter.table.rows
    is_small = (
        count <= _MOST_REMEMBERED_UPDATES
        and rows * scatter.table.row_bytes <= _MOST_REMEMBERED_BYTES
    )
    return (remembered_plan if is_small else _new_plan)(scatter, chip)


def _new_plan(scatter: Scatter, chip: Chip) -> ScatterPlan:
    row, choice = choose(OPERATOR, VARIANTS, scatter, chip, scatter.variant)
    schedules, staging = scatter_runs(scatter, chip, dense=row is DENSE)
    reads_data = row is DENSE and not scatter.in_place
    table, (rows, _, sources) = scatter.table, scatter.destinations
    update_bytes = len(sources) * table.row_bytes
    tiling = (
        f"updates: {len(sources):,}; slices: {len(rows):,} of {table.row_bytes:,} bytes; "
        f"bytes that the host gathers: {staging.gathered_bytes:,}"
    )
    written = table.byte_count if reads_data else scatter.addressed_bytes
    overwritten = scatter.addressed_bytes if scatter.reduction_name == "update" else 0
    read = update_bytes + written - overwritten
    plan = Plan(program_for(chip, table.dtype), schedules, choice, tiling, read, written)
    reads_updates = any(UPDATES in schedule.extents for schedule in schedules)
    return ScatterPlan(plan, staging, reads_updates, reads_data)


remembered_plan = lru_cache(maxsize=16)(_new_plan)
