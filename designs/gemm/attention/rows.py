"""Attention on rows of scores, with element-wise commands. Every float program can run it."""

import itertools
import math

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.attention.plan import (
    Attention,
    AttentionTiles,
    Phase,
    line_bytes,
    of_mask,
)
from npu_ops.designs.gemm.attention.row_layout import (
    HEADER_BYTES,
    best_tiling,
    memory_of,
    pitch_of,
    work_cycles,
)
from npu_ops.designs.gemm.commands.control import Clear, Index, Stream
from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.commands.lists import Commands, Span, span_of
from npu_ops.designs.gemm.commands.matrix import Multiply, Unblock
from npu_ops.designs.gemm.kernels import BLOCK_BYTES, BLOCK_SIDE, Kernel
from npu_ops.designs.gemm.products.layout import Buffers
from npu_ops.designs.gemm.products.operands import Chunks, Rows
from npu_ops.designs.gemm.products.readers import Feed, Reader, each_step, reader_for
from npu_ops.designs.gemm.products.results import region_of
from npu_ops.designs.gemm.products.spec import Box
from npu_ops.designs.gemm.rows.commands import LOWEST, MOST_ROWS, ZERO, Constant, Elements, Tile
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, pieces
from npu_ops.hardware.views import View

_ONE = range(1)
# The exponential multiplies by a scale between these for nothing.
_LEAST_RATE, _GREATEST_RATE = 2.0**-20, 2.0**20


