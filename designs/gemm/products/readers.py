"""The commands with which a core takes A or B from a stream to the multiplier.

An operand that lies in rows is received a chunk at a time, and each step gathers its panels from
that. A packed one is received step by step.
"""

from collections.abc import Callable
from functools import lru_cache, singledispatch
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import Clear, Index, Stream, indexed
from npu_ops.designs.gemm.commands.lists import Commands, Span, span_of
from npu_ops.designs.gemm.commands.matrix import Convert, Gather, Transpose
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    SLIVER_BYTES,
    SLIVER_ROW_BYTES,
    ZEROS,
    Kernel,
)
from npu_ops.designs.gemm.products.layout import Buffers, sliver_room
from npu_ops.designs.gemm.products.operands import Chunks, Operand, Panels, Rows
from npu_ops.designs.gemm.products.spec import Box
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import U8
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

_LEAST_ALIGNED_SLIVERS, _LEAST_SLIVERS = 4, 2


class Feed(NamedTuple):
    """One core's view of an operand."""

    commands: Commands
    buffers: Buffers
    stream: Stream
    carried: Box  # by the stream
    own: Box
    chunks: Chunks
    # The panels of A that each image has to itself, if each also has a B of its own.
    image_panels: int = 0
    by_step: bool = False  # a transposed operand is received a step at a time, not a chunk
    lists_padding: bool = False  # as `Tiling` has it


class Steps(NamedTuple):
    """How far a chunk's source moves for the next row of taps, the next tap and the next step."""

    down: int = 0
    across: int = 0
    along: int = 0


class Reader:
    """Writes the commands that bring a core one operand."""

    steps = Steps()
    k_along_rows = False  # in its blocks, as they first are

    def __init__(self, kernel: Kernel, index: Index, feed: Feed, panels: int) -> None:
        self.kernel, self.index, self.feed, self.commands = kernel, index, feed, feed.commands
        self.panels = panels
        # Besides its share's sizes, this is all that tells one core's steps from another's.
        self.place: object = (
            len(feed.carried.columns),
            feed.own.columns[0] - feed.carried.columns[0],
        )
        self.sliver_stride = int(sliver_room(kernel, panels)) * SLIVER_BYTES

    def start(self) -> None:
        """Before the first chunk."""

    def receive(self) -> None:
        """At the start of each chunk."""

    def load(self, skipped: int, depth: int, target: int) -> None:
        """Put one step's panels at `target`. They start `skipped` values past the index."""
        kernel, slivers = self.kernel, self.feed.buffers.slivers
        slivers = slivers if kernel.converts else target
        self.load_slivers(skipped, depth, slivers)
        if self.k_along_rows != (self.index is Index.A or kernel.block_float):
            count = kernel.panel_slivers * self.sliver_stride // SLIVER_BYTES
            self.commands.add(Transpose(slivers, count))
        if kernel.converts:
            self.commands.add(Convert(target, slivers, self.panels, self.sliver_stride))

    def load_slivers(self, skipped: int, depth: int, target: int) -> None:
        raise NotImplementedError


class _Gatherer(Reader):
    def __init__(self, operand: Rows, feed: Feed, panels: int) -> None:
        super().__init__(operand.kernel, operand.index, feed, panels)
        self._operand = operand

    def gather(
        self, target: int, source: int, table: np.ndarray, row_bytes: int, strides: tuple[int, int]
    ) -> Gather:
        slivers = max(_LEAST_SLIVERS, ceildiv(table.size, BLOCK_SIDE))
        misfit = int(np.bitwise_or.reduce(table, None)) | source
        misfit |= self.steps.down | self.steps.across | self.steps.along
        aligned = not misfit % SLIVER_ROW_BYTES and slivers >= _LEAST_ALIGNED_SLIVERS
        is_unsigned = self._operand.view.dtype == U8
        address = self._listed(table)
        return Gather(target, source, address, slivers, row_bytes, *strides, aligned, is_unsigned)

    def _listed(self, table: np.ndarray) -> int:
        rows = max(_LEAST_SLIVERS * BLOCK_SIDE, round_up(table.size, BLOCK_SIDE))
        return self.commands.table(table.take(np.arange(rows), mode="wrap"))


