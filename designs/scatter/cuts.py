"""Cuts the stream of table words into jobs for the lanes, and the jobs into windows.

A cut falls between any two words. That is also how a row that is wider than a core, or that takes
many updates, is shared out.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_ops.designs.lanes import lanes
from npu_ops.designs.scatter.destinations import Numbers, running_totals
from npu_ops.designs.scatter.headers import header_bytes
from npu_ops.designs.scatter.spans import Visit
from npu_ops.designs.scatter.spec import HELD_BYTES, OBJECT_BYTES
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, VECTOR_BYTES, Chip
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up, words_for

# An upper estimate for a word that comes in and goes out, at a lane's share of DRAM.
WORD_CYCLES = 5
# A lane idles between transfers. Issuing a job's first ones is time that the lanes do not share.
_TRANSFER_CYCLES, _LANE_START_CYCLES = 3000, 4500

# A job ends on a word, so it may take in four rows beyond its share, and all must fit one run.
_MOST_SHARE_CYCLES = RUN_CYCLE_BUDGET // 8
_LEAST_STRIP_BYTES = 2 * VECTOR_BYTES
# A job's transfers are all in one run, and its header must leave the core room for a window.
_MOST_SPANS, _MOST_WORDS, _MOST_COMMANDS = 512, 2**18, 2400
_LEAST_WINDOW_WORDS = 2048
# A window may start in the object that ends the one before, whose first object has yet to leave.
_SPARE_BYTES = 2 * OBJECT_BYTES


class Cuts(NamedTuple):
    words: Numbers  # window i is `words[i]` to `words[i + 1]` of the stream
    windows: list[int]  # job j is `windows[j]` to `windows[j + 1]`


def most_updates_per_row(row_bytes: int, vector_cycles: int) -> int:
    """How many updates a core can apply to the narrowest strip of a row in its share of a run."""
    vectors = ceildiv(min(row_bytes, _LEAST_STRIP_BYTES), VECTOR_BYTES)
    return _MOST_SHARE_CYCLES // (vectors * vector_cycles)


class Cutter:
    def __init__(self, visit: Visit, row_bytes: int, commands: Numbers, cycles: Numbers) -> None:
        """`commands` and `cycles` are what each destination needs if no cut falls in it."""
        self._spans, self._offsets = visit.spans, visit.offsets
        self._ends = visit.offsets + row_bytes
        self._commands = running_totals(commands)
        self._commands_per_cut = 1 + max(1, int(commands.max()))
        # The work up to any byte of the stream is linear between the edges of the rows.
        self._edges = np.zeros(2 * len(self._ends) + 2)
        self._edges[1:-1:2], self._edges[2:-1:2] = self._offsets, self._ends
        self._edges[-1] = self._spans.words * WORD_BYTES
        self._cycles = self._edges * (WORD_CYCLES / WORD_BYTES)
        self._cycles += running_totals(cycles).repeat(2)

    def cuts(self, chip: Chip, *, windowed: bool) -> Cuts:
        share = self._cycles[-1] / self._job_count(chip)
        words, windows = [0], [0]
        while (first := words[-1]) < self._spans.words:
            end = min(self._share_end(first, share), self._limit(first))
            words += self._window_ends(first, end) if windowed else [end]
            windows.append(len(words) - 1)
        return Cuts(np.array(words), windows)

    def _job_count(self, chip: Chip) -> int:
        """The same number for each lane, with room for jobs to grow to the end of a row or span."""
        cycles = int(self._cycles[-1]) // 2 + self._spans.uneven_count * _TRANSFER_CYCLES
        # The count that makes `cycles / lanes + lanes * start` least.
        lane_count = max(1, min(len(lanes(chip)), math.isqrt(cycles // _LANE_START_CYCLES)))
        least = max(
            self._cycles[-1] / _MOST_SHARE_CYCLES,
            len(self._spans) / _MOST_SPANS,
            self._spans.words / _MOST_WORDS,
            self._commands[-1] / _MOST_COMMANDS,
        )
        return round_up(math.ceil(1.25 * least), lane_count)

    def _share_end(self, first: int, share: float) -> int:
        """Where a job has had its share: at the end of a span if one is near, or else of a row."""
        goal = self._cycles_before(first) + share
        # A hair less, lest rounding take an exact share into the next row.
        byte = math.ceil(np.interp(goal, self._cycles, self._edges) - 1e-3)
        word = max(words_for(byte), first + 1)
        span_end = self._spans.bounds[self._spans.holding(word - 1) + 1]
        if self._cycles_before(span_end) <= goal + share / 8:
            return span_end
        row = self._first_row(word)
        if row == len(self._ends) or self._offsets[row] >= word * WORD_BYTES:
            return word
        row_end = words_for(int(self._ends[row]))
        if self._cycles_before(row_end) <= goal + share / 8:
            return row_end
        strip = max(first, int(self._offsets[row]) // WORD_BYTES)
        return min(strip + round_up(word - strip, _LEAST_STRIP_BYTES // WORD_BYTES), row_end)

    def _limit(self, first: int) -> int:
        bounds = self._spans.bounds
        end = bounds[min(self._spans.holding(first) + _MOST_SPANS, len(self._spans))]
        most = self._commands[self._first_row(first)] + _MOST_COMMANDS
        if most < self._commands[-1]:
            end = min(end, int(self._offsets[self._commands.searchsorted(most) - 1]) // WORD_BYTES)
        return min(end, first + _MOST_WORDS)

    def _window_ends(self, first: int, end: int) -> Iterator[int]:
        """A cut inside a span costs a transfer, so windows hold whole spans where they can."""
        rows = self._first_row(first), self._offsets.searchsorted(end * WORD_BYTES)
        commands = int(self._commands[rows[1]] - self._commands[rows[0]])
        commands += ceildiv(end - first, _LEAST_WINDOW_WORDS) * self._commands_per_cut
        listed_bytes = header_bytes(ceildiv((end - first) * WORD_BYTES, OBJECT_BYTES), commands)
        window_words = (HELD_BYTES - listed_bytes - _SPARE_BYTES) // WORD_BYTES
        while (full := first + window_words) < end:
            span_first = self._spans.bounds[self._spans.holding(full)]
            first = span_first if span_first > first + window_words // 2 else full
            yield first
        yield end

    def _cycles_before(self, word: int) -> float:
        return float(np.interp(word * WORD_BYTES, self._edges, self._cycles))

    def _first_row(self, word: int) -> int:
        """The first destination that has a byte in that word of the stream, or after it."""
        return int(self._ends.searchsorted(word * WORD_BYTES, "right"))
