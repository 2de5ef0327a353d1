"""A map as rounds of tiles: what each column's stream carries, and the commands of each core."""

import itertools
import math
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import Copy, Index, Stream, indexed
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.lists import Commands
from npu_ops.designs.gemm.commands.taps import Spread
from npu_ops.designs.gemm.epilogue.commands import add_epilogue
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.maps.memory import Memory, Tile, memory_of
from npu_ops.designs.gemm.maps.products import ProductWindows
from npu_ops.designs.gemm.maps.spec import Map, is_spread, repeats_a_row
from npu_ops.designs.gemm.maps.windows import TABLE_ENTRY_BYTES, Windows, receive, widen
from npu_ops.designs.gemm.products.layout import LEAST_ELEMENTS
from npu_ops.designs.gemm.products.results import drains_of, region_of, send
from npu_ops.designs.gemm.products.spec import Box
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Header, Round, StreamPart, Work
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, pieces, round_up
from npu_ops.hardware.views import View

_CORES = range(CORES_PER_COLUMN)
# A run is cut for the time-out only between rounds, so a round must be short.
_MOST_TILES = 32
# For what the schedule adds to a core's commands.
_SPARE_BYTES = 2 * VECTOR_BYTES
# The index that steps through a tile, by the size of its elements.
_IN_TILE = {4: Index.A, 2: Index.B, 1: Index.D}


class _Constants(NamedTuple):
    """The weights and the rows, which serve every pixel of some channels."""

    first: tuple[Region, ...] = ()  # that the window is made with
    others: tuple[Region, ...] = ()
    channels: range = range(0)


class _Place(NamedTuple):
    box: Box
    kind: Hashable  # tiles of one kind have the same commands
    constants: _Constants


