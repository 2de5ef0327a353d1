"""From rounds of work to schedules: their headers, and the padding that ends each stream.

In a round, each column of the array works on one tile. Within it, a `moment` counts the things that
the cores do one after another: read a header, take a chunk of A or of B, send the results.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import Stream
from npu_ops.designs.gemm.commands.lists import Commands
from npu_ops.designs.gemm.design import PAIRS, batch_bytes, ports
from npu_ops.designs.gemm.kernels import CORE_BYTES, CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.scheduling.header import Header, Padding
from npu_ops.designs.gemm.scheduling.neighbours import Neighbours
from npu_ops.designs.gemm.scheduling.ordering import Ordering
from npu_ops.designs.gemm.scheduling.queues import Place, Queue, Region, StreamPart
from npu_ops.hardware.chips import RUN_TRANSFER_BUDGET, VECTOR_BYTES
from npu_ops.hardware.schedule import TASK_FIELDS, Port, Schedule, table_of
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.budget import within_budget

__all__ = ["Header", "Round", "StreamPart", "Work", "schedules"]

# So many rounds of a long plan are queued first, to learn roughly how many transfers one takes.
_SAMPLE_ROUNDS = 64
_MARGIN = 1.1


class Work(NamedTuple):
    """A column's share of a round. Its first fill is a header."""

    fills: Sequence[StreamPart]
    drains: Sequence[Sequence[StreamPart]] = ((),) * PAIRS
    # So that tiles can share their parts: how much further on, in bytes, each buffer's lie.
    shifts: Sequence[int] = ()


class Round(NamedTuple):
    columns: Sequence[Work]  # the columns past these are idle
    rows: Sequence[Sequence[StreamPart]]
    moments: int
    cycles: float  # an upper estimate
    # Its results leave a few at a time, beside the next round's reads. All at once, they would
    # hold those up. A mem tile must have room for them.
    drains_in_turn: bool = False


_LONG_BATCHES = 16


