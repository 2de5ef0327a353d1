"""Jobs for rows of whole words that take one update each: element-wise work on two streams."""

import math
from collections.abc import Iterator

import numpy as np

from npu_ops.designs.lane_jobs import Access, Job
from npu_ops.designs.scatter.reductions import Operation, Reduction
from npu_ops.designs.scatter.spans import Spans, Visit
from npu_ops.designs.scatter.spec import (
    HELD_BYTES,
    OBJECT_BYTES,
    OBJECT_WORDS,
    STAGING,
    TABLE,
    UPDATES,
    Scatter,
    lanes_worth_starting,
)
from npu_ops.designs.scatter.staging import Piece, Staging, spans_in_place
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.dma import linear
from npu_ops.hardware.schedule import CONTROL
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

MOST_JOB_WORDS = 2**22
_HELD_WORDS = HELD_BYTES // WORD_BYTES
# A lane moves a word a cycle, and idles between transfers.
_SPAN_CYCLES = 3000
# An upper estimate for an object that only passes through, the wait for DRAM included.
_PASSING_CYCLES = 3 * OBJECT_WORDS


def streamed_jobs(scatter: Scatter, visit: Visit, staging: Staging, chip: Chip) -> list[Job]:
    table = visit.spans
    everything = [Piece(visit.destinations.sources, 0, scatter.row_bytes)]
    buffer, updates = UPDATES, spans_in_place(everything, scatter.row_bytes, free_spans=1)
    if updates is None:
        buffer, updates = STAGING, Spans.single(staging.words, table.words)
        staging.add_updates(everything)

    # A cut between runs and between objects needs neither a further transfer nor padding.
    step = math.lcm(int(np.gcd.reduce(table.word_counts)), OBJECT_WORDS)
    lanes = lanes_worth_starting(table.words + len(table) * _SPAN_CYCLES, chip)
    share = min(ceildiv(table.words, lanes), MOST_JOB_WORDS)
    share = round_up(share, step if 4 * step <= share else OBJECT_WORDS)
    window_words = _HELD_WORDS // step * step or _HELD_WORDS

    jobs, first = [], 0
    while first < table.words:
        end = min(first + share, table.job_limit(first), updates.job_limit(first))
        writes = table.accesses(TABLE, first, end)
        if scatter.reduction.operation is Operation.REPLACE:
            jobs.append(passing_job(updates.accesses(buffer, first, end), writes))
        else:
            reads = list(_reads(table, updates, buffer, range(first, end, window_words)))
            jobs.append(_reducing_job(scatter, reads, writes, window_words // OBJECT_WORDS))
        first = end
    return jobs


def passing_job(reads: list[Access], writes: list[Access]) -> Job:
    """Copy words through a lane."""
    objects = _objects(writes)
    header = (*Reduction(Operation.REPLACE, element_bytes=1), objects, 1, 0, 0)
    return Job(header, reads, writes, objects * _PASSING_CYCLES, lambda outputs: outputs)


def _reducing_job(
    scatter: Scatter, reads: list[Access], writes: list[Access], window_objects: int
) -> Job:
    objects = _objects(writes)

    def inputs_before(outputs: int) -> int:
        return min(round_up(outputs, window_objects), objects) + outputs

    window_bytes = min(window_objects, objects) * OBJECT_BYTES
    header = (*scatter.reduction, objects, inputs_before(1), window_bytes, 0)
    cycles = objects * (_PASSING_CYCLES + scatter.update_cycles(OBJECT_BYTES))
    return Job(header, reads, writes, cycles, inputs_before)


def _reads(table: Spans, updates: Spans, buffer: int, windows: range) -> Iterator[Access]:
    for first in windows:
        end = min(first + windows.step, windows.stop)
        yield from table.accesses(TABLE, first, end)
        if padding := (first - end) % OBJECT_WORDS:
            yield CONTROL, linear(0, padding)
        yield from updates.accesses(buffer, first, end)


def _objects(accesses: list[Access]) -> int:
    return ceildiv(sum(pattern.words for _, pattern in accesses), OBJECT_WORDS)
