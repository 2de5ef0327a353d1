"""The lanes' jobs. A job reads a window of old values, then its updates, then the next window."""

from itertools import pairwise

import numpy as np

from npu_ops.designs.lane_jobs import Job
from npu_ops.designs.scatter.cuts import WORD_CYCLES, Cutter
from npu_ops.designs.scatter.destinations import Flags, Numbers, ranges, running_totals, steps
from npu_ops.designs.scatter.headers import Commands, passing_header, reducing_header
from npu_ops.designs.scatter.reductions import Operation, Reduction, vector_cycles
from npu_ops.designs.scatter.spans import Visit
from npu_ops.designs.scatter.spec import OBJECT_BYTES, SIZES, TABLE, Scatter
from npu_ops.designs.scatter.updates import Feed, Staging, Targets, feed_in_place, gathered_feed
from npu_ops.hardware.chips import VECTOR_BYTES, Chip
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv

# An upper estimate, beside the work on its vectors.
_COMMAND_CYCLES = 250
# Each update of a row that is not whole words needs a command of its own to be read where it lies.
_LEAST_UNGATHERED_BYTES, _MOST_UNGATHERED_REPEATS = 1024, 8


def scatter_jobs(
    scatter: Scatter, visit: Visit, old_buffer: int, staging: Staging, chip: Chip
) -> list[Job]:
    row_bytes, reduction = scatter.table.row_bytes, scatter.reduction
    counts, sources = visit.destinations.counts, visit.destinations.sources
    per_vector = vector_cycles(scatter.reduction_name, scatter.table.dtype)
    odd_rows = row_bytes % WORD_BYTES != 0
    # Where updates replace every word, they only pass through, and the old values are not read.
    passing = (
        reduction.operation is Operation.REPLACE
        and not odd_rows
        and len(counts) * row_bytes == visit.spans.words * WORD_BYTES
    )
    one_by_one = (
        odd_rows
        and row_bytes >= _LEAST_UNGATHERED_BYTES
        and counts.max() <= _MOST_UNGATHERED_REPEATS
    )

    joins = _joins_previous(visit, counts, row_bytes) | passing
    row_commands = np.where(joins, 0, counts if one_by_one else 1)
    row_cycles = np.where(
        joins,
        ceildiv(row_bytes * per_vector, VECTOR_BYTES),
        _COMMAND_CYCLES + counts * (ceildiv(row_bytes, VECTOR_BYTES) * per_vector),
    )
    cuts = Cutter(visit, row_bytes, row_commands, row_cycles).cuts(chip, windowed=not passing)
    targets, rows = _targets(visit, row_bytes, cuts.words * WORD_BYTES, one_by_one=bool(one_by_one))
    feed = feed_in_place(targets, sources, row_bytes, cuts.windows)
    feed = feed or gathered_feed(targets, sources, staging)

    table_words, feed_words = cuts.words.tolist(), feed.words.tolist()
    listing = None if passing else _Listing(targets, joins[rows], cuts.words, feed, per_vector)
    jobs = []
    for first, end in pairwise(cuts.windows):
        reads = []
        for window in range(first, end):
            if listing:
                reads += visit.spans.accesses(old_buffer, *table_words[window : window + 2])
            reads += feed.spans.accesses(feed.buffer, *feed_words[window : window + 2])
        writes = visit.spans.accesses(TABLE, table_words[first], table_words[end])
        words = table_words[end] - table_words[first]
        header = passing_header(reduction, ceildiv(words, SIZES.out_words))
        job = Job(header, reads, writes, words * WORD_CYCLES, lambda outputs: outputs)
        jobs.append(listing.reducing(job, reduction, first, end) if listing else job)
    return jobs


def _joins_previous(visit: Visit, counts: Numbers, row_bytes: int) -> Flags:
    """Which rows can share the command of the row before them."""
    once = counts == 1
    joins = once[1:] & once[:-1] & (steps(visit.offsets) == row_bytes)
    if row_bytes % WORD_BYTES:
        joins &= steps(visit.destinations.sources[visit.destinations.bounds[:-1]]) == 1
    return np.concatenate(([False], joins))