def schedules(kernel: Kernel, rounds: Iterable[Round]) -> tuple[Schedule, ...]:
    whole, transfers = list(rounds), 0.0
    if len(whole) > 8 * _SAMPLE_ROUNDS:
        sample = whole[len(whole) // 2 :][:_SAMPLE_ROUNDS]
        transfers = len(_Run(kernel, sample[0].drains_in_turn).schedule(sample).tasks) / len(sample)
    return tuple(_within_budget(kernel, whole, _MARGIN * transfers))


def _within_budget(kernel: Kernel, rounds: Iterable[Round], transfers: float) -> Iterator[Schedule]:
    """A round's transfers are known only once they are queued, so a run may need cutting again."""
    for run in within_budget(rounds, lambda each: (each.cycles, transfers)):
        schedule = _Run(kernel, run[0].drains_in_turn).schedule(run)
        if len(run) == 1 or len(schedule.tasks) <= RUN_TRANSFER_BUDGET:
            yield schedule
        else:
            yield from _within_budget(kernel, run, _MARGIN * len(schedule.tasks) / len(run))


class _Stretch(NamedTuple):
    """Of a column's stream: a header or a region that starts an object, and what follows it."""

    moment: int
    header: Header | None
    regions: list[StreamPart]


class _Outline(NamedTuple):
    """Of a work's fills."""

    first: list[_Stretch]
    later: list[_Stretch]  # for a tile that shares the header of the one before it
    header: Header | None  # if it has only one
    once: list[Region]


class _LastHeader(NamedTuple):
    header: Header
    repeats: int
    place: Place


class _Run:
    def __init__(self, kernel: Kernel, in_turn: bool) -> None:
        self._queues: list[Queue] = []

        def queues(stream: Stream, of: Sequence[Port]) -> list[Queue]:
            batch, turns = batch_bytes(kernel, stream), in_turn and stream is Stream.RESULT
            numbered = enumerate(of, start=len(self._queues))
            self._queues += [Queue(number, port, batch, turns) for number, port in numbered]
            return self._queues[-len(of) :]

        self._kernel, shims = kernel, ports(kernel.chip)
        self._columns = queues(Stream.COLUMN, shims.columns)
        self._rows = queues(Stream.ROW, shims.rows)
        self._results = [queues(Stream.RESULT, pairs) for pairs in shims.results]
        self._parameters = bytearray()
        self._offsets: dict[bytes, int] = {}
        self._outlines: dict[int, _Outline] = {}  # by the identity of the fills
        self._cores = 0

    def schedule(self, rounds: Sequence[Round]) -> Schedule:
        end, works = self._add_rows(rounds)
        row_padding = tuple(-row.sent % row.batch for row in self._rows)
        for row in self._rows:
            row.pad(end, row.batch)
        for index, timed in enumerate(works):
            if timed:
                self._add_column(index, timed, end, row_padding)

        # Padding is read from whatever follows a header.
        longest_padding = 2 * max(queue.batch for queue in (*self._columns, *self._rows))
        parameters = np.frombuffer(self._parameters + bytes(longest_padding), "<u4")
        scratch, proofs = self._drain_padding(end, parameters.nbytes)
        ordering = Ordering(self._queues, proofs, rounds[0].moments)
        tasks = table_of([*chain.from_iterable(q.tasks for q in self._queues)], TASK_FIELDS)
        neighbours = Neighbours(ordering, tasks)
        return Schedule(
            tuple(queue.port for queue in self._queues),
            *ordering.in_order(tasks),
            parameters,
            scratch // WORD_BYTES,
            self._cores,
            int(sum(each.cycles for each in rounds)),
            drains_padding=True,
            shortened=neighbours if neighbours.pairs else None,
        )

    def _add_rows(self, rounds: Sequence[Round]) -> tuple[int, list[list[tuple[int, Work]]]]:
        """It returns the moment after the last round, and each column's work with its moments."""
        start = 0
        works: list[list[tuple[int, Work]]] = [[] for _ in self._columns]
        for each in rounds:
            sent = [row.sent for row in self._rows]
            for row, parts in zip(self._rows, each.rows, strict=False):
                row.extend(start, parts)
            for timed, work in zip(works, each.columns, strict=False):
                timed.append((start, work))
            if idle := works[len(each.columns) :]:
                skipped = tuple(row.sent - was for row, was in zip(self._rows, sent, strict=True))
                for timed in idle if any(skipped) else ():
                    timed.append((start, _idle(self._kernel, skipped)))
            start += each.moments
        return start, works

    def _add_column(
        self, index: int, timed: Sequence[tuple[int, Work]], end: int, row_padding: tuple[int, ...]
    ) -> None:
        column, results = self._columns[index], self._results[index]
        last, working, is_aligned = None, 0, False
        for alike in self._sharing_a_header(timed):
            for repeat, (start, (_, drains, shifts), outline) in enumerate(alike):
                for moment, header, regions in outline.later if repeat else outline.first:
                    if header:
                        last = self._add_header(column, start + moment, header, len(alike), last)
                        working, is_aligned = max(working, header.working), False
                    elif regions[0].starts_object:
                        column.pad(start + moment, self._kernel.column_bytes)
                        is_aligned = True
                    column.extend(start, regions, shifts)
                for queue, parts in zip(results, drains, strict=True):
                    queue.extend(start, parts, shifts)
        self._cores += working

        assert last
        if not last.header.can_pad:
            last, is_aligned = self._add_header(column, end, _empty(self._kernel), 1, last), False
        # The column's padding goes with its last header, unless that would misalign an object.
        size = -column.sent % column.batch
        late = size if is_aligned and size % self._kernel.column_bytes else 0
        # A long stream is worth one more transfer, as cores copy it faster in whole vectors.
        late = late or size % VECTOR_BYTES * (column.sent > _LONG_BATCHES * column.batch)
        column.lengthen(last.place, size - late)
        column.pad(end, column.batch)
        result_padding = tuple(-queue.sent % queue.batch for queue in results)
        self._place(column, last, Padding(size - late, late, row_padding, result_padding))

    def _sharing_a_header(
        self, timed: Iterable[tuple[int, Work]]
    ) -> list[list[tuple[int, Work, _Outline]]]:
        """Tiles in a row with one header share one copy of it."""
        groups: list[list[tuple[int, Work, _Outline]]] = []
        last: object = None
        for start, work in timed:
            fills, _, shifts = work
            if not (outline := self._outlines.get(id(fills))):
                outline = self._outlines[id(fills)] = _outline(fills)
            kept = [(n, at + (shifts[n] if shifts else 0), a, b) for n, at, a, b in outline.once]
            if not outline.header or (outline.header, kept) != last:
                groups.append([])
                last = outline.header, kept
            groups[-1].append((start, work, outline))
        return groups

    def _add_header(
        self, column: Queue, moment: int, header: Header, repeats: int, last: _LastHeader | None
    ) -> _LastHeader:
        """Its words are placed later, when it is known whether it is the column's last."""
        if last:
            self._place(column, last, Padding())
        return _LastHeader(header, repeats, column.add_control(moment, 0, header.size(repeats)))

    def _place(self, column: Queue, last: _LastHeader, padding: Padding) -> None:
        words = last.header.encoded(last.repeats, padding)
        if words not in self._offsets:
            self._offsets[words] = len(self._parameters)
            self._parameters += words
        column.redirect(last.place, self._offsets[words])

    def _drain_padding(self, moment: int, first_byte: int) -> tuple[int, dict[int, int]]:
        """It returns the bytes of scratch, and the drains that prove some fills finished.

        The lower core of a pair sends its padding only when it has taken its last data.
        """
        scratch = 0
        proofs: dict[int, int] = {}
        for index, pairs in enumerate(self._results):
            for pair, queue in enumerate(pairs):
                if size := -queue.sent % queue.batch:
                    own = (index * PAIRS + pair) * queue.batch
                    queue.add_control(moment, first_byte + own, size)
                    scratch = own + size
                    for fills in self._columns[index], self._rows[2 * pair]:
                        proofs.setdefault(fills.number, queue.number)
        return scratch, proofs


def _outline(fills: Sequence[StreamPart]) -> _Outline:
    first: list[_Stretch] = []
    later: list[_Stretch] = []
    headers, once = [], []
    for part in fills:
        if isinstance(part.source, Header):
            first.append(_Stretch(part.moment, part.source, []))
            headers.append(part.source)
            continue
        for stretches in (first,) if part.once else (first, later):
            if part.starts_object or not stretches:
                stretches.append(_Stretch(part.moment, None, []))
            stretches[-1].regions.append(part)
        if part.once:
            once.append(part.source)
    return _Outline(first, later, headers[0] if len(headers) == 1 else None, once)


@lru_cache(maxsize=64)
def _idle(kernel: Kernel, row_bytes: tuple[int, ...]) -> Work:
    """A column with no tile must still take what the rows carry."""
    cores = [Commands(CORE_BYTES) for _ in row_bytes]
    for core, size in zip(cores, row_bytes, strict=True):
        core.skip(Stream.ROW, size)
    return Work([StreamPart(0, Header(kernel, cores))])


def _empty(kernel: Kernel) -> Header:
    return Header(kernel, [Commands(CORE_BYTES)] * CORES_PER_COLUMN)
