"""The commands with which a column's cores make one tile of a product."""

import itertools
import math
from functools import lru_cache, partial

from npu_ops.designs.gemm.commands.control import Clear, Index, Stream, indexed
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.lists import Commands, Memo, Span
from npu_ops.designs.gemm.commands.matrix import Multiply, MultiplyStreams
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORE_BYTES, Kernel
from npu_ops.designs.gemm.products.layout import (
    Buffers,
    Tiling,
    arrives_by_step,
    product_bytes,
    product_steps,
    row_bytes,
    spare_bytes,
)
from npu_ops.designs.gemm.products.listed_steps import ListingReader, Weights
from npu_ops.designs.gemm.products.long_sums import partial_steps
from npu_ops.designs.gemm.products.operands import Chunks, Panels, Rows
from npu_ops.designs.gemm.products.readers import (
    ColumnReader,
    Feed,
    Reader,
    RowReader,
    each_step,
    reader_for,
)
from npu_ops.designs.gemm.products.results import Finisher, send
from npu_ops.designs.gemm.products.spec import Box, Packed, Product, is_row
from npu_ops.designs.gemm.products.tile_streams import TileStreams
from npu_ops.designs.gemm.scheduling.header import Header
from npu_ops.hardware.chips import NPU2, VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View

# A buffer of panels always has room for this many.
_STEPS_AHEAD = 4


