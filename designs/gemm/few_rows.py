"""A product of up to four rows and a packed weight, which is what decoding a token is.

Each of the weight's streams carries whole groups of its columns, which the cores on that stream
share out. A and the epilogue's operands take the streams that cross those, so that the weight
need not wait for the step that makes them.
"""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from npu_ops.designs.gemm.command_lists import Commands, Span
from npu_ops.designs.gemm.commands.coded import Expand, MultiplyRows
from npu_ops.designs.gemm.commands.control import (
    LONGEST_TRANSFER_BYTES,
    Clear,
    Copy,
    Index,
    Stream,
    Transfer,
    indexed,
)
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.epilogue import epilogue_for
from npu_ops.designs.gemm.epilogue_commands import add_epilogue
from npu_ops.designs.gemm.expansion import GROUP_DEPTH
from npu_ops.designs.gemm.few_rows_layout import (
    DEPTH_MULTIPLE,
    NO_EXTRAS,
    QUAD,
    SLIVER_DEPTH,
    Extras,
    RowTiling,
    Weight,
)
from npu_ops.designs.gemm.fused_norms import normalising
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORES_PER_COLUMN, SLIVER_BYTES, Kernel
from npu_ops.designs.gemm.queues import Region
from npu_ops.designs.gemm.results import joined_drains, send
from npu_ops.designs.gemm.schedule import Header, Part, Round, Work
from npu_ops.designs.gemm.spec import Product, is_row
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View

# A round's cycles are estimated on the safe side of the driver's time-out.
_MARGIN = 2
_BF16_ONES = 0x3F803F80


class _Tile(NamedTuple):
    """What one stream carries in a round: whole groups, or the weight's last few columns."""

    first: int  # counted from the round's first column
    groups: int
    columns: int  # in each group


class _Share(NamedTuple):
    tile: _Tile
    own: range  # a core's columns in each group
    sees_a: bool = True


_NO_TILE = _Tile(0, 0, 0)


