"""From a tile of accumulators to the result: the epilogue's operands, its commands, the way out.

The sums become rows a band at a time. Each band goes through the epilogue in pieces, and returns in
the result's type to the front of the accumulators, from where the whole tile is sent.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from npu_ops.designs.gemm.command_lists import Commands, Span
from npu_ops.designs.gemm.commands.control import Clear, Copy, Index, Stream, indexed
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.matrix import Unblock
from npu_ops.designs.gemm.epilogue import Epilogue
from npu_ops.designs.gemm.instructions import Instruction, Value
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORE_BYTES, Kernel
from npu_ops.designs.gemm.layout import LEAST_LANES, Shape, Tiling, epilogue_bytes, row_bytes
from npu_ops.designs.gemm.operands import span_of
from npu_ops.designs.gemm.queues import Region
from npu_ops.designs.gemm.spec import Box, Product, is_row, offset_of
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import U8, DType
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.hardware.views import View

# The indices that step through a tile and through a band, by the size of the elements.
_IN_TILE = {4: Index.A, 2: Index.B, 1: Index.B}
_IN_BAND = {4: Index.C, 2: Index.D, 1: Index.D}


def region_of(view: View, box: Box) -> Region:
    """The box's part of the result, or of an operand of the epilogue."""
    at = (*box.outer, *(each.start for each in box[1:]))
    loops = tuple(zip(map(len, box.pixels), view.strides[-4:-1], strict=True))
    return Region(view.buffer, offset_of(view, at), len(box.filters) * view.itemsize, loops)


def drains_of(view: View, lower: Box, upper: Box) -> list[Region]:
    """Of a pair of cores: one region, if their shares have the same shape."""
    regions = [region_of(view, box) for box in (lower, upper) if not box.is_empty]
    match regions:
        case [first, second] if first[2:] == second[2:]:
            return [first._replace(loops=((2, second.offset - first.offset), *first.loops))]
    return regions


def send(commands: Commands, kernel: Kernel, address: int, sizes: Sequence[int], core: int) -> None:
    """For results of these sizes in a column. The upper of a pair sends whole objects."""
    own, above = sizes[core], 0 if core % 2 else sizes[core + 1]
    if own:
        commands.move(Stream.RESULT, address, own, after=core % 2 * (-own % kernel.result_bytes))
    if above:
        commands.move(Stream.ABOVE, address, above, after=-above % kernel.result_bytes)
        commands.move(Stream.RESULT, address, above)


def add_to(commands: Commands, sums: int, terms: int, vectors: int, dtype: DType) -> None:
    """In int32 for terms that were integers, and otherwise in f32."""
    if dtype.kind in "iu":
        each = ElementWise(sums, sums, 1, terms, 0b010, vectors, VECTOR_BYTES)
        commands.map(Op.INTEGER_MULTIPLY_ADD, each)
    else:
        commands.map(Op.ADD, ElementWise(sums, sums, terms, 0, 0b100, vectors))


def add_epilogue(
    commands: Commands,
    epilogue: Epilogue,
    registers: Sequence[int],
    operands: Sequence[tuple[int, int]],
    target: int,
    dtype: DType,
    size: int,
) -> None:
    """For registers of `size` bytes. An operand is an address and, if it is a row, its period."""
    places = [registers[0], *(address for address, _ in operands)]
    places += (registers[register] for register in epilogue.registers)
    periods = {number: period for number, (_, period) in enumerate(operands, start=1)}

    def emit(target: int, instruction: Instruction) -> None:
        op, arguments, shift = instruction
        a, b, c = (places[x.number] if isinstance(x, Value) else x for x in arguments)
        constants = sum(1 << n for n, x in enumerate(arguments) if not isinstance(x, Value))
        second = arguments[1]
        period = periods.get(second.number, 0) if isinstance(second, Value) else VECTOR_BYTES
        sizes = constants, size // VECTOR_BYTES, period, shift
        commands.map(op, ElementWise(target, a, b, c, *sizes))

    for number, each in enumerate(epilogue.instructions, start=1 + len(operands)):
        emit(places[number], each)
    if dtype.itemsize == WORD_BYTES:
        commands.add(Copy(target, places[epilogue.result.number], 1, size, 0))
    else:
        op = Op.NARROW_UNSIGNED if dtype == U8 else Op.NARROW
        arguments = epilogue.result, epilogue.multiplier, epilogue.zero_point
        emit(target, Instruction(op, arguments, epilogue.shift))


