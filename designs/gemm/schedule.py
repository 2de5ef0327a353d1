"""From rounds of work to schedules: their headers, and the padding that ends each stream.

In a round, each column of the array works on one tile. Within it, a `moment` counts the things that
the cores do one after another: read a header, take a chunk of A or of B, send the results.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.command_lists import Commands, skipping
from npu_ops.designs.gemm.commands.control import Finish, Jump, Stream
from npu_ops.designs.gemm.commands.encoding import encoded
from npu_ops.designs.gemm.design import PAIRS, batch_bytes, ports
from npu_ops.designs.gemm.kernels import CORE_BYTES, CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.queues import Queue, Region, in_order
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.schedule import CONTROL, Port, Schedule
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.budget import within_budget


class Header:
    """The commands of a column's four cores, as the column's stream carries them."""

    def __init__(self, kernel: Kernel, cores: Sequence[Commands], working: int = 0) -> None:
        self._kernel, self._cores, self.working = kernel, cores, working
        self._words: dict[int, list[int]] = {}

    def words(self, repeats: int) -> list[int]:
        """A loader for each core, and then each core's tables and commands."""
        if repeats not in self._words:
            images = [_image(core, repeats) for core in self._cores]
            loaders, before = Commands(0), 0
            total = WORD_BYTES * sum(map(len, images))
            for core, image in zip(self._cores, images, strict=True):
                size = WORD_BYTES * len(image)
                assert core.address + size <= self._kernel.memory_bytes, "a header does not fit"
                loaders.move(Stream.COLUMN, core.address, size, before, total - before - size)
                loaders.add(Jump(core.address + len(core.tables)))
                before += size
            self._words[repeats] = [word for part in (loaders.words, *images) for word in part]
        return self._words[repeats]


class Part(NamedTuple):
    """Of a stream. The cores move its chunks at every other moment, from the first."""

    moment: int
    source: Region | Header
    chunks: int = 1
    starts_object: bool = False
    once: bool = False  # like a header, it serves all the tiles in a row that share it


class Work(NamedTuple):
    """A column's share of a round. Its first fill is a header."""

    fills: Sequence[Part]
    drains: Sequence[Sequence[Part]] = ((),) * PAIRS


class Round(NamedTuple):
    columns: Sequence[Work]  # the columns past these are idle
    rows: Sequence[Sequence[Part]]
    moments: int
    cycles: float  # an upper estimate
    # Its results leave a few at a time, beside the next round's reads. All at once, they would
    # hold those up. A mem tile must have room for them.
    drains_in_turn: bool = False


def schedules(kernel: Kernel, rounds: Iterable[Round]) -> tuple[Schedule, ...]:
    def cost(each: Round) -> tuple[float, float]:
        regions = [fill.source for row in each.rows for fill in row]
        for work in each.columns:
            regions += [fill.source for fill in work.fills]
            regions += [drain.source for pair in work.drains for drain in pair]
        return each.cycles, sum([len(r.patterns) if type(r) is Region else 1 for r in regions])

    return tuple(
        _Run(kernel, run[0].drains_in_turn).schedule(run) for run in within_budget(rounds, cost)
    )


