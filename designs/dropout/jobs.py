"""Cuts a pass into jobs for the lanes. A job owns a range of the words that the pass writes."""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from operator import mul

import numpy as np

from npu_ops.designs.dropout import headers
from npu_ops.designs.dropout.headers import OBJECT_BYTES, SIZES, FillLayout, MaskLayout, TableLayout
from npu_ops.designs.dropout.hole_table import Table
from npu_ops.designs.dropout.passes import Pass
from npu_ops.designs.gather_lists import GatherList
from npu_ops.designs.headers import words as header_words
from npu_ops.designs.lane_jobs import Access, Job, lane_schedules
from npu_ops.designs.lanes import lanes
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, Chip
from npu_ops.hardware.dma import linear
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up, words_for
from npu_ops.hardware.views import View, as_operands

# With less, a lane's transfers would take longer to issue than to run.
_MIN_LANE_WORDS = 2 * SIZES.out_words
# This keeps a job well inside one instruction stream.
_MAX_JOB_TRANSFERS = 2048
# Upper estimates for the driver's time-out: for a word, and for starting a row or a tile's plane.
_WORD_CYCLES, _RUN_CYCLES = 8, 500


def pass_schedules(work: Pass, chip: Chip) -> tuple[Schedule, ...]:
    """Their operands are the pass's source and its target."""
    source, target = as_operands(work.source, work.target)
    work = work._replace(source=source, target=source if work.gather else target)
    queues = [
        [job for words in pairwise(edges) for job in _jobs(work, *words)]
        for edges in _job_edges(work, len(lanes(chip)))
    ]
    return lane_schedules(chip, SIZES, queues)


def _job_edges(work: Pass, lane_count: int) -> Iterator[list[int]]:
    """Each lane's words, in ranges whose tables fit if the holes are spread evenly.

    Lanes wait for each other's instructions, so all get the same ranges, but for the last.
    """
    words = words_for(work.out_bytes)
    # A job that is cut at a whole step of a loop needs fewer transfers. The longest is best.
    counts = (n for view in (work.source, work.target) for n in accumulate(view.shape[:-1], mul))
    whole = (math.lcm(ceildiv(work.out_bytes, n), WORD_BYTES) // WORD_BYTES for n in counts)
    steps = sorted({1, SIZES.out_words, *whole}, reverse=True)
    per_lane = max(_MIN_LANE_WORDS, ceildiv(words, lane_count))
    per_lane = next(round_up(per_lane, n) for n in steps if -per_lane % n <= per_lane // 32)
    most = words_for(work.holes.job_bytes(work.out_bytes)) if work.holes else words
    length = per_lane
    if most < min(per_lane, words):
        length = next(most - most % step for step in steps if step <= most)
    for first in range(0, words, per_lane):
        end = min(first + per_lane, words)
        yield [*range(first, end, length), end]


def _jobs(work: Pass, first_word: int, end_word: int) -> Iterator[Job]:
    """One job for these words if a core can hold and finish it, or else those of each half."""
    job = _job(work, first_word * WORD_BYTES, min(end_word * WORD_BYTES, work.out_bytes))
    is_brief = job and len(job.reads) + len(job.writes) <= _MAX_JOB_TRANSFERS
    if job and is_brief and job.cycles <= RUN_CYCLE_BUDGET:
        yield job
        return
    middle = (first_word + end_word) // 2
    yield from _jobs(work, first_word, middle)
    yield from _jobs(work, middle, end_word)


def _job(work: Pass, start: int, stop: int) -> Job | None:
    rows, holes, tiling = work.rows, work.holes, work.tiling
    first_tile, end_tile = tiling.around(start, stop)
    low, high = first_tile.in_offset, end_tile.in_offset
    # Holes are filled on the side of a shuffle that has pixels.
    filled = (low, high) if tiling.pixel_elements else (first_tile.out_offset, end_tile.out_offset)
    if not (table := holes.table(*filled) if holes else Table()):
        return None
    first_word = rows.position_of(low) // WORD_BYTES
    end_word = rows.position_of(high - 1) // WORD_BYTES + 1

    def inputs_before(outputs: int) -> int:
        _, needed = tiling.around(start, min(start + outputs * OBJECT_BYTES, stop))
        last_word = rows.position_of(needed.in_offset - 1) // WORD_BYTES
        return (last_word - first_word) // SIZES.in_words + 1

    segments_at, boxes_at, bitmap_at, end = accumulate(part.size * WORD_BYTES for part in table[:4])
    header = headers.Job(
        *(start, stop, first_word * WORD_BYTES, first_tile, rows, tiling),
        TableLayout(segments_at, boxes_at, bitmap_at if table.bitmap.size else 0, end),
        *((holes.mask_layout, holes.fill_layout) if holes else (MaskLayout(), FillLayout())),
    )
    runs = (high - low) // min(rows.row_bytes, tiling.plane_bytes or OBJECT_BYTES) + 1
    words = end_word - first_word + (stop - start) // WORD_BYTES
    return Job(
        np.concatenate([header_words(header), *table[:4]], dtype=np.uint32, casting="unsafe"),
        _accesses(work.source, first_word, end_word, work.gather),
        _accesses(work.target, start // WORD_BYTES, words_for(stop), work.gather),
        table.cycles + words * _WORD_CYCLES + runs * _RUN_CYCLES,
        inputs_before,
    )


def _accesses(words: View, start: int, stop: int, gather: GatherList | None = None) -> list[Access]:
    """The transfers for a range of a view's words, counted in C order or along a gather list."""
    if gather:
        return gather.accesses(words.buffer, start, stop)
    if words.ndim == 1:
        return [(words.buffer, linear(words.offset // WORD_BYTES + start, stop - start))]
    size = words.size // words.shape[0]

    def part_of(index: int) -> list[Access]:
        low, high = max(start - index * size, 0), min(stop - index * size, size)
        return _accesses(words[index], low, high) if low < high else []

    first, last = ceildiv(start, size), stop // size
    if first > last:
        return part_of(last)
    whole = ((words.buffer, pattern) for pattern in words[first:last].patterns())
    return [*part_of(first - 1), *whole, *part_of(last)]
