"""A map's window that a 1x1 convolution makes in the core, so that it never reaches DRAM."""

import itertools

import numpy as np

from npu_ops.designs.gemm.commands.control import Clear, Copy, Index, Stream, indexed
from npu_ops.designs.gemm.commands.element_wise import RequantiseBlocks
from npu_ops.designs.gemm.commands.lists import Commands, Span
from npu_ops.designs.gemm.commands.matrix import Convert, Gather, GatherMultiply, Multiply
from npu_ops.designs.gemm.epilogue.commands import add_epilogue, requantising_constants
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    SLIVER_BYTES,
    SLIVER_ROW_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.maps.memory import LEAST_PANELS, Memory, ProductMemory
from npu_ops.designs.gemm.maps.spec import Map
from npu_ops.designs.gemm.maps.windows import Windows, receive
from npu_ops.designs.gemm.products.results import region_of
from npu_ops.designs.gemm.products.spec import Box, offset_of
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.hardware.formats import U8
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, pieces, round_up


class ProductWindows(Windows):
    """A core makes only its own channels, a band of rows at a time.

    Each row is then copied between the window's padding. The pixels that neighbouring tiles share
    are made by both.
    """

    def __init__(self, kernel: Kernel, job: Map, memory: Memory) -> None:
        super().__init__(kernel, job, memory)
        assert job.producer
        self._producer, self._places = job.producer, ProductMemory(*memory.product)
        self._panels = self._places.filters // BLOCK_SIDE
        self._depth = job.x.shape[-1]

    def borders(self, box: Box) -> tuple[int, ...]:
        return *super().borders(box), box.filters.start % self._producer.weights.size

    def first_constants(self, box: Box) -> list[Region]:
        view, groups = self._producer.weights.view, self._groups(box)
        start = offset_of(view, (0, groups.start, 0, 0, 0))
        weights = Region(view.buffer, start, len(groups) * view.strides[1])
        rows = (region_of(row, self._row_of(box)) for row in self._producer.rows)
        return [weights, *rows]

    def region(self, box: Box) -> Region:
        return super().region(box._replace(filters=range(self._depth)))

    def receive_first_constants(self, commands: Commands, box: Box, own: Box) -> None:
        """Of each group of the weights, a core keeps some panels of every step."""
        weights, places = self._producer.weights, self._places
        *_, steps, step_bytes = weights.view.shape
        for group in self._groups(box):
            start = group * weights.size
            first, end = max(start, own.filters.start), min(start + weights.size, own.filters.stop)
            if first >= end:
                commands.skip(Stream.COLUMN, steps * step_bytes)
                continue
            skipped, kept, before = (
                ceildiv(filters, BLOCK_SIDE) * SLIVER_BYTES
                for filters in (first - start, end - first, first - own.filters.start)
            )
            spans = (
                Span(steps, 0, steps, self._panels * SLIVER_BYTES),
                Span(step_bytes, skipped, kept, 1),
            )
            commands.receive(Stream.COLUMN, places.weights + before, spans)
        commands.add(Clear(places.zeros, self._kernel.zeros_bytes))
        for address in self._rows():
            boxes = self._row_of(box), self._row_of(own)
            receive(commands, address, *boxes, WORD_BYTES, [1, 1, 1], places.filters * WORD_BYTES)

    def _fill(self, commands: Commands, box: Box, kept: Box, to: int, counts: list[int]) -> None:
        places, pixel_bytes = self._places, round_up(self._depth, WORD_BYTES)
        images, height, width = sizes = [*map(len, kept.pixels)]
        carried, kept = (each._replace(filters=range(self._depth)) for each in (box, kept))
        receive(commands, places.pixels, self._inside(carried), kept, 1, sizes, pixel_bytes)
        line, pitch = width * places.filters, counts[2] * places.filters
        bands = pieces(height, ceildiv(height, ceildiv(height, places.band)))
        for image, rows in itertools.product(range(images), bands):
            source = places.pixels + (image * height + rows.start) * width * pixel_bytes
            self._make_codes(commands, source, len(rows) * width, pixel_bytes)
            target = indexed(to + (image * counts[1] + rows.start) * pitch, Index.B)
            copies, size = (1, len(rows) * line) if line == pitch else (len(rows), line)
            with commands.loop(copies, a=line, b=pitch):
                commands.add(Copy(target, indexed(places.codes, Index.A), 1, size, 0))

    def _make_codes(self, commands: Commands, source: int, pixels: int, pixel_bytes: int) -> None:
        places, panels, step = self._places, ceildiv(pixels, BLOCK_SIDE), self._kernel.step
        slivers, epilogue = max(panels, LEAST_PANELS), self._producer.epilogue
        gather = Gather(
            target=places.panels,
            source=0,
            table=commands.table(np.arange(slivers * BLOCK_SIDE) * pixel_bytes),
            slivers=slivers,
            row_bytes=0,
            block_stride=BLOCK_SIDE * BLOCK_SIDE,
            sliver_stride=SLIVER_BYTES,
            aligned=pixel_bytes % SLIVER_ROW_BYTES == 0,
            is_unsigned=self._job.x.dtype == U8,
        )
        multiply = Multiply(places.panels, 0, places.sums, panels, self._panels, 0, 0)
        steps = [
            (source + some.start, len(some), places.panels, gather.table)
            for some in pieces(self._depth, step)
        ]
        table = commands.table(np.array(steps))
        weights = self._panels * SLIVER_BYTES, places.weights, 0, places.zeros
        commands.add(
            GatherMultiply(gather, Convert(0, 0, 0, 0), multiply, table, len(steps), *weights)
        )
        rows, constants = (
            panels * BLOCK_SIDE,
            requantising_constants(commands, epilogue, self._rows()),
        )
        commands.add(
            RequantiseBlocks(places.codes, places.sums, rows // 2, places.filters, *constants)
        )
        operands, size = [(row, 0) for row in self._rows()], rows * places.filters * WORD_BYTES
        add_epilogue(
            commands, self._kernel, epilogue, [places.codes], operands, places.codes, size, done=1
        )

    def _held(self, box: Box, own: Box) -> tuple[int, int]:
        return self._places.filters, 0

    def _rows(self) -> range:
        size = self._places.filters * WORD_BYTES
        return range(self._places.rows, self._places.rows + len(self._producer.rows) * size, size)

    def _groups(self, box: Box) -> range:
        size = self._producer.weights.size
        return range(box.filters.start // size, ceildiv(box.filters.stop, size))

    def _row_of(self, box: Box) -> Box:
        return Box((), range(1), range(1), range(1), box.filters)
