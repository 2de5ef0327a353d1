"""From a tile of accumulators to the result: the epilogue's operands, its commands, the way out.

The whole tile becomes rows, a little ahead of where it lay. They go through the epilogue in place,
in pieces if its temporaries need that, and end in the result's type at the front, to be sent.
"""

from collections.abc import Sequence
from itertools import accumulate

from npu_ops.designs.gemm.commands.control import Clear, Copy, Forward, Index, Stream, indexed
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op, RequantiseBlocks
from npu_ops.designs.gemm.commands.lists import Commands, Span, span_of
from npu_ops.designs.gemm.commands.matrix import Unblock
from npu_ops.designs.gemm.epilogue.commands import add_epilogue, requantising_constants
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORE_BYTES, Kernel
from npu_ops.designs.gemm.products.layout import (
    LEAST_ELEMENTS,
    Shape,
    Tiling,
    lead_bytes,
    operand_bytes,
    piece_rows,
    reads_blocks,
    row_bytes,
)
from npu_ops.designs.gemm.products.spec import Box, Product, is_row, offset_of
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import DType
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View

# The index that steps through a tile, by the size of the elements.
_IN_TILE = {4: Index.A, 2: Index.B, 1: Index.B}


def region_of(view: View, box: Box) -> Region:
    """The box's part of the result, or of an operand of the epilogue."""
    outer, images, rows, columns, filters = box
    at = *outer, images.start, rows.start, columns.start, filters.start
    loops = tuple(zip(map(len, box[1:4]), view.strides[-4:-1], strict=True))
    return Region(view.buffer, offset_of(view, at), len(filters) * view.itemsize, loops)


def drains_of(view: View, lower: Box, upper: Box) -> list[Region]:
    """Of a pair of cores: one region, if their shares have the same shape."""
    return joined_drains([region_of(view, box) for box in (lower, upper) if not box.is_empty])


def joined_drains(regions: list[Region]) -> list[Region]:
    match regions:
        case [first, second] if first[2:] == second[2:]:
            return [first._replace(loops=((2, second.offset - first.offset), *first.loops))]
    return regions