class TileCommands:
    def __init__(self, streams: TileStreams) -> None:
        self._streams = streams
        kernel, product, tiling, shape = planned = (
            *(streams.kernel, streams.product, streams.tiling, streams.shape),
        )
        self._kernel, self._product, self._tiling, self._shape = planned
        spare = int(spare_bytes(*planned))
        first = CORE_BYTES + sum(row_bytes(product, tiling))
        places = itertools.accumulate(map(int, product_bytes(*planned)), initial=first)
        a, a_slivers, b, b_slivers, a_chunk, b_chunk, _ = places
        self._buffers = (
            Buffers(a_chunk, a_slivers, a),
            Buffers(b_chunk, b_slivers, b, shape.b_panels),
        )
        sums = first + spare
        *self._tiles, self._weights = (sums + n * shape.tile_bytes for n in range(shape.tiles + 1))
        self._commands = self._weights + round_up(shape.resident_bytes, VECTOR_BYTES)
        self._finisher = Finisher(*planned, spare, sums)
        self._partial_steps = partial_steps(kernel, product)
        self._b_by_step = bool(arrives_by_step(kernel, product, tiling))
        self._headers: dict[object, Header] = {}
        self._memo: Memo = {}

    def header(self, box: Box, number: int) -> Header:
        """For the group of taps with this number."""
        streams, group = self._streams, self._streams.groups[number]
        ends = number == 0, number == len(streams.groups) - 1
        cuts = (a.signature(box, chunks) for a in streams.operands[:1] for chunks in group)
        key = *map(len, (*box[1:], *group[0][:2])), *ends, *cuts
        if key not in self._headers:
            shares, size = streams.shares(box), self._product.out.itemsize
            sizes = [
                math.prod(map(len, own.pixels)) * round_up(len(own.filters) * size, WORD_BYTES)
                for own in shares
            ]
            cores = [self._core(box, own, group, *ends) for own in shares]
            for core, commands in enumerate(cores):
                if ends[1] and sizes[core]:
                    send(commands, self._kernel, self._finisher.results, sizes, core)
            self._headers[key] = Header(self._kernel, cores, sum(map(bool, sizes)))
        return self._headers[key]

    def _core(self, box: Box, own: Box, group: list[Chunks], begins: bool, ends: bool) -> Commands:
        commands = Commands(self._commands)
        if own.is_empty:
            self._look_on(commands, box, own, group, ends)
            return commands
        filters = len(box.filters), len(own.filters), own.filters.start - box.filters.start
        if ends:
            commands.reuse(self._memo, filters, partial(self._receive_kept, commands, box, own))
        commands.prologue = len(commands.words)
        if self._product.partials:
            self._finisher.add_partials(commands, box, own, self._tiles[1])
        else:
            if begins and self._shape.b_in_place:
                commands.add(Clear(self._buffers[1].panels, self._kernel.zeros_bytes))
            elif begins:
                commands.add(Clear(self._tiles[0], self._weights - self._tiles[0]))
            for chunks in group:
                self._multiply(commands, box, own, chunks)
        if ends:
            # Only an operand that is not a row makes it matter where the share lies in the tile.
            key = *map(len, own[1:]), all(map(is_row, self._product.operands)) or (box, own)
            commands.reuse(self._memo, key, partial(self._finish, commands, box, own))
        return commands

    def _receive_kept(self, commands: Commands, box: Box, own: Box) -> None:
        self._finisher.receive_rows(commands, box, own)
        if self._shape.resident_bytes:
            b, steps = self._streams.operands[1], product_steps(self._kernel, self._product)
            assert isinstance(b, Panels)
            all_steps = Span(steps, 0, steps, self._shape.b_panels * self._kernel.panel_bytes)
            spans = all_steps, b.kept(box.of_b(), own.of_b())
            commands.receive(Stream.COLUMN, self._weights, spans)

    def _finish(self, commands: Commands, box: Box, own: Box) -> None:
        for tile in [] if self._product.partials else self._tiles[1:]:
            self._combine(commands, Op.ADD, self._tiles[0], self._tiles[0], tile)
        self._finisher.finish(commands, box, own)

    def _look_on(
        self, commands: Commands, box: Box, own: Box, group: list[Chunks], ends: bool
    ) -> None:
        """A core with no share skips what the others receive, and in their order."""
        streams = self._streams
        commands.skip(Stream.COLUMN, ends * sum(kept.nbytes for kept in streams.kept_regions(box)))
        commands.prologue = len(commands.words)
        if self._tiling.in_place:
            commands.add(MultiplyStreams(Multiply(*[0] * len(Multiply._fields)), 0))
        for chunks in group:
            with commands.loop(chunks.number):
                for operand in streams.operands[: 1 if self._shape.resident_bytes else 2]:
                    stream, carried = streams.carried(operand, box, own)
                    if not carried.is_empty:
                        one = chunks._replace(number=1)
                        commands.skip(stream, streams.region(operand, carried, one).nbytes)
        commands.skip(Stream.COLUMN, ends * sum(r.nbytes for r in streams.epilogue_regions(box)))

    def _multiply(self, commands: Commands, box: Box, own: Box, chunks: Chunks) -> None:
        kernel, shape, streams = self._kernel, self._shape, self._streams
        image_panels = shape.paired * ceildiv(len(own.columns), BLOCK_SIDE)
        a_panels = image_panels * len(own.images) or ceildiv(
            math.prod(map(len, own.pixels)), BLOCK_SIDE
        )
        multiply = Multiply(
            *(self._buffers[0].panels, self._buffers[1].panels, self._tiles[0]),
            *(a_panels, self._tiling.filters // BLOCK_SIDE),
            *(shape.paired * shape.b_panels * kernel.panel_bytes, shape.tile_bytes),
        )
        if self._tiling.in_place:
            steps = ceildiv(chunks.depth * chunks.number, kernel.step)
            commands.add(MultiplyStreams(multiply, steps))
            return
        readers: list[Reader] = []
        for operand, buffers in zip(
            streams.operands[: 2 - shape.b_in_place], self._buffers, strict=False
        ):
            stream, carried = streams.carried(operand, box, own)
            boxes = (carried, own) if operand.index is Index.A else (carried.of_b(), own.of_b())
            by_step = operand.index is Index.B and self._b_by_step
            feed = Feed(
                commands,
                buffers,
                stream,
                *boxes,
                chunks,
                image_panels,
                by_step,
                bool(self._tiling.lists_padding),
            )
            if shape.b_in_place and isinstance(operand, Rows):
                readers.append(ListingReader(operand, feed))
            else:
                readers.append(reader_for(operand, feed))
            readers[-1].start()

        # Each chunk moves on in a B that stays in the core, and says that the sums have begun.
        resident = self._resident_offset(chunks.depth)
        steps_of_chunk = self._listed_steps if shape.b_in_place else self._steps
        key = *map(len, own[1:]), chunks, *(reader.place for reader in readers)
        with commands.loop(chunks.number, b=resident, d=shape.b_in_place):
            for reader in readers:
                reader.receive()
            commands.reuse(self._memo, key, partial(steps_of_chunk, readers, multiply, chunks))
        if self._partial_steps:
            self._add_to_totals(commands)

    def _resident_offset(self, channels: int) -> int:
        steps = channels // self._kernel.step * math.prod(self._product.taps)
        size: int = steps * self._shape.b_pitch * self._kernel.panel_bytes
        return size if self._shape.resident_bytes else 0

    def _listed_steps(self, readers: list[Reader], multiply: Multiply, chunks: Chunks) -> None:
        (a,), shape = readers, self._shape
        assert isinstance(a, ListingReader)
        address = self._weights + self._resident_offset(chunks.first)
        weights = Weights(
            shape.b_pitch * self._kernel.panel_bytes,
            indexed(address, Index.B) if shape.resident_bytes else 0,
            indexed(chunks is not self._streams.groups[0][0], Index.D),
            self._buffers[1].panels,
        )
        shares = shape.gathered > shape.a_panels
        a.multiply_chunk(multiply, self._streams.depth(chunks), weights, shares)

    def _steps(self, readers: list[Reader], multiply: Multiply, chunks: Chunks) -> None:
        (a, b), kernel, depth = readers, self._kernel, self._streams.depth(chunks)
        commands = a.commands
        # With one panel of A, commands take longer than products, so several steps share some.
        is_lone = multiply.a_panels == 1 and not (kernel.converts or self._partial_steps)
        is_long = chunks.number > 1 and not depth % (_STEPS_AHEAD * kernel.step)
        if self._b_by_step and is_lone and is_long and isinstance(a, RowReader):
            # Fewer transfers mean longer pauses, after which npu1's streams could not catch up.
            if kernel.chip == NPU2 and isinstance(b, ColumnReader):
                b.receive_more_at_once(2 * kernel.step, self._tiles[0])
            with commands.loop(depth // (_STEPS_AHEAD * kernel.step), _STEPS_AHEAD * a.steps.along):
                a.load_ahead(_STEPS_AHEAD, multiply.a)
                for ahead in range(_STEPS_AHEAD):
                    b.load(ahead * kernel.step, kernel.step, multiply.b)
                    commands.add(multiply._replace(a=multiply.a + ahead * kernel.panel_bytes))
            return
        # A short last step counts its turns apart, so each gets half of them.
        has_both = depth % kernel.step > 0 < depth // kernel.step
        period = max(1, self._partial_steps // (1 + has_both))
        down, across, along = zip(a.steps, b.steps, strict=True)

        def step(skipped: int, depth: int) -> None:
            with (
                commands.loop(len(chunks.taps_across), *across),
                commands.loop(len(chunks.taps_down), *down),
            ):
                a.load(skipped, depth, multiply.a)
                b.load(skipped, depth, multiply.b)
                commands.add(multiply)
                if self._partial_steps:
                    with commands.every(period):
                        self._add_to_totals(commands)

        each_step(commands, kernel.step, depth, step, *along)

    def _add_to_totals(self, commands: Commands) -> None:
        *sums, totals = self._tiles
        for tile in sums:
            self._combine(commands, Op.ACCUMULATE, totals, tile, 0)

    def _combine(self, commands: Commands, op: Op, target: int, a: int, b: int) -> None:
        vectors = self._shape.tile_bytes // VECTOR_BYTES
        commands.map(op, ElementWise(target, a, b, 0, 0b100, vectors))


def commands_for(kernel: Kernel, product: Product, tiling: Tiling) -> TileCommands:
    """No command depends on the images past a tile's, so another batch can use the same ones."""
    most = max(2, int(tiling.column_side(0)))

    def few_images(view: View) -> View:
        is_packed = any(view is each.view for each in product[:2] if isinstance(each, Packed))
        shape = [*view.shape]
        shape[-4 - is_packed] = min(shape[-4 - is_packed], most)
        return view.restrided(tuple(shape), view.strides)

    return _commands_for(kernel, product.with_views(few_images), tiling)


@lru_cache(maxsize=128)
def _commands_for(kernel: Kernel, product: Product, tiling: Tiling) -> TileCommands:
    return TileCommands(TileStreams(kernel, product, tiling))
