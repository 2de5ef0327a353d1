"""Softmax and the norms, as rounds of the matrix program. Each core takes whole rows.

A row is gone over a few times, once for each statistic and once for the result. It stays in the
core if it fits, and otherwise streams through in chunks each time.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import partial
from typing import NamedTuple

from npu_ops.designs.gemm.commands.control import Stream
from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.commands.lists import Commands, Span
from npu_ops.designs.gemm.kernels import CORE_BYTES, CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.products.results import send
from npu_ops.designs.gemm.products.spec import offset_of
from npu_ops.designs.gemm.rows.commands import (
    MOST_ROWS,
    STATISTIC_BYTES,
    ZERO,
    Constant,
    Elements,
    Tile,
    tile_bytes,
)
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Header, Round, StreamPart, Work
from npu_ops.hardware.chips import KIB, VECTOR_WORDS
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, pieces, round_up
from npu_ops.hardware.views import View

_HEADER_BYTES = 4 * KIB
_STATISTICS = 5
# Upper estimates, for the time-out.
_CYCLES_PER_ELEMENT, _CYCLES_PER_TURN = 30, 20_000
_MOST_TURNS = 256
# To start on a row, and to issue a column's fill and a pair's drain.
_ROW_CYCLES, _FILL_CYCLES, _DRAIN_CYCLES = 500, 600, 1900
_CORES = range(CORES_PER_COLUMN)


class Kind(Enum):
    SOFTMAX = "softmax"
    LAYER_NORM = "layer_norm"
    RMS_NORM = "rms_norm"


class Norm(NamedTuple):
    """`x` and `out` are indexed (..., row, column)."""

    kind: Kind
    x: View
    out: View
    eps: float = 0
    affine: Sequence[tuple[Op, View]] = ()  # the weight and the bias, each with how it applies


class _Pass(NamedTuple):
    """It finds a statistic, makes something of that, and applies it to the rows in place."""

    statistic: int
    finish: Callable[[Elements, int], None]
    apply: Callable[[Tile, int], None]
    maximum: bool = False
    squares: bool = False


class NormTiles:
    _value_cycles = 15.0  # an estimate

    def __init__(self, kernel: Kernel, norm: Norm) -> None:
        self._kernel, self._norm, self._length = kernel, norm, norm.x.shape[-1]
        self._address = kernel.memory_bytes - _HEADER_BYTES
        rows, row_cycles = norm.x.size // self._length, self._length * self._value_cycles
        self._columns, self._cores = _least_array(kernel, rows, _ROW_CYCLES + row_cycles)
        self._lay_out(ceildiv(rows, self._columns * self._cores))
        self._headers: dict[tuple[int, int], Header] = {}

    def _lay_out(self, share: int) -> None:
        """For a core that has so many rows in all."""
        first = CORE_BYTES + _STATISTICS * STATISTIC_BYTES
        *self._statistics, self._carry, self._partial = range(CORE_BYTES, first, STATISTIC_BYTES)
        tiles, rows = 2 + (self._norm.kind is Kind.SOFTMAX), len(self._norm.affine)
        room = (self._address - first) // WORD_BYTES - (tiles + rows) * MOST_ROWS
        self._chunk = min(self._length, room // (tiles + rows) // MOST_ROWS * MOST_ROWS)
        self._pitch = round_up(self._chunk, VECTOR_WORDS)
        fitting = (room // self._pitch - rows) // tiles if self._chunk == self._length else 1
        self._rows = min(MOST_ROWS, ceildiv(share, ceildiv(share, fitting)))
        sizes = [tile_bytes(self._rows * self._pitch)] * tiles + [tile_bytes(self._pitch)] * rows
        self._x, *rest = itertools.accumulate(sizes, initial=first)
        self._spare, self._affine = (rest[0], rest[1]), rest[tiles - 1 : -1]
        self._passes = self._passes_of(self._norm.kind)

    def __str__(self) -> str:
        return f"{self._rows} rows by {self._chunk} values in each core"

    def rounds(self) -> Iterator[Round]:
        *outer, count, _ = self._norm.x.shape
        columns, turn = self._columns, self._cores * self._rows
        chunks = ceildiv(self._length, self._chunk)
        whole, rest = divmod(count, turn)
        most = min(_MOST_TURNS, ceildiv(whole, columns)) if chunks == 1 else 1
        spans = [(run.start * turn, turn, len(run)) for run in pieces(whole, max(1, most))]
        # The first column has the fewest turns, as it may have to take the last rows too.
        spans.reverse()
        spans += [(whole * turn, rest, 1)] * (rest > 0)
        places = list(itertools.product(spans, itertools.product(*map(range, outer))))
        work = self._work if chunks == 1 else self._streamed_work
        visits = max(1, most) if chunks == 1 else chunks * (len(self._passes) + 1)
        cycles = visits * (_CYCLES_PER_TURN + _CYCLES_PER_ELEMENT * self._rows * self._pitch)
        for some in pieces(len(places), columns):
            works = [
                work((*index, first), rows, turns)
                for (first, rows, turns), index in places[some.start : some.stop]
            ]
            yield Round(works, (), 2 * visits + 1, cycles)

    def _work(self, at: tuple[int, ...], rows: int, turns: int) -> Work:
        def regions(view: View, some: range) -> Region:
            return self._region(
                view, at, some, range(self._length), (turns, rows * view.strides[-2])
            )

        fills = [StreamPart(0, self._header(rows, turns))]
        fills += (StreamPart(0, _row(view, range(self._length))) for _, view in self._norm.affine)
        fills.append(StreamPart(1, regions(self._norm.x, range(rows)), turns))
        drains = [
            [StreamPart(2, regions(self._norm.out, pair), turns)] for pair in self._pairs(rows)
        ]
        return Work(fills, drains)

    def _streamed_work(self, at: tuple[int, ...], rows: int, turns: int) -> Work:
        (_, x, out, _, affine), chunks = self._norm, pieces(self._length, self._chunk)
        fills, moment = [StreamPart(0, self._header(rows, turns))], 1
        for _ in self._passes:
            for run, count in self._runs():
                loop = count, len(run) * x.itemsize
                fills.append(StreamPart(moment, self._region(x, at, range(rows), run, loop), count))
                moment += 2 * count
        drains: list[list[StreamPart]] = [[], []]
        for chunk in chunks:
            fills += (StreamPart(moment, _row(view, chunk)) for _, view in affine)
            fills.append(StreamPart(moment, self._region(x, at, range(rows), chunk, (1, 0))))
            for parts, pair in zip(drains, self._pairs(rows), strict=True):
                parts.append(StreamPart(moment + 1, self._region(out, at, pair, chunk, (1, 0))))
            moment += 2
        return Work(fills, drains)

    def _runs(self) -> list[tuple[range, int]]:
        """The first of the whole chunks and their number, and likewise any shorter last one."""
        whole, rest = divmod(self._length, self._chunk)
        last = range(self._length - rest, self._length)
        return [(range(self._chunk), whole), (last, 1)][: 1 + (rest > 0)]

    def _region(
        self, view: View, at: tuple[int, ...], rows: range, run: range, loop: tuple[int, int]
    ) -> Region:
        offset = offset_of(view, (*at[:-1], at[-1] + rows.start, run.start))
        loops = loop, (len(rows), view.strides[-2])
        return Region(view.buffer, offset, len(run) * view.itemsize, loops)

    def _shares(self, rows: int) -> list[range]:
        return [range(rows)[core * self._rows :][: self._rows] for core in _CORES]

    def _pairs(self, rows: int) -> list[range]:
        return [range(rows)[: 2 * self._rows], range(rows)[2 * self._rows :]]

    def _header(self, rows: int, turns: int) -> Header:
        if (rows, turns) not in self._headers:
            cores = [self._core(rows, turns, core) for core in _CORES]
            self._headers[rows, turns] = Header(self._kernel, cores, ceildiv(rows, self._rows))
        return self._headers[rows, turns]

    def _core(self, rows: int, turns: int, core: int) -> Commands:
        commands, shares, dtype = Commands(self._address), self._shares(rows), self._norm.x.dtype
        statistics, own = Elements(commands, dtype), shares[core]

        def load(columns: int) -> Tile:
            tile = Tile(commands, dtype, len(own), columns, self._pitch)
            self._receive(tile, self._x, self._norm.x, rows, own)
            return tile

        def load_affine(columns: int) -> None:
            for (_, view), address in zip(self._norm.affine, self._affine, strict=True):
                self._receive(Tile(commands, dtype, 1, columns, self._pitch), address, view)

        def store(tile: Tile) -> None:
            if own:
                for (op, _), address in zip(self._norm.affine, self._affine, strict=True):
                    tile.with_row(op, self._x, self._x, address)
                tile.pack(self._x)
            row_bytes = round_up(tile.columns * dtype.itemsize, WORD_BYTES)
            send(commands, self._kernel, self._x, [len(each) * row_bytes for each in shares], core)

        passes = self._passes if own else []
        if self._chunk == self._length:
            load_affine(self._length)
            with commands.loop(turns):
                tile = load(self._length)
                for each in passes:
                    self._reduce(tile, each, each.statistic)
                    each.finish(statistics, each.statistic)
                    each.apply(tile, each.statistic)
                store(tile)
            return commands

        for done in range(len(self._passes) + 1):
            finding = passes[done] if done < len(passes) else None
            if finding:
                start = Constant.of(-float("inf")) if finding.maximum else ZERO
                statistics.copy(finding.statistic, start)
                statistics.copy(self._carry, ZERO)
            for run, count in self._runs():
                with commands.loop(count):
                    if done == len(self._passes):
                        load_affine(len(run))
                    tile = load(len(run))
                    for each in passes[:done]:
                        each.apply(tile, each.statistic)
                    if finding:
                        self._accumulate(tile, statistics, finding)
                    if done == len(self._passes):
                        store(tile)
            if finding:
                finding.finish(statistics, finding.statistic)
        return commands

    def _receive(
        self, tile: Tile, target: int, view: View, carried: int = 1, own: range = range(1)
    ) -> None:
        """As f32, whatever the view's type."""
        row_bytes = round_up(tile.columns * view.itemsize, WORD_BYTES)
        if not own:
            tile.commands.skip(Stream.COLUMN, carried * row_bytes)
            return
        landing = target if view.itemsize == WORD_BYTES else self._spare[0]
        rows = Span(carried, own.start, len(own), tile.pitch * view.itemsize)
        tile.commands.receive(Stream.COLUMN, landing, [rows, Span(row_bytes, 0, row_bytes, 1)])
        if landing != target:
            tile.map(Op.WIDEN, target, landing)

    def _reduce(self, tile: Tile, finding: _Pass, target: int) -> None:
        source = self._spare[0] if finding.squares else self._x
        if finding.squares:
            tile.map(Op.MUL, source, self._x, self._x)
        tile.reduce(target, source, maximum=finding.maximum)

    def _accumulate(self, tile: Tile, statistics: Elements, finding: _Pass) -> None:
        self._reduce(tile, finding, self._partial)
        if finding.maximum:
            statistics.map(Op.MAX, finding.statistic, finding.statistic, self._partial)
        else:
            statistics.map(Op.ADD, self._carry, self._carry, self._partial)
            statistics.map(Op.ACCUMULATE, finding.statistic, self._carry)

    def _passes_of(self, kind: Kind) -> list[_Pass]:
        x, (spread, _), (first, second, third) = self._x, self._spare, self._statistics
        spare = self._carry, self._partial

        def combine(op: Op, tile: Tile, statistic: int) -> None:
            tile.map(op, x, x, tile.spread(spread, statistic))

        def exponentiate(tile: Tile, maximum: int) -> None:
            tile.map(Op.SUB, x, tile.spread(spread, maximum), x)
            tile.decay(x, self._spare)

        def invert_sum(statistics: Elements, total: int) -> None:
            # A maximum that is not finite makes the whole row NaN.
            statistics.map(Op.SUB, third, first, first)
            statistics.map(Op.ADD, total, total, third)
            statistics.inverse(total, spare)

        def average(statistics: Elements, total: int) -> None:
            statistics.map(Op.MUL, total, total, Constant.of(1 / self._length))

        def invert_root(statistics: Elements, total: int) -> None:
            average(statistics, total)
            statistics.map(Op.ADD, total, total, Constant.of(self._norm.eps))
            statistics.inverse(total, spare, root=True)

        centre, scale = partial(combine, Op.SUB), partial(combine, Op.MUL)
        if kind is Kind.SOFTMAX:
            shift = _Pass(first, lambda *_: None, exponentiate, maximum=True)
            return [shift, _Pass(second, invert_sum, scale)]
        # A second mean takes out what rounding left of the first, which may exceed the variance.
        means = [_Pass(first, average, centre), _Pass(second, average, centre)]
        return [*means * (kind is Kind.LAYER_NORM), _Pass(third, invert_root, scale, squares=True)]


def _least_array(kernel: Kernel, rows: int, row_cycles: float) -> tuple[int, int]:
    """The columns, and the cores in each, that are worth the time which their transfers take."""

    def cycles(choice: tuple[int, int]) -> float:
        columns, cores = choice
        issuing = columns * (_FILL_CYCLES + ceildiv(cores, 2) * _DRAIN_CYCLES)
        return issuing + ceildiv(rows, columns * cores) * row_cycles

    return min(itertools.product(range(1, kernel.chip.columns + 1), (1, 2, 4)), key=cycles)


def _row(view: View, run: range) -> Region:
    return Region(view.buffer, offset_of(view, (run.start,)), len(run) * view.itemsize)
