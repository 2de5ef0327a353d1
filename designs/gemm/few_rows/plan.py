"""A product of a few rows and a packed weight, which is what decoding a token is.

Each of the weight's streams carries whole groups of its columns, which the cores on that stream
share out. A and the epilogue's operands take the streams that cross those, so that the weight
need not wait for the step that makes them.
"""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate

from npu_ops.designs.gemm.commands.control import (
    Stream,
)
from npu_ops.designs.gemm.few_rows.commands import CoreTile, RowCommands, Tile
from npu_ops.designs.gemm.few_rows.layout import (
    NO_EXTRAS,
    Extras,
    RowTiling,
    Weight,
)
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.products.results import joined_drains
from npu_ops.designs.gemm.products.spec import Product, is_row
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Round, StreamPart, Work
from npu_ops.hardware.sizes import ceildiv
from npu_ops.hardware.views import View

# A round's cycles are estimated on the safe side of the driver's time-out.
_MARGIN = 2
_NO_TILE = Tile(0, 0, 0)


class FewRows:
    def __init__(
        self, kernel: Kernel, product: Product, tiling: RowTiling, extras: Extras = NO_EXTRAS
    ) -> None:
        assert isinstance(product.a, View)
        self._kernel, self._product, self._tiling, self._a = kernel, product, tiling, product.a
        self._weight, self._rows = Weight(kernel, product), product.out.shape[-2]
        self._extras, self._is_down = extras, self._weight.stream is Stream.COLUMN
        self._header = cache(RowCommands(kernel, product, tiling, extras).header)

    def rounds(self) -> Iterator[Round]:
        a, rounds, ways = self._a, [*self._tiles()], self._tiling.ways
        cycles = _MARGIN * self._tiling.cycles / max(1, len(rounds) - 1)
        chunks, norm = self._tiling.chunks(self._product.depth), self._extras.norm
        sent, vectors = self._extras.sent(self._product.operands), norm.affine if norm else ()
        *moments, end = accumulate((2 * count for *_, count in chunks), initial=1)
        timed = [*zip(moments, chunks, strict=True)]
        a_parts = [StreamPart(0, Region(x.buffer, x.offset, x.nbytes)) for _, x in vectors]
        a_parts += [
            StreamPart(moment, self._lines(a, first, depth, (count, depth * a.itemsize)), count)
            for moment, (first, depth, count) in timed
        ]
        first = 0
        for tiles in rounds:
            width = sum(tile.groups * tile.columns for tile in tiles)
            operands = [StreamPart(end, self._lines(x, first, width)) for x in sent]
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
                drains = [[StreamPart(end + 1, region) for region in pair] for pair in pairs]
                works.append(Work([StreamPart(0, header), *fills], drains))
            yield Round(works, along, end + 2, cycles)
            first += width

    def _tiles(self) -> Iterator[list[Tile]]:
        """Those of each round. The first streams get fewest groups, and so any part of one."""
        size, streams = self._weight.packed.size, self._kernel.chip.columns
        whole, rest = divmod(self._product.out.shape[-1], size)
        places = min(whole, streams * ceildiv(whole, streams * self._tiling.groups))
        shapes = [((whole + place) // places, size) for place in range(places)]
        shapes += [(1, rest)] * (rest > 0)
        for start in range(0, len(shapes), streams):
            some = shapes[start : start + streams]
            firsts = accumulate((groups * columns for groups, columns in some), initial=0)
            yield [Tile(first, *shape) for first, shape in zip(firsts, some, strict=False)]

    def _shares(self, tiles: list[Tile], column: int) -> tuple[CoreTile, ...]:
        def share(stream: int, way: int) -> CoreTile:
            tile, width = tiles[stream] if stream < len(tiles) else _NO_TILE, self._tiling.width
            return CoreTile(
                tile, range(tile.columns)[way * width :][:width], way < self._tiling.ways
            )

        cores = range(CORES_PER_COLUMN)
        return tuple(share(column, n) if self._is_down else share(n, column) for n in cores)

    def _lines(self, view: View, first: int, count: int, *outer: tuple[int, int]) -> Region:
        """Some columns of every row that differs."""
        is_shared = view is not self._a and is_row(view)
        loops = *outer, (1 if is_shared else self._rows, view.strides[-2])
        offset = view.offset + first * view.itemsize
        return Region(view.buffer, offset, count * view.itemsize, loops)

    def _weight_parts(
        self, moment: int, tile: Tile, start: int, run: tuple[int, int, int]
    ) -> list[StreamPart]:
        """Two weights take turns, a chunk at a time."""
        (first, depth, count), view, partner = run, self._weight.packed.view, self._extras.partner
        if not partner:
            return [StreamPart(moment, self._weights(view, tile, start, *run), count)]
        return [
            StreamPart(
                moment + 2 * n, self._weights(each, tile, start, first + n * depth, depth, 1)
            )
            for n in range(count)
            for each in (view, partner.view)
        ]

    def _weights(
        self, view: View, tile: Tile, start: int, first: int, depth: int, count: int
    ) -> Region:
        weight = self._weight
        group, _, entry, _ = view.strides[-4:]
        offset = (start + tile.first) // weight.packed.size * group + weight.entries(first) * entry
        entries = weight.entries(depth)
        loops = (count, entries * entry), (tile.groups, group), (entries, entry)
        return Region(view.buffer, view.offset + offset, weight.entry_bytes(tile.columns), loops)

    def _drains(self, start: int, *pair: CoreTile) -> list[Region]:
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
