"""Packs an operand: the host only reorders it, and the array can convert it too."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.control import Index, Stream, indexed
from npu_ops.designs.gemm.commands.lists import Commands, Memo
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CORE_BYTES,
    CORES_PER_COLUMN,
    GROUP_PANELS,
    SLIVER_BYTES,
    SLIVER_ROW_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.products.expansion import Expansion
from npu_ops.designs.gemm.products.layout import Buffers, Tiling
from npu_ops.designs.gemm.products.operands import Chunks, Operand, Panels, Rows
from npu_ops.designs.gemm.products.readers import Feed, each_step, reader_for
from npu_ops.designs.gemm.products.results import send
from npu_ops.designs.gemm.products.spec import Box, Packed, is_transposed, offset_of
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Header, Round, StreamPart, Work
from npu_ops.hardware.chips import KIB
from npu_ops.hardware.formats import U8, Array, DType
from npu_ops.hardware.rates import DRAM_BYTES_PER_CYCLE
from npu_ops.hardware.sizes import ceildiv, pieces, round_up
from npu_ops.hardware.views import Shape, View

# The longest step of any kernel. K is padded to it, so that one packing serves every precision.
_LONGEST_STEP = 32
_HEADER_BYTES = 2 * KIB
_PANELS_OF_ROWS = 4
_ONE_TAP = range(1), range(1)


class Packing(NamedTuple):
    """How an operand is packed. A kernel has converted it, if there is one."""

    role: Index  # A or B
    panels: int
    size: int  # the rows or columns in a group
    kernel: Kernel | None = None
    expansion: Expansion | None = None
    has_terms: bool = False  # its taps are those of `lesser_terms.py`

    @classmethod
    def of_b(cls, columns: int) -> "Packing":
        panels = min(GROUP_PANELS, max(2, 1 << (ceildiv(columns, BLOCK_SIDE) - 1).bit_length()))
        return cls(Index.B, panels, panels * BLOCK_SIDE)

    def shape(self, sizes: Shape, dtype: DType) -> Shape:
        """Of its bytes, for an operand of (..., rows or columns, taps, K)."""
        *leading, count, taps, depth = sizes
        if self.expansion:
            steps, size = self.expansion.entries(depth), self.expansion.panel_bytes
        elif self.kernel:
            steps, size = ceildiv(depth, self.kernel.step), self.kernel.panel_bytes
        else:
            steps = round_up(depth, _LONGEST_STEP) * dtype.itemsize // SLIVER_ROW_BYTES
            size = SLIVER_BYTES
        return (*leading, ceildiv(count, self.size), 1, steps * taps, self.panels * size)

    def of(self, view: View) -> Packed:
        return Packed(view, self.panels, self.size, self.kernel is not None, self.expansion)


def packings_for(kernel: Kernel, tiling: Tiling) -> tuple[Packing, Packing]:
    """Of A and B, so that each object of their streams is one step of such a tile."""
    converter = kernel if kernel.converts else None
    return (
        Packing(Index.A, kernel.column_panels, tiling.width, converter),
        Packing(Index.B, GROUP_PANELS, tiling.filters, converter),
    )


def block(target: Array, source: Array, packing: Packing) -> None:
    """From (..., rows or columns, taps, K) to the packing's bytes, padded with zeros.

    uint8 becomes int8 by losing 128. If a kernel is to convert it, each tap's slivers for one of
    that kernel's steps stay together.
    """
    size, is_b = packing.size, packing.role is Index.B
    (*leading, _, _, entries, group_bytes), taps = target.shape, source.shape[-2]
    slivers, together = entries // taps, packing.kernel.panel_slivers if packing.kernel else 1
    panels, blocks = group_bytes // SLIVER_BYTES, 4 // source.itemsize
    bits = np.dtype(f"u{source.itemsize}")
    values = np.moveaxis(source.view(bits), -3, -1 if is_b else -2)
    # A block's rows are contiguous in the padded copy, so each moves as one item.
    item = np.dtype(f"V{BLOCK_SIDE * source.itemsize}")
    lines, depth = panels * BLOCK_SIDE, slivers * blocks * BLOCK_SIDE
    padded = np.zeros((*leading, taps, *((depth, lines) if is_b else (lines, depth))), bits)
    if is_b:
        items = padded.view(item).reshape(*leading, taps, slivers, blocks, BLOCK_SIDE, panels)
        items = np.moveaxis(items, -1, -3)
    else:
        items = padded.view(item).reshape(*leading, taps, panels, BLOCK_SIDE, slivers, blocks)
        items = np.moveaxis(items, (-2, -1), (-4, -2))
    items = items.reshape(*leading, taps, -1, together, *items.shape[-3:]).swapaxes(-6, -5)
    for group, first in enumerate(range(0, source.shape[-3], size)):
        part = values[..., first : first + size] if is_b else values[..., first : first + size, :]
        if first + size > source.shape[-3]:
            padded[...] = 0
        padded[..., : part.shape[-2], : part.shape[-1]] = part ^ 128 if source.dtype == U8 else part
        target[..., group, :, :, :].view(item).reshape(items.shape)[...] = items


def packing_cycles(kernel: Kernel, read_bytes: int, written_bytes: int) -> float:
    barrier_cycles, loss = 40_000, 1.15
    return barrier_cycles + loss * (read_bytes + written_bytes) / DRAM_BYTES_PER_CYCLE[kernel.chip]


class Packer:
    """Each column takes part of a group's K, and its cores take the chunks of that in turn."""

    def __init__(
        self, kernel: Kernel, source: View | Packed, target: Packed, index: Index, sizes: Shape
    ) -> None:
        """`sizes` are the operand's rows or columns, and K."""
        self._kernel, self._target, (self._count, self._depth) = kernel, target, sizes
        self._operand: Operand
        if isinstance(source, Packed):
            self._operand = Panels(kernel, source, index)
        else:
            self._operand = Rows(
                kernel, source, (Axis.identity(1), Axis.identity(sizes[0])), index, False
            )
        # Fewer rows at a time leave room for more of each, which DRAM reads faster.
        is_in_rows = isinstance(source, View) and not is_transposed(source)
        self._panels = panels = min(_PANELS_OF_ROWS, target.panels) if is_in_rows else target.panels
        # Loops may run on to a whole group's panels.
        step_bytes, room = panels * kernel.panel_bytes, GROUP_PANELS * kernel.panel_bytes
        slivers = kernel.panel_slivers * SLIVER_BYTES
        raw = round_up(panels, 4) * slivers * isinstance(source, View)
        self._first_step = CORE_BYTES + kernel.converts * GROUP_PANELS * slivers
        spare = kernel.memory_bytes - _HEADER_BYTES - self._first_step - room
        steps = 1 << (spare // (raw + step_bytes)).bit_length() - 1
        steps = min(steps, round_up(ceildiv(self._depth, CORES_PER_COLUMN * kernel.step), 2))
        self._chunk = steps * kernel.step
        self._buffers = Buffers(self._first_step + steps * step_bytes + room, CORE_BYTES, 0)
        self._firsts: dict[object, tuple[Work, dict[int, int]]] = {}
        self._memo: Memo = {}

    def rounds(self) -> Iterator[Round]:
        kernel, (*outer, images, _, _, _, _) = self._kernel, self._target.view.shape
        columns, turn = kernel.chip.columns, CORES_PER_COLUMN * self._chunk
        turns, rest = divmod(self._depth, turn)
        lines = [
            group[part.start : part.stop]
            for group in pieces(self._count, self._target.size)
            for part in pieces(len(group), self._panels * BLOCK_SIDE)
        ]
        runs = pieces(turns, max(1, ceildiv(turns, ceildiv(2 * columns, len(lines)))))
        spans = [(run.start * turn, turn, len(run)) for run in runs]
        spans += [(turns * turn, rest, 1)] * (rest > 0)
        places = itertools.product(
            spans,
            itertools.product(*map(range, outer)),
            pieces(images, 1),
            lines,
        )
        works = [self._moved(Box(n, i, range(1), some, some), *span) for span, n, i, some in places]
        longest = max(count for *_, count in spans)
        cycles = 4 * longest * turn * self._panels * BLOCK_SIDE * kernel.dtype.itemsize + 20_000
        for some in pieces(len(works), columns):
            yield Round([works[n] for n in some], (), 2 * longest + 1, cycles)

    def _moved(self, box: Box, first: int, depth: int, turns: int) -> Work:
        """Work of one size differs only in where it starts in the source and in the target."""
        operand, target = self._operand, self._target
        group, within = divmod(box.columns.start, target.size)
        panel = within // BLOCK_SIDE * self._kernel.panel_bytes
        at = *box.outer, box.images.start, group, 0, first // self._kernel.step, panel
        starts = {target.view.buffer: offset_of(target.view, at)}
        starts[operand.view.buffer] = operand.offset(box, first)
        if (key := (len(box.columns), depth, turns)) not in self._firsts:
            self._firsts[key] = self._work(box, first, depth, turns, starts), starts
        work, firsts = self._firsts[key]
        shifts = [starts.get(n, 0) - firsts.get(n, 0) for n in range(max(starts) + 1)]
        return Work(work.fills, work.drains, shifts)

    def _work(self, box: Box, first: int, depth: int, turns: int, starts: dict[int, int]) -> Work:
        view, step = self._target.view, self._kernel.step
        depths = [len(range(depth)[core * self._chunk :][: self._chunk]) for core in range(4)]
        steps = [ceildiv(each, step) for each in depths]
        # Panels go in twos, as bfp16 must be written from the start of a vector.
        size = round_up(ceildiv(len(box.columns), BLOCK_SIDE), 2) * self._kernel.panel_bytes
        carried = {
            each: self._operand.region(box, Chunks(*_ONE_TAP, 0, each)).nbytes
            for each in set(depths)
        }
        cores = [
            self._core(box, core, depths, [carried[each] for each in depths], size, turns)
            for core in range(len(depths))
        ]
        whole, rest = divmod(depth, self._chunk)
        runs = (first, self._chunk, whole * turns), (first + depth - rest, rest, 1)
        regions = (
            self._operand.region(box, Chunks(*_ONE_TAP, *run)) for run in runs if all(run[1:])
        )
        pitch, lower, upper = view.shape[-1], sum(steps[:2]), sum(steps[2:])
        offset, each_turn = starts[view.buffer], (turns, sum(steps) * pitch)
        drains = (
            Region(view.buffer, offset + skipped * pitch, size, (each_turn, (count, pitch)))
            for skipped, count in ((0, lower), (lower, upper))
        )
        return Work(
            [
                StreamPart(0, Header(self._kernel, cores, sum(map(bool, depths)))),
                *(StreamPart(1, region, turns) for region in regions),
            ],
            [[StreamPart(2, region, turns)] for region in drains],
        )

    def _core(
        self, box: Box, core: int, depths: list[int], carried: list[int], size: int, turns: int
    ) -> Commands:
        kernel, depth = self._kernel, depths[core]
        commands, later = Commands(kernel.memory_bytes - _HEADER_BYTES), sum(carried[core + 1 :])
        feed = Feed(commands, self._buffers, Stream.COLUMN, box, box, Chunks(*_ONE_TAP, 0, depth))
        # The stream must not wait while this core converts rows that it has received.
        early = later * isinstance(self._operand, Rows)

        def receive() -> None:
            reader_for(self._operand, feed).receive()

        def pack() -> None:
            reader = reader_for(self._operand, feed)

            def step(skipped: int, depth: int) -> None:
                target = self._first_step + skipped // kernel.step * size
                reader.load(skipped, depth, indexed(target, Index.C))

            along = reader.steps.along
            each_step(commands, kernel.step, depth, step, along, along, size)

        with commands.loop(turns):
            commands.skip(Stream.COLUMN, sum(carried[:core]))
            if depth:
                commands.reuse(self._memo, ("receive", len(box.columns), depth), receive)
                commands.skip(Stream.COLUMN, early)
                commands.reuse(self._memo, ("pack", len(box.columns), depth), pack)
                commands.skip(Stream.COLUMN, later - early)
            sizes = [ceildiv(each, kernel.step) * size for each in depths]
            send(commands, kernel, self._first_step, sizes, core)
        return commands
