"""From a scatter to its schedules. A job reads a window of old values, and then its updates."""

import heapq
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from npu_ops.designs.headers import words
from npu_ops.designs.index_arrays import Flags, Indices, steps
from npu_ops.designs.lane_jobs import Job, lane_schedules
from npu_ops.designs.lanes import lanes
from npu_ops.designs.scatter.destinations import Destinations
from npu_ops.designs.scatter.headers import OBJECT_BYTES, SIZES, Arithmetic, Header, with_commands
from npu_ops.designs.scatter.partition import WORD_CYCLES, Partitioner, most_updates_per_row
from npu_ops.designs.scatter.table_words import TableWords, addressed_words, all_words
from npu_ops.designs.scatter.updates import RowParts, Staging, UpdateWords, where_they_lie
from npu_ops.hardware.chips import VECTOR_BYTES, Chip
from npu_ops.hardware.formats import F16, FLOATS
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, fewest_in_whole_words
from npu_ops.hardware.views import View

# Upper estimates: for starting a command, and for one update of one vector, with DRAM's wait.
_COMMAND_CYCLES, _NATIVE_CYCLES, _EMULATED_CYCLES = 250, 50, 200
# Untouched words are cheaper to carry through a window than to give transfers, up to this many.
_DENSE_GAP_WORDS = 4096
# Planning this many rows at a time keeps its arrays in the CPU's cache.
_ROWS_AT_ONCE = 2**16


class Scatter(NamedTuple):
    """The views are packed, and named as the plan's transfers name them."""

    reduction: str
    destinations: Destinations
    old: View  # another than `table` only if the scatter is dense
    table: View  # a matrix of rows
    updates: View
    staging: View  # its size is known only once it has been planned
    dense: bool = False

    @property
    def row_bytes(self) -> int:
        return self.table.shape[1] * self.table.itemsize

    @property
    def header(self) -> Header:
        return Header.of(self.reduction, self.table.dtype)

    @property
    def vector_cycles(self) -> int:
        """The chips have no f16 and no exact f32 product, so those take many instructions."""
        emulated = {Arithmetic.MUL: FLOATS, Arithmetic.ADD: [F16]}.get(self.header.arithmetic, ())
        return _EMULATED_CYCLES if self.table.dtype in emulated else _NATIVE_CYCLES


def scatter_schedules(scatter: Scatter, chip: Chip) -> tuple[tuple[Schedule, ...], Staging]:
    staging, rounds = Staging(), []
    most_updates = most_updates_per_row(scatter.row_bytes, scatter.vector_cycles)
    for part in scatter.destinations.rounds(most_updates):
        jobs = (_jobs(scatter, table, staging, chip) for table in _table_words(scatter, part))
        rounds.append(_balanced(chain.from_iterable(jobs), len(lanes(chip))))
        scatter = scatter._replace(old=scatter.table)
    return lane_schedules(chip, SIZES, *rounds), staging


def _table_words(scatter: Scatter, part: Destinations) -> Iterator[TableWords]:
    """No two of them share a word."""
    row_bytes = scatter.row_bytes
    if not scatter.dense:
        yield addressed_words(part, row_bytes)
        return
    step = fewest_in_whole_words(row_bytes)
    edges = part.rows[_ROWS_AT_ONCE::_ROWS_AT_ONCE] // step * step
    for rows in pairwise([0, *edges.tolist(), scatter.table.shape[0]]):
        if scatter.old == scatter.table:
            yield addressed_words(part.between(*rows), row_bytes, _DENSE_GAP_WORDS)
        else:
            yield all_words(part.between(*rows), row_bytes, *rows)


def _balanced(jobs: Iterable[Job], lane_count: int) -> list[list[Job]]:
    """Each job, longest first, goes to the lane that has least to do."""
    queues: list[list[Job]] = [[] for _ in range(lane_count)]
    loads = [(0, lane) for lane in range(lane_count)]
    for job in sorted(jobs, key=lambda job: -job.cycles):
        cycles, lane = loads[0]
        queues[lane].append(job)
        heapq.heapreplace(loads, (cycles + job.cycles, lane))
    return [queue for queue in queues if queue]


