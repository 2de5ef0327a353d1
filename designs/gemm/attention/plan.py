"""Attention as rounds of the matrix program, with the online softmax of FlashAttention.

A core keeps some queries of one head, and their results. Keys and values stream past it a chunk at
a time, so the scores never leave the core. `blocks.py` and `rows.py` are the two ways in which it
may work on a chunk.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from operator import mul
from typing import NamedTuple

from npu_ops.designs.gemm.commands.control import Stream
from npu_ops.designs.gemm.commands.lists import Commands
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.products.results import drains_of, region_of, send
from npu_ops.designs.gemm.products.spec import Box
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Header, Round, StreamPart, Work
from npu_ops.hardware.rates import TRANSFER_CYCLES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, pieces, round_up
from npu_ops.hardware.views import View

_CORES, _ONE = range(CORES_PER_COLUMN), range(1)
# A header ends with a loop over tiles and the commands that skip padding.
_HEADER_END_BYTES = 224


class Attention(NamedTuple):
    """Views are indexed (..., head, 1, position, feature), and have the same leading axes.

    The mask is added to the scores, and has a feature for each key.
    """

    q: View
    k: View
    v: View
    out: View
    mask: View | None
    scale: float
    is_causal: bool
    blind_is_nan: bool = False  # a query that sees no key gives NaN, and not zeros
    panels: View | None = None  # of K and V, which a first step has converted

    @property
    def views(self) -> list[View]:
        return [field for field in self if isinstance(field, View)]

    @property
    def head_counts(self) -> list[int]:
        """That a column's cores may share out."""
        return [count for count in (1, 2, 4) if count < 2 * self.q.shape[-4]]


class Tiling(NamedTuple):
    heads: int  # among a column's cores. The cores of one head share out its queries
    queries: int  # in a core
    keys: int  # at a time
    depth: int  # of the features of Q and K, at a time
    width: int  # of the features of V. The scores are made again for each such slice

    @property
    def column_queries(self) -> int:
        return self.queries * CORES_PER_COLUMN // self.heads

    def cycles(self, kernel: Kernel, attention: Attention, work: float, transfers: int) -> float:
        """For the whole call, from what one tile takes. The cores or the transfers may bind it."""
        *outer, heads, _, queries, width = attention.out.shape
        tiles = math.prod(outer) * ceildiv(heads, self.heads) * ceildiv(width, self.width)
        tiles *= ceildiv(queries, self.column_queries)
        in_cores = ceildiv(tiles, kernel.chip.columns) * work
        issuing = tiles * transfers * TRANSFER_CYCLES
        return max(in_cores, issuing) + min(in_cores, issuing) / 4


class Phase(NamedTuple):
    """Chunks of keys that take the same commands."""

    keys: range  # of the first chunk
    chunks: int
    begins: bool
    ends: bool
    is_diagonal: bool  # causality hides some of its keys

    @property
    def is_alone(self) -> bool:
        return self.begins and self.ends and self.chunks == 1


