"""From jobs to schedules. A job is some rounds, in each of which every core makes one tile."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.designs.gemm.design import ports
from npu_ops.designs.gemm.headers import Header
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CHUNK_BYTES,
    SLICES_PER_CHUNK,
    SQUARE_ROWS,
    Kernel,
)
from npu_ops.designs.sequencer import Sequencer
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, RUN_TRANSFER_BUDGET
from npu_ops.hardware.dma import Loop, Pattern, linear, progressions, strided
from npu_ops.hardware.schedule import CONTROL, Port, Schedule, Transfer
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv

Offsets = NDArray[np.int64]  # one for each round

# Estimates are of the likely time, and the time-out needs a bound.
ROUND_CYCLE_BUDGET = RUN_CYCLE_BUDGET // 2


class Part(NamedTuple):
    """Words that are moved in every round."""

    buffer: int
    offsets: Offsets
    run_words: int
    loops: tuple[Loop, ...] = ()


class Steps(NamedTuple):
    """Equal amounts that a core takes from a stream, one after another."""

    repeats: int
    words: int
    ticks: int = 1  # from each to the next; a core's steps take one tick each


class Flow(NamedTuple):
    """What one port moves in a round, and for a fill, when the cores need it."""

    parts: Sequence[Part] = ()
    steps: Sequence[Steps] = ()

    def then(self, other: "Flow") -> "Flow":
        return Flow([*self.parts, *other.parts], [*self.steps, *other.steps])


class Column(NamedTuple):
    header: Header
    feed: Flow = Flow()
    results: Sequence[Flow] = ()  # of each chain that has any


class Job(NamedTuple):
    rounds: range  # which of the parts' offsets it uses
    columns: Sequence[Column]
    rows: Sequence[Flow]
    round_cycles: int

    def round_transfers(self) -> int:
        flows = [*self.rows, *(flow for _, feed, out in self.columns for flow in (feed, *out))]
        return sum(len(_patterns(p.run_words, p.loops)) for flow in flows for p in flow.parts)

    @property
    def cores(self) -> int:
        return sum(column.header.busy_cores for column in self.columns)


def schedules(kernel: Kernel, jobs: Iterable[Job], epilogue: list[int]) -> tuple[Schedule, ...]:
    return tuple(_schedule(kernel, run, epilogue) for run in _runs(jobs))


def _runs(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Share the rounds out, so that no run passes the time-out or outgrows its instructions."""
    run: list[Job] = []
    used = 0.0
    for job in jobs:
        overhead = 4 * len(job.columns) / RUN_TRANSFER_BUDGET
        round_share = max(
            job.round_cycles / ROUND_CYCLE_BUDGET, job.round_transfers() / RUN_TRANSFER_BUDGET
        )
        at_once = max(1, int(1 / round_share))
        for first in range(0, len(job.rounds), at_once):
            piece = job._replace(rounds=job.rounds[first : first + at_once])
            share = overhead + len(piece.rounds) * round_share
            # Sums do not outlast a run, as the device may be suspended between two.
            if run and used + share > 1 and job.columns[0].header.begins:
                yield run
                run, used = [], 0.0
            run.append(piece)
            used += share
    yield run


def _schedule(kernel: Kernel, jobs: Sequence[Job], epilogue: list[int]) -> Schedule:
    # Headers lie back to back, and each one's object reads on into what follows. Padding, which
    # cores ignore, is read from the same words.
    headers: list[int] = []
    header_starts: list[list[int]] = [[] for _ in jobs]
    for job, starts in zip(jobs, header_starts, strict=True):
        for column in job.columns:
            starts.append(len(headers))
            headers += column.header.words(len(job.rounds)) + epilogue
    parameters = np.zeros(len(headers) + _header_pattern(kernel).end, np.uint32)
    parameters[: len(headers)] = np.array(headers, np.int64)

    sequencer = Sequencer()
    last_tasks: dict[Port, int] = {}
    for job, starts in zip(jobs, header_starts, strict=True):
        for port, start in zip(ports(kernel).columns, starts, strict=True):
            sequencer.start(Transfer(port, CONTROL, _header_pattern(kernel)._replace(offset=start)))
        for _, transfer in sorted(_timed(kernel, job, len(parameters)), key=itemgetter(0)):
            last_tasks[transfer.port] = sequencer.start(transfer)
    # Fills end first, so these waits pass while the cores are still at work.
    for port, task in last_tasks.items():
        if port.fills:
            sequencer.wait(task)
    scratch_words = kernel.chip.cores // kernel.chain_cores * kernel.batch_bytes // WORD_BYTES
    cycles = sum(len(job.rounds) * job.round_cycles for job in jobs)
    upper_cycles = cycles * RUN_CYCLE_BUDGET // ROUND_CYCLE_BUDGET
    return sequencer.finish(parameters, scratch_words, max(job.cores for job in jobs), upper_cycles)


