"""Cuts a pass into jobs for the lanes. A job owns a range of the words that the pass writes."""

from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.designs.dropout.capacities import OBJECT_BYTES, SIZES, TABLE_BYTES
from npu_ops.designs.dropout.holes import Indices
from npu_ops.designs.dropout.passes import Pass
from npu_ops.designs.dropout.streams import ENDLESS
from npu_ops.designs.lane_jobs import Job, lane_schedules
from npu_ops.designs.lanes import lanes
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, Chip
from npu_ops.hardware.dma import linear
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

SOURCE, TARGET, TABLE = 1, 2, 3

_TABLE_WORDS = TABLE_BYTES // WORD_BYTES
_BOX_WORDS, _SEGMENT_WORDS = 4, 5
# A smaller job would take longer to issue than to run.
_MIN_JOB_WORDS = 2 * SIZES.out_words
# Keeps a job well inside one instruction stream.
_MAX_JOB_TRANSFERS = 2048
# Upper estimates, for the driver's time-out.
_CYCLES_PER_WORD = 8
_CYCLES_PER_PIECE = 500  # a row, or one plane of a tile


class Scheduled(NamedTuple):
    schedules: tuple[Schedule, ...]
    table: NDArray[np.uint32]  # every job's fill, segments and boxes
    left_over: Indices  # the numbers of the boxes that some job had no room for


class _Table(NamedTuple):
    fill: Indices
    segments: Indices
    boxes: Indices
    left_over: Indices
    cycles: int = 0


_NOTHING: Indices = np.zeros(0, np.int64)
# These end a table's segments and its boxes, so that a core need not count them.
_LAST_SEGMENT: Indices = np.array([ENDLESS], np.int64)
_LAST_BOX: Indices = np.full(_BOX_WORDS, ENDLESS, np.int64)
_UNPAINTED = _Table(_NOTHING, _LAST_SEGMENT, _NOTHING, _NOTHING)


def schedule_pass(chip: Chip, work: Pass) -> Scheduled:
    cutter = _Cutter(work)
    words = work.target.words
    queues: list[list[Job]] = [[] for _ in lanes(chip)]
    # Lanes wait for each other's instructions, so all should have as many jobs, and as long.
    share = _share_words(work, len(queues) * _jobs_per_lane(work, len(queues)))
    for first, queue in zip(range(0, words, share), cycle(queues), strict=False):
        queue += cutter.jobs(first, min(first + share, words))
    jobs = [queue for queue in queues if queue]
    table = np.concatenate(cutter.tables, dtype=np.uint32, casting="unsafe")
    left_over = np.unique(np.concatenate(cutter.left_over))
    return Scheduled(lane_schedules(chip, SIZES, jobs), table, left_over)


def _jobs_per_lane(work: Pass, lane_count: int) -> int:
    """Enough that their tables fit, if the holes are spread evenly."""
    if work.painting is None:
        return 1
    canvas, segments = work.painting
    words = canvas.boxes.size + 2 * _SEGMENT_WORDS * len(segments.starts)
    return ceildiv(words, lane_count * (_TABLE_WORDS - canvas.fill_words.size) * 7 // 8)


def _share_words(work: Pass, job_count: int) -> int:
    """Whole steps of the outermost loop that leaves the jobs about even: that saves transfers."""
    share = max(_MIN_JOB_WORDS, ceildiv(work.target.words, job_count))
    walk = work.target.walks[0]
    step = walk.words
    for count, _ in walk.loops:
        step //= count
        if -share % step <= share // 32:
            return round_up(share, step)
    return share


class _Cutter:
    def __init__(self, work: Pass) -> None:
        self._work = work
        self._table_words = 0
        self.tables: list[Indices] = []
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
                self.tables += [table.fill, table.segments, table.boxes]
                self.left_over.append(table.left_over)
                self._table_words += table.fill.size + table.segments.size + table.boxes.size
                yield job._replace(cycles=min(job.cycles, RUN_CYCLE_BUDGET))
                return
        middle = (first_word + end_word) // 2
        yield from self.jobs(first_word, middle)
        yield from self.jobs(middle, end_word)

    def _table(self, start: int, stop: int) -> _Table | None:
        """None if the segments would crowd out the boxes."""
        if self._work.painting is None:
            return _UNPAINTED
        canvas, everything = self._work.painting
        low, high = self._work.tiles.painted_for(start, stop)
        segments = everything.between(low, high)
        segment_words = np.append(canvas.segment_words(segments), _LAST_SEGMENT)
        if segment_words.size > _TABLE_WORDS // 2:
            return None
        room = (_TABLE_WORDS - canvas.fill_words.size - segment_words.size) // _BOX_WORDS - 1
        met = canvas.boxes_met(segments)
        boxes = canvas.boxes[met[:room]]
        cycles = canvas.drawing_cycles(segments, boxes)
        cycles += canvas.rows_in(high - low) * _CYCLES_PER_PIECE
        box_words = np.append(boxes, _LAST_BOX)
        return _Table(canvas.fill_words, segment_words, box_words, met[room:], cycles)

    def _job(self, start: int, stop: int, table: _Table) -> Job:
        rows, target, _, painting, tiles = self._work
        low, high = tiles.source_of(start, stop)
        first_word = rows.position_of(low) // WORD_BYTES
        end_word = rows.position_of(high - 1) // WORD_BYTES + 1
        boxes_word = table.fill.size + table.segments.size
        table_words = boxes_word + table.boxes.size

        def inputs_before(outputs: int) -> int:
            _, needed = tiles.source_of(start, min(start + outputs * OBJECT_BYTES, stop))
            last_word = rows.position_of(needed - 1) // WORD_BYTES
            return (table_words + last_word - first_word) // SIZES.in_words + 1

        offsets = (WORD_BYTES * n for n in (first_word, table.fill.size, boxes_word, table_words))
        # With no segment, a core never looks at the canvas.
        canvas_header = painting[0].header if painting else ()
        header = [start, stop, *offsets, *rows.header, *tiles, *canvas_header]
        reads = [(SOURCE, pattern) for pattern in rows.stream.between(first_word, end_word)]
        written = target.between(start // WORD_BYTES, ceildiv(stop, WORD_BYTES))
        pieces = (high - low) // min(rows.row_bytes, tiles.plane_bytes or OBJECT_BYTES) + 1
        words = end_word - first_word + (stop - start) // WORD_BYTES
        return Job(
            header,
            [(TABLE, linear(self._table_words, table_words)), *reads],
            [(TARGET, pattern) for pattern in written],
            cycles=table.cycles + words * _CYCLES_PER_WORD + pieces * _CYCLES_PER_PIECE,
            inputs_before=inputs_before,
        )
