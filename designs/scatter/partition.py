"""Partition the table's words into jobs for the lanes, and jobs into windows that fit a core.

A cut falls between any two words. That is also how a row that is wider than a core, or that takes
many updates, is shared out.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_ops.designs.index_arrays import Flags, Indices, running_totals
from npu_ops.designs.lanes import lanes
from npu_ops.designs.scatter.headers import MEMORY_BYTES, OBJECT_BYTES, header_bytes
from npu_ops.designs.scatter.table_words import TableWords
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, VECTOR_BYTES, Chip
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up, words_for

# An upper estimate for a word that comes in and goes out, while all lanes use DRAM.
WORD_CYCLES = 5
# A lane idles for so long between transfers, and starting it holds up the others for so long.
_TRANSFER_CYCLES, _LANE_START_CYCLES = 3000, 4500

# A job ends on a word, so it may take in four rows more than planned, and all must fit a dispatch.
_MOST_JOB_CYCLES = RUN_CYCLE_BUDGET // 8
_LEAST_STRIP_BYTES = 2 * VECTOR_BYTES
# A job's transfers are all in one dispatch, and its header must leave the core room for a window.
_MOST_RUNS, _MOST_WORDS, _MOST_COMMANDS = 512, 2**18, 2400
_LEAST_WINDOW_WORDS = 2048
# One loads the next window, and one goes on with the row that was cut.
_COMMANDS_PER_CUT = 2
# A window may start in the object that ends the one before, whose first object has yet to leave.
_SPARE_BYTES = 2 * OBJECT_BYTES


class Partition(NamedTuple):
    words: Indices  # window i is `words[i]` to `words[i + 1]` of the gather list
    windows: list[int]  # job j is `windows[j]` to `windows[j + 1]`


def most_updates_per_row(row_bytes: int, vector_cycles: int) -> int:
    """How many updates a core can apply to the narrowest strip of a row in one job."""
    vectors = ceildiv(min(row_bytes, _LEAST_STRIP_BYTES), VECTOR_BYTES)
    return _MOST_JOB_CYCLES // (vectors * vector_cycles)


class Partitioner:
    def __init__(self, table: TableWords, row_bytes: int, commands: Flags, cycles: Indices) -> None:
        """For each destination, whether it starts a command, and its cycles if it is not cut."""
        self._gather, self._positions = table.gather, table.positions
        self._ends = table.positions + row_bytes
        self._commands = running_totals(commands.astype(np.int64))
        # The work up to any position is linear between the edges of the rows.
        self._edges = np.zeros(2 * len(self._ends) + 2)
        self._edges[1:-1:2], self._edges[2:-1:2] = self._positions, self._ends
        self._edges[-1] = self._gather.words * WORD_BYTES
        self._cycles = self._edges * (WORD_CYCLES / WORD_BYTES)
        self._cycles += running_totals(cycles).repeat(2)

    def partition(self, chip: Chip, *, windowed: bool) -> Partition:
        job_cycles = self._cycles[-1] / self._job_count(chip)
        words, windows = [0], [0]
        while (first := words[-1]) < self._gather.words:
            end = min(self._job_end(first, job_cycles), self._limit(first))
            words += self._window_ends(first, end) if windowed else [end]
            windows.append(len(words) - 1)
        return Partition(np.array(words), windows)

    def _job_count(self, chip: Chip) -> int:
        """The same number for each lane, with room for jobs to grow to the end of a row or run."""
        cycles = int(self._cycles[-1]) // 2 + self._gather.transfers * _TRANSFER_CYCLES
        # The count that makes `cycles / lanes + lanes * start` least.
        lane_count = max(1, min(len(lanes(chip)), math.isqrt(cycles // _LANE_START_CYCLES)))
        least = max(
            self._cycles[-1] / _MOST_JOB_CYCLES,
            len(self._gather) / _MOST_RUNS,
            self._gather.words / _MOST_WORDS,
            self._commands[-1] / _MOST_COMMANDS,
        )
        return round_up(math.ceil(1.25 * least), lane_count)

    def _job_end(self, first: int, job_cycles: float) -> int:
        """Where a job has that much work: at the end of a run if one is near, or else of a row."""
        goal = self._cycles_before(first) + job_cycles
        # A hair less, lest rounding take an exact fit into the next row.
        byte = math.ceil(np.interp(goal, self._cycles, self._edges) - 1e-3)
        word = max(words_for(byte), first + 1)
        run_end = self._gather.bounds[self._gather.run_at(word - 1) + 1]
        if self._cycles_before(run_end) <= goal + job_cycles / 8:
            return run_end
        row = self._first_row(word)
        if row == len(self._ends) or self._positions[row] >= word * WORD_BYTES:
            return word
        row_end = words_for(int(self._ends[row]))
        if self._cycles_before(row_end) <= goal + job_cycles / 8:
            return row_end
        strip = max(first, int(self._positions[row]) // WORD_BYTES)
        return min(strip + round_up(word - strip, _LEAST_STRIP_BYTES // WORD_BYTES), row_end)

    def _limit(self, first: int) -> int:
        bounds = self._gather.bounds
        end = bounds[min(self._gather.run_at(first) + _MOST_RUNS, len(self._gather))]
        most = self._commands[self._first_row(first)] + _MOST_COMMANDS
        if most < self._commands[-1]:
            end = min(
                end, int(self._positions[self._commands.searchsorted(most) - 1]) // WORD_BYTES
            )
        return min(end, first + _MOST_WORDS)

    def _window_ends(self, first: int, end: int) -> Iterator[int]:
        """A cut inside a run costs a transfer, so windows hold whole runs where they can."""
        rows = self._first_row(first), self._positions.searchsorted(end * WORD_BYTES)
        commands = int(self._commands[rows[1]] - self._commands[rows[0]])
        commands += ceildiv(end - first, _LEAST_WINDOW_WORDS) * _COMMANDS_PER_CUT
        listed_bytes = header_bytes(ceildiv((end - first) * WORD_BYTES, OBJECT_BYTES), commands)
        window_words = (MEMORY_BYTES - listed_bytes - _SPARE_BYTES) // WORD_BYTES
        while (full := first + window_words) < end:
            run_first = self._gather.bounds[self._gather.run_at(full)]
            first = run_first if run_first > first + window_words // 2 else full
            yield first
        yield end

    def _cycles_before(self, word: int) -> float:
        return float(np.interp(word * WORD_BYTES, self._edges, self._cycles))

    def _first_row(self, word: int) -> int:
        """The first destination that has a byte in the word at that position, or after it."""
        return int(self._ends.searchsorted(word * WORD_BYTES, "right"))