class FewRows:
    def __init__(
        self, kernel: Kernel, product: Product, tiling: RowTiling, extras: Extras = NO_EXTRAS
    ) -> None:
        assert isinstance(product.a, View)
        self._kernel, self._product, self._tiling, self._a = kernel, product, tiling, product.a
        self._weight, self._rows = Weight(kernel, product), product.out.shape[-2]
        self._extras, self._sums_pitch = extras, extras.weights * tiling.pitch
        self._sent = [x for n, x in enumerate(product.operands) if n != extras.made_operand]
        self._vectors = dict(extras.norm.affine if extras.norm else ())
        self._is_down = self._weight.stream is Stream.COLUMN
        self._crossing = Stream.ROW if self._is_down else Stream.COLUMN
        whole, rest = divmod(product.channels, tiling.chunk)
        runs = (0, tiling.chunk, whole), (product.channels - rest, rest, 1)
        self._chunks = [run for run in runs if all(run[1:])]
        self._header = cache(self._new_header)

    def rounds(self) -> Iterator[Round]:
        a, rounds, ways = self._a, [*self._tiles()], self._tiling.ways
        cycles = _MARGIN * self._tiling.cycles / max(1, len(rounds) - 1)
        *moments, end = accumulate((2 * count for *_, count in self._chunks), initial=1)
        timed = [*zip(moments, self._chunks, strict=True)]
        a_parts = [Part(0, Region(x.buffer, x.offset, x.nbytes)) for x in self._vectors.values()]
        a_parts += [
            Part(moment, self._lines(a, first, depth, (count, depth * a.itemsize)), count)
            for moment, (first, depth, count) in timed
        ]
        first = 0
        for tiles in rounds:
            width = sum(tile.groups * tile.columns for tile in tiles)
            operands = [Part(end, self._lines(x, first, width)) for x in self._sent]
            weights = [
                [part for at, run in timed for part in self._weight_parts(at + 1, tile, first, run)]
                for tile in tiles
            ]
            crossing = [a_parts + operands] * ways
            down, along = (weights, crossing) if self._is_down else (crossing, weights)
            works = []
            for column, fills in enumerate(down):
                shares = self._shares(tiles, column)
                pairs = [self._drains(first, *shares[core : core + 2]) for core in (0, 2)]
                # Only the operands make a header depend on where its tiles lie.
                if not operands:
                    shares = tuple(x._replace(tile=x.tile._replace(first=0)) for x in shares)
                header = self._header(shares, width if operands else 0)
                drains = [[Part(end + 1, region) for region in pair] for pair in pairs]
                works.append(Work([Part(0, header), *fills], drains))
            yield Round(works, along, end + 2, cycles)
            first += width

    def _tiles(self) -> Iterator[list[_Tile]]:
        """Those of each round. The first streams get fewest groups, and so any part of one."""
        size, streams = self._weight.packed.size, self._kernel.chip.columns
        whole, rest = divmod(self._product.out.shape[-1], size)
        places = min(whole, streams * ceildiv(whole, streams * self._tiling.groups))
        shapes = [((whole + place) // places, size) for place in range(places)]
        shapes += [(1, rest)] * (rest > 0)
        for start in range(0, len(shapes), streams):
            some = shapes[start : start + streams]
            firsts = accumulate((groups * columns for groups, columns in some), initial=0)
            yield [_Tile(first, *shape) for first, shape in zip(firsts, some, strict=False)]

    def _shares(self, tiles: list[_Tile], column: int) -> tuple[_Share, ...]:
        def share(stream: int, way: int) -> _Share:
            tile, width = tiles[stream] if stream < len(tiles) else _NO_TILE, self._tiling.width
            return _Share(tile, range(tile.columns)[way * width :][:width], way < self._tiling.ways)

        cores = range(CORES_PER_COLUMN)
        return tuple(share(column, n) if self._is_down else share(n, column) for n in cores)

    def _lines(self, view: View, first: int, count: int, *outer: tuple[int, int]) -> Region:
        """Some columns of every row that differs."""
        is_shared = view is not self._a and is_row(view)
        loops = *outer, (1 if is_shared else self._rows, view.strides[-2])
        offset = view.offset + first * view.itemsize
        return Region(view.buffer, offset, count * view.itemsize, loops)

    def _weight_parts(
        self, moment: int, tile: _Tile, start: int, run: tuple[int, int, int]
    ) -> list[Part]:
        """Two weights take turns, a chunk at a time."""
        (first, depth, count), view, partner = run, self._weight.packed.view, self._extras.partner
        if not partner:
            return [Part(moment, self._weights(view, tile, start, *run), count)]
        return [
            Part(moment + 2 * n, self._weights(each, tile, start, first + n * depth, depth, 1))
            for n in range(count)
            for each in (view, partner.view)
        ]

    def _weights(
        self, view: View, tile: _Tile, start: int, first: int, depth: int, count: int
    ) -> Region:
        weight = self._weight
        group, _, entry, _ = view.strides[-4:]
        offset = (start + tile.first) // weight.packed.size * group + weight.entries(first) * entry
        entries = weight.entries(depth)
        loops = (count, entries * entry), (tile.groups, group), (entries, entry)
        return Region(view.buffer, view.offset + offset, weight.entry_bytes(tile.columns), loops)

    def _drains(self, start: int, *pair: _Share) -> list[Region]:
        out, size = self._product.out, self._product.out.itemsize
        return joined_drains(
            [
                Region(
                    *(out.buffer, out.offset + (start + first + own.start) * size, len(own) * size),
                    ((self._rows, out.strides[-2]), (groups, columns * size)),
                )
                for (first, groups, columns), own, _ in pair
                if own
            ]
        )

    def _new_header(self, shares: tuple[_Share, ...], round_width: int) -> Header:
        size = self._product.out.itemsize
        lines = [x.tile.groups * round_up(len(x.own) * size, WORD_BYTES) for x in shares]
        cores = [Commands(self._tiling.memory.commands) for _ in shares]
        for core, (commands, share) in enumerate(zip(cores, shares, strict=True)):
            if not share.own:
                self._look_on(commands, share, round_width)
                continue
            self._multiply(commands, share)
            results = self._finish(commands, share, round_width)
            if self._rows > 1 and lines[core] < self._tiling.pitch:
                commands.add(Copy(results, results, self._rows, lines[core], self._tiling.pitch))
            send(commands, self._kernel, results, [self._rows * line for line in lines], core)
        return Header(self._kernel, cores, sum(map(bool, lines)))

    def _look_on(self, commands: Commands, share: _Share, round_width: int) -> None:
        """A core with no share skips what the others receive, and in their order."""
        (tile, _, sees_a), weight = share, self._weight
        commands.skip(self._crossing, sees_a * sum(x.nbytes for x in self._vectors.values()))
        for _, depth, count in self._chunks:
            with commands.loop(count):
                commands.skip(self._crossing, sees_a * self._lines(self._a, 0, depth).nbytes)
                size = tile.groups * weight.entries(depth) * weight.entry_bytes(tile.columns)
                commands.skip(weight.stream, self._extras.weights * size)
        for view in self._sent:
            commands.skip(self._crossing, sees_a * self._lines(view, 0, round_width).nbytes)

    def _multiply(self, commands: Commands, share: _Share) -> None:
        tiling, memory, size = self._tiling, self._tiling.memory, self._a.itemsize

        def combine(op: Op, target: int, a: int, b: int) -> None:
            vectors = self._rows * self._sums_pitch // VECTOR_BYTES
            commands.map(op, ElementWise(target, a, b, 0, 0b100, vectors))

        # An absent plane of zero points reads as zeros, and so does A past the end of K.
        end = memory.planes + self._weight.entry_bytes(share.tile.columns)
        commands.add(Clear(memory.a, end - memory.a))
        places = memory.slivers, memory.slivers + tiling.a_pitch
        if norm := self._extras.norm:
            for op, place, word in zip((Op.MUL, Op.ADD), places, (_BF16_ONES, 0), strict=True):
                if op in self._vectors:
                    commands.move(self._crossing, place, self._vectors[op].nbytes)
                else:
                    commands.add(Clear(place, tiling.a_pitch, word))
        for first, depth, count in self._chunks:
            with commands.loop(count):
                if first and depth % GROUP_DEPTH:
                    commands.add(Clear(memory.a, memory.sums - memory.a))
                rows = Span(self._rows, 0, self._rows, tiling.a_pitch)
                line = Span(round_up(depth * size, WORD_BYTES), 0, depth * size, 1)
                commands.receive(self._crossing, memory.a, [rows, line])
                for row in range(memory.a, memory.sums, tiling.a_pitch) if norm else ():
                    assert norm
                    commands.add(normalising(norm.kind, (row, *places), 1, depth, norm.eps))
                with (
                    commands.loop(self._extras.weights, a=tiling.pitch),
                    commands.loop(share.tile.groups, a=tiling.width * WORD_BYTES),
                ):
                    self._multiply_group(commands, share, round_up(depth, GROUP_DEPTH))
                if tiling.compensates:
                    combine(Op.ACCUMULATE, memory.totals, memory.sums, 0)
        if tiling.compensates:
            combine(Op.ADD, memory.sums, memory.sums, memory.totals)

    def _multiply_group(self, commands: Commands, share: _Share, depth: int) -> None:
        """In pieces that one command can take, and then what is left."""
        tiling, memory, weight = self._tiling, self._tiling.memory, self._weight
        expansion, panel_bytes = weight.packed.expansion, weight.packed.panel_bytes
        entry, own = weight.entry_bytes(share.tile.columns), share.own.start // BLOCK_SIDE
        panels = round_up(ceildiv(len(share.own), BLOCK_SIDE), QUAD)
        landing = memory.planes + weight.planes_in_core * entry
        planes = landing - (expansion.planes if expansion else 0) * entry
        codes, parameters = (address + own * panel_bytes for address in (landing, memory.planes))

        def multiply(first: int, units: int, unit: int) -> None:
            expand = Expand(
                *(memory.slivers if weight.needs_slivers else codes, codes, parameters),
                *(indexed(first, Index.B), panels, panel_bytes, entry),
                *(int(expansion.bits == 4) if expansion else 0, unit // SLIVER_DEPTH),
            )
            entries = weight.entries(first + units * unit) - weight.entries(first)
            commands.add(
                MultiplyRows(
                    *(expand, units, entries * entry),
                    *(
                        planes,
                        landing,
                        landing if expansion and first % expansion.chunk else planes,
                    ),
                    (landing + unit // weight.entry_depth * entry),
                    *(expansion.chunk - 1 if expansion else 0, weight.packed.converted),
                    panels * SLIVER_BYTES if weight.needs_slivers else entry,
                    *(memory.a, tiling.a_pitch * (self._rows > 1), self._rows),
                    *(indexed(memory.sums, Index.A), self._sums_pitch),
                )
            )

        piece = LONGEST_TRANSFER_BYTES // (weight.entries(DEPTH_MULTIPLE) * entry) * DEPTH_MULTIPLE
        pieces, rest = divmod(depth, piece)
        if pieces:
            with commands.loop(pieces, b=piece):
                multiply(0, piece // tiling.unit, tiling.unit)
        if rest >= tiling.unit:
            multiply(depth - rest, rest // tiling.unit, tiling.unit)
        if short := rest % tiling.unit:
            multiply(depth - short, 1, short)

    def _finish(self, commands: Commands, share: _Share, round_width: int) -> int:
        """It returns where the rows of results lie."""
        product, memory, pitch = self._product, self._tiling.memory, self._tiling.pitch
        epilogue, ((first, groups, columns), own, _) = product.epilogue, share
        places, operands = iter(range(memory.planes, memory.commands, pitch)), []
        for number, view in enumerate(product.operands):
            size, count = view.itemsize, 1 if is_row(view) else self._rows
            rows = [next(places) for _ in range(count)]
            is_widened = is_row(view) and size < WORD_BYTES
            landings = [next(places)] if is_widened else rows
            line = round_up(round_width * size, WORD_BYTES)
            before, kept, gap = (
                size * n for n in (first + own.start, len(own), columns - len(own))
            )
            skips = before, gap, line - before - groups * (kept + gap) + gap
            for row, landing in enumerate(landings):
                if number == self._extras.made_operand:
                    sums = [memory.sums + row * self._sums_pitch + pitch]
                    rounding = epilogue_for((), (), self._kernel.dtype, view.dtype)
                    add_epilogue(commands, self._kernel, rounding, sums, (), landing, pitch)
                else:
                    sizes = groups, kept, kept, *skips, line
                    commands.add(Transfer(self._crossing, landing, *sizes))
            if is_widened:
                widen = ElementWise(rows[0], landings[0], 0, 0, 0, pitch // VECTOR_BYTES)
                commands.map(Op.WIDEN, widen)
            operands.append((rows[0], pitch) if is_row(view) else (indexed(rows[0], Index.A), 0))
        registers = [indexed(memory.sums, Index.B)]
        registers += (next(places) for _ in range(epilogue.temporaries))
        results = next(places)
        with commands.loop(self._rows, a=pitch, b=self._sums_pitch):
            target = indexed(results, Index.A)
            add_epilogue(commands, self._kernel, epilogue, registers, operands, target, pitch)
        return results
