"""The commands that bring a map's window into a core, and that combine its taps."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.control import Clear, Index, Stream, indexed
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.lists import Commands, Span, span_of
from npu_ops.designs.gemm.commands.taps import GROUP_PIXELS, LEAST_TAPS, Combine, Taps
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.maps.memory import TAP_ALIGNMENT, Memory, tap_bytes, window_sizes
from npu_ops.designs.gemm.maps.spec import Map
from npu_ops.designs.gemm.products.layout import LEAST_ELEMENTS
from npu_ops.designs.gemm.products.results import add_to, region_of
from npu_ops.designs.gemm.products.spec import Box
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import U8, DType
from npu_ops.hardware.sizes import WORD_BYTES, round_up

TABLE_ENTRY_BYTES = 2


def word_of(value: float, dtype: DType) -> int:
    """A word that holds nothing but this value."""
    return int(np.full(WORD_BYTES // dtype.itemsize, value, dtype).view(np.int32)[0])


class Windows:
    """`box` is a column's tile, and `own` a core's share of it.

    A core keeps all the channels that its column's stream carries, as whole rows of pixels are
    much quicker to copy than a part of each pixel.
    """

    def __init__(self, kernel: Kernel, job: Map, memory: Memory) -> None:
        assert job.window
        self._kernel, self._job, self._window, self._memory = kernel, job, job.window, memory
        self._is_copied = job.copies_taps(kernel)
        row_bytes = memory.pitch * job.x.itemsize
        self._weight_pitch = row_bytes if self._is_copied else round_up(row_bytes, VECTOR_BYTES)

    def borders(self, box: Box) -> tuple[int, ...]:
        """Tiles of one size have the same commands if they agree in these."""
        return *_border(self._window.down, box.rows), *_border(self._window.across, box.columns)

    def first_constants(self, box: Box) -> list[Region]:
        """Those that the window itself is made with."""
        return []

    def receive_first_constants(self, commands: Commands, box: Box, own: Box) -> None:
        pass

    def constants(self, box: Box) -> list[Region]:
        weights = self._window.weights
        return [region_of(weights[None, None], self._taps_of(box))] if weights else []

    def region(self, box: Box) -> Region:
        read = self._inside(box)
        region = region_of(self._job.x, read)
        steps = zip(region.loops, read.pixels, strict=True)
        return region._replace(loops=tuple((n, size * each.step) for (n, size), each in steps))

    def receive_constants(self, commands: Commands, box: Box, own: Box) -> None:
        window, memory, x = self._window, self._memory, self._job.x
        pitch = self._weight_pitch
        if self._job.sums and not self._is_copied:
            if not window.weights:
                commands.add(Clear(memory.weights, LEAST_TAPS * pitch, word_of(1, x.dtype)))
            if (missing := LEAST_TAPS - window.taps) > 0:
                commands.add(Clear(memory.weights + window.taps * pitch, missing * pitch))
        if not window.weights:
            return
        elements = round_up(window.taps * memory.pitch, LEAST_ELEMENTS)
        is_widened = self._is_copied and x.itemsize < WORD_BYTES
        to = memory.weights + is_widened * elements * WORD_BYTES
        boxes = self._taps_of(box), self._taps_of(own)
        receive(commands, to, *boxes, x.itemsize, [1, 1, window.taps], pitch)
        if is_widened:
            widen(commands, memory.weights, to, elements)

    def receive(self, commands: Commands, box: Box, own: Box) -> None:
        reach, kept, (pitch, _) = self._reach(own), self._inside(own), self._held(box, own)
        counts = [*map(len, reach.pixels)]
        if kept != reach:
            commands.add(Clear(self._memory.window, math.prod(counts) * pitch, self._window.fill))
        if kept.is_empty:
            commands.skip(Stream.COLUMN, self.region(box).nbytes)
            return
        first = reach.rows.index(kept.rows[0]) * counts[2] + reach.columns.index(kept.columns[0])
        self._fill(commands, box, kept, self._memory.window + first * pitch, counts)

    def _fill(self, commands: Commands, box: Box, kept: Box, to: int, counts: list[int]) -> None:
        """The pixels that are not padding, into a window with room for `counts` of them."""
        (pitch, _), kept = self._held(box, kept), kept._replace(filters=box.filters)
        receive(commands, to, self._inside(box), kept, self._job.x.itemsize, counts, pitch)

    def combine(self, commands: Commands, box: Box, own: Box, at_once: int = 0) -> None:
        """Into the tile's values: all of them, or `at_once` pixels, which index C steps through."""
        job, window, memory, size = self._job, self._window, self._memory, self._job.x.itemsize
        counts, (pitch, skipped) = [*map(len, own.pixels)], self._held(box, own)
        _, height, width = window_sizes(job, counts)
        axes = (window.down, width * pitch), (window.across, pitch)
        strides = [axis.stride // axis.spacing(axis.taps) * step for axis, step in axes]
        down, across = (axis.dilation // axis.spacing(axis.taps) * step for axis, step in axes)
        pixels = round_up(math.prod(counts), at_once or GROUP_PIXELS)
        firsts = np.resize(_offsets(counts, [height * width * pitch, *strides]), pixels)
        others = _offsets([window.down.taps, window.across.taps], [down, across])[1:]
        # A copy is the maximum of one tap.
        sums = job.sums and not self._is_copied
        others = others[:0] if self._is_copied else others
        count, widening = max(1 + len(others), LEAST_TAPS * sums), WORD_BYTES // size if sums else 1
        vector = tap_bytes(self._kernel)
        last = round_up(len(own.filters) * size, vector) - vector
        source = memory.window + skipped + last
        taps = Taps(
            combine=Combine.MULTIPLY_ADD if sums else Combine.LARGER,
            target=memory.values + last * widening,
            pitch=memory.pitch * size * widening,
            step=vector * widening,
            source=indexed(source, Index.A) if self._is_copied else source,
            pixels=indexed(commands.table(firsts), Index.C),
            groups=(at_once or pixels) // GROUP_PIXELS,
            taps=commands.table(np.pad(others, (0, round_up(count, 2) - len(others)))),
            tap_count=count,
            vectors=last // vector + 1,
            weights=memory.weights + last,
            # Without weights, one row of ones serves all taps, unless some only make up the number.
            weight_pitch=self._weight_pitch * bool(window.weights or window.taps < LEAST_TAPS),
            aligned=(pitch | skipped) % TAP_ALIGNMENT == 0,
            flip=-128 * ((job.producer or job.x).dtype == U8),
        )
        if self._is_copied:
            elements = round_up(pixels * memory.pitch, memory.piece)
            self._add_copies(commands, taps, elements, down, across)
        else:
            commands.add(taps)

    def _add_copies(
        self, commands: Commands, taps: Taps, elements: int, down: int, across: int
    ) -> None:
        """Each tap goes through the epilogue's exact arithmetic."""
        window, memory, x = self._window, self._memory, self._job.x
        wide, vectors = memory.tap, elements * WORD_BYTES // VECTOR_BYTES
        narrow = wide + (x.itemsize < WORD_BYTES) * elements * WORD_BYTES
        step = bool(window.weights) * memory.pitch * WORD_BYTES
        commands.add(Clear(memory.values, elements * WORD_BYTES))
        with (
            commands.loop(window.down.taps, down, step * window.across.taps),
            commands.loop(window.across.taps, across, step),
        ):
            commands.add(taps._replace(target=taps.target - memory.values + narrow))
            if narrow != wide:
                widen(commands, wide, narrow, elements)
            if window.weights:
                weights = indexed(memory.weights, Index.B)
                commands.map(Op.MUL, ElementWise(wide, wide, weights, 0, 0b100, vectors, step))
            add_to(commands, memory.values, wide, vectors, x.dtype)

    def _held(self, box: Box, own: Box) -> tuple[int, int]:
        """The bytes of a pixel in the core, and of those ahead of the core's own channels."""
        size = self._job.x.itemsize
        skipped = (own.filters.start - box.filters.start) * size
        return round_up(len(box.filters) * size, WORD_BYTES), skipped

    def _taps_of(self, box: Box) -> Box:
        return Box((), range(1), range(1), range(self._window.taps), box.filters)

    def _reach(self, box: Box) -> Box:
        down, across = self._window.down, self._window.across
        rows, columns = down.reach(box.rows, range(down.taps)), range(across.taps)
        return box._replace(rows=rows, columns=across.reach(box.columns, columns))

    def _inside(self, box: Box) -> Box:
        _, _, rows, columns, _ = self._reach(box)
        down, across = self._window.down, self._window.across
        return box._replace(rows=down.inside(rows), columns=across.inside(columns))


@lru_cache(maxsize=256)
def _border(axis: Axis, outputs: range) -> tuple[int, int]:
    """How many of the pixels that they read lie inside the image, and how many ahead of those."""
    reach = axis.reach(outputs, range(axis.taps))
    kept = axis.inside(reach)
    return len(kept), reach.index(kept[0]) if kept else 0


def _offsets(counts: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    return np.asarray(strides @ np.indices(counts).reshape(len(counts), -1))


def receive(
    commands: Commands, to: int, box: Box, kept: Box, size: int, counts: Sequence[int], pitch: int
) -> None:
    """Into a tile that has room for `counts` pixels along each axis."""
    strides = counts[1] * counts[2] * pitch, counts[2] * pitch, pitch
    whole, own = (round_up(len(each.filters) * size, WORD_BYTES) for each in (box, kept))
    channels = Span(whole, (kept.filters.start - box.filters.start) * size, own, 1)
    commands.receive(Stream.COLUMN, to, [*map(span_of, box.pixels, kept.pixels, strides), channels])


def widen(commands: Commands, target: int, source: int, elements: int) -> None:
    commands.map(
        Op.WIDEN, ElementWise(target, source, 0, 0, 0, elements * WORD_BYTES // VECTOR_BYTES)
    )