class RowAttention(AttentionTiles):
    _margin = 2  # The cost model gives up to 1.5 times `work_cycles`.

    def __init__(self, kernel: Kernel, attention: Attention) -> None:
        tiling = best_tiling(kernel, attention)
        cycles = work_cycles(kernel, attention, tiling)
        super().__init__(kernel, attention, tiling, cycles, kernel.memory_bytes - HEADER_BYTES)
        self._memory = memory_of(kernel, tiling)
        self._q, self._k = self._rows(attention.q, Index.A), self._rows(attention.k, Index.B)
        self._v = self._rows(attention.v.swapaxes(-1, -2), Index.B)
        self._depths = pieces(attention.q.shape[-1], tiling.depth)
        self._keeps_q = len(self._depths) == 1
        folds = attention.mask is None and _LEAST_RATE < attention.scale < _GREATEST_RATE
        self._rate = attention.scale if folds else 1.0
        self._factor = 1.0 if folds else attention.scale

    @property
    def _result(self) -> int:
        return self._memory.result

    def _rows(self, view: View, index: Index) -> Rows:
        return Rows(
            self._kernel, view, (Axis.identity(1), Axis.identity(view.shape[-2])), index, False
        )

    def _first_regions(self, box: Box) -> list[Region]:
        return [self._q.region(box, _chunks(self._depths[0]))] if self._keeps_q else []

    def _regions(self, box: Box, keys: range) -> list[Region]:
        regions = []
        for depth in self._depths:
            if not self._keeps_q:
                regions.append(self._q.region(box, _chunks(depth)))
            regions.append(self._k.region(box._replace(columns=keys), _chunks(depth)))
        if mask := self._attention.mask:
            regions.append(region_of(mask, of_mask(mask, box, keys)))
        return [*regions, self._v.region(box.of_b(), _chunks(keys))]

    def _attend(self, commands: Commands, box: Box, own: Box, phase: Phase, core: int) -> None:
        kernel, at, keys = self._kernel, self._memory, phase.keys
        statistics = Elements(commands, kernel.dtype)
        scores, result = (
            Tile(commands, kernel.dtype, len(own.columns), len(each), pitch_of(kernel, len(each)))
            for each in (keys, own.filters)
        )
        alone = phase.is_alone
        if phase.is_diagonal:
            # As the first table, it starts on a vector.
            counting = commands.table(np.arange(MOST_ROWS, dtype="<i4").view("<u2"))
            lead = Constant(keys.start - own.columns.start)
            statistics.map(Op.INTEGER_SUB, at.last_key, counting, lead)
        if phase.begins and not alone:
            statistics.copy(at.maximum, LOWEST)
            statistics.copy(at.total, ZERO)
            result.copy(at.result, ZERO)
        if phase.begins and self._keeps_q:
            self._reader(commands, self._q, box, own, self._depths[0], at.q).receive()

        with commands.loop(phase.chunks):
            self._score(scores, box, own, keys)
            if phase.is_diagonal:
                hidden = scores.spread(at.sums, at.last_key)
                scores.with_row(Op.INTEGER_SUB, hidden, hidden, counting)
                scores.map(Op.SELECT, at.scores, hidden, Constant.of(-math.inf), at.scores)
            self._exponentiate(scores, statistics, alone)
            self._weigh(scores, result, box, own, keys, alone)
        if phase.ends:
            # A maximum that is infinite or NaN makes the row NaN. One with no key to see becomes 0.
            statistics.map(Op.SUB, at.maximum, at.maximum, at.maximum)
            statistics.map(Op.INTEGER_SUB, at.decay, at.total, Constant.of(0.5))
            statistics.inverse(at.total, at.spare)
            if not self._attention.blind_is_nan:
                statistics.map(Op.SELECT, at.total, at.decay, ZERO, at.total)
            statistics.map(Op.ADD, at.total, at.total, at.maximum)
            result.map(Op.MUL, at.result, at.result, result.spread(at.sums, at.total))
            result.pack(at.result)

    def _score(self, scores: Tile, box: Box, own: Box, keys: range) -> None:
        commands, at = scores.commands, self._memory
        boxes = box._replace(columns=keys), own._replace(columns=keys)
        self._clear(scores)
        for size, alike in itertools.groupby(self._depths, len):
            with commands.loop(len(depths := list(alike))):
                q = self._reader(commands, self._q, box, own, depths[0], at.q)
                k = self._reader(commands, self._k, *boxes, depths[0], at.chunk)
                for reader in [k] if self._keeps_q else [q, k]:
                    reader.receive()
                self._multiply(scores, q, k, size)
        self._unblock(scores)
        if self._factor != 1:
            scores.map(Op.MUL, at.scores, at.scores, Constant.of(self._factor))
        if mask := self._attention.mask:
            sent, kept = (of_mask(mask, each, keys) for each in (box, own))
            row_bytes, pitch = line_bytes(mask, keys), scores.pitch
            spans = [*map(span_of, sent.pixels, kept.pixels, (0, 0, pitch * mask.itemsize))]
            wide, narrow = at.spare
            landing = wide if mask.itemsize == WORD_BYTES else narrow
            commands.receive(Stream.COLUMN, landing, [*spans, Span(row_bytes, 0, row_bytes, 1)])
            elements = len(kept.columns) * pitch
            if landing == narrow:
                Elements(commands, scores.dtype, elements).map(Op.WIDEN, wide, narrow)
            scores.map(Op.ADD, at.scores, at.scores, wide, period=elements * WORD_BYTES)

    def _exponentiate(self, scores: Tile, statistics: Elements, alone: bool) -> None:
        at = self._memory
        scores.reduce(at.new_maximum, at.scores, maximum=True)
        if not alone:
            statistics.copy(at.decay, at.maximum)
        statistics.map(Op.MAX, at.maximum, at.new_maximum, LOWEST if alone else at.maximum)
        scores.map(Op.SUB, at.scores, scores.spread(at.sums, at.maximum), at.scores)
        if alone:
            scores.decay(at.scores, at.spare, self._rate)
            scores.reduce(at.total, at.scores)
        else:
            statistics.map(Op.SUB, at.decay, at.maximum, at.decay)
            both = Elements(scores.commands, scores.dtype, statistics.count + scores.count)
            both.decay(at.decay, at.spare, self._rate)
            scores.reduce(at.sums, at.scores)
            statistics.map(Op.MUL, at.total, at.total, at.decay)
            statistics.map(Op.ADD, at.total, at.total, at.sums)
        scores.narrow(at.scores)

    def _weigh(
        self, scores: Tile, result: Tile, box: Box, own: Box, keys: range, alone: bool
    ) -> None:
        commands, at = scores.commands, self._memory
        # The weights are in the core already, and are read as Q would be if it had their pitch.
        weights = self._reader(commands, self._q, own, own, range(scores.pitch), at.scores)
        v = self._reader(commands, self._v, box.of_b(), own.of_b(), keys, at.chunk)
        v.receive()
        self._clear(result)
        self._multiply(result, weights, v, len(keys))
        self._unblock(result)
        if alone:
            result.copy(at.result, at.scores)
        else:
            result.map(Op.MUL, at.result, at.result, result.spread(at.sums, at.decay))
            result.map(Op.ADD, at.result, at.result, at.scores)

    def _reader(
        self, commands: Commands, operand: Rows, box: Box, own: Box, run: range, address: int
    ) -> Reader:
        at = self._memory
        places = (at.a_slivers, at.a_panels) if operand is self._q else (at.b_slivers, at.b_panels)
        feed = Feed(commands, Buffers(address, *places), Stream.COLUMN, box, own, _chunks(run))
        return reader_for(operand, feed)

    def _clear(self, tile: Tile) -> None:
        for address in self._memory.spare[: 1 + self._kernel.has_second_tile]:
            tile.commands.add(Clear(address, math.prod(_blocks(tile)) * BLOCK_BYTES))

    def _multiply(self, tile: Tile, a: Reader, b: Reader, depth: int) -> None:
        at = self._memory
        second = at.second_sums - at.sums
        multiply = Multiply(at.a_panels, at.b_panels, at.sums, *_blocks(tile), 0, second)

        def step(skipped: int, depth: int) -> None:
            a.load(skipped, depth, at.a_panels)
            b.load(skipped, depth, at.b_panels)
            tile.commands.add(multiply)

        each_step(tile.commands, self._kernel.step, depth, step, a.steps.along, b.steps.along)

    def _unblock(self, tile: Tile) -> None:
        """A product's rows take the scores' place."""
        at = self._memory
        if self._kernel.has_second_tile:
            elements = Elements(tile.commands, tile.dtype, math.prod(_blocks(tile)) * BLOCK_SIDE**2)
            elements.map(Op.ADD, at.sums, at.sums, at.second_sums)
        tile.commands.add(Unblock(at.scores, at.sums, *_blocks(tile)))


def _blocks(tile: Tile) -> tuple[int, int]:
    return ceildiv(tile.rows, BLOCK_SIDE), tile.pitch // BLOCK_SIDE


def _chunks(run: range) -> Chunks:
    return Chunks(_ONE, _ONE, run.start, len(run))