def _jobs(scatter: Scatter, table: TableWords, staging: Staging, chip: Chip) -> Iterator[Job]:
    row_bytes, header, per_vector = scatter.row_bytes, scatter.header, scatter.vector_cycles
    counts, sources = table.destinations.counts, table.destinations.sources
    # Where updates replace every word, they only pass through, and the old values are not read.
    fills_words = len(counts) * row_bytes == table.gather.words * WORD_BYTES
    passes = header.arithmetic is Arithmetic.REPLACE and fills_words and not row_bytes % WORD_BYTES

    joins = _joins_previous(table, counts, row_bytes) | passes
    row_cycles = np.where(
        joins,
        ceildiv(row_bytes * per_vector, VECTOR_BYTES),
        _COMMAND_CYCLES + counts * (ceildiv(row_bytes, VECTOR_BYTES) * per_vector),
    )
    partitioner = Partitioner(table, row_bytes, ~joins, row_cycles)
    edges, job_windows = partitioner.partition(chip, windowed=not passes)
    parts = RowParts.of(table, row_bytes, edges * WORD_BYTES)
    found = where_they_lie(parts, sources, row_bytes, job_windows)
    source = scatter.updates if found else scatter.staging
    updates = found or staging.add(parts, sources)
    commands = None if passes else _Commands(parts, joins, edges * WORD_BYTES, updates)

    table_edges, update_edges = edges.tolist(), updates.words.tolist()
    # In place, a job of one window writes the very words that it has read.
    table_accesses = lru_cache(maxsize=1)(table.gather.accesses)
    for first, end in pairwise(job_windows):
        reads, loaded = [], table_edges[first]
        for window in range(first, end):
            start, stop = update_edges[window : window + 2]
            # Windows that have no updates are loaded in one transfer with the next.
            if commands and (start < stop or window == end - 1):
                reads += table_accesses(scatter.old.buffer, loaded, table_edges[window + 1])
                loaded = table_edges[window + 1]
            reads += updates.gather.accesses(source.buffer, start, stop)
        writes = table_accesses(scatter.table.buffer, table_edges[first], table_edges[end])
        count = table_edges[end] - table_edges[first]
        own, cycles = header._replace(outputs=ceildiv(count, SIZES.out_words)), count * WORD_CYCLES
        if not commands:
            yield Job(words(own), reads, writes, cycles, lambda outputs: outputs)
            continue
        listed, inputs_before = commands.of_windows(first, end, own.outputs)
        _, lengths, repeats, _ = listed
        vectors = int((lengths + (VECTOR_BYTES - 1)) // VECTOR_BYTES @ repeats)
        cycles += len(lengths) * _COMMAND_CYCLES + vectors * per_vector
        header_words = with_commands(own, inputs_before, listed)
        yield Job(header_words, reads, writes, cycles, inputs_before.tolist().__getitem__)


def _joins_previous(table: TableWords, counts: Indices, row_bytes: int) -> Flags:
    """Which rows can share the command of the row before them."""
    once = counts == 1
    joins = once[1:] & once[:-1] & (steps(table.positions) == row_bytes)
    if row_bytes % WORD_BYTES:
        joins &= steps(table.destinations.sources[table.destinations.bounds[:-1]]) == 1
    return np.concatenate(([False], joins))


class _Commands:
    """For each window, one command that loads it, and then those that update its row parts."""

    def __init__(self, parts: RowParts, joins: Flags, edges: Indices, updates: UpdateWords) -> None:
        starts = np.append(~joins[parts.destinations], True)
        starts[parts.bounds] = True
        leaders = starts[:-1].nonzero()[0]  # the first part of each command
        leaders_before = leaders.searchsorted(parts.bounds)
        self._bounds = leaders_before + np.arange(len(leaders_before))
        loads, is_update = self._bounds[:-1], np.ones(self._bounds[-1], bool)
        is_update[loads] = False
        self._commands = np.zeros((4, len(is_update)), np.int64)
        positions, lengths, counts, skips = self._commands
        positions[loads], positions[is_update] = edges[:-1], parts.positions[leaders]
        lengths[loads], lengths[is_update] = steps(edges), np.add.reduceat(parts.lengths, leaders)
        counts[is_update] = parts.counts[leaders]
        # Where each command's bytes start in the input, were all the jobs one.
        self._inputs = inputs = np.empty(len(is_update) + 1, np.int64)
        inputs[self._bounds] = edges + updates.words * WORD_BYTES
        inputs[:-1][is_update] = updates.positions[leaders] + edges[1:].repeat(
            steps(leaders_before)
        )
        skips[:] = steps(inputs) - lengths * np.maximum(counts, 1)

    def of_windows(self, first: int, end: int, outputs: int) -> tuple[Indices, Indices]:
        """Their commands, and how many input objects come before 0, 1, ... output objects."""
        first, end = self._bounds[first], self._bounds[end]
        positions, lengths, _, skips = commands = self._commands[:, first:end]
        # An object leaves once the last command that starts before its end has got that far.
        object_ends = positions[0] + OBJECT_BYTES * np.arange(1, outputs + 1)
        last = positions.searchsorted(object_ends) - 1
        beyond = np.maximum(positions[last] + lengths[last] - object_ends, 0)
        needed = self._inputs[first + 1 + last] - skips[last] - beyond - self._inputs[first]
        return commands, np.concatenate(([0], (needed + (OBJECT_BYTES - 1)) // OBJECT_BYTES))