class RowReader(_Gatherer):
    """Keeps a patch of pixels, with zeros for any padding. Each tap's rows lie in it."""

    k_along_rows = True

    def __init__(self, operand: Rows, feed: Feed) -> None:
        kernel, own, chunks, size = operand.kernel, feed.own, feed.chunks, operand.view.itemsize
        (down, rows), (across, columns) = operand.reaches(own, chunks)
        images, pixel = operand.images(own), chunks.depth * size
        sent = round_up(pixel, WORD_BYTES)
        pitch, reached = pixel if operand.joined else sent, columns
        columns = across.inside(columns) if feed.lists_padding else columns
        row_pitch = len(columns) * pitch
        image_pitch = len(rows) * row_pitch
        self.steps = Steps(
            down.dilation * chunks.taps_down.step // rows.step * row_pitch,
            across.dilation // columns.step * pitch,
            kernel.step * size,
        )
        pitches = down.stride // rows.step * row_pitch, across.stride // columns.step * pitch
        sizes = len(images), len(own.rows), len(own.columns)
        table = _offsets(feed.buffers.chunk, sizes, (image_pitch, *pitches))
        if feed.image_panels:
            is_a = operand.index is Index.A
            room = BLOCK_SIDE * (feed.image_panels if is_a else feed.buffers.b_panels)
            table = table[:, np.arange(room) % table.shape[1]]
            table = table if is_a else _for_each_panel_of_a(feed, table)
        super().__init__(operand, feed, ceildiv(table.size, BLOCK_SIDE))
        self._table = table

        kept = down.inside(rows), across.inside(columns)
        # Without columns of padding, one pixel of it follows the patch.
        self._end = feed.buffers.chunk + len(images) * image_pitch
        self._padded = range(
            feed.buffers.chunk if kept != (rows, columns) else self._end,
            self._end + pitch * feed.lists_padding,
        )
        self.place = self._columns = range(
            columns.start - reached.start, columns.stop - reached.start
        )
        carried = [axis.inside(each) for axis, each in operand.reaches(feed.carried, chunks)]
        self._spans = []
        if all(kept):
            self._address = feed.buffers.chunk + rows.index(kept[0][0]) * row_pitch
            self._address += columns.index(kept[1][0]) * pitch
            last = [span_of(carried[1], kept[1], pitch), Span(sent, 0, pitch, 1)]
            if operand.is_dense():
                size, first, count, _ = last[0]
                lead = carried[1].start * pixel % WORD_BYTES
                whole = round_up(lead + size * pixel, WORD_BYTES)
                last = [Span(whole, lead + first * pixel, count * pixel, 1)]
            self._spans = [
                span_of(operand.images(feed.carried), images, image_pitch),
                span_of(carried[0], kept[0], row_pitch),
                *last,
            ]

    def start(self) -> None:
        if self._padded:
            first = self._padded.start & -VECTOR_BYTES
            self.commands.add(Clear(first, self._padded.stop - first, self._operand.padding_word))

    def receive(self) -> None:
        if self._spans:
            self.commands.receive(self.feed.stream, self._address, self._spans)
        else:
            region = self._operand.region(self.feed.carried, self.feed.chunks._replace(number=1))
            self.commands.skip(self.feed.stream, region.nbytes)

    def load_slivers(self, skipped: int, depth: int, target: int) -> None:
        size = self.kernel.dtype.itemsize
        for sliver in range(self.kernel.panel_slivers):
            first = sliver * SLIVER_ROW_BYTES
            row_bytes = max(0, min(depth * size - first, SLIVER_ROW_BYTES))
            source = indexed(skipped * size + first, self.index)
            to = target + sliver * self.sliver_stride
            self.commands.add(self._gather(to, source, row_bytes, self._table))

    def load_ahead(self, steps: int, target: int) -> None:
        """A lone panel for each of several whole steps, which one command gathers more cheaply."""
        table = np.resize(self._table, BLOCK_SIDE) + self.steps.along * np.arange(steps)[:, None]
        self.commands.add(self._gather(target, indexed(0, self.index), SLIVER_ROW_BYTES, table))

    def _gather(self, target: int, source: int, row_bytes: int, table: np.ndarray) -> Gather:
        strides = SLIVER_BYTES // self.kernel.sliver_blocks, SLIVER_BYTES
        return self.gather(target, source, table, row_bytes, strides)