class Finisher:
    """Writes the commands that turn a core's sums into its share of the result."""

    def __init__(
        self, kernel: Kernel, product: Product, tiling: Tiling, shape: Shape, piece: int, sums: int
    ) -> None:
        self._product, self._shape, self._piece, self._sums = product, shape, piece, sums
        self._filters, self._narrow = tiling.filters, kernel.dtype.itemsize
        sizes = map(int, epilogue_bytes(product, tiling, shape))
        self._band, *others, self._temporaries = accumulate(sizes, initial=CORE_BYTES)
        rows = accumulate(row_bytes(product, tiling))
        places = zip(product.operands, rows, others, strict=True)
        self._operands = [sums - row if is_row(each) else other for each, row, other in places]

    def receive_rows(self, commands: Commands, carried: Box, own: Box) -> None:
        for operand, address in zip(self._product.operands, self._operands, strict=True):
            if is_row(operand):
                self._receive(commands, operand, carried, own, address)

    def add_partials(self, commands: Commands, carried: Box, own: Box, second_tile: int) -> None:
        """Sums that other jobs have made, which are rows already."""
        partials = self._product.partials
        assert partials
        size = self._rows(own) * self._filters * WORD_BYTES
        commands.add(Clear(self._sums, size))
        with commands.loop(partials.shape[0]):
            self._receive(commands, partials, carried, own, second_tile)
            add_to(commands, self._sums, second_tile, size // VECTOR_BYTES, partials.dtype)

    def finish(self, commands: Commands, carried: Box, own: Box) -> None:
        product, band, filters = self._product, self._shape.band, self._filters
        last = product.operands[-1] if product.operands else None
        banded = last if last and self._shape.banded and not is_row(last) else None
        count = len(product.operands) - bool(banded)
        for operand, address in zip(product.operands[:count], self._operands, strict=False):
            if not is_row(operand):
                self._receive(commands, operand, carried, own, address)

        bands, lanes = self._rows(own) // band, band * filters
        with commands.loop(bands, lanes * WORD_BYTES, lanes * self._narrow):
            if banded:
                self._receive_band(commands, banded, carried, own, bands)
            source = indexed(self._sums, _IN_TILE[WORD_BYTES])
            if product.partials:
                commands.add(Copy(self._band, source, 1, lanes * WORD_BYTES, 0))
            else:
                commands.add(Unblock(self._band, source, band // BLOCK_SIDE, filters // BLOCK_SIDE))
            steps = [self._piece * filters * size for size in (WORD_BYTES, self._narrow)]
            with commands.loop(band // self._piece, *steps, *steps):
                commands.words += self._piece_commands
        self._close_gaps(commands, own)

    @cached_property
    def _piece_commands(self) -> list[int]:
        """The epilogue's instructions, with addresses for their values."""
        product, epilogue, commands = self._product, self._product.epilogue, Commands(0)
        size = self._piece * self._filters * WORD_BYTES
        registers = [indexed(self._band, _IN_BAND[WORD_BYTES])]
        registers += (self._temporaries + n * size for n in range(epilogue.temporaries))
        operands = []
        for number, operand in enumerate(product.operands, start=1):
            address = self._operands[number - 1]
            index = _IN_BAND if self._shape.banded and number == len(product.operands) else _IN_TILE
            if is_row(operand):
                operands.append((address, self._filters * WORD_BYTES))
            else:
                operands.append((indexed(address, index[operand.itemsize]), 0))
        target = indexed(self._sums, _IN_TILE[product.out.itemsize])
        add_epilogue(commands, epilogue, registers, operands, target, product.out.dtype, size)
        return commands.words

    def _rows(self, own: Box) -> int:
        return round_up(len(own.images) * self._image_rows(own), self._shape.band)

    def _image_rows(self, own: Box) -> int:
        rows = len(own.rows) * len(own.columns)
        return round_up(rows, BLOCK_SIDE) if self._shape.paired else rows

    def _filter_span(self, operand: View, carried: Box, own: Box) -> Span:
        size = operand.itemsize
        whole, kept = (round_up(len(box.filters) * size, WORD_BYTES) for box in (carried, own))
        return Span(whole, (own.filters.start - carried.filters.start) * size, kept, 1)

    def _receive(self, commands: Commands, view: View, carried: Box, own: Box, to: int) -> None:
        pitch, filters = self._filters * view.itemsize, self._filter_span(view, carried, own)
        if view is self._product.partials or not is_row(view):
            strides = self._image_rows(own) * pitch, len(own.columns) * pitch, pitch
            spans = map(span_of, carried.pixels, own.pixels, strides)
            commands.receive(Stream.COLUMN, to, [*spans, filters])
        elif view.itemsize == WORD_BYTES:
            commands.receive(Stream.COLUMN, to, [filters])
        else:
            wide = round_up(self._filters, LEAST_LANES) * WORD_BYTES
            commands.receive(Stream.COLUMN, to + wide, [filters])
            commands.map(Op.WIDEN, ElementWise(to, to + wide, 0, 0, 0, wide // VECTOR_BYTES))

    def _receive_band(
        self, commands: Commands, view: View, carried: Box, own: Box, bands: int
    ) -> None:
        def receive(rows: int) -> None:
            spans = [Span(rows, 0, rows, self._filters * view.itemsize)]
            spans.append(self._filter_span(view, carried, own))
            commands.receive(Stream.COLUMN, self._operands[-1], spans)

        band = self._shape.band
        last = math.prod(map(len, own.pixels)) - (bands - 1) * band
        if bands == 1 or last == band:
            receive(last)
        else:
            commands.either(bands, lambda: receive(band), lambda: receive(last))

    def _close_gaps(self, commands: Commands, own: Box) -> None:
        size, rows = self._product.out.itemsize, len(own.rows) * len(own.columns)
        pitch, line = self._filters * size, round_up(len(own.filters) * size, WORD_BYTES)
        images, image_rows = len(own.images), self._image_rows(own)
        if image_rows == rows:
            images, rows = 1, images * rows
        if line < pitch or images > 1:
            lines = (rows, line) if line < pitch else (1, rows * line)
            commands.add(Copy(self._sums, self._sums, *lines, pitch, images, image_rows * pitch))