class MapTiles:
    """A column takes several tiles under one header, and keeps their constants if it can."""

    def __init__(self, kernel: Kernel, job: Map, tile: Tile) -> None:
        self._kernel, self._job, self._tile = kernel, job, tile
        self._memory = Memory(*(np.asarray(n).tolist() for n in memory_of(kernel, job, tile)))
        windows = ProductWindows if job.producer else Windows
        self._windows = windows(kernel, job, self._memory) if job.window else None
        inputs = [*zip(job.inputs, self._memory.inputs, strict=True)]
        self._rows = [(view, at) for view, at in inputs if repeats_a_row(view)]
        self._tiled = [(view, at) for view, at in inputs if not repeats_a_row(view)]
        self._firsts: dict[Hashable, tuple[Sequence[int], list[list[Region]]]] = {}
        # By buffer, the bytes that a tile's region moves for each index of the result.
        self._strides = {view.buffer: view.strides for view in (job.out, job.x, *job.inputs)}
        if window := job.window:
            *images, down, across, channel = job.x.strides
            pixels = down * window.down.stride, across * window.across.stride
            self._strides[job.x.buffer] = *images, *pixels, 0 if job.producer else channel
        self._headers: dict[Hashable, Header | None] = {}

    def rounds(self, cycles: float) -> Iterator[Round]:
        """`cycles` are those of one tile in every column."""
        places, columns = self._places(), self._kernel.chip.columns
        each = ceildiv(len(places), columns * ceildiv(len(places), columns * _MOST_TILES))
        for first in range(0, len(places), each * columns):
            some = places[first : first + each * columns]
            shares = [[*self._works(some[at : at + each])] for at in range(0, len(some), each)]
            for works in itertools.zip_longest(*sorted(shares, key=len, reverse=True)):
                busy = [work for work in works if work]
                tiles = max(len(drains) for _, drains in busy)
                yield Round([work for work, _ in busy], [], 3 * tiles + 1, tiles * cycles)

    def _places(self) -> list[_Place]:
        """Those with the same constants follow each other, and among them those of one kind."""
        *outer, _, _, _, _ = shape = self._job.out.shape
        cuts = map(pieces, shape[-4:], map(int, self._tile.column_sizes))
        indices = itertools.product(*map(range, outer))
        alike: dict[_Constants, dict[Hashable, list[Box]]] = {}
        known: dict[Hashable, dict[Hashable, list[Box]]] = {}
        for box in itertools.starmap(Box, itertools.product(indices, *cuts)):
            kind = *map(len, box[1:]), self._windows and self._windows.borders(box)
            if (key := (box.outer, box.filters)) not in known:
                known[key] = alike.setdefault(self._constants(box), {})
            known[key].setdefault(kind, []).append(box)
        return [
            _Place(box, kind, constants)
            for constants, kinds in alike.items()
            for kind, boxes in kinds.items()
            for box in boxes
        ]

    def _works(self, places: Sequence[_Place]) -> Iterator[tuple[Work, Sequence[_Place]]]:
        """One, unless a core has no room for its header."""
        pairs = itertools.pairwise(places)
        loads = [True, *(was.constants != now.constants for was, now in pairs)]
        if (header := self._header(places, loads)) is None:
            assert len(places) > 1, "a header does not fit"
            yield from self._works(places[: len(places) // 2])
            yield from self._works(places[len(places) // 2 :])
            return
        is_late = self._loads_late(loads)
        fills, drains = [StreamPart(0, header)], [list[StreamPart]() for _ in _CORES[::2]]
        for number, (place, load) in enumerate(zip(places, loads, strict=True)):
            constants, (tiled, *written) = place.constants, self._regions(place)
            first, others = constants.first * load, constants.others * load
            read = [*first, *others * (not is_late), *tiled]
            fills += (StreamPart(3 * number + 1, region) for region in read)
            fills += (StreamPart(3 * number + 2, region) for region in others * is_late)
            for pair, regions in zip(drains, written, strict=True):
                pair.extend(StreamPart(3 * number + 3, region) for region in regions)
        yield Work(fills, drains), places

    def _regions(self, place: _Place) -> list[list[Region]]:
        """What it reads, and what each pair of cores writes: its kind's first tile's, moved."""
        box = place.box
        if place.kind not in self._firsts:
            shares = self._shares(box)
            drains = (drains_of(self._job.out, *shares[core : core + 2]) for core in _CORES[::2])
            self._firsts[place.kind] = _corner(box), [self._read(box), *drains]
        corner, regions = self._firsts[place.kind]
        moves = [*map(operator.sub, _corner(box), corner)]
        return [
            [
                Region(n, offset + sum(map(operator.mul, moves, self._strides[n])), run, loops)
                for n, offset, run, loops in each
            ]
            for each in regions
        ]

    def _loads_late(self, loads: Sequence[bool]) -> bool:
        """Whether constants follow the window, which a port's short queue would hold up."""
        return all(loads) and bool(self._job.producer) and not self._tiled

    def _constants(self, box: Box) -> _Constants:
        rows = (region_of(view, _read_of(view, box)) for view, _ in self._rows)
        regions = *(self._windows.constants(box) if self._windows else ()), *rows
        first = tuple(self._windows.first_constants(box) if self._windows else ())
        return _Constants(first, regions, box.filters) if regions else _Constants()

    def _read(self, box: Box) -> list[Region]:
        regions = [region_of(view, _read_of(view, box)) for view, _ in self._tiled]
        return [self._windows.region(box), *regions] if self._windows else regions

    def _shares(self, box: Box) -> list[Box]:
        axis, size = self._tile.axis, self._tile.sizes[self._tile.axis]
        sides = [*box[1:]]
        parts = (sides[axis][core * size : (core + 1) * size] for core in _CORES)
        return [Box(box.outer, *[*sides[:axis], part, *sides[axis + 1 :]]) for part in parts]

    def _header(self, places: Sequence[_Place], loads: Sequence[bool]) -> Header | None:
        """Tiles in a row that are of one kind share a loop."""
        kinds = tuple(zip((place.kind for place in places), loads, strict=True))
        if kinds in self._headers:
            return self._headers[kinds]
        cores, working = [Commands(self._memory.commands) for _ in _CORES], 0
        always_loads, is_late = all(loads), self._loads_late(loads)
        runs = itertools.groupby(places, lambda each: (each.kind, always_loads or each.constants))
        last = None
        for _, run in runs:
            (box, _, constants), *others = run
            shares = self._shares(box)
            working = max(working, sum(not share.is_empty for share in shares))
            for core, commands in enumerate(cores):
                if constants != last and not always_loads:
                    self._receive_constants(commands, box, shares[core])
                with commands.loop(1 + len(others)):
                    if always_loads:
                        self._receive_constants(commands, box, shares[core], is_late)
                    self._add_tile(commands, box, shares, core, is_late)
            last = constants
        size = max(len(each.tables) + WORD_BYTES * len(each.words) for each in cores)
        fits = self._memory.commands + size + _SPARE_BYTES <= self._kernel.memory_bytes
        header = self._headers[kinds] = Header(self._kernel, cores, working) if fits else None
        return header

    def _receive_constants(
        self, commands: Commands, box: Box, own: Box, only_first: bool = False
    ) -> None:
        """A core with no share of this tile may have one of the next, of the same channels."""
        if not own.filters:
            _skip(commands, self._constants(box).first)
        elif self._windows:
            self._windows.receive_first_constants(commands, box, own)
        if not only_first:
            self._receive_other_constants(commands, box, own)

    def _receive_other_constants(self, commands: Commands, box: Box, own: Box) -> None:
        if not own.filters:
            _skip(commands, self._constants(box).others)
            return
        if self._windows:
            self._windows.receive_constants(commands, box, own)
        for view, address in self._rows:
            self._receive_input(commands, view, box, own, address)

    def _add_tile(
        self, commands: Commands, box: Box, shares: Sequence[Box], core: int, loads: bool
    ) -> None:
        job, memory, own = self._job, self._memory, shares[core]
        if own.is_empty:
            _skip(commands, [*self._read(box), *self._constants(box).others * loads])
            return
        if self._windows:
            self._windows.receive(commands, box, own)
        if loads:
            self._receive_other_constants(commands, box, own)
        for view, address in self._tiled:
            self._receive_input(commands, view, box, own, address)
        if self._windows and not job.sums_in_pieces(self._kernel):
            self._windows.combine(commands, box, own)
        if not job.only_moves:
            self._add_epilogue(commands, box, own)
        pixels, pitch = math.prod(map(len, own.pixels)), memory.pitch * job.out.itemsize
        row_bytes = round_up(len(own.filters) * job.out.itemsize, WORD_BYTES)
        if row_bytes < pitch and pixels > 1:
            commands.add(Copy(memory.result, memory.result, pixels, row_bytes, pitch))
        sizes = [0 if each.is_empty else region_of(job.out, each).nbytes for each in shares]
        send(commands, self._kernel, memory.result, sizes, core)

    def _receive_input(self, commands: Commands, view: View, box: Box, own: Box, to: int) -> None:
        memory, size = self._memory, view.itemsize
        carried, kept = _read_of(view, box), _read_of(view, own)
        counts, pitch = [*map(len, kept.pixels)], memory.pitch * size
        is_widened = repeats_a_row(view) and size < WORD_BYTES
        elements = round_up(memory.pitch, LEAST_ELEMENTS)
        # A narrow row lies at the end of its buffer, until it is widened.
        landing = memory.registers - elements * size if is_widened else to
        if is_spread(view):
            receive(commands, memory.words, carried, kept, size, counts, WORD_BYTES)
            mask = (1 << 8 * size) - 1
            repeats = math.prod(counts), pitch, mask, 0xFFFFFFFF // mask
            commands.add(Spread(landing, memory.words, *repeats))
        else:
            receive(commands, landing, carried, kept, size, counts, pitch)
        if is_widened:
            widen(commands, to, landing, elements)

    def _add_epilogue(self, commands: Commands, box: Box, own: Box) -> None:
        job, memory, piece = self._job, self._memory, self._memory.piece
        size, period = piece * WORD_BYTES, memory.pitch * WORD_BYTES
        in_pieces = job.sums_in_pieces(self._kernel)
        first = memory.registers - in_pieces * size
        registers = [first + n * size for n in range(1 + job.epilogue.temporaries)]
        values = indexed(memory.values, _IN_TILE[job.value_bytes])
        operands = [
            (at, period) if repeats_a_row(view) else (indexed(at, _IN_TILE[view.itemsize]), 0)
            for view, at in zip(job.inputs, memory.inputs, strict=True)
        ]
        count = ceildiv(math.prod(map(len, own.pixels)) * memory.pitch, piece)
        at_once = piece // memory.pitch * in_pieces
        with commands.loop(count, size, 2 * piece, at_once * TABLE_ENTRY_BYTES, piece):
            if self._windows and at_once:
                self._windows.combine(commands, box, own, at_once)
                values = memory.values
            source = values if job.epilogue.reads_bytes else None
            if not job.window and repeats_a_row(job.x):
                row = -1, memory.values, 0, 0b101, size // VECTOR_BYTES, period
                commands.map(Op.AND_OR, ElementWise(registers[0], *row))
            elif job.value_bytes == WORD_BYTES:
                registers[0] = values
            elif source is None:
                widen(commands, registers[0], values, piece)
            target = indexed(memory.result, _IN_TILE[job.out.itemsize])
            given = operands[len(operands) - len(job.operands) :]
            add_epilogue(
                commands, self._kernel, job.epilogue, registers, given, target, size, source
            )


def _corner(box: Box) -> list[int]:
    return [*box.outer, *(side.start for side in box[1:])]


def _skip(commands: Commands, regions: Sequence[Region]) -> None:
    commands.skip(Stream.COLUMN, sum(region.nbytes for region in regions))


def _read_of(view: View, box: Box) -> Box:
    """The box without what the input repeats."""
    if repeats_a_row(view):
        box = box._replace(images=range(1), rows=range(1), columns=range(1))
    return box._replace(filters=range(1)) if is_spread(view) else box
