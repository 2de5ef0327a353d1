"""Cuts a pass into jobs for the lanes. A job owns a range of the words that the pass writes."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from npu_ops.designs.dropout.capacities import JOB_BYTES, OBJECT_BYTES, SIZES, TABLE_BYTES
from npu_ops.designs.dropout.holes import Indices
from npu_ops.designs.dropout.passes import Pass
from npu_ops.designs.dropout.streams import ENDLESS
from npu_ops.designs.lane_jobs import Job, Queues
from npu_ops.designs.lanes import lanes
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, Chip
from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

SOURCE, TARGET = 1, 2

_TABLE_WORDS = TABLE_BYTES // WORD_BYTES
_BOX_WORDS, _SEGMENT_WORDS = 4, 5
# A smaller share of a lane would take longer to issue than to run.
_MIN_SHARE_WORDS = 2 * SIZES.out_words
# If even this much meets more boxes than a table holds, it is a few rows that have them all.
_MIN_JOB_WORDS = SIZES.out_words // 2
# Keeps a job well inside one instruction stream.
_MAX_JOB_TRANSFERS = 2048
# Upper estimates, for the driver's time-out.
_CYCLES_PER_WORD = 8
_CYCLES_PER_PIECE = 500  # a row, or one plane of a tile

_NOTHING: Indices = np.zeros(0, np.int64)
# These end a table's segments and its boxes, so that a core need not count them.
_LAST_SEGMENT, _LAST_BOX = (ENDLESS,), (ENDLESS,) * _BOX_WORDS


class PassJobs(NamedTuple):
    queues: Queues
    left_over: Indices  # the numbers of the boxes that some job had no room for


class _Table(NamedTuple):
    fill: Indices = _NOTHING
    segments: Indices = _NOTHING
    boxes: Array = _NOTHING
    left_over: Indices = _NOTHING
    cycles: int = 0


def pass_jobs(chip: Chip, work: Pass, source: int, target: int) -> PassJobs:
    """For a pass from one host buffer to another."""
    cutter = _Cutter(work, source, target)
    queues = [
        [job for words in pairwise(edges) for job in cutter.jobs(*words)]
        for edges in _job_edges(work, len(lanes(chip)))
    ]
    return PassJobs(queues, np.unique(np.concatenate(cutter.left_over)))


def _job_edges(work: Pass, lane_count: int) -> Iterator[list[int]]:
    """Each lane's words, in ranges whose tables fit if the holes are spread evenly.

    Lanes wait for each other's instructions, so all get the same ranges, but for the last.
    """
    words, steps = work.target.words, _steps(work)
    share = max(_MIN_SHARE_WORDS, ceildiv(words, lane_count))
    share = next(round_up(share, step) for step in steps if -share % step <= share // 32)
    most = share
    if work.painting:
        canvas, segments = work.painting
        table_words = canvas.box_words.size + 2 * _SEGMENT_WORDS * len(segments.starts)
        room = _TABLE_WORDS - canvas.fill_words.size
        most = max(_MIN_JOB_WORDS, words * room * 15 // 16 // table_words)
    length = share if most >= share else next(most - most % step for step in steps if step <= most)
    for first in range(0, words, share):
        end = min(first + share, words)
        yield [*range(first, end, length), end]


def _steps(work: Pass) -> list[int]:
    """Lengths in words, best first. A job cut at a multiple of one needs fewer transfers."""
    steps = {1, SIZES.out_words}
    for stream in (work.rows.stream, work.target):
        count = 1
        for times, _ in stream.walks[0].loops if len(stream.walks) == 1 else ():
            count *= times
            steps.add(math.lcm(ceildiv(work.out_bytes, count), WORD_BYTES) // WORD_BYTES)
    return sorted(steps, reverse=True)


class _Cutter:
    def __init__(self, work: Pass, source: int, target: int) -> None:
        self._work, self._source, self._target = work, source, target
        self.left_over: list[Indices] = []

    def jobs(self, first_word: int, end_word: int) -> Iterator[Job]:
        """One job for these words if a core can hold and finish it, or else those of each half."""
        start, stop = first_word * WORD_BYTES, min(end_word * WORD_BYTES, self._work.out_bytes)
        table = self._table(start, stop)
        small = end_word - first_word <= _MIN_JOB_WORDS
        if table and (small or not len(table.left_over)):
            job = self._job(start, stop, table)
            brief = len(job.reads) + len(job.writes) <= _MAX_JOB_TRANSFERS
            if brief and (small or job.cycles <= RUN_CYCLE_BUDGET):
                self.left_over.append(table.left_over)
                yield job._replace(cycles=min(job.cycles, RUN_CYCLE_BUDGET))
                return
        middle = (first_word + end_word) // 2
        yield from self.jobs(first_word, middle)
        yield from self.jobs(middle, end_word)

    def _table(self, start: int, stop: int) -> _Table | None:
        """None if the segments would crowd out the boxes."""
        if self._work.painting is None:
            return _Table()
        canvas, everything = self._work.painting
        low, high = self._work.tiles.painted_for(start, stop)
        segments = everything.between(low, high)
        segment_words = canvas.segment_words(segments).ravel()
        if segment_words.size > _TABLE_WORDS // 2:
            return None
        taken = canvas.fill_words.size + segment_words.size + len(_LAST_SEGMENT + _LAST_BOX)
        room = (_TABLE_WORDS - taken) // canvas.box_words.shape[1]
        met = canvas.boxes_met(segments)
        boxes = canvas.box_words.take(met[:room], axis=0)
        cycles = canvas.drawing_cycles(segments, met[:room])
        cycles += canvas.rows_in(high - low) * _CYCLES_PER_PIECE
        return _Table(canvas.fill_words, segment_words, boxes.ravel(), met[room:], cycles)

    def _job(self, start: int, stop: int, table: _Table) -> Job:
        rows, target, _, painting, tiles = self._work
        first_tile, end_tile = tiles.around(start, stop)
        low, high = first_tile.in_offset, end_tile.in_offset
        first_word = rows.position_of(low) // WORD_BYTES
        end_word = rows.position_of(high - 1) // WORD_BYTES + 1

        def inputs_before(outputs: int) -> int:
            _, needed = tiles.around(start, min(start + outputs * OBJECT_BYTES, stop))
            last_word = rows.position_of(needed.in_offset - 1) // WORD_BYTES
            return (last_word - first_word) // SIZES.in_words + 1

        boxes_word = table.fill.size + table.segments.size + len(_LAST_SEGMENT)
        layout = table.fill.size, boxes_word, boxes_word + table.boxes.size + len(_LAST_BOX)
        figures = [start, stop, first_word * WORD_BYTES, *first_tile]
        figures += [*(word * WORD_BYTES for word in layout), *rows.header, *tiles]
        # With no segment, a core never looks at the canvas.
        figures += painting[0].header if painting else ()
        figures += [0] * (JOB_BYTES // WORD_BYTES - len(figures))
        header = figures, table.fill, table.segments, _LAST_SEGMENT, table.boxes, _LAST_BOX

        written = target.between(start // WORD_BYTES, ceildiv(stop, WORD_BYTES))
        pieces = (high - low) // min(rows.row_bytes, tiles.plane_bytes or OBJECT_BYTES) + 1
        words = end_word - first_word + (stop - start) // WORD_BYTES
        return Job(
            np.concatenate(header, dtype=np.uint32, casting="unsafe"),
            [(self._source, pattern) for pattern in rows.stream.between(first_word, end_word)],
            [(self._target, pattern) for pattern in written],
            cycles=table.cycles + words * _CYCLES_PER_WORD + pieces * _CYCLES_PER_PIECE,
            inputs_before=inputs_before,
        )
