"""A product as rounds of tiles: what each stream carries, and the commands of each core."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

from npu_ops.designs.gemm.coded_operand import CodedPanels
from npu_ops.designs.gemm.command_lists import Commands, Span
from npu_ops.designs.gemm.commands.control import Clear, Index, Stream, indexed
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.matrix import Multiply, MultiplyStreams
from npu_ops.designs.gemm.design import MEM_TILE_DEPTH, batch_bytes
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORE_BYTES, CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.layout import (
    Buffers,
    OnRows,
    Shape,
    Tiling,
    arrives_by_step,
    product_bytes,
    product_steps,
    row_bytes,
    shape_of,
    spare_bytes,
)
from npu_ops.designs.gemm.long_sums import partial_steps
from npu_ops.designs.gemm.operands import (
    Chunks,
    Feed,
    Operand,
    Panels,
    RowReader,
    Rows,
    Weights,
    each_step,
)
from npu_ops.designs.gemm.queues import Region
from npu_ops.designs.gemm.results import Finisher, drains_of, region_of, send
from npu_ops.designs.gemm.schedule import Header, Part, Round, Work
from npu_ops.designs.gemm.spec import Axis, Box, Packed, Product, is_row, offset_of
from npu_ops.hardware.chips import NPU2, VECTOR_BYTES
from npu_ops.hardware.sizes import ceildiv, pieces, round_up

_CORES = range(CORES_PER_COLUMN)
# A buffer of panels always has room for this many.
_STEPS_AHEAD = 4


class Tiles:
    def __init__(self, kernel: Kernel, product: Product, tiling: Tiling) -> None:
        self._kernel, self._product, self._tiling = kernel, product, tiling
        self._shape = shape = Shape(*map(int, shape_of(kernel, product, tiling)))
        spare = int(spare_bytes(kernel, product, tiling, shape))
        sizes = map(int, product_bytes(kernel, product, tiling, shape))
        first = CORE_BYTES + sum(row_bytes(product, tiling))
        a, a_slivers, b, b_slivers, a_chunk, b_chunk, _ = itertools.accumulate(sizes, initial=first)
        self._buffers = (
            Buffers(a_chunk, a_slivers, a),
            Buffers(b_chunk, b_slivers, b, shape.b_panels),
        )
        sums = first + spare
        *self._tiles, self._weights = (sums + n * shape.tile_bytes for n in range(shape.tiles + 1))
        self._commands = self._weights + round_up(shape.resident_bytes, VECTOR_BYTES)
        self._finisher = Finisher(kernel, product, tiling, shape, spare, sums)
        self._partial_steps = partial_steps(kernel, product)
        self._b_by_step = bool(arrives_by_step(kernel, product, tiling))
        self._headers: dict[object, Header] = {}
        self._works: dict[object, tuple[int, int, Work]] = {}
        self._drains_from_corner = cache(self._drains_of)

        self._operands = [] if product.a is None else [*map(self._operand, (Index.A, Index.B))]
        whole, rest = divmod(product.channels, tiling.chunk)
        runs = [(0, tiling.chunk, whole), (product.channels - rest, rest, 1)]
        taps = itertools.product(*map(pieces, product.taps, tiling.taps))
        # Each group of taps has a header of its own, as the padding cuts each one differently.
        self._groups = [[Chunks(y, x, *run) for run in runs if all(run[1:])] for y, x in taps]

    def rounds(self, cycles: float) -> Iterator[Round]:
        """Tiles that need the same from the rows' streams go side by side."""
        product, on_rows = self._product, self._tiling.on_rows
        *outer, _, _, _, _ = shape = product.out.shape
        images, rows, columns, filters = map(pieces, shape[-4:], map(int, self._tiling.column_tile))
        alike: defaultdict[object, list[Box]] = defaultdict(list)
        # In this order the padding cuts neighbours alike, so that they share a header.
        places = itertools.product(
            itertools.product(*map(range, outer)), filters, columns, rows, images
        )
        for index, some, column, row, image in places:
            box = Box(index, image, row, column, some)
            alike[self._row_key(box) if on_rows else None].append(box)
        moments = sum(1 + 2 * sum(run.number for run in group) for group in self._groups) + 2
        for boxes in alike.values():
            fills = [self._row_fills(boxes[0], core) for core in _CORES] if on_rows else []
            each, more = divmod(len(boxes), count := self._kernel.chip.columns)
            firsts = [n * each + min(n, more) for n in range(count)]
            for turn in range(each + (more > 0)):
                busy = firsts if turn < each else firsts[:more]
                works = [self._work(boxes[first + turn], moments) for first in busy]
                yield Round(works, fills, moments, cycles, self._drains_in_turn)

    @cached_property
    def _drains_in_turn(self) -> bool:
        """Only npu2's reads and writes share a limit. It pays where the reads are far more."""
        kernel, tiling = self._kernel, self._tiling
        pair_bytes = 2 * tiling.width * tiling.filters * self._product.out.itemsize
        read_bytes = ceildiv(self._product.channels, kernel.step) * kernel.column_bytes
        fits = pair_bytes <= MEM_TILE_DEPTH * batch_bytes(kernel, Stream.RESULT)
        return tiling.in_place and kernel.chip == NPU2 and fits and read_bytes >= 3 * pair_bytes

    def _operand(self, index: Index) -> Operand:
        product, is_a = self._product, index is Index.A
        source = product.a if is_a else product.b
        assert source is not None
        if isinstance(source, Packed):
            least = source.panels if self._tiling.in_place else 0
            if self._shape.b_in_place and not self._shape.resident_bytes:
                least = self._shape.b_pitch
            kind = CodedPanels if source.expansion else Panels
            return kind(self._kernel, source, index, product.taps[0], least)
        plain = Axis.plain(1), Axis.plain(product.out.shape[-1])
        axes = (product.down, product.across) if is_a else plain
        return Rows(self._kernel, source, axes, index, product.joins_taps, product.zero_point)

    def _depth(self, chunks: Chunks) -> Chunks:
        """For B, whose run of K covers a whole row of joined taps."""
        return chunks._replace(depth=self._product.run) if self._product.joins_taps else chunks

    def _region(self, operand: Operand, box: Box, chunks: Chunks) -> Region:
        if operand.index is Index.A:
            return operand.region(box, chunks)
        return operand.region(box.of_b(), self._depth(chunks))

    def _row_key(self, box: Box) -> object:
        if self._tiling.on_rows == OnRows.A:
            return box[:-1]
        b = self._product.b
        view = b.view if isinstance(b, Packed) else b
        assert view
        return offset_of(view, (*box.outer, box.images.start)), box.filters

    def _share(self, box: Box, core: int) -> Box:
        tiling, parts = self._tiling, list(box[1:])
        for axis, part in zip(
            (tiling.axis, 3), divmod(core, len(_CORES) // tiling.ways), strict=True
        ):
            parts[axis] = parts[axis][part * tiling[axis] : (part + 1) * tiling[axis]]
        return Box(box.outer, *parts)

    def _carried(self, operand: Operand, box: Box, core: int) -> tuple[Stream, Box]:
        """The stream that brings a core the operand, and the box that it carries it for."""
        if operand.index != self._tiling.on_rows:
            return Stream.COLUMN, box
        own = self._share(box, core)
        is_a = operand.index is Index.A
        return Stream.ROW, own._replace(filters=box.filters) if is_a else box._replace(
            filters=own.filters
        )

    def _timed_chunks(self) -> Iterator[tuple[int, int, Chunks]]:
        """Each group's number, and each of its runs of chunks with its first moment."""
        moment = 0
        for number, group in enumerate(self._groups):
            moment += 1
            for chunks in group:
                yield number, moment, chunks
                moment += 2 * chunks.number

    def _row_fills(self, box: Box, core: int) -> list[Part]:
        place = self._tiling.on_rows - 1
        _, carried = self._carried(operand := self._operands[place], box, core)
        return [
            Part(moment + place, self._region(operand, carried, chunks), chunks.number)
            for _, moment, chunks in self._timed_chunks()
            if not carried.is_empty
        ]

    def _work(self, box: Box, moments: int) -> Work:
        """Tiles that differ only in their images, or their rows of a matrix, differ in offsets."""
        image, column = box.images.start, box.columns.start * self._is_unwindowed
        columns = range(box.columns.start - column, box.columns.stop - column)
        key = box.outer, len(box.images), box.rows, columns, box.filters
        if key not in self._works:
            self._works[key] = image, column, self._new_work(box, moments)
            return self._works[key][-1]
        first_image, first_column, (fills, drains) = self._works[key]

        def moved(part: Part) -> Part:
            moment, source, chunks, starts_object, once = part
            if isinstance(source, Header) or once:
                return part
            buffer, offset, run, loops = source
            image_stride, column_stride = self._strides[buffer]
            offset += (image - first_image) * image_stride + (column - first_column) * column_stride
            return Part(moment, Region(buffer, offset, run, loops), chunks, starts_object)

        return Work([*map(moved, fills)], [[*map(moved, pair)] for pair in drains])

    @cached_property
    def _is_unwindowed(self) -> bool:
        across = self._product.across
        return across == Axis.plain(across.size) and not self._tiling.in_place

    @cached_property
    def _strides(self) -> dict[int, tuple[int, int]]:
        """For each buffer, its bytes from one image to the next and from one pixel to the next."""
        product, strides = self._product, {}
        for each in (product.a, product.b, product.out, product.partials, *product.operands):
            if isinstance(each, Packed):
                strides[each.view.buffer] = each.view.strides[-5], 0
            elif each:
                strides[each.buffer] = (
                    each.strides[-4],
                    0 if each is product.b else each.strides[-2],
                )
        return strides

    def _new_work(self, box: Box, moments: int) -> Work:
        product, tiling, fills = self._product, self._tiling, []
        for number, moment, chunks in self._timed_chunks():
            if chunks is self._groups[number][0]:
                fills.append(Part(moment - 1, self._header(box, number)))
                if number == len(self._groups) - 1:
                    fills += (Part(moment - 1, each, once=True) for each in self._kept_regions(box))
            if tiling.on_rows or self._shape.resident_bytes:
                place = int(tiling.on_rows == OnRows.A)
                region = self._region(self._operands[place], box, chunks)
                fills.append(Part(moment + place, region, chunks.number, tiling.in_place))
                continue
            for n, place in itertools.product(range(chunks.number), range(len(self._operands))):
                one = chunks._replace(first=chunks.first + n * chunks.depth, number=1)
                fills.append(
                    Part(moment + 2 * n + place, self._region(self._operands[place], box, one))
                )
        fills += (Part(moments - 2, region) for region in self._epilogue_regions(box))
        buffer, offset, *_ = region_of(product.out, box)
        drains = [
            [Part(moments - 1, Region(buffer, offset + each.offset, *each[2:])) for each in pair]
            for pair in self._drains_from_corner(*map(len, box[1:]))
        ]
        return Work(fills, drains)

    def _drains_of(self, *sizes: int) -> list[list[Region]]:
        """Of a tile of these sizes, at the start of the buffer."""
        out = self._product.out
        box = Box((), *map(range, sizes))
        shares, corner = [self._share(box, core) for core in _CORES], out.moved(0, -out.offset)
        corner = corner.restrided(out.shape[-4:], out.strides[-4:])
        return [drains_of(corner, *shares[core : core + 2]) for core in _CORES[::2]]

    def _kept_regions(self, box: Box) -> list[Region]:
        """What stays in the cores from tile to tile: the epilogue's rows, and a small B."""
        product = self._product
        kept = [
            region_of(view, box)._replace(loops=()) for view in product.operands if is_row(view)
        ]
        if self._shape.resident_bytes:
            whole = Chunks(*map(range, product.taps), 0, product.channels)
            kept.append(self._region(self._operands[1], box, whole))
        return kept

    def _epilogue_regions(self, box: Box) -> list[Region]:
        regions = [region_of(view, box) for view in self._product.operands if not is_row(view)]
        if partials := self._product.partials:
            first = region_of(partials[0], box)
            loops = (partials.shape[0], partials.strides[0]), *first.loops
            regions.insert(0, first._replace(loops=loops))
        return regions

    def _header(self, box: Box, number: int) -> Header:
        group, ends = self._groups[number], (number == 0, number == len(self._groups) - 1)
        cut = self._operands and self._operands[0].signature(box, group[0])
        key = *map(len, (*box[1:], *group[0][:2])), *ends, cut or None
        if key not in self._headers:
            cores = [self._core(box, core, group, *ends) for core in _CORES]
            working = sum(not self._share(box, core).is_empty for core in _CORES)
            self._headers[key] = Header(self._kernel, cores, working)
        return self._headers[key]

    def _core(self, box: Box, core: int, group: list[Chunks], begins: bool, ends: bool) -> Commands:
        commands, own, product = Commands(self._commands), self._share(box, core), self._product
        if ends and own.is_empty:
            commands.skip(Stream.COLUMN, sum(row.nbytes for row in self._kept_regions(box)))
        elif ends:
            self._finisher.receive_rows(commands, box, own)
            if self._shape.resident_bytes:
                self._receive_weights(commands, box, own)
        commands.prologue = len(commands.words)
        if own.is_empty:
            self._look_on(commands, box, core, group, ends)
            return commands
        if product.partials:
            self._finisher.add_partials(commands, box, own, self._tiles[1])
        else:
            if begins and self._shape.b_in_place:
                commands.add(Clear(self._buffers[1].panels, self._kernel.zeros_bytes))
            elif begins:
                commands.add(Clear(self._tiles[0], self._weights - self._tiles[0]))
            for chunks in group:
                self._multiply(commands, box, core, chunks)
        if ends:
            for tile in [] if product.partials else self._tiles[1:]:
                self._combine(commands, Op.ADD, self._tiles[0], self._tiles[0], tile)
            self._finisher.finish(commands, box, own)
            shares = (self._share(box, each) for each in _CORES)
            sizes = [region_of(product.out, share).nbytes for share in shares]
            send(commands, self._kernel, self._finisher.results, sizes, core)
        return commands

    def _receive_weights(self, commands: Commands, box: Box, own: Box) -> None:
        b, steps = self._operands[1], product_steps(self._kernel, self._product)
        assert isinstance(b, Panels)
        each_step = Span(steps, 0, steps, self._shape.b_panels * self._kernel.panel_bytes)
        commands.receive(Stream.COLUMN, self._weights, [each_step, b.kept(box.of_b(), own.of_b())])

    def _look_on(
        self, commands: Commands, box: Box, core: int, group: list[Chunks], ends: bool
    ) -> None:
        """A core with no share skips what the others receive, and in their order."""
        if self._tiling.in_place:
            commands.add(MultiplyStreams(Multiply(*[0] * len(Multiply._fields)), 0))
        for chunks in group:
            with commands.loop(chunks.number):
                for operand in self._operands[: 1 if self._shape.resident_bytes else 2]:
                    stream, carried = self._carried(operand, box, core)
                    if not carried.is_empty:
                        one = chunks._replace(number=1)
                        commands.skip(stream, self._region(operand, carried, one).nbytes)
        commands.skip(Stream.COLUMN, ends * sum(r.nbytes for r in self._epilogue_regions(box)))

    def _multiply(self, commands: Commands, box: Box, core: int, chunks: Chunks) -> None:
        kernel, shape, own = self._kernel, self._shape, self._share(box, core)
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
            commands.add(
                MultiplyStreams(multiply, ceildiv(chunks.depth * chunks.number, kernel.step))
            )
            return
        readers = []
        for operand, buffers in zip(self._operands, self._buffers, strict=True):
            stream, carried = self._carried(operand, box, core)
            boxes = (carried, own) if operand.index is Index.A else (carried.of_b(), own.of_b())
            by_step = operand.index is Index.B and self._b_by_step
            feed = Feed(commands, buffers, stream, *boxes, chunks, image_panels, by_step)
            readers.append(operand.reader(feed))
        depth = self._depth(chunks).depth
        for reader in readers:
            reader.start()
        if shape.b_in_place:
            assert isinstance(readers[0], RowReader)
            self._multiply_in_place(commands, readers[0], multiply, chunks)
            return
        # With one panel of A, commands take longer than products, so several steps share some.
        is_lone = a_panels == 1 and not (kernel.converts or self._partial_steps)
        is_long = chunks.number > 1 and not depth % (_STEPS_AHEAD * kernel.step)
        if self._b_by_step and is_lone and is_long and isinstance(readers[0], RowReader):
            with commands.loop(chunks.number):
                readers[0].receive()
                stride = _STEPS_AHEAD * readers[0].steps.along
                with commands.loop(depth // (_STEPS_AHEAD * kernel.step), stride):
                    readers[0].load_ahead(_STEPS_AHEAD, multiply.a)
                    for ahead in range(_STEPS_AHEAD):
                        readers[1].load(0, kernel.step, multiply.b)
                        commands.add(multiply._replace(a=multiply.a + ahead * kernel.panel_bytes))
            return
        # A short last step counts its turns apart, so each gets half of them.
        period = max(
            1, self._partial_steps // (1 + (depth % kernel.step > 0 < depth // kernel.step))
        )

        down, across, along = zip(*(reader.steps for reader in readers), strict=True)

        def step(skipped: int, depth: int) -> None:
            with (
                commands.loop(len(chunks.taps_across), *across),
                commands.loop(len(chunks.taps_down), *down),
            ):
                for reader, buffers in zip(readers, self._buffers, strict=True):
                    reader.load(skipped, depth, buffers.panels)
                commands.add(multiply)
                if self._partial_steps:
                    with commands.every(period):
                        self._add_to_totals(commands)

        with commands.loop(chunks.number):
            for reader in readers:
                reader.receive()
            each_step(commands, kernel.step, depth, step, *along)
        if self._partial_steps:
            self._add_to_totals(commands)

    def _multiply_in_place(
        self, commands: Commands, a: RowReader, multiply: Multiply, chunks: Chunks
    ) -> None:
        kernel, shape = self._kernel, self._shape
        step_bytes = shape.b_pitch * kernel.panel_bytes
        channel_bytes = math.prod(self._product.taps) * step_bytes
        address = self._weights + chunks.first // kernel.step * channel_bytes
        weights = Weights(
            step_bytes,
            indexed(address, Index.B) if shape.resident_bytes else 0,
            indexed(chunks is not self._groups[0][0], Index.D),
            self._buffers[1].panels,
        )
        depth = self._depth(chunks).depth
        with commands.loop(chunks.number, b=chunks.depth // kernel.step * channel_bytes, d=1):
            a.receive()
            a.multiply_chunk(multiply, depth, weights, shape.gathered > shape.a_panels)

    def _add_to_totals(self, commands: Commands) -> None:
        *sums, totals = self._tiles
        for tile in sums:
            self._combine(commands, Op.ACCUMULATE, totals, tile, 0)

    def _combine(self, commands: Commands, op: Op, target: int, a: int, b: int) -> None:
        commands.map(
            op, ElementWise(target, a, b, 0, 0b100, self._shape.tile_bytes // VECTOR_BYTES)
        )