def _header_pattern(kernel: Kernel) -> Pattern:
    if not kernel.square:
        return linear(0, kernel.feed_bytes[0] // WORD_BYTES)
    # These overlapping lines reach the cores in order, once the mem tile has cut them into blocks.
    piece_words = BLOCK_SIDE * kernel.dtype.itemsize // WORD_BYTES
    (pattern,) = _patterns(CHUNK_BYTES // WORD_BYTES, ((SQUARE_ROWS, piece_words),))
    return pattern


def _timed(
    kernel: Kernel, job: Job, scratch_word: int
) -> Iterator[tuple[tuple[int, int, int], Transfer]]:
    """Each transfer, with the moment at which the cores first need the object that it starts in.

    A moment is a round, a tick, and the order in which a core serves its FIFOs. Started in that
    order, no transfer waits in a full queue for one that needs a later transfer to finish.
    """
    shims = ports(kernel)
    feeds = [column.feed for column in job.columns]
    for order, (fed, flows) in enumerate([(shims.columns, feeds), (shims.rows, job.rows)]):
        object_words = kernel.feed_bytes[order] // WORD_BYTES
        object_words *= SLICES_PER_CHUNK if kernel.square else 1
        for port, flow in zip(fed, flows, strict=True):
            round_words = sum(steps.repeats * steps.words for steps in flow.steps)
            for word, transfer in _transfers(port, flow, job.rounds, object_words, 0):
                round_, within = divmod(word - word % object_words, round_words)
                yield (round_, _tick(flow.steps, within), order), transfer

    object_words, last_tick = kernel.batch_bytes // WORD_BYTES, 2**62
    drains = (
        drain
        for drained, column in zip(shims.results, job.columns, strict=True)
        for drain in zip(drained, column.results, strict=False)
    )
    for port, flow in drains:
        chain = port.channel * kernel.chip.columns + port.column
        spare_word = scratch_word + chain * object_words
        round_words = sum(steps.words for steps in flow.steps)
        for word, transfer in _transfers(port, flow, job.rounds, object_words, spare_word):
            filled_in = ceildiv(word - word % object_words + object_words, round_words)
            yield (min(filled_in, len(job.rounds)) - 1, last_tick, 0), transfer


def _tick(steps: Sequence[Steps], word: int) -> int:
    tick = 0
    for repeats, words, ticks in steps:
        if word < repeats * words:
            return tick + word // words * ticks
        word -= repeats * words
        tick += repeats * ticks
    raise AssertionError("a flow's parts have more words than its steps")


def _transfers(
    port: Port, flow: Flow, rounds: range, object_words: int, spare_word: int
) -> Iterator[tuple[int, Transfer]]:
    """A port's transfers, padded to whole objects, each with the count of words before it."""
    word = 0
    for buffer, base, patterns in _accesses(flow.parts, rounds):
        for offset, sizes, strides in patterns:
            pattern = Pattern(base + offset, sizes, strides)
            yield word, Transfer(port, buffer, pattern)
            word += pattern.words
    if missing := -word % object_words:
        yield word, Transfer(port, CONTROL, linear(spare_word, missing))


def _accesses(parts: Sequence[Part], rounds: range) -> Iterator[tuple[int, int, list[Pattern]]]:
    offsets = [part.offsets[rounds.start : rounds.stop].tolist() for part in parts]
    if len(parts) == 1:
        # Nothing comes between one round's words and the next's, so they can share a transfer.
        ((buffer, _, run_words, loops),) = parts
        for first, progression in progressions(offsets[0]):
            yield buffer, first, _patterns(run_words, (progression, *loops))
        return
    patterns = [_patterns(part.run_words, part.loops) for part in parts]
    for bases in zip(*offsets, strict=True):
        for part, base, of_part in zip(parts, bases, patterns, strict=True):
            yield part.buffer, base, of_part


@lru_cache(maxsize=256)
def _patterns(run_words: int, loops: tuple[Loop, ...]) -> list[Pattern]:
    return strided(0, run_words, loops)