class _Run:
    def __init__(self, kernel: Kernel, in_turn: bool) -> None:
        def queues(stream: Stream, of: Iterable[Port]) -> list[Queue]:
            return [
                Queue(port, batch_bytes(kernel, stream), in_turn and not port.fills) for port in of
            ]

        self._kernel, shims = kernel, ports(kernel.chip)
        self._columns = queues(Stream.COLUMN, shims.columns)
        self._rows = queues(Stream.ROW, shims.rows)
        self._results = [queues(Stream.RESULT, pairs) for pairs in shims.results]
        self._parameters: list[int] = []
        self._placed: dict[tuple[Header, int], Region] = {}

    def schedule(self, rounds: Sequence[Round]) -> Schedule:
        starts, idle = [0], []
        for each in rounds:
            sent = [row.sent for row in self._rows]
            for row, parts in zip(self._rows, each.rows, strict=False):
                _extend(row, starts[-1], parts)
            skipped = tuple(row.sent - was for row, was in zip(self._rows, sent, strict=True))
            idle.append(_idle(self._kernel, skipped) if any(skipped) else None)
            starts.append(starts[-1] + each.moments)

        end, cores, spans = starts[-1], 0, [*map(range, starts, starts[1:])]
        row_padding = tuple(-row.sent % row.batch for row in self._rows)
        for row in self._rows:
            row.pad(end + 2, row.batch)
        for index, column in enumerate(self._columns):
            shares = (
                each.columns[index] if index < len(each.columns) else nothing
                for each, nothing in zip(rounds, idle, strict=True)
            )
            timed = [(span, work) for span, work in zip(spans, shares, strict=True) if work]
            cores += self._add_column(index, timed)
            if column.sent:
                self._close(index, end, row_padding)

        fills = [*self._columns, *self._rows]
        reach = (t.transfer.pattern.end for q in fills for t in q.tasks if not t.transfer.buffer)
        parameters = np.zeros(max(reach), np.uint32)
        parameters[: len(self._parameters)] = np.array(self._parameters, np.int64)
        drains, scratch = [queue for pairs in self._results for queue in pairs], 0
        for queue in drains:
            size = -queue.sent % queue.batch
            queue.add(end + 1, Region(CONTROL, parameters.nbytes + scratch, size))
            scratch += size
        cycles = int(sum(each.cycles for each in rounds))
        sequencer = in_order(fills + drains, rounds[0].moments)
        return sequencer.finish(parameters, scratch // WORD_BYTES, cores, cycles)

    def _add_column(self, index: int, timed: Sequence[tuple[range, Work]]) -> int:
        """Tiles in a row with one header share one copy of it. It returns the cores that work."""
        column, working = self._columns[index], 0

        def only_header(item: tuple[range, Work]) -> object:
            shared = [
                fill.source for fill in item[1].fills if fill.once or type(fill.source) is Header
            ]
            return shared if sum(type(each) is Header for each in shared) == 1 else object()

        for _, group in groupby(timed, only_header):
            alike = list(group)
            for repeat, (span, work) in enumerate(alike):
                for moment, source, chunks, starts_object, once in work.fills:
                    if once and repeat:
                        continue
                    if starts_object:
                        column.pad(span[moment], self._kernel.column_bytes)
                    if isinstance(source, Region):
                        column.add(span[moment], source, chunks)
                    elif repeat == 0:
                        column.add(span[moment], self._place(source, len(alike)))
                        working = max(working, source.working)
                for queue, drains in zip(self._results[index], work.drains, strict=True):
                    _extend(queue, span.start, drains)
        return working

    def _close(self, index: int, moment: int, row_padding: tuple[int, ...]) -> None:
        """A last header, which takes each stream to the end of a batch."""
        column = self._columns[index]
        results = tuple(-queue.sent % queue.batch for queue in self._results[index])
        size = WORD_BYTES * len(_closing(self._kernel, 0, (0,) * 4, (0,) * PAIRS).words(1))
        header = _closing(self._kernel, -(column.sent + size) % column.batch, row_padding, results)
        column.add(moment, self._place(header, 1))
        column.pad(moment, column.batch)

    def _place(self, header: Header, repeats: int) -> Region:
        if (header, repeats) not in self._placed:
            words, offset = header.words(repeats), WORD_BYTES * len(self._parameters)
            self._placed[header, repeats] = Region(CONTROL, offset, WORD_BYTES * len(words))
            self._parameters += words
        return self._placed[header, repeats]


def _extend(queue: Queue, start: int, parts: Iterable[Part]) -> None:
    for moment, region, chunks, *_ in parts:
        assert isinstance(region, Region)
        queue.add(start + moment, region, chunks)


def _image(core: Commands, repeats: int) -> list[int]:
    whole = Commands(core.address)
    whole.words += core.words[: core.prologue]
    with whole.loop(repeats):
        whole.words += core.words[core.prologue :]
    image = [*np.frombuffer(core.tables, "<u4").tolist(), *whole.words, *encoded(Finish())]
    # What follows a header in the stream is copied faster if it starts on a vector.
    return image + [0] * (-len(image) % (VECTOR_BYTES // WORD_BYTES))


@lru_cache(maxsize=64)
def _idle(kernel: Kernel, row_bytes: tuple[int, ...]) -> Work:
    """A column with no tile must still take what the rows carry."""
    cores = [Commands(CORE_BYTES) for _ in row_bytes]
    for core, size in zip(cores, row_bytes, strict=True):
        core.skip(Stream.ROW, size)
    return Work([Part(0, Header(kernel, cores))])


@lru_cache(maxsize=256)
def _closing(kernel: Kernel, column: int, rows: tuple[int, ...], pairs: tuple[int, ...]) -> Header:
    cores = [Commands(CORE_BYTES) for _ in range(CORES_PER_COLUMN)]
    for index, core in enumerate(cores):
        core.add(skipping(Stream.RESULT, 0 if index % 2 else pairs[index // 2]))
        core.add(skipping(Stream.COLUMN, column))
        core.add(skipping(Stream.ROW, rows[index]))
    return Header(kernel, cores)