class ColumnReader(_Gatherer):
    """For a transposed matrix. Each row in memory holds one k, so slivers span panels."""

    def __init__(self, operand: Rows, feed: Feed) -> None:
        kernel, size, depth = operand.kernel, operand.view.itemsize, feed.chunks.depth
        carried, own, images = feed.carried.columns, feed.own.columns, operand.images(feed.own)
        # Keeping the other cores' columns too makes a chunk one copy, and not one for each k.
        self._pitch = round_up(len(carried) * size, WORD_BYTES)
        self.steps = Steps(along=0 if feed.by_step else kernel.step * self._pitch)
        self._arrival = kernel.step  # the rows that arrive together, if a chunk does not
        self._images = span_of(operand.images(feed.carried), images, depth * self._pitch)
        first = feed.buffers.chunk + (own.start - carried.start) * size
        slivers = ceildiv(len(own) * size, SLIVER_ROW_BYTES)
        if feed.image_panels:
            slivers = feed.buffers.b_panels // kernel.sliver_blocks
        strides = depth * self._pitch, SLIVER_ROW_BYTES, self._pitch
        table = _offsets(first, (len(images), slivers, BLOCK_SIDE), strides)
        self._table = _for_each_panel_of_a(feed, table).reshape(-1, BLOCK_SIDE)
        panels = self._table.size // BLOCK_SIDE * kernel.sliver_blocks
        panels = panels if feed.image_panels else ceildiv(len(own), BLOCK_SIDE)
        super().__init__(operand, feed, panels)

    def receive(self) -> None:
        if not self.feed.by_step:
            self._receive(self.feed.chunks.depth)

    def receive_more_at_once(self, depth: int, end: int) -> None:
        """As far as it has room before `end`. Only whole runs of that depth may then be loaded."""
        if self.feed.buffers.chunk + depth * self._pitch <= end:
            self._arrival = depth

    def _receive(self, depth: int) -> None:
        rows = Span(depth * self._pitch, 0, depth * self._pitch, 1)
        self.commands.receive(self.feed.stream, self.feed.buffers.chunk, [self._images, rows])

    def load_slivers(self, skipped: int, depth: int, target: int) -> None:
        if self.feed.by_step:
            skipped %= self._arrival
            if not skipped:
                self._receive(self._arrival - self.kernel.step + depth)
        blocks = self.kernel.sliver_blocks
        strides = SLIVER_BYTES, SLIVER_BYTES * blocks
        for block, first in enumerate(range(0, self.kernel.step, BLOCK_SIDE)):
            to = target + block // blocks * self.sliver_stride
            to += block % blocks * SLIVER_BYTES // blocks
            offset = (skipped + first) * self._pitch
            source, table = indexed(offset, self.index), self._table
            if first + BLOCK_SIDE > depth:
                # Only a chunk's last step is short, and no loop has moved the index by then.
                is_inside = np.arange(BLOCK_SIDE) < depth - first
                source, table = 0, np.where(is_inside, table + offset, ZEROS)
            self.commands.add(self.gather(to, source, table, SLIVER_ROW_BYTES, strides))


class _PanelReader(Reader):
    def __init__(self, operand: Panels, feed: Feed) -> None:
        panels = ceildiv(len(feed.own.columns), BLOCK_SIDE)
        super().__init__(operand.kernel, operand.index, feed, panels)
        self._converted = operand.packed.converted
        self._spans = [
            Span(operand.entries, 0, operand.entries, self.sliver_stride),
            operand.kept(feed.carried, feed.own),
        ]

    def load(self, skipped: int, depth: int, target: int) -> None:
        if self._converted:
            self.load_slivers(skipped, depth, target)
        else:
            super().load(skipped, depth, target)

    def load_slivers(self, skipped: int, depth: int, target: int) -> None:
        self.commands.receive(self.feed.stream, target, self._spans)


@singledispatch
def reader_for(operand: Operand, feed: Feed) -> Reader:
    """Each packed kind of operand registers its own reader."""
    assert isinstance(operand, Rows)
    return ColumnReader(operand, feed) if operand.transposed else RowReader(operand, feed)


reader_for.register(Panels, _PanelReader)


def each_step(
    commands: Commands, step: int, depth: int, body: Callable[[int, int], None], *strides: int
) -> None:
    """Loops over a run of K. `body` gets how far past the index a step starts, and its depth."""
    whole, rest = divmod(depth, step)
    if whole:
        with commands.loop(whole, *strides):
            body(0, step)
    if rest:
        body(depth - rest, rest)


@lru_cache(maxsize=64)
def _offsets(first: int, sizes: tuple[int, int, int], strides: tuple[int, int, int]) -> np.ndarray:
    """Of the pixels of some images, with a row for each image."""
    images, rows, columns = (
        np.arange(size) * step for size, step in zip(sizes, strides, strict=True)
    )
    return (images[:, None, None] + (rows[:, None] + (columns + first))).reshape(sizes[0], -1)


def _for_each_panel_of_a(feed: Feed, table: np.ndarray) -> np.ndarray:
    """A table of B has a row for each image, which every panel of that image's A needs."""
    return np.repeat(table, max(1, feed.image_panels), axis=0)
