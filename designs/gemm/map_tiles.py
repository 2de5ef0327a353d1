"""A map as rounds of tiles: what each column's stream carries, and the commands of each core."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from npu_ops.designs.gemm.command_lists import Commands, Span
from npu_ops.designs.gemm.commands.control import Clear, Copy, Index, Stream, indexed
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.taps import Combine, Spread, Tap
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.layout import LEAST_LANES
from npu_ops.designs.gemm.map_spec import Map, Window, is_spread, repeats_a_row
from npu_ops.designs.gemm.map_tiling import (
    LEAST_PIXELS,
    Memory,
    Tile,
    memory_of,
    tap_bytes,
    window_sizes,
)
from npu_ops.designs.gemm.operands import span_of
from npu_ops.designs.gemm.queues import Region
from npu_ops.designs.gemm.results import add_epilogue, add_to, drains_of, region_of, send
from npu_ops.designs.gemm.schedule import Header, Part, Round, Work
from npu_ops.designs.gemm.spec import Box
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import U8, DType
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, pieces, round_up
from npu_ops.hardware.views import View

_CORES = range(CORES_PER_COLUMN)
_HEADER, _INPUTS, _RESULTS, _MOMENTS = range(4)
# The index that steps through a tile, by the size of its elements.
_IN_TILE = {4: Index.A, 2: Index.B, 1: Index.D}


def word_of(value: float, dtype: DType) -> int:
    """A word that holds nothing but this value."""
    return int(np.full(WORD_BYTES // dtype.itemsize, value, dtype).view(np.int32)[0])


class MapTiles:
    def __init__(self, kernel: Kernel, job: Map, tile: Tile) -> None:
        self._kernel, self._job, self._tile = kernel, job, tile
        self._memory = Memory(*(np.asarray(n).tolist() for n in memory_of(kernel, job, tile.sizes)))
        self._headers: dict[object, Header] = {}

    def rounds(self, cycles: float) -> Iterator[Round]:
        """Tiles with one header follow each other, so that a column is sent it once."""
        *outer, _, _, _, _ = shape = self._job.out.shape
        cuts = map(pieces, shape[-4:], map(int, self._tile.column_sizes))
        indices = itertools.product(*map(range, outer))
        alike: defaultdict[Header, list[Box]] = defaultdict(list)
        for box in itertools.starmap(Box, itertools.product(indices, *cuts)):
            alike[self._header(box)].append(box)
        works = [self._work(header, box) for header, boxes in alike.items() for box in boxes]
        for some in pieces(len(works), self._kernel.chip.columns):
            yield Round(works[some.start : some.stop], [], _MOMENTS, cycles)

    def _shares(self, box: Box) -> list[Box]:
        axis, size = self._tile.axis, self._tile.sizes[self._tile.axis]
        sides = [*box[1:]]
        parts = (sides[axis][core * size : (core + 1) * size] for core in _CORES)
        return [Box(box.outer, *[*sides[:axis], part, *sides[axis + 1 :]]) for part in parts]

    def _work(self, header: Header, box: Box) -> Work:
        fills = [Part(_HEADER, header), *(Part(_INPUTS, each) for each in self._regions(box))]
        shares = self._shares(box)
        drains = (drains_of(self._job.out, *shares[core : core + 2]) for core in _CORES[::2])
        return Work(fills, [[Part(_RESULTS, region) for region in pair] for pair in drains])

    def _regions(self, box: Box) -> list[Region]:
        regions = [region_of(view, _read_of(view, box)) for view in self._job.inputs]
        if window := self._job.window:
            if window.weights:
                regions.insert(0, region_of(window.weights[None, None], _taps_of(window, box)))
            regions.insert(0, self._window_region(window, box))
        return regions

    def _window_region(self, window: Window, box: Box) -> Region:
        read = _inside(window, box)
        region = region_of(self._job.x, read)
        steps = zip(region.loops, read.pixels, strict=True)
        return region._replace(loops=tuple((n, size * each.step) for (n, size), each in steps))

    def _header(self, box: Box) -> Header:
        key: list[object] = [*map(len, box[1:])]
        if window := self._job.window:
            pairs = zip(_reach(window, box).pixels, _inside(window, box).pixels, strict=True)
            key += ((len(kept), kept and kept.start - reach.start) for reach, kept in pairs)
        if (header := self._headers.get(tuple(key))) is None:
            shares = self._shares(box)
            cores = [self._core(box, shares, core) for core in _CORES]
            working = sum(not share.is_empty for share in shares)
            header = self._headers[tuple(key)] = Header(self._kernel, cores, working)
        return header

    def _core(self, box: Box, shares: Sequence[Box], core: int) -> Commands:
        job, memory, own = self._job, self._memory, shares[core]
        commands = Commands(memory.commands)
        if own.is_empty:
            commands.skip(Stream.COLUMN, sum(region.nbytes for region in self._regions(box)))
            return commands
        if job.window:
            self._receive_window(commands, job.window, box, own)
        for view, address in zip(job.inputs, memory.inputs, strict=True):
            self._receive_input(commands, view, box, own, address)
        pixels = math.prod(map(len, own.pixels))
        if job.window:
            self._add_taps(commands, job.window, own)
        if not job.only_moves:
            self._add_epilogue(commands, ceildiv(pixels * memory.pitch, memory.piece))
        pitch = memory.pitch * job.out.itemsize
        row_bytes = round_up(len(own.filters) * job.out.itemsize, WORD_BYTES)
        if row_bytes < pitch and pixels > 1:
            commands.add(Copy(memory.result, memory.result, pixels, row_bytes, pitch))
        sizes = [0 if each.is_empty else region_of(job.out, each).nbytes for each in shares]
        send(commands, self._kernel, memory.result, sizes, core)
        return commands

    def _receive_input(self, commands: Commands, view: View, box: Box, own: Box, to: int) -> None:
        memory, size = self._memory, view.itemsize
        carried, kept = _read_of(view, box), _read_of(view, own)
        counts, pitch = [*map(len, kept.pixels)], memory.pitch * size
        is_widened = repeats_a_row(view) and size < WORD_BYTES
        lanes = round_up(memory.pitch, LEAST_LANES)
        # A narrow row lies at the end of its buffer, until it is widened.
        landing = memory.registers - lanes * size if is_widened else to
        if is_spread(view):
            _receive(commands, memory.words, carried, kept, size, counts, WORD_BYTES)
            mask = (1 << 8 * size) - 1
            repeats = math.prod(counts), pitch, mask, 0xFFFFFFFF // mask
            commands.add(Spread(landing, memory.words, *repeats))
        else:
            _receive(commands, landing, carried, kept, size, counts, pitch)
        if is_widened:
            _widen(commands, to, landing, lanes)

    def _receive_window(self, commands: Commands, window: Window, box: Box, own: Box) -> None:
        memory, size = self._memory, self._job.x.itemsize
        reach, kept, pitch = _reach(window, own), _inside(window, own), memory.pitch * size
        _, height, width = counts = [*map(len, reach.pixels)]
        if kept != reach:
            commands.add(Clear(memory.window, math.prod(counts) * pitch, window.fill))
        if kept.is_empty:
            commands.skip(Stream.COLUMN, self._window_region(window, box).nbytes)
        else:
            first = reach.rows.index(kept.rows[0]) * width + reach.columns.index(kept.columns[0])
            to = memory.window + first * pitch
            _receive(commands, to, _inside(window, box), kept, size, [0, height, width], pitch)
        if window.weights:
            lanes = round_up(window.taps * memory.pitch, LEAST_LANES)
            is_widened = size < WORD_BYTES and not self._job.multiplies_taps(self._kernel)
            to = memory.weights + is_widened * lanes * WORD_BYTES
            boxes = _taps_of(window, box), _taps_of(window, own)
            _receive(commands, to, *boxes, size, [1, 1, window.taps], pitch)
            if is_widened:
                _widen(commands, memory.weights, to, lanes)

    def _add_taps(self, commands: Commands, window: Window, own: Box) -> None:
        job, memory, size = self._job, self._memory, self._job.x.itemsize
        counts, pitch = [*map(len, own.pixels)], memory.pitch * size
        _, height, width = window_sizes(job, counts)
        axes = (window.down, width * pitch), (window.across, pitch)
        strides = [axis.stride // axis.spacing(axis.taps) * step for axis, step in axes]
        down, across = (axis.dilation // axis.spacing(axis.taps) * step for axis, step in axes)
        offsets = np.indices(counts).reshape(3, -1).T @ [height * width * pitch, *strides]
        pixels = max(len(offsets), LEAST_PIXELS)
        table = commands.table(np.resize(offsets, round_up(pixels, 2)))
        source, weights = indexed(memory.window, Index.A), indexed(memory.weights, Index.B)
        lanes = round_up(pixels * memory.pitch, memory.piece)

        flip = -128 * (job.x.dtype == U8)

        def tap(combine: Combine, target: int, widening: int = 1) -> None:
            sizes = pixels, pitch, pitch * widening, tap_bytes(self._kernel) * widening
            commands.add(Tap(combine, target, source, weights, table, *sizes, flip))

        def add_copied_tap() -> None:
            wide, vectors = memory.tap, lanes * WORD_BYTES // VECTOR_BYTES
            tap(Combine.REPLACE, narrow := wide + (size < WORD_BYTES) * lanes * WORD_BYTES)
            if narrow != wide:
                _widen(commands, wide, narrow, lanes)
            if window.weights:
                commands.map(Op.MUL, ElementWise(wide, wide, weights, 0, 0b100, vectors, step))
            add_to(commands, memory.values, wide, vectors, job.x.dtype)

        is_copied = job.sums and not job.multiplies_taps(self._kernel)
        step = bool(window.weights) * memory.pitch * (WORD_BYTES if is_copied else size)
        if job.sums:
            commands.add(Clear(memory.values, lanes * WORD_BYTES))
            if not (window.weights or is_copied):
                commands.add(Clear(memory.weights, pitch, word_of(1, job.x.dtype)))
        else:
            tap(Combine.REPLACE, memory.values)
        if window.combine is Combine.REPLACE:
            return
        with (
            commands.loop(window.down.taps, down, step * window.across.taps),
            commands.loop(window.across.taps, across, step),
        ):
            if is_copied:
                add_copied_tap()
            else:
                tap(window.combine, memory.values, job.value_bytes // size)

    def _add_epilogue(self, commands: Commands, count: int) -> None:
        job, memory, piece = self._job, self._memory, self._memory.piece
        size, period = piece * WORD_BYTES, memory.pitch * WORD_BYTES
        registers = [memory.registers + n * size for n in range(1 + job.epilogue.temporaries)]
        values = indexed(memory.values, _IN_TILE[job.value_bytes])
        operands = [
            (at, period) if repeats_a_row(view) else (indexed(at, _IN_TILE[view.itemsize]), 0)
            for view, at in zip(job.inputs, memory.inputs, strict=True)
        ]
        with commands.loop(count, size, 2 * piece, 0, piece):
            if not job.window and repeats_a_row(job.x):
                row = -1, memory.values, 0, 0b101, size // VECTOR_BYTES, period
                commands.map(Op.AND_OR, ElementWise(registers[0], *row))
            elif job.value_bytes < WORD_BYTES:
                _widen(commands, registers[0], values, piece)
            else:
                registers[0] = values
            target = indexed(memory.result, _IN_TILE[job.out.itemsize])
            given = operands[len(operands) - len(job.operands) :]
            add_epilogue(commands, job.epilogue, registers, given, target, job.out.dtype, size)


def _read_of(view: View, box: Box) -> Box:
    """The box without what the input repeats."""
    if repeats_a_row(view):
        box = box._replace(images=range(1), rows=range(1), columns=range(1))
    return box._replace(filters=range(1)) if is_spread(view) else box


def _taps_of(window: Window, box: Box) -> Box:
    return Box((), range(1), range(1), range(window.taps), box.filters)


def _reach(window: Window, box: Box) -> Box:
    down, across = window.down, window.across
    rows, columns = down.reach(box.rows, range(down.taps)), range(across.taps)
    return box._replace(rows=rows, columns=across.reach(box.columns, columns))


def _inside(window: Window, box: Box) -> Box:
    _, _, rows, columns, _ = _reach(window, box)
    return box._replace(rows=window.down.inside(rows), columns=window.across.inside(columns))


def _receive(
    commands: Commands, to: int, box: Box, kept: Box, size: int, counts: Sequence[int], pitch: int
) -> None:
    """Into a tile that has room for `counts` pixels along each axis."""
    strides = counts[1] * counts[2] * pitch, counts[2] * pitch, pitch
    whole, own = (round_up(len(each.filters) * size, WORD_BYTES) for each in (box, kept))
    channels = Span(whole, (kept.filters.start - box.filters.start) * size, own, 1)
    commands.receive(Stream.COLUMN, to, [*map(span_of, box.pixels, kept.pixels, strides), channels])


def _widen(commands: Commands, target: int, source: int, lanes: int) -> None:
    commands.map(Op.WIDEN, ElementWise(target, source, 0, 0, 0, lanes * WORD_BYTES // VECTOR_BYTES))
