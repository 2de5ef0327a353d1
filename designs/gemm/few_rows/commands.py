"""The commands with which a column's cores make their shares of a product of few rows."""

from typing import NamedTuple

from npu_ops.designs.gemm.commands.coded import Expand, MultiplyRows, SplitRow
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
from npu_ops.designs.gemm.commands.lists import Commands, Span
from npu_ops.designs.gemm.epilogue.commands import add_epilogue
from npu_ops.designs.gemm.epilogue.stages import epilogue_for
from npu_ops.designs.gemm.few_rows.layout import (
    DEPTH_MULTIPLE,
    QUAD,
    Extras,
    RowTiling,
    Weight,
)
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, Kernel
from npu_ops.designs.gemm.products.expansion import GROUP_DEPTH
from npu_ops.designs.gemm.products.results import send
from npu_ops.designs.gemm.products.spec import Product, is_row
from npu_ops.designs.gemm.rows.fused_norms import normalising
from npu_ops.designs.gemm.scheduling.rounds import Header
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import F32
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View

_BF16_ONES = 0x3F803F80


class Tile(NamedTuple):
    """What one stream carries in a round: whole groups, or the weight's last few columns."""

    first: int  # counted from the round's first column
    groups: int
    columns: int  # in each group


class CoreTile(NamedTuple):
    tile: Tile
    own: range  # a core's columns in each group
    sees_a: bool


