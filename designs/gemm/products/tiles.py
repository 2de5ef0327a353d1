"""A product as rounds of tiles.

Tiles of one size that the padding cuts alike differ only in their offsets in each buffer. So only
the first of each kind is worked out, and the others are moved copies of it.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import Stream
from npu_ops.designs.gemm.design import MEM_TILE_DEPTH, batch_bytes
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.products.layout import Numbers, OnRows, Tiling
from npu_ops.designs.gemm.products.operands import Chunks, Rows
from npu_ops.designs.gemm.products.results import drains_of
from npu_ops.designs.gemm.products.spec import Box, Packed, Product
from npu_ops.designs.gemm.products.tile_commands import commands_for
from npu_ops.designs.gemm.products.tile_streams import TileStreams
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Round, StreamPart, Work
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.schedule import Integers
from npu_ops.hardware.sizes import ceildiv, pieces


class _Pieces(NamedTuple):
    """Of one axis of the result, or of its leading axes together."""

    spans: Sequence[Any]
    kinds: Integers
    offsets: Integers  # for each piece and each buffer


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
        named = product.a, product.b, product.out, product.partials, *product.operands
        self._views = [each.view if isinstance(each, Packed) else each for each in named if each]
        self._buffers = range(1 + max(view.buffer for view in self._views))

    def rounds(self, cycles: float) -> Iterator[Round]:
        """Tiles that need the same from the rows' streams go side by side."""
        count = self._kernel.chip.columns
        # In this order the padding cuts neighbours alike, so that they share a header.
        axes = self._leading(), *map(self._pieces, (3, 2, 1, 0))
        sizes = [len(axis.spans) for axis in axes]
        places = np.indices(sizes).reshape(len(sizes), -1)
        offsets: Numbers = sum(axis.offsets[n] for axis, n in zip(axes, places, strict=True))
        kinds: Numbers = [axis.kinds[n] for axis, n in zip(axes, places, strict=True)]
        _, firsts, kinds = np.unique(np.ravel_multi_index(kinds, sizes), True, True)
        shifts, kinds = (offsets - offsets[firsts[kinds]]).tolist(), kinds.tolist()
        spans = (zip(axes, first, strict=True) for first in places.T[firsts].tolist())
        boxes = [
            Box(outer, *sides[::-1])
            for outer, *sides in ([axis.spans[n] for axis, n in each] for each in spans)
        ]
        shares = [*map(self._streams.shares, boxes)]
        fills, drains = [*map(self._fills, boxes)], [*map(self._drains, shares)]
        works = [Work(fills[n], drains[n], each) for n, each in zip(kinds, shifts, strict=True)]

        @cache
        def row_fills(kind: int) -> list[list[StreamPart]]:
            return [
                self._row_fills(boxes[kind], own) for own in shares[kind] if self._tiling.on_rows
            ]

        alike = defaultdict(list)
        for tile, key in enumerate(self._on_rows(places, sizes, offsets).tolist()):
            alike[key].append(tile)
        for tiles in alike.values():
            rows = [moved(parts, shifts[tiles[0]]) for parts in row_fills(kinds[tiles[0]])]
            each, more = divmod(len(tiles), count)
            starts = [n * each + min(n, more) for n in range(count)]
            for turn in range(each + (more > 0)):
                busy = [works[tiles[n + turn]] for n in (starts if turn < each else starts[:more])]
                yield Round(busy, rows, self._moments, cycles, self._drains_in_turn)

    def _on_rows(self, places: Integers, sizes: list[int], offsets: Integers) -> Numbers:
        """For each tile, a number for what it needs from the rows' streams."""
        outer, filters, *pixels = places
        if self._tiling.on_rows == OnRows.A:
            return np.ravel_multi_index((outer, *pixels), (sizes[0], *sizes[2:]))
        if self._tiling.on_rows == OnRows.B:
            return offsets[:, self._views[1].buffer] * sizes[1] + filters
        return 0 * outer

    @cached_property
    def _drains_in_turn(self) -> bool:
        """Only npu2's reads and writes share a limit. It pays where the reads are far more."""
        kernel, tiling = self._kernel, self._tiling
        pair_bytes = 2 * tiling.width * tiling.filters * self._product.out.itemsize
        read_bytes = ceildiv(self._product.channels, kernel.step) * kernel.column_bytes
        fits = pair_bytes <= MEM_TILE_DEPTH * batch_bytes(kernel, Stream.RESULT)
        return tiling.in_place and kernel.chip == NPU2 and fits and read_bytes >= 3 * pair_bytes

    def _leading(self) -> _Pieces:
        shape = self._product.out.shape[:-4]
        strides = np.zeros((len(shape), len(self._buffers)), np.int64)
        for view in self._views:
            strides[:, view.buffer] = view.strides[view is self._product.partials :][: len(shape)]
        indices = [*itertools.product(*map(range, shape))]
        return _Pieces(indices, np.zeros(len(indices), np.int64), np.array(indices, int) @ strides)

    def _pieces(self, axis: int) -> _Pieces:
        """Along the images, rows, columns or filters."""
        product, operands = self._product, self._streams.operands
        # So many results along the axis move a buffer's regions by so many bytes.
        steps = [(1, 0) for _ in self._buffers]
        for view in product.out, product.partials, *product.operands:
            if view:
                steps[view.buffer] = 1, view.strides[axis - 4]
        for operand, view in zip(operands, self._views, strict=False):
            steps[view.buffer] = operand.step_along(axis)
        spans = pieces(product.out.shape[axis - 4], int(self._tiling.column_side(axis)))
        traits: list[Iterable[object]] = [map(len, spans)]
        traits += ([span.start % size for span in spans] for size, _ in steps if size > 1)
        if axis in (1, 2) and operands and isinstance(a := operands[0], Rows):
            taps = {chunks[:2][axis - 1] for group in self._streams.groups for chunks in group}
            traits += ([a.cut(axis - 1, span, each) for span in spans] for each in taps)
        numbers: dict[object, int] = {}
        kinds = [numbers.setdefault(kind, len(numbers)) for kind in zip(*traits, strict=True)]
        starts, (size, step) = np.array([[span.start] for span in spans]), np.array(steps).T
        return _Pieces(spans, np.array(kinds), starts // size * step)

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
