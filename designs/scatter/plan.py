"""From a scatter to its runs."""

import heapq
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npu_ops.designs.lane_jobs import Job, lane_schedules
from npu_ops.designs.lanes import lanes
from npu_ops.designs.scatter.destinations import Destinations
from npu_ops.designs.scatter.spans import addressed_words, whole_table
from npu_ops.designs.scatter.spec import HELD_BYTES, OBJECT_WORDS, SIZES, Scatter
from npu_ops.designs.scatter.staging import Staging
from npu_ops.designs.scatter.streamed import streamed_jobs
from npu_ops.designs.scatter.windowed import Windows, most_updates_per_row
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES, words_for


class Runs(NamedTuple):
    schedules: tuple[Schedule, ...]
    staging: Staging
    tiling: str

    @property
    def staging_words(self) -> int:
        """The last job reads on to the end of its object."""
        return self.staging.words + OBJECT_WORDS


def plan_runs(scatter: Scatter, chip: Chip, *, dense: bool) -> Runs:
    """Only a dense scatter can read its old values from another buffer than it writes."""
    staging = Staging()
    schedules: list[Schedule] = []
    job_count = 0
    for destinations in scatter.destinations.rounds(most_updates_per_row(scatter)):
        if dense:
            visit = whole_table(destinations, scatter.row_bytes, words_for(scatter.table_bytes))
            jobs = list(Windows(scatter, visit, staging, chip).jobs())
        else:
            jobs = _sparse_jobs(scatter, destinations, staging, chip)
        schedules += lane_schedules(chip, SIZES, _dealt(jobs, len(lanes(chip))))
        job_count += len(jobs)
        scatter = replace(scatter, in_place=True)
    tiling = (
        f"updates: {len(scatter.destinations.sources):,}; "
        f"slices: {len(scatter.destinations.rows):,} of {scatter.row_bytes:,} bytes; "
        f"jobs: {job_count:,}; bytes that the host gathers: {staging.gathered_bytes:,}"
    )
    return Runs(tuple(schedules), staging, tiling)


def _sparse_jobs(
    scatter: Scatter, destinations: Destinations, staging: Staging, chip: Chip
) -> list[Job]:
    row_bytes, jobs = scatter.row_bytes, []
    repeated = destinations.counts > 1
    # Streaming saves transfers for each window, and taking a row out of its run costs as many.
    few_repeats = np.count_nonzero(repeated) * HELD_BYTES <= len(repeated) * row_bytes
    if row_bytes % WORD_BYTES == 0 and few_repeats and not repeated.all():
        visit = addressed_words(destinations.picked(np.flatnonzero(~repeated)), row_bytes)
        jobs += streamed_jobs(scatter, visit, staging, chip)
        destinations = destinations.picked(np.flatnonzero(repeated))
    if len(destinations.rows):
        jobs += Windows(scatter, addressed_words(destinations, row_bytes), staging, chip).jobs()
    return jobs


def _dealt(jobs: Iterable[Job], lane_count: int) -> list[list[Job]]:
    """Each job, longest first, goes to the lane that has least to do."""
    queues: list[list[Job]] = [[] for _ in range(lane_count)]
    loads = [(0, lane) for lane in range(lane_count)]
    for job in sorted(jobs, key=lambda job: -job.cycles):
        cycles, lane = loads[0]
        queues[lane].append(job)
        heapq.heapreplace(loads, (cycles + job.cycles, lane))
    return [queue for queue in queues if queue]
