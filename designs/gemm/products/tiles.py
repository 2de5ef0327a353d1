"""A product as rounds of tiles.

Tiles of one size that the padding cuts alike differ only in their offsets in each buffer. So only
the first of each kind is worked out, and the others are moved copies of it.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import add
from typing import NamedTuple

from npu_ops.designs.gemm.commands.control import Stream
from npu_ops.designs.gemm.design import MEM_TILE_DEPTH, batch_bytes
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.products.layout import OnRows, Tiling
from npu_ops.designs.gemm.products.operands import Chunks, Rows
from npu_ops.designs.gemm.products.results import drains_of
from npu_ops.designs.gemm.products.spec import Box, Packed, Product
from npu_ops.designs.gemm.products.tile_commands import commands_for
from npu_ops.designs.gemm.products.tile_streams import TileStreams
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Round, StreamPart, Work
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.sizes import ceildiv, pieces


class _Piece(NamedTuple):
    """Of one axis of the result."""

    span: range
    kind: object
    offsets: list[int]  # for each buffer


_Tile = tuple[tuple[int, ...], list[int], _Piece, _Piece, _Piece, _Piece]


def moved(parts: Sequence[StreamPart], distances: Sequence[int]) -> list[StreamPart]:
    """The same parts of streams, for regions that lie so much further on in each buffer."""
    return [
        StreamPart(
            moment, Region(at[0], at[1] + distances[at[0]], at[2], at[3]), chunks, starts, once
        )
        if type(at) is Region
        else part
        for part in parts
        for moment, at, chunks, starts, once in [part]
    ]


class Tiles:
    def __init__(self, kernel: Kernel, product: Product, tiling: Tiling) -> None:
        self._kernel, self._product, self._tiling = kernel, product, tiling
        self._streams = streams = TileStreams(kernel, product, tiling)
        self._commands = commands_for(kernel, product, tiling)
        self._moments = sum(1 + 2 * sum(run.number for run in each) for each in streams.groups) + 2
        self._firsts: dict[object, tuple[list[int], Work, list[list[StreamPart]]]] = {}
        named = product.a, product.b, product.out, product.partials, *product.operands
        self._views = [each.view if isinstance(each, Packed) else each for each in named if each]
        self._buffers = range(1 + max(view.buffer for view in self._views))

    def rounds(self, cycles: float) -> Iterator[Round]:
        """Tiles that need the same from the rows' streams go side by side."""
        count, on_rows = self._kernel.chip.columns, self._tiling.on_rows
        images, rows, columns, filters = map(self._pieces, range(4))
        b_buffer = self._views[1].buffer if on_rows else 0
        alike: defaultdict[object, list[_Tile]] = defaultdict(list)
        for outer in itertools.product(*map(range, self._product.out.shape[:-4])):
            first = self._outer_offsets(outer)
            # In this order the padding cuts neighbours alike, so that they share a header.
            for some, column, row, image in itertools.product(filters, columns, rows, images):
                key: object = None
                if on_rows == OnRows.A:
                    key = outer, image.span, row.span, column.span
                elif on_rows:
                    key = first[b_buffer] + image.offsets[b_buffer], some.span
                alike[key].append((outer, first, image, row, column, some))
        for tiles in alike.values():
            distances, (_, _, first_rows) = self._first_of_its_kind(tiles[0])
            fills = [moved(parts, distances) for parts in first_rows]
            each, more = divmod(len(tiles), count)
            firsts = [n * each + min(n, more) for n in range(count)]
            for turn in range(each + (more > 0)):
                busy = firsts if turn < each else firsts[:more]
                works = [self._work(tiles[first + turn]) for first in busy]
                yield Round(works, fills, self._moments, cycles, self._drains_in_turn)

    @cached_property
    def _drains_in_turn(self) -> bool:
        """Only npu2's reads and writes share a limit. It pays where the reads are far more."""
        kernel, tiling = self._kernel, self._tiling
        pair_bytes = 2 * tiling.width * tiling.filters * self._product.out.itemsize
        read_bytes = ceildiv(self._product.channels, kernel.step) * kernel.column_bytes
        fits = pair_bytes <= MEM_TILE_DEPTH * batch_bytes(kernel, Stream.RESULT)
        return tiling.in_place and kernel.chip == NPU2 and fits and read_bytes >= 3 * pair_bytes

    def _outer_offsets(self, outer: tuple[int, ...]) -> list[int]:
        offsets = [0 for _ in self._buffers]
        for view in self._views:
            strides = view.strides[view is self._product.partials :]
            offsets[view.buffer] = sum(map(int.__mul__, outer, strides))
        return offsets

    def _pieces(self, axis: int) -> list[_Piece]:
        """Along the images, rows, columns or filters."""
        product, operands = self._product, self._streams.operands
        # So many results along the axis move a buffer's regions by so many bytes.
        steps = [(1, 0) for _ in self._buffers]
        for view in product.out, product.partials, *product.operands:
            if view:
                steps[view.buffer] = 1, view.strides[axis - 4]
        for operand, view in zip(operands, self._views, strict=False):
            steps[view.buffer] = operand.step_along(axis)
        a = operands[0] if operands and axis in (1, 2) else None
        taps = (
            {chunks[:2][axis - 1] for group in self._streams.groups for chunks in group}
            if a
            else ()
        )
        return [
            _Piece(
                span,
                (
                    len(span),
                    *(span.start % size for size, _ in steps if size > 1),
                    *(a.cut(axis - 1, span, each) for each in taps if isinstance(a, Rows)),
                ),
                [span.start // size * step for size, step in steps],
            )
            for span in pieces(product.out.shape[axis - 4], int(self._column_tile[axis]))
        ]

    @cached_property
    def _column_tile(self) -> list[int]:
        return self._tiling.column_tile

    def _first_of_its_kind(
        self, tile: _Tile
    ) -> tuple[list[int], tuple[list[int], Work, list[list[StreamPart]]]]:
        """And how far this tile lies from that one in each buffer."""
        outer, base, image, row, column, some = tile
        offsets = [*map(sum, zip(base, image[2], row[2], column[2], some[2], strict=True))]
        key = image[1], row[1], column[1], some[1]
        if not (first := self._firsts.get(key)):
            box = Box(outer, image.span, row.span, column.span, some.span)
            shares = self._streams.shares(box)
            rows = [self._row_fills(box, own) for own in shares if self._tiling.on_rows]
            work = Work(self._fills(box), self._drains(shares))
            first = self._firsts[key] = [-offset for offset in offsets], work, rows
        return [*map(add, offsets, first[0])], first

    def _work(self, tile: _Tile) -> Work:
        distances, (_, (fills, drains, _), _) = self._first_of_its_kind(tile)
        return Work(fills, drains, distances)

    def _timed_chunks(self) -> Iterator[tuple[int, int, Chunks]]:
        """Each group's number, and each of its runs of chunks with its first moment."""
        moment = 0
        for number, group in enumerate(self._streams.groups):
            moment += 1
            for chunks in group:
                yield number, moment, chunks
                moment += 2 * chunks.number

    def _row_fills(self, box: Box, own: Box) -> list[StreamPart]:
        place, streams = self._tiling.on_rows - 1, self._streams
        _, carried = streams.carried(operand := streams.operands[place], box, own)
        return [
            StreamPart(moment + place, streams.region(operand, carried, chunks), chunks.number)
            for _, moment, chunks in self._timed_chunks()
            if not carried.is_empty
        ]

    def _fills(self, box: Box) -> list[StreamPart]:
        streams, tiling, fills = self._streams, self._tiling, []
        for number, moment, chunks in self._timed_chunks():
            if chunks is streams.groups[number][0]:
                fills.append(StreamPart(moment - 1, self._commands.header(box, number)))
                if number == len(streams.groups) - 1:
                    fills += (
                        StreamPart(moment - 1, each, once=True)
                        for each in streams.kept_regions(box)
                    )
            if tiling.on_rows or streams.shape.resident_bytes:
                place = int(tiling.on_rows == OnRows.A)
                region = streams.region(streams.operands[place], box, chunks)
                fills.append(StreamPart(moment + place, region, chunks.number, tiling.in_place))
                continue
            for n in range(chunks.number):
                one = chunks._replace(first=chunks.first + n * chunks.depth, number=1)
                for place, operand in enumerate(streams.operands):
                    fills.append(
                        StreamPart(moment + 2 * n + place, streams.region(operand, box, one))
                    )
        return fills + [
            StreamPart(self._moments - 2, each) for each in streams.epilogue_regions(box)
        ]

    def _drains(self, shares: list[Box]) -> list[list[StreamPart]]:
        pairs = (drains_of(self._product.out, *shares[n : n + 2]) for n in (0, 2))
        return [[StreamPart(self._moments - 1, region) for region in pair] for pair in pairs]
