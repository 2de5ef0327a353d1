"""Jobs for any rows and any repeats: each holds one window of the stream while its updates pass.

Windows are cut between words, wherever the rows lie. A row that crosses a cut is one target in each
window, which is also how rows wider than a core, and rows that take many updates, are shared out.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from npu_ops.designs.lane_jobs import Access, Job
from npu_ops.designs.scatter.destinations import Numbers, running_totals
from npu_ops.designs.scatter.spans import MOST_SPANS_PER_JOB, Visit
from npu_ops.designs.scatter.spec import (
    DATA,
    HELD_BYTES,
    OBJECT_WORDS,
    STAGING,
    TABLE,
    UPDATES,
    Scatter,
    lanes_worth_starting,
)
from npu_ops.designs.scatter.staging import Piece, Staging, spans_in_place
from npu_ops.designs.scatter.streamed import MOST_JOB_WORDS, passing_job
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, VECTOR_BYTES, Chip
from npu_ops.hardware.dma import linear
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up, words_for

_TARGET_BYTES = 8
# A window ends on a word, so it may take in three rows more than were picked for it.
_ROOM_BYTES = HELD_BYTES - WORD_BYTES * _TARGET_BYTES
# Those rows and the window's own share must fit one run together.
_MOST_SHARE_CYCLES = RUN_CYCLE_BUDGET // 8
_LEAST_STRIP_BYTES = 2 * VECTOR_BYTES
# Untouched words are cheaper to carry through a window than to give transfers, up to this many.
_LONG_GAP_WORDS = 4096
# Upper estimates. A word of the window comes in and goes out, at a lane's share of DRAM.
_TARGET_CYCLES, _WORD_CYCLES = 150, 5


def most_updates_per_row(scatter: Scatter) -> int:
    """How many updates a core can apply to the narrowest strip of a row in its share of a run."""
    return _MOST_SHARE_CYCLES // scatter.update_cycles(min(scatter.row_bytes, _LEAST_STRIP_BYTES))


class Windows:
    def __init__(self, scatter: Scatter, visit: Visit, staging: Staging, chip: Chip) -> None:
        self._scatter, self._staging = scatter, staging
        self._spans, self._destinations, self._offsets = visit
        self._old_buffer = TABLE if scatter.in_place else DATA
        self._counts = visit.destinations.counts
        self._ends = visit.offsets + scatter.row_bytes
        # What a window from the start of the stream would need, up to and with each row.
        numbers = np.arange(1, len(self._ends) + 1)
        self._held_bytes = self._ends + _TARGET_BYTES * numbers
        gaps = np.diff(self._ends, prepend=0) - scatter.row_bytes
        carried = np.where(gaps < _LONG_GAP_WORDS * WORD_BYTES, gaps, 0) + scatter.row_bytes
        self._cycles = running_totals(
            _TARGET_CYCLES
            + carried * _WORD_CYCLES // WORD_BYTES
            + self._counts * scatter.update_cycles(scatter.row_bytes)
        )
        window_cycles = int(self._cycles[-1])
        copy_cycles = 0 if scatter.in_place else self._spans.words * _WORD_CYCLES
        total = max(window_cycles, copy_cycles)
        # Windows end early, between rows, so an exact share would leave one more for some lane.
        share = ceildiv(total * 9 // 8, lanes_worth_starting(total // 2, chip))
        self._share_cycles = min(share, _MOST_SHARE_CYCLES)

    def jobs(self) -> Iterator[Job]:
        word = 0
        while (row := self._first_row(word)) < len(self._ends):
            row_word = int(self._offsets[row]) // WORD_BYTES
            if row_word - word >= (1 if self._scatter.in_place else _LONG_GAP_WORDS):
                yield from self._untouched(word, row_word)
                word = row_word
            end = self._window_end(word, row)
            yield self._window_job(word, end, row)
            word = end
        yield from self._untouched(word, self._spans.words)

    def _first_row(self, word: int) -> int:
        """The first destination that has a byte in that word of the stream, or after it."""
        return int(self._ends.searchsorted(word * WORD_BYTES, "right"))

    def _untouched(self, first: int, end: int) -> Iterator[Job]:
        if self._scatter.in_place:
            return
        share = min(round_up(self._share_cycles // _WORD_CYCLES, OBJECT_WORDS), MOST_JOB_WORDS)
        for low, high in pairwise([*range(first, end, share), end]):
            reads = self._spans.accesses(DATA, low, high)
            yield passing_job(reads, self._spans.accesses(TABLE, low, high))

    def _window_end(self, word: int, row: int) -> int:
        held_before = word * WORD_BYTES + row * _TARGET_BYTES
        stop = min(
            int(self._held_bytes.searchsorted(held_before + _ROOM_BYTES, "right")),
            int(self._cycles.searchsorted(self._cycles[row] + self._share_cycles, "right")) - 1,
        )
        if stop > row:
            end_byte = int(self._ends[stop - 1])
        else:
            # Even this row alone is too wide or too much work, so take a strip of it.
            vector_cycles = int(self._counts[row]) * self._scatter.update_cycles(VECTOR_BYTES)
            vector_cycles += VECTOR_BYTES // WORD_BYTES * _WORD_CYCLES
            strip = max(self._share_cycles // vector_cycles * VECTOR_BYTES, _LEAST_STRIP_BYTES)
            end_byte = min(
                max(word * WORD_BYTES, int(self._offsets[row])) + strip,
                int(self._ends[row]),
                word * WORD_BYTES + _ROOM_BYTES - _TARGET_BYTES,
            )
        return min(words_for(end_byte), self._spans.job_limit(word))

    def _window_job(self, first: int, end: int, row: int) -> Job:
        first_byte, window_bytes = first * WORD_BYTES, (end - first) * WORD_BYTES
        stop = int(self._offsets.searchsorted(end * WORD_BYTES))
        offsets = self._offsets[row:stop] - first_byte
        lows = np.maximum(offsets, 0)
        lengths = np.minimum(offsets + self._scatter.row_bytes, window_bytes) - lows
        targets = np.column_stack((lows | lengths << 16, self._counts[row:stop]))
        pieces = self._pieces(row, lows - offsets, lengths)

        reads = self._spans.accesses(self._old_buffer, first, end)
        reads += self._staged(targets, pieces, end - first)
        inputs = ceildiv(sum(pattern.words for _, pattern in reads), OBJECT_WORDS)
        outputs = ceildiv(end - first, OBJECT_WORDS)
        header = (*self._scatter.reduction, outputs, inputs, window_bytes, len(targets))
        cycles = len(targets) * _TARGET_CYCLES + (end - first) * _WORD_CYCLES
        for sources, low, high in pieces:
            cycles += len(sources) * self._scatter.update_cycles(high - low)
        writes = self._spans.accesses(TABLE, first, end)
        return Job(header, reads, writes, cycles, lambda _: inputs)

    def _pieces(self, row: int, skipped: Numbers, lengths: Numbers) -> list[Piece]:
        """The updates of a window's rows. Only the first row and the last can be cut short."""
        whole, count = self._scatter.row_bytes, len(lengths)
        cuts = {0, int(lengths[0] < whole), count - int(lengths[-1] < whole), count}
        _, bounds, sources = self._destinations
        return [
            Piece(
                sources[bounds[row + low] : bounds[row + high]],
                int(skipped[low]),
                int(skipped[low] + lengths[low]),
            )
            for low, high in pairwise(sorted(cuts))
        ]

    def _staged(self, targets: Numbers, pieces: list[Piece], window_words: int) -> list[Access]:
        """The reads of a window's targets and updates."""
        staging, first = self._staging, self._staging.words
        staging.add_list(targets.astype(np.uint32).ravel())
        updates = spans_in_place(pieces, self._scatter.row_bytes)
        if updates and len(updates) <= MOST_SPANS_PER_JOB:
            listed = (STAGING, linear(first, targets.size))
            return [listed, *updates.accesses(UPDATES, 0, updates.words)]
        staging.add_updates(pieces)
        # Reading on to the end of the object saves a transfer of padding.
        words = round_up(window_words + staging.words - first, OBJECT_WORDS) - window_words
        return [(STAGING, linear(first, words))]