def send(commands: Commands, kernel: Kernel, address: int, sizes: Sequence[int], core: int) -> None:
    """For results of these sizes in a column, at an address that is on a vector.

    The upper core of a pair sends whole objects. Its padding follows the first one or two, so that
    the lower can take the others one by one, while the earlier ones leave.
    """
    own, upper, size = sizes[core], sizes[core | 1], kernel.result_bytes
    later = max(upper // size - 1, 0)
    first = upper - later * size
    if core % 2:
        first = first if first % size else own
        if first:
            commands.move(Stream.RESULT, address, first, after=-first % size)
        if own > first:
            commands.move(Stream.RESULT, address + first, own - first)
        return
    if own:
        commands.move(Stream.RESULT, address, own)
    if upper:
        address += -first % VECTOR_BYTES if later else 0
        commands.move(Stream.ABOVE, address, first, after=-first % size)
        if later:
            commands.add(Forward(address + first, later))
        commands.move(Stream.RESULT, address, upper)


def add_to(commands: Commands, sums: int, terms: int, vectors: int, dtype: DType) -> None:
    """In int32 for terms that were integers, and otherwise in f32."""
    if dtype.kind in "iu":
        each = ElementWise(sums, sums, 1, terms, 0b010, vectors, VECTOR_BYTES)
        commands.map(Op.INTEGER_MULTIPLY_ADD, each)
    else:
        commands.map(Op.ADD, ElementWise(sums, sums, terms, 0, 0b100, vectors))


class Finisher:
    """Writes the commands that turn a core's sums into its share of the result."""

    def __init__(
        self, kernel: Kernel, product: Product, tiling: Tiling, shape: Shape, spare: int, sums: int
    ) -> None:
        self._kernel, self._product, self._shape, self._sums = kernel, product, shape, sums
        self._filters, self._piece = tiling.filters, int(piece_rows(product, tiling, shape, spare))
        # Where the results lie, once they are finished.
        self.results = sums - int(lead_bytes(product, tiling))
        *rows, first = accumulate(map(int, row_bytes(product, tiling)), initial=CORE_BYTES)
        sizes = map(int, operand_bytes(product, tiling, shape, self._piece))
        *others, self._temporaries = accumulate(sizes, initial=first)
        if reads_blocks(product):
            size = shape.a_panels * BLOCK_SIDE * self._filters
            self.results = sums - min(size, spare)
            taken = accumulate(size * (not is_row(each)) for each in product.operands)
            others = [sums + each for each in taken]
        places = zip(product.operands, rows, others, strict=True)
        self._operands = [row if is_row(each) else other for each, row, other in places]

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
        (self._finish_codes if reads_blocks(self._product) else self._finish_rows)(
            commands, carried, own
        )
        self._close_gaps(commands, own)

    def _finish_codes(self, commands: Commands, carried: Box, own: Box) -> None:
        epilogue, filters, rows = self._product.epilogue, self._filters, self._rows(own)
        constants, done = requantising_constants(commands, epilogue, self._operands), 0
        while done < rows:
            # A command's rows end before its blocks begin, so each has room for more than the last.
            target, source = self.results + done * filters, self._sums + done * filters * WORD_BYTES
            count = min(rows - done, (source - target) // filters & -BLOCK_SIDE)
            commands.add(RequantiseBlocks(target, source, count // 2, filters, *constants))
            done += count
        for operand, address in zip(self._product.operands, self._operands, strict=True):
            if not is_row(operand):
                self._receive(commands, operand, carried, own, address)
        operands, size = [(address, 0) for address in self._operands], rows * filters * WORD_BYTES
        add_epilogue(
            commands, self._kernel, epilogue, [self.results], operands, self.results, size, done=1
        )

    def _finish_rows(self, commands: Commands, carried: Box, own: Box) -> None:
        product, filters, rows = self._product, self._filters, self._rows(own)
        last = product.operands[-1] if product.operands else None
        banded = last if last and self._shape.banded and not is_row(last) else None
        if not product.partials:
            commands.add(
                Unblock(self.results, self._sums, rows // BLOCK_SIDE, filters // BLOCK_SIDE)
            )
        count = len(product.operands) - bool(banded)
        for operand, address in zip(product.operands[:count], self._operands, strict=False):
            if not is_row(operand):
                self._receive(commands, operand, carried, own, address)

        piece = next(n for n in range(min(rows, self._piece) & -2, 0, -2) if rows % n == 0)
        size = piece * filters * WORD_BYTES
        registers = [indexed(self.results, _IN_TILE[WORD_BYTES])]
        registers += (self._temporaries + n * size for n in range(product.epilogue.temporaries))
        operands = [
            (address, filters * WORD_BYTES)
            if is_row(operand)
            else (indexed(address, _IN_TILE[operand.itemsize]), 0)
            for operand, address in zip(product.operands, self._operands, strict=True)
        ]
        operands[count:] = [(address, 0) for address in self._operands[count:]]
        target = indexed(self.results, _IN_TILE[product.out.itemsize])
        pieces = ceildiv(self._kept_rows(own), piece)
        with commands.loop(pieces, size, piece * filters * self._kernel.dtype.itemsize):
            if banded:
                self._receive_piece(commands, banded, carried, own, piece)
            add_epilogue(
                commands, self._kernel, product.epilogue, registers, operands, target, size
            )

    def _rows(self, own: Box) -> int:
        return round_up(self._kept_rows(own), BLOCK_SIDE)

    def _kept_rows(self, own: Box) -> int:
        return len(own.images) * self._image_rows(own)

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
            wide = round_up(self._filters, LEAST_ELEMENTS) * WORD_BYTES
            commands.receive(Stream.COLUMN, to + wide, [filters])
            commands.map(Op.WIDEN, ElementWise(to, to + wide, 0, 0, 0, wide // VECTOR_BYTES))

    def _receive_piece(
        self, commands: Commands, view: View, carried: Box, own: Box, piece: int
    ) -> None:
        def receive(rows: int) -> None:
            spans = [Span(rows, 0, rows, self._filters * view.itemsize)]
            spans.append(self._filter_span(view, carried, own))
            commands.receive(Stream.COLUMN, self._operands[-1], spans)

        pieces = ceildiv(self._kept_rows(own), piece)
        last = self._kept_rows(own) - (pieces - 1) * piece
        if pieces == 1 or last == piece:
            receive(last)
        else:
            commands.either(pieces, lambda: receive(piece), lambda: receive(last))

    def _close_gaps(self, commands: Commands, own: Box) -> None:
        size, rows = self._product.out.itemsize, len(own.rows) * len(own.columns)
        pitch, line = self._filters * size, round_up(len(own.filters) * size, WORD_BYTES)
        images, image_rows = len(own.images), self._image_rows(own)
        if image_rows == rows:
            images, rows = 1, images * rows
        if line < pitch or images > 1:
            lines = (rows, line) if line < pitch else (1, rows * line)
            commands.add(
                Copy(self.results, self.results, *lines, pitch, images, image_rows * pitch)
            )
