"""From a scatter to its runs."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import pairwise

from npu_ops.designs.lane_jobs import Job, lane_schedules
from npu_ops.designs.lanes import lanes
from npu_ops.designs.scatter.cuts import most_updates_per_row
from npu_ops.designs.scatter.destinations import Destinations
from npu_ops.designs.scatter.jobs import scatter_jobs
from npu_ops.designs.scatter.reductions import vector_cycles
from npu_ops.designs.scatter.spans import Visit, addressed_words, all_words
from npu_ops.designs.scatter.spec import DATA, SIZES, TABLE, Scatter, Table
from npu_ops.designs.scatter.updates import Staging
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import fewest_in_whole_words

# Untouched words are cheaper to carry through a window than to give transfers, up to this many.
_DENSE_GAP_WORDS = 4096
# Planning this many rows at a time keeps its arrays in the CPU's cache.
_ROWS_AT_ONCE = 2**16


def scatter_runs(
    scatter: Scatter, chip: Chip, *, dense: bool
) -> tuple[tuple[Schedule, ...], Staging]:
    """Only a dense scatter reads its old values from another buffer than it writes."""
    table, staging = scatter.table, Staging()
    per_vector = vector_cycles(scatter.reduction_name, table.dtype)
    schedules: list[Schedule] = []
    old_buffer = DATA if dense and not scatter.in_place else TABLE
    for part in scatter.destinations.rounds(most_updates_per_row(table.row_bytes, per_vector)):
        jobs: list[Job] = []
        for visit in _visits(part, table, old_buffer, dense):
            jobs += scatter_jobs(scatter, visit, old_buffer, staging, chip)
        schedules += lane_schedules(chip, SIZES, _dealt(jobs, len(lanes(chip))))
        old_buffer = TABLE
    return tuple(schedules), staging


def _visits(part: Destinations, table: Table, old_buffer: int, dense: bool) -> Iterator[Visit]:
    """No two share a word."""
    if not dense:
        yield addressed_words(part, table.row_bytes)
        return
    step = fewest_in_whole_words(table.row_bytes)
    edges = part.rows[_ROWS_AT_ONCE::_ROWS_AT_ONCE] // step * step
    for rows in pairwise([0, *edges.tolist(), table.rows]):
        if old_buffer == DATA:
            yield all_words(part.between(*rows), table.row_bytes, *rows)
        else:
            yield addressed_words(part.between(*rows), table.row_bytes, _DENSE_GAP_WORDS)


def _dealt(jobs: Iterable[Job], lane_count: int) -> list[list[Job]]:
    """Each job, longest first, goes to the lane that has least to do."""
    queues: list[list[Job]] = [[] for _ in range(lane_count)]
    loads = [(0, lane) for lane in range(lane_count)]
    for job in sorted(jobs, key=lambda job: -job.cycles):
        cycles, lane = loads[0]
        queues[lane].append(job)
        heapq.heapreplace(loads, (cycles + job.cycles, lane))
    return [queue for queue in queues if queue]