class RowCommands:
    def __init__(self, kernel: Kernel, product: Product, tiling: RowTiling, extras: Extras) -> None:
        self._kernel, self._product, self._tiling, self._extras = kernel, product, tiling, extras
        self._weight, self._rows = Weight(kernel, product), product.out.shape[-2]
        self._crossing = Stream.ROW if self._weight.stream is Stream.COLUMN else Stream.COLUMN
        self._vectors = dict(extras.norm.affine if extras.norm else ())
        self._chunks = tiling.chunks(product.depth)

    def header(self, shares: tuple[CoreTile, ...], round_width: int) -> Header:
        size, rows = self._product.out.itemsize, self._rows
        pitch = self._tiling.pitch // WORD_BYTES * size
        lines = [x.tile.groups * round_up(len(x.own) * size, WORD_BYTES) for x in shares]
        cores = [Commands(self._tiling.memory.commands) for _ in shares]
        for core, (commands, share) in enumerate(zip(cores, shares, strict=True)):
            if not share.own:
                self._look_on(commands, share, round_width)
                continue
            self._multiply(commands, share)
            results = self._finish(commands, share, round_width)
            if rows > 1 and lines[core] < pitch:
                commands.add(Copy(results, results, rows, lines[core], pitch))
            send(commands, self._kernel, results, [rows * line for line in lines], core)
        return Header(self._kernel, cores, sum(map(bool, lines)))

    def _look_on(self, commands: Commands, share: CoreTile, round_width: int) -> None:
        """A core with no share skips what the others receive, and in their order."""
        (tile, _, sees_a), weight = share, self._weight

        def skip(rows: int, size: int) -> None:
            commands.skip(self._crossing, sees_a * rows * round_up(size, WORD_BYTES))

        skip(1, sum(x.nbytes for x in self._vectors.values()))
        for _, depth, count in self._chunks:
            with commands.loop(count):
                skip(self._rows, depth * self._kernel.dtype.itemsize)
                size = tile.groups * weight.entries(depth) * weight.entry_bytes(tile.columns)
                commands.skip(weight.stream, self._extras.weights * size)
        for view in self._extras.sent(self._product.operands):
            skip(1 if is_row(view) else self._rows, round_width * view.itemsize)

    def _multiply(self, commands: Commands, share: CoreTile) -> None:
        tiling, memory, weights = self._tiling, self._tiling.memory, self._extras.weights
        sums, vectors = memory.sums, weights * tiling.tile_bytes // VECTOR_BYTES
        # An absent plane of zero points reads as zeros, and so does A past the end of K.
        planes = self._weight.planes_in_core * self._weight.entry_bytes(share.tile.columns)
        commands.add(Clear(memory.a, memory.planes + planes - memory.a))
        for first, depth, count in self._chunks:
            with commands.loop(count):
                self._receive_a(commands, depth, is_clear=not first)
                with (
                    commands.loop(weights, a=tiling.tile_bytes),
                    commands.loop(share.tile.groups, a=tiling.width * WORD_BYTES),
                ):
                    self._multiply_group(commands, share, round_up(depth, GROUP_DEPTH))
                if tiling.compensates:
                    commands.map(
                        Op.ACCUMULATE, ElementWise(memory.totals, sums, 0, 0, 0b100, vectors)
                    )
        if tiling.compensates:
            commands.map(Op.ADD, ElementWise(sums, sums, memory.totals, 0, 0b100, vectors))

    def _receive_a(self, commands: Commands, depth: int, is_clear: bool) -> None:
        memory, pitch, norm = self._tiling.memory, self._tiling.a_pitch, self._extras.norm
        if self._kernel.dtype == F32:
            padded = round_up(depth, GROUP_DEPTH) * F32.itemsize
            if depth % GROUP_DEPTH:
                commands.add(Clear(memory.slivers, padded))
            for row in range(self._rows):
                parts = memory.a + row * self._weight.row_parts * pitch
                commands.move(self._crossing, memory.slivers, depth * F32.itemsize)
                commands.add(SplitRow(parts, memory.slivers, padded // VECTOR_BYTES, pitch, row))
            return
        if depth % GROUP_DEPTH and not is_clear:
            commands.add(Clear(memory.a, memory.sums - memory.a))
        places = memory.slivers, memory.slivers + pitch
        for op, place, word in zip((Op.MUL, Op.ADD), places, (_BF16_ONES, 0), strict=True):
            if op in self._vectors:
                commands.move(self._crossing, place, self._vectors[op].nbytes)
            elif norm:
                commands.add(Clear(place, pitch, word))
        size = depth * self._kernel.dtype.itemsize
        spans = Span(self._rows, 0, self._rows, pitch), Span(round_up(size, WORD_BYTES), 0, size, 1)
        commands.receive(self._crossing, memory.a, spans)
        if norm:
            for row in range(memory.a, memory.sums, pitch):
                commands.add(normalising(norm.kind, (row, *places), 1, depth, norm.eps))

    def _multiply_group(self, commands: Commands, share: CoreTile, depth: int) -> None:
        """In pieces that one command can take, and then what is left."""
        tiling, memory, weight = self._tiling, self._tiling.memory, self._weight
        expansion, panel_bytes = weight.packed.expansion, weight.packed.panel_bytes
        entry, own = weight.entry_bytes(share.tile.columns), share.own.start // BLOCK_SIDE
        panels = round_up(ceildiv(len(share.own), BLOCK_SIDE), QUAD)
        landing = memory.planes + weight.planes_in_core * entry
        planes = memory.planes + bool(expansion and not expansion.has_zero_points) * entry
        codes, parameters = (address + own * panel_bytes for address in (landing, memory.planes))
        chunk_mask, is_wide = expansion.chunk - 1 if expansion else 0, self._kernel.dtype == F32

        def multiply(first: int, units: int, unit: int) -> None:
            target = memory.slivers if weight.needs_slivers else codes
            places = target, codes, parameters, indexed(first, Index.B)
            bits, slivers = expansion.bits if expansion else 0, unit // weight.sliver_depth
            expand = Expand.of(places, panels, panel_bytes, entry, bits, slivers)
            entries = weight.entries(first + units * unit) - weight.entries(first)
            commands.add(
                MultiplyRows(
                    *(expand, units, unit, entries * entry),
                    *(planes, landing, landing if first & chunk_mask else planes),
                    landing + unit // weight.entry_depth * entry,
                    *(chunk_mask, weight.packed.converted, weight.planes_in_core - 1),
                    unit // GROUP_DEPTH if is_wide else panels // QUAD,
                    (GROUP_DEPTH if is_wide else unit) // BLOCK_SIDE,
                    panels * weight.sliver_bytes if weight.needs_slivers else entry,
                    *(memory.a, tiling.a_pitch * (self._rows * weight.row_parts > 1), self._rows),
                    *(indexed(memory.sums, Index.A), tiling.pitch),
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

    def _finish(self, commands: Commands, share: CoreTile, round_width: int) -> int:
        """It returns where the rows of results lie."""
        kernel, tiling, epilogue = self._kernel, self._tiling, self._product.epilogue
        memory, size, operands = tiling.memory, tiling.result_bytes, []
        places = iter(range(memory.planes, memory.commands, size))
        for number, view in enumerate(self._product.operands):
            place = next(places)
            is_widened = is_row(view) and view.itemsize < WORD_BYTES
            landing = next(places) if is_widened else place
            if number == self._extras.made_operand:
                rounding = epilogue_for((), (), kernel.dtype, view.dtype)
                sums = [memory.sums + tiling.tile_bytes]
                add_epilogue(commands, kernel, rounding, sums, (), landing, size)
            else:
                self._receive_operand(commands, view, share, round_width, landing)
            if is_widened:
                commands.map(Op.WIDEN, ElementWise(place, landing, 0, 0, 0, size // VECTOR_BYTES))
            operands.append((place, tiling.pitch * is_row(view)))
        registers = [memory.sums, *(next(places) for _ in range(epilogue.temporaries))]
        add_epilogue(commands, kernel, epilogue, registers, operands, results := next(places), size)
        return results

    def _receive_operand(
        self, commands: Commands, view: View, share: CoreTile, round_width: int, address: int
    ) -> None:
        """The stream carries each row for the whole round."""
        ((first, groups, columns), own, _), size = share, view.itemsize
        line, kept = round_up(round_width * size, WORD_BYTES), len(own) * size
        before, gap = (first + own.start) * size, columns * size - kept
        after = line - before - groups * (kept + gap) + gap
        with commands.loop(
            1 if is_row(view) else self._rows, a=self._tiling.pitch // WORD_BYTES * size
        ):
            place = indexed(address, Index.A)
            commands.add(
                Transfer(self._crossing, place, groups, kept, kept, before, gap, after, line)
            )
