"""Rotary positions and plain copies of heads, as rounds of the matrix program.

The tensors of one step go side by side in the columns, so a token's q, k and v take one round. The
DMA parts the two halves of each head, and joins them again.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npu_ops.designs.gemm.commands.control import Stream
from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.commands.lists import Commands, Span
from npu_ops.designs.gemm.kernels import CORE_BYTES, CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.products.results import joined_drains, send
from npu_ops.designs.gemm.products.spec import offset_of
from npu_ops.designs.gemm.rows.commands import Elements, Tile, tile_bytes
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Header, Round, StreamPart, Work
from npu_ops.hardware.chips import KIB, VECTOR_WORDS
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, pieces, round_up
from npu_ops.hardware.views import View

_HEADER_BYTES = 2 * KIB
# A core holds both halves of x, the cosines, the sines and the result, and two products.
_TILES = 10
# A further core costs the sequencer more time than so many rows cost one core.
_LEAST_ROWS = 4
# An upper estimate, for the time-out.
_ROUND_CYCLES = 400_000


class Heads(NamedTuple):
    """Views of one shape, indexed (..., row, feature). With no angles, x is only copied."""

    x: View
    out: View
    angles: tuple[View, ...] = ()  # the cosines and the sines

    @property
    def parts(self) -> int:
        return 2 if self.angles else 1


class RotaryTiles:
    def __init__(self, kernel: Kernel, tensors: Sequence[Heads]) -> None:
        self._kernel, self._tensors = kernel, [*map(_longest_axis_last, tensors)]
        self._address, self._features = kernel.memory_bytes - _HEADER_BYTES, tensors[0].x.shape[-1]
        self._pitch = round_up(ceildiv(self._features, 2), 2 * VECTOR_WORDS)
        fitting = (self._address - CORE_BYTES) // _TILES // (self._pitch * WORD_BYTES)
        count = sum(each.x.size for each in tensors) // self._features
        self._rows = min(fitting, max(_LEAST_ROWS, ceildiv(count, kernel.chip.cores)))
        self._headers: dict[object, Header] = {}

    def __str__(self) -> str:
        return f"{self._rows} heads in each core"

    def rounds(self) -> Iterator[Round]:
        works = [
            self._work(heads, index, rows)
            for heads in self._tensors
            for rows in pieces(heads.x.shape[-2], CORES_PER_COLUMN * self._rows)
            for index in itertools.product(*map(range, heads.x.shape[:-2]))
        ]
        for some in pieces(len(works), self._kernel.chip.columns):
            yield Round(works[some.start : some.stop], (), 3, _ROUND_CYCLES)

    def _shares(self, rows: range) -> list[range]:
        return [rows[core * self._rows :][: self._rows] for core in range(CORES_PER_COLUMN)]

    def _work(self, heads: Heads, index: tuple[int, ...], rows: range) -> Work:
        def region(view: View, some: range) -> Region:
            run = self._features // heads.parts * view.itemsize
            loops = (heads.parts, run), (len(some), view.strides[-2])
            return Region(view.buffer, offset_of(view, (*index, some.start, 0)), run, loops)

        # Angles that all rows share are read once.
        read = [region(view, rows if view.strides[-2] else rows[:1]) for view in heads.angles]
        varies = *(bool(view.strides[-2]) for view in heads.angles), True
        if (key := (len(rows), varies)) not in self._headers:
            cores = [self._core(heads, *key, core) for core in range(CORES_PER_COLUMN)]
            self._headers[key] = Header(self._kernel, cores, ceildiv(len(rows), self._rows))
        fills = [StreamPart(0, self._headers[key]), *(StreamPart(1, each) for each in read)]
        fills.append(StreamPart(1, region(heads.x, rows)))
        written = [region(heads.out, share) for share in self._shares(rows) if share]
        pairs = joined_drains(written[:2]), joined_drains(written[2:])
        return Work(fills, [[StreamPart(2, each) for each in pair] for pair in pairs])

    def _core(self, heads: Heads, count: int, varies: Sequence[bool], core: int) -> Commands:
        commands, shares = Commands(self._address), self._shares(range(count))
        own, row_bytes = shares[core], self._features * heads.x.itemsize
        if not own:
            commands.skip(Stream.COLUMN, row_bytes * sum(count if each else 1 for each in varies))
        elif heads.angles:
            self._rotate(commands, heads, count, own, varies)
        else:
            rows = Span(count, own.start, len(own), row_bytes)
            commands.receive(Stream.COLUMN, CORE_BYTES, [rows, Span(row_bytes, 0, row_bytes, 1)])
        send(commands, self._kernel, CORE_BYTES, [len(each) * row_bytes for each in shares], core)
        return commands

    def _rotate(
        self, commands: Commands, heads: Heads, count: int, own: range, varies: Sequence[bool]
    ) -> None:
        dtype, half, pitch = heads.x.dtype, self._features // 2, self._pitch
        size, run = tile_bytes(len(own) * pitch), half * dtype.itemsize
        result, spare, cos, sin, x = range(CORE_BYTES, CORE_BYTES + _TILES * size, 2 * size)
        for target, has_rows in zip((cos, sin, x), varies, strict=True):
            landing = target if dtype.itemsize == WORD_BYTES else spare
            carried = (count, own.start, len(own)) if has_rows else (1, 0, 1)
            halves = Span(2, 0, 2, size // WORD_BYTES * dtype.itemsize)
            spans = [halves, Span(*carried, pitch * dtype.itemsize), Span(run, 0, run, 1)]
            commands.receive(Stream.COLUMN, landing, spans)
            if landing != target:
                Elements(commands, dtype, 2 * size // WORD_BYTES).map(Op.WIDEN, target, landing)
        tile = Tile(commands, dtype, len(own), half, pitch)
        periods = [0 if has_rows else pitch * WORD_BYTES for has_rows in varies]
        for number, op in enumerate((Op.SUB, Op.ADD)):
            at, other = number * size, (1 - number) * size
            tile.map(Op.MUL, spare, x + at, cos + at, period=periods[0])
            tile.map(Op.MUL, spare + size, x + other, sin + at, period=periods[1])
            tile.map(op, result + number * tile.count * WORD_BYTES, spare, spare + size)
        Tile(commands, dtype, 2 * len(own), half, pitch).pack(result)


def _longest_axis_last(heads: Heads) -> Heads:
    """Of the leading axes, so that a tile has many rows."""
    shape = heads.x.shape
    axis = max(range(len(shape) - 1), key=lambda axis: shape[axis])
    x, out, *angles = (view.swapaxes(axis, -2) for view in (*heads[:2], *heads.angles))
    return Heads(x, out, tuple(angles))
