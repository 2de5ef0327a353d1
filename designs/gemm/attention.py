"""Attention as rounds of the matrix program, with the online softmax of FlashAttention.

A core keeps some queries of one head, and their results. Keys and values stream past it a chunk at
a time, so the scores never leave the core. `attention_blocks.py` and `attention_rows.py` are the
two ways in which it may work on a chunk.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npu_ops.designs.gemm.command_lists import Commands
from npu_ops.designs.gemm.commands.control import Stream
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.queues import Region
from npu_ops.designs.gemm.results import drains_of, region_of, send
from npu_ops.designs.gemm.schedule import Header, Part, Round, Work
from npu_ops.designs.gemm.spec import Box
from npu_ops.hardware.rates import TRANSFER_CYCLES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, pieces, round_up
from npu_ops.hardware.views import View

_CORES, _ONE = range(CORES_PER_COLUMN), range(1)
# A run's cycles are estimated on the safe side of the driver's time-out.
_MARGIN = 3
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

    def __init__(
        self, kernel: Kernel, attention: Attention, tiling: Tiling, cycles: float, header: int
    ) -> None:
        """`cycles` are those of one tile, and `header` is where a core's commands lie."""
        self._kernel, self._attention, self._tiling = kernel, attention, tiling
        self._cycles, self._header_address = cycles, header
        self._headers: dict[object, Header | None] = {}

    @abstractmethod
    def _regions(self, box: Box, keys: range) -> list[Region]:
        """What a column's stream carries for one chunk, in order."""

    @abstractmethod
    def _attend(self, commands: Commands, box: Box, own: Box, phase: Phase) -> None:
        """The last phase leaves the core's results at `_result`, ready to be sent."""

    @property
    @abstractmethod
    def _result(self) -> int: ...

    def __str__(self) -> str:
        return f"{self._tiling.queries} queries by {self._tiling.keys} keys in each core"

    def rounds(self) -> Iterator[Round]:
        tiling, (*outer, heads, _, queries, width) = self._tiling, self._attention.out.shape
        cuts = pieces(queries, tiling.column_queries), pieces(width, tiling.width)
        indices = itertools.product(*map(range, outer))
        # Tiles that are alike follow each other, and so share a header.
        places = itertools.product(*cuts, pieces(heads, tiling.heads), indices)
        boxes = [Box(index, some, _ONE, *tile) for *tile, some, index in places]
        moments = 2 * ceildiv(self._attention.k.shape[-2], tiling.keys) + 2
        for some in pieces(len(boxes), self._kernel.chip.columns):
            works = [self._work(boxes[n], moments) for n in some]
            yield Round(works, (), moments, _MARGIN * self._cycles)

    def _phases(self, box: Box) -> list[Phase]:
        """Those of a causal tile's diagonal have one chunk each."""
        count, size = self._attention.k.shape[-2], self._tiling.keys
        seen_by_all = count
        if self._attention.is_causal:
            count, seen_by_all = min(count, box.columns.stop), min(count, box.columns.start + 1)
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
        phases = self._phases(box)
        # One header for all the phases is sent only once for tiles in a row.
        whole = not self._attention.is_causal and self._header(box, phases)
        fills = [Part(0, whole)] if whole else []
        for phase in phases:
            moment = 2 * (phase.keys.start // self._tiling.keys)
            if not whole:
                header = self._header(box, [phase])
                assert header, "a header does not fit"
                fills.append(Part(moment, header))
            fills += self._fills(box, phase, moment + 1)
        shares = [self._share(box, core) for core in _CORES]
        drains = (drains_of(self._attention.out, *shares[core : core + 2]) for core in _CORES[::2])
        return Work(fills, [[Part(moments - 1, region) for region in pair] for pair in drains])

    def _fills(self, box: Box, phase: Phase, moment: int) -> Iterator[Part]:
        """Where keys and values lie alike in one buffer, all the chunks are one region."""
        (_, k, v, *_), size = self._attention, len(phase.keys)
        for chunk in range(phase.chunks):
            first = phase.keys.start + chunk * size
            regions = self._regions(box, range(first, first + size))
            keys, values = regions[-2:]
            is_alike = keys._replace(offset=values.offset) == values and k.strides == v.strides
            if is_alike and not self._attention.mask and self._tiling.depth == k.shape[-1]:
                yield from (Part(moment, region) for region in regions[:-2])
                loops = (phase.chunks, size * k.strides[-2]), (2, values.offset - keys.offset)
                yield Part(moment, keys._replace(loops=(*loops, *keys.loops)), phase.chunks)
                return
            yield from (Part(moment + 2 * chunk, region) for region in regions)

    def _header(self, box: Box, phases: Sequence[Phase]) -> Header | None:
        """None if it does not fit."""
        leads = (each.is_diagonal and box.columns.start - each.keys.start for each in phases)
        key = *map(len, box[1:]), *((len(each.keys), *each[1:]) for each in phases), *leads
        if key not in self._headers:
            cores = [self._core(box, phases, core) for core in _CORES]
            size = max(len(core.tables) + WORD_BYTES * len(core.words) for core in cores)
            fits = self._header_address + size + _HEADER_END_BYTES <= self._kernel.memory_bytes
            working = sum(not self._share(box, core).is_empty for core in _CORES)
            self._headers[key] = Header(self._kernel, cores, working) if fits else None
        return self._headers[key]

    def _core(self, box: Box, phases: Sequence[Phase], core: int) -> Commands:
        commands, own = Commands(self._header_address), self._share(box, core)
        if own.is_empty:
            parts = (part.source for phase in phases for part in self._fills(box, phase, 0))
            commands.skip(Stream.COLUMN, sum(r.nbytes for r in parts if isinstance(r, Region)))
        else:
            for phase in phases:
                self._attend(commands, box, own, phase)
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