def _targets(
    visit: Visit, row_bytes: int, cut_bytes: Numbers, *, one_by_one: bool
) -> tuple[Targets, Numbers]:
    """The targets, and the destination of each."""
    offsets, update_bounds = visit.offsets, visit.destinations.bounds
    destinations = np.arange(len(offsets))
    if one_by_one:
        destinations = destinations.repeat(steps(update_bounds))
        offsets, update_bounds = offsets[destinations], np.arange(len(destinations) + 1)
    firsts = offsets.searchsorted(cut_bytes[:-1] - row_bytes, "right")
    per_window = offsets.searchsorted(cut_bytes[1:]) - firsts
    picked = ranges(firsts, per_window)
    offsets = offsets[picked]
    first_bytes = np.maximum(offsets, cut_bytes[:-1].repeat(per_window))
    lengths = np.minimum(offsets + row_bytes, cut_bytes[1:].repeat(per_window)) - first_bytes
    updates = update_bounds[picked], steps(update_bounds)[picked]
    bounds = running_totals(per_window)
    targets = Targets(first_bytes, lengths, first_bytes - offsets, *updates, bounds)
    return targets, destinations[picked]


class _Listing:
    """The commands of all windows: for each, one to load it, and then those of its targets."""

    def __init__(
        self, targets: Targets, joins: Flags, cut_words: Numbers, feed: Feed, per_vector: int
    ) -> None:
        starts = np.append(~joins, True)
        starts[targets.bounds] = True
        leaders = starts[:-1].nonzero()[0]
        leaders_before = leaders.searchsorted(targets.bounds)
        self._bounds = leaders_before + np.arange(len(leaders_before))
        self._cut_bytes = cut_bytes = cut_words * WORD_BYTES
        self._per_vector = per_vector
        is_target = np.ones(self._bounds[-1], bool)
        is_target[self._bounds[:-1]] = False

        def merged(of_loads: Numbers | int, of_targets: Numbers) -> Numbers:
            numbers = np.empty(len(is_target), np.int64)
            numbers[self._bounds[:-1]], numbers[is_target] = of_loads, of_targets
            return numbers

        lengths = merged(steps(cut_bytes), np.add.reduceat(targets.lengths, leaders))
        repeats = merged(0, targets.counts[leaders])
        # Where each command's bytes start in the input, were all the jobs one.
        loads = cut_bytes + feed.words * WORD_BYTES
        updates = feed.first_bytes[leaders] + cut_bytes[1:].repeat(steps(leaders_before))
        self._inputs = np.append(merged(loads[:-1], updates), loads[-1])
        skips = steps(self._inputs) - lengths * np.maximum(repeats, 1)
        first_bytes = merged(cut_bytes[:-1], targets.first_bytes[leaders])
        self._commands = Commands(first_bytes, lengths, repeats, skips)

    def reducing(self, job: Job, reduction: Reduction, first_window: int, end_window: int) -> Job:
        """The job, with the commands of those windows."""
        first, end = self._bounds[first_window], self._bounds[end_window]
        commands = Commands(*(numbers[first:end] for numbers in self._commands))
        first_bytes, lengths, repeats, skips = commands

        # An object leaves once the last command that starts before its end has got that far.
        end_byte = self._cut_bytes[end_window]
        object_ends = np.arange(first_bytes[0], end_byte, OBJECT_BYTES) + OBJECT_BYTES
        last = first_bytes.searchsorted(object_ends) - 1
        beyond = np.maximum(first_bytes[last] + lengths[last] - object_ends, 0)
        needed = self._inputs[first + 1 + last] - skips[last] - beyond - self._inputs[first]
        inputs_before = (needed + (OBJECT_BYTES - 1)) // OBJECT_BYTES

        vectors = int(((lengths + (VECTOR_BYTES - 1)) // VECTOR_BYTES) @ repeats)
        return job._replace(
            header=reducing_header(reduction, inputs_before, commands),
            cycles=job.cycles + len(lengths) * _COMMAND_CYCLES + vectors * self._per_vector,
            inputs_before=[0, *inputs_before.tolist()].__getitem__,
        )
