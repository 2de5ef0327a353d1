"""A map's window that a 1x1 convolution makes in the core, so that it never reaches DRAM."""

from functools import partial

import numpy as np

from npu_ops.designs.gemm.command_lists import Commands, Span
from npu_ops.designs.gemm.commands.control import Clear, Index, Stream, indexed
from npu_ops.designs.gemm.commands.matrix import Gather, Multiply, Unblock
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    SLIVER_BYTES,
    SLIVER_ROW_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.map_memory import LEAST_PANELS, Memory, ProductMemory
from npu_ops.designs.gemm.map_spec import Map
from npu_ops.designs.gemm.map_windows import Windows, receive
from npu_ops.designs.gemm.queues import Region
from npu_ops.designs.gemm.results import add_epilogue, region_of
from npu_ops.designs.gemm.spec import Box, offset_of
from npu_ops.hardware.formats import U8
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up


class ProductWindows(Windows):
    """A core makes only its own channels, a band of rows at a time.

    Each row's epilogue writes it between the window's padding. The pixels that neighbouring tiles
    share are made by both.
    """

    def __init__(self, kernel: Kernel, job: Map, memory: Memory) -> None:
        super().__init__(kernel, job, memory)
        assert job.producer
        self._producer, self._places = job.producer, ProductMemory(*memory.product)
        self._panels = self._places.filters // BLOCK_SIDE
        self._depth = job.x.shape[-1]
        self._steps = ceildiv(self._depth, kernel.step)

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
        for address in self._rows():
            boxes = self._row_of(box), self._row_of(own)
            receive(commands, address, *boxes, WORD_BYTES, [1, 1, 1], places.filters * WORD_BYTES)

    def _fill(self, commands: Commands, box: Box, kept: Box, to: int, counts: list[int]) -> None:
        places, pixel_bytes = self._places, round_up(self._depth, WORD_BYTES)
        images, height, width = sizes = [*map(len, kept.pixels)]
        carried, kept = (each._replace(filters=range(self._depth)) for each in (box, kept))
        receive(commands, places.pixels, self._inside(carried), kept, 1, sizes, pixel_bytes)

        bands = ceildiv(height, places.band)
        band = ceildiv(height, bands)
        last = height - (bands - 1) * band
        line, pitch = width * pixel_bytes, counts[2] * places.filters
        finish = partial(self._finish, commands, to, width, pitch)
        with (
            commands.loop(images, a=height * line, d=counts[1] * pitch),
            commands.loop(bands, a=band * line, d=band * pitch),
        ):
            self._multiply(commands, band * width, pixel_bytes)
            if last == band:
                finish(band)
            else:
                commands.either(bands, lambda: finish(band), lambda: finish(last))

    def _multiply(self, commands: Commands, pixels: int, pixel_bytes: int) -> None:
        """It leaves the sums as rows."""
        places, panels, step = self._places, ceildiv(pixels, BLOCK_SIDE), self._kernel.step
        slivers = max(panels, LEAST_PANELS)
        table = commands.table(np.arange(slivers * BLOCK_SIDE) * pixel_bytes)
        commands.add(Clear(places.sums, panels * BLOCK_SIDE * places.filters * WORD_BYTES))
        for first in range(0, self._depth, step):
            gather = Gather(
                target=places.panels,
                source=indexed(places.pixels + first, Index.A),
                table=table,
                slivers=slivers,
                row_bytes=min(step, self._depth - first),
                block_stride=BLOCK_SIDE * BLOCK_SIDE,
                sliver_stride=SLIVER_BYTES,
                aligned=pixel_bytes % SLIVER_ROW_BYTES == 0,
                is_unsigned=self._job.x.dtype == U8,
            )
            weights = places.weights + first // step * self._panels * SLIVER_BYTES
            commands.add(gather)
            commands.add(Multiply(places.panels, weights, places.sums, panels, self._panels, 0, 0))
        commands.add(Unblock(places.rows_of_sums, places.sums, panels, self._panels))

    def _finish(self, commands: Commands, to: int, width: int, pitch: int, rows: int) -> None:
        places, epilogue = self._places, self._producer.epilogue
        period = places.filters * WORD_BYTES
        size = width * period
        registers = [indexed(places.rows_of_sums, Index.B)]
        registers += (places.temporaries + n * size for n in range(epilogue.temporaries))
        operands = [(address, period) for address in self._rows()]
        with commands.loop(rows, b=size, d=pitch):
            target = indexed(to, Index.D)
            add_epilogue(commands, self._kernel, epilogue, registers, operands, target, size)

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