class AttentionTiles(ABC):
    """A `Box` has heads for images, queries for columns, and features of V for filters."""

    _key_cores = 1  # that share out the keys of the same queries
    _margin = 3  # on a tile's cycles, to stay on the safe side of the driver's time-out

    def __init__(
        self, kernel: Kernel, attention: Attention, tiling: Tiling, cycles: float, header: int
    ) -> None:
        """`cycles` are those of one tile, and `header` is where a core's commands lie."""
        self._kernel, self._attention, self._tiling = kernel, attention, tiling
        self._cycles, self._header_address = cycles, header
        self._headers: dict[object, Header | None] = {}

    @abstractmethod
    def _first_regions(self, box: Box) -> list[Region]:
        """What a column's stream carries ahead of the chunks."""

    @abstractmethod
    def _regions(self, box: Box, keys: range) -> list[Region]:
        """What it carries for one chunk."""

    @abstractmethod
    def _attend(self, commands: Commands, box: Box, own: Box, phase: Phase, core: int) -> None:
        """The last phase leaves the core's results at `_result`, ready to be sent."""

    @property
    @abstractmethod
    def _result(self) -> int: ...

    def __str__(self) -> str:
        return f"{self._tiling.queries} queries by {self._tiling.keys} keys in each core"

    @property
    def fits(self) -> bool:
        """Whether each header fits the room that the tiling leaves."""
        heads = pieces(self._attention.out.shape[-4], self._tiling.heads)
        outer = (0,) * (self._attention.out.ndim - 4)
        kinds = itertools.product({heads[0], heads[-1]}, self._places())
        return all(self._headers_of(Box(outer, some, _ONE, *place)) for some, place in kinds)

    def rounds(self) -> Iterator[Round]:
        attention, tiling = self._attention, self._tiling
        moments = 2 * ceildiv(attention.k.shape[-2], tiling.keys) + 2
        works = [work for place in self._places() for work in self._works(*place, moments)]
        for some in pieces(len(works), self._kernel.chip.columns):
            yield Round(works[some.start : some.stop], (), moments, self._margin * self._cycles)

    def _places(self) -> Iterator[tuple[range, range]]:
        """The queries and the features of V of each tile of a head."""
        tiling, (queries, width) = self._tiling, self._attention.out.shape[-2:]
        return itertools.product(
            pieces(queries, tiling.column_queries), pieces(width, tiling.width)
        )

    def _works(self, queries: range, features: range, moments: int) -> Iterator[Work]:
        """Of all the heads. They follow each other, and so share a header."""
        *outer, heads = self._attention.out.shape[:-3]
        views = self._attention.views
        strides = {view.buffer: view.strides[:-3] for view in views}
        is_regular = all(view.strides[:-3] == strides[view.buffer] for view in views)
        steps = [strides.get(buffer, ()) for buffer in range(max(strides) + 1)]
        for some in pieces(heads, self._tiling.heads):
            first = None
            for index in itertools.product(*map(range, outer)):
                if first and is_regular:
                    yield first._replace(shifts=[sum(map(mul, index, each)) for each in steps])
                else:
                    yield (first := self._work(Box(index, some, _ONE, queries, features), moments))

    def _phases(self, box: Box) -> list[Phase]:
        """Those of a causal tile's diagonal have one chunk each."""
        count, size = self._attention.k.shape[-2], self._tiling.keys
        seen_by_all = count
        if self._attention.is_causal:
            count, seen_by_all = min(count, box.columns.stop), min(count, box.columns.start + 1)
            if self._attention.panels:
                count = min(round_up(count, size), self._attention.k.shape[-2])
        whole = seen_by_all // size
        runs = [(range(size), whole)] * (whole > 0)
        runs += [(range(count)[first:][:size], 1) for first in range(whole * size, count, size)]
        return [
            Phase(keys, chunks, keys.start == 0, each == len(runs), keys.stop > seen_by_all)
            for each, (keys, chunks) in enumerate(runs, start=1)
        ]

    def _share(self, box: Box, core: int) -> Box:
        head, part = divmod(core, len(_CORES) // self._tiling.heads)
        queries = box.columns[part * self._tiling.queries :][: self._tiling.queries]
        return box._replace(images=box.images[head : head + 1], columns=queries)

    def _work(self, box: Box, moments: int) -> Work:
        fills = []
        for phase, header in self._headers_of(box):
            moment = 2 * (phase.keys.start // self._tiling.keys)
            fills += [StreamPart(moment, header)] if header else []
            fills += self._fills(box, phase, moment + 1)
        shares = [self._share(box, core) for core in _CORES]
        drains = (drains_of(self._attention.out, *shares[core : core + 2]) for core in _CORES[::2])
        return Work(
            fills, [[StreamPart(moments - 1, region) for region in pair] for pair in drains]
        )

    def _fills(self, box: Box, phase: Phase, moment: int) -> Iterator[StreamPart]:
        """Where a chunk is one region, or two that are alike, so are all the chunks together."""
        if phase.begins:
            yield from (StreamPart(moment, region) for region in self._first_regions(box))
        keys = phase.keys
        regions = self._regions(box, keys)
        first, last, hops = regions[0], regions[-1], [0] * len(regions)
        if phase.chunks > 1:
            following = self._regions(box, range(keys.stop, keys.stop + len(keys)))
            hops = [b.offset - a.offset for a, b in zip(regions, following, strict=True)]
            is_alike = first._replace(offset=last.offset) == last and hops[0] == hops[-1]
            if len(regions) <= 2 and is_alike:
                outer = (phase.chunks, hops[0]), (len(regions), last.offset - first.offset)
                yield StreamPart(moment, first._replace(loops=outer + first.loops), phase.chunks)
                return
        for chunk in range(phase.chunks):
            for (buffer, offset, run, loops), hop in zip(regions, hops, strict=True):
                region = Region(buffer, offset + chunk * hop, run, loops)
                yield StreamPart(moment + 2 * chunk, region)

    def _headers_of(self, box: Box) -> list[tuple[Phase, Header | None]]:
        """Each phase with any header that goes before it, or nothing if one does not fit.

        One header for all the phases is best, as it is sent only once for tiles in a row.
        """
        phases = self._phases(box)
        if not self._attention.is_causal and (whole := self._header(box, phases)):
            return [*itertools.zip_longest(phases, [whole])]
        headers = [self._header(box, [phase]) for phase in phases]
        return [*zip(phases, headers, strict=True)] if all(headers) else []

    def _header(self, box: Box, phases: Sequence[Phase]) -> Header | None:
        """None if it does not fit."""
        leads = (each.is_diagonal and box.columns.start - each.keys.start for each in phases)
        key = *map(len, box[1:]), *((len(each.keys), *each[1:]) for each in phases), *leads
        if key not in self._headers:
            cores = [self._core(box, phases, core) for core in _CORES]
            size = max(len(core.tables) + WORD_BYTES * len(core.words) for core in cores)
            fits = self._header_address + size + _HEADER_END_BYTES <= self._kernel.memory_bytes
            working = self._key_cores * sum(not self._share(box, core).is_empty for core in _CORES)
            self._headers[key] = Header(self._kernel, cores, working) if fits else None
        return self._headers[key]

    def _core(self, box: Box, phases: Sequence[Phase], core: int) -> Commands:
        commands, own = Commands(self._header_address), self._share(box, core // self._key_cores)
        if own.is_empty:
            parts = (part.source for phase in phases for part in self._fills(box, phase, 0))
            commands.skip(Stream.COLUMN, sum(r.nbytes for r in parts if isinstance(r, Region)))
        else:
            for phase in phases:
                self._attend(commands, box, own, phase, core)
        if phases[-1].ends:
            shares = (self._share(box, each) for each in _CORES)
            sizes = [region_of(self._attention.out, share).nbytes for share in shares]
            send(commands, self._kernel, self._result, sizes, core)
        return commands


def carried(view: View, box: Box, positions: range, features: range) -> Box:
    """Of K, V or the mask. What they repeat over heads is carried once."""
    return Box(box.outer, box.images if view.strides[-4] else _ONE, _ONE, positions, features)


def of_mask(mask: View, box: Box, keys: range) -> Box:
    return carried(mask, box, box.columns if mask.strides[-2] else _ONE, keys)


def line_bytes(view: View, features: range) -> int:
    """As a stream carries them."""
    return round_up(len(features) * view.itemsize, WORD_BYTES)
