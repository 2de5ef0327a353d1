"""Most calls are one level. A window that is too large for a core is a reduction tree of several.

Each level leaves partial results in scratch for the next, and the last one divides and converts.
The number of levels grows with the logarithm of the window.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from npu_ops.designs.axis import Axis
from npu_ops.designs.lanes import lanes
from npu_ops.designs.pool.divisors import tap_counts
from npu_ops.designs.pool.reductions import ARGMAX, IN_WORDS, reduction_for
from npu_ops.designs.pool.spec import Pool
from npu_ops.designs.pool.strips import Level, rows_in_words
from npu_ops.designs.pool.tiling import Tiling, choose_tiling
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import KIB, Chip
from npu_ops.hardware.formats import DType
from npu_ops.hardware.sizes import ceildiv, fewest_in_whole_words, round_up
from npu_ops.hardware.views import View
from npu_ops.limits import MAX_TENSOR_BYTES

Allocate = Callable[[Sequence[int], DType], View]

# A lane takes about as long over this much as another level takes to start.
_LEVEL_BYTES = 128 * KIB
# A larger plane than this takes more chunks, so that each ends before the driver's time-out.
_CHUNKS_BYTES = 2**26
# One level of an overlapping window takes this many taps, best first.
_LEVEL_TAPS = range(32, 7, -1)
# Two arrays are combined in rows of this many elements.
_MERGED_ROW = 512
# A dilated window is halved to save scratch if it has this few taps, or pads to this many bytes.
_FEW_TAPS, _MUCH_SCRATCH_BYTES = 4, 2**30


def tilings(
    pool: Pool, kernel: Kernel, source: View, targets: Sequence[View], chip: Chip, empty: Allocate
) -> list[Tiling]:
    """In order. A call that needs too much scratch goes in halves."""
    found = _whole(pool, kernel, source, targets, chip, empty)
    if scratch_bytes(found) <= MAX_TENSOR_BYTES or not (halves := _halves(pool, targets[0])):
        return found
    found = []
    for part, index in halves:
        views = source[index[0]], [target[index] for target in targets]
        found += tilings(part, kernel, *views, chip, empty)
        if scratch_bytes(found) > MAX_TENSOR_BYTES:
            break
    return found


def _halves(pool: Pool, target: View) -> list[tuple[Pool, tuple[slice, ...]]]:
    """Of its planes, or else of its rows or columns."""
    axes = [Axis.identity(target.shape[0]), pool.rows, pool.columns]
    for number, axis in enumerate(axes):
        half = round_up(ceildiv(axis.outputs, 2), fewest_in_whole_words(target.strides[number]))
        if half < axis.outputs:
            break
    else:
        return []
    halves = []
    for first, end in ((0, half), (half, axis.outputs)):
        axes[number] = axis.with_windows(first, end)
        index = (*[slice(None)] * number, slice(first, end))
        halves.append((pool._replace(rows=axes[1], columns=axes[2]), index))
    return halves


def scratch_bytes(levels: Sequence[Tiling]) -> int:
    return max(max(each.level.source.nbytes, each.level.target.nbytes) for each in levels)


def _whole(
    pool: Pool, kernel: Kernel, source: View, targets: Sequence[View], chip: Chip, empty: Allocate
) -> list[Tiling]:
    """The values and the indices each have a last level, as a lane has one way out."""
    rows, columns = pool.rows, pool.columns
    if kernel == Kernel.TREE:
        planes, height, width, channels = source.shape
        source = source.reshape((planes, height * width, 1, channels))
        rows, columns = Axis(height * width, 1, height * width, height * width), Axis(1)
    level = Level(reduction_for(pool), pool.dtype, kernel, source, source, rows, columns)
    if pool.kind in ("avg", "rms"):
        down, across = (tap_counts(axis, pool.count_include_pad) for axis in (rows, columns))
        level = level._replace(row_taps=down, column_taps=across)
    if kernel == Kernel.SEPARABLE:
        level = level._replace(rows=rows.simplified(), columns=columns.simplified())

    def last_levels(level: Level) -> list[Tiling]:
        found = [choose_tiling(level._replace(target=target), chip) for target in targets]
        return cast(list[Tiling], found) if all(found) else []

    earlier: list[Tiling] = []
    last = last_levels(level)
    while kernel == Kernel.TREE and (not last or _leaves_lanes_idle(last[0], chip)):
        # Each lane takes equal chunks of every plane. The last chunk may overhang.
        chunks = 4 * len(lanes(chip)) * (1 + level.source[0].nbytes // _CHUNKS_BYTES)
        size, taps = level.rows.size, max(2, ceildiv(level.rows.size, chunks))
        rows = Axis(size, count := ceildiv(size, taps), taps, taps)
        source = _Tree(level, chip, empty, earlier).down(level.source, rows)
        level = level._replace(source=source, rows=Axis(count, 1, count, count))
        last = last_levels(level)
    if not last:
        level = level._replace(reduction=IN_WORDS.get(level.reduction, level.reduction))
        source = _Tree(level, chip, empty, earlier).in_parts(source, rows, columns)
        rows, columns = Axis.identity(rows.outputs), Axis.identity(columns.outputs)
        level = level._replace(kernel=Kernel.SEPARABLE, source=source, rows=rows, columns=columns)
        last = last_levels(level)
    assert last, "a window of one tap fits"
    return earlier + last


def _leaves_lanes_idle(tiling: Tiling, chip: Chip) -> bool:
    """Whether the busiest lane's excess over an even share costs more than another level."""
    targets, count = [group.target for group in tiling.groups], len(lanes(chip))
    shares = sum(view.shape[0] * ceildiv(view.shape[1], rows_in_words(view)) for view in targets)
    excess = ceildiv(shares, count) / shares - 1 / count
    return tiling.level.rows.size > 4 * count and excess * tiling.level.source.nbytes > _LEVEL_BYTES


class _Tree:
    """Its methods add levels to `tilings`, and return their contiguous partial results."""

    def __init__(self, call: Level, chip: Chip, empty: Allocate, tilings: list[Tiling]) -> None:
        self._call, self._chip, self._empty, self._tilings = call, chip, empty, tilings
        self._dtype = call.reduction.partial_dtype

    def in_parts(self, source: View, rows: Axis, columns: Axis) -> View:
        """As `window`. Where a few windows cover a huge plane, half the taps need less scratch."""
        rows, columns = rows.simplified(), columns.simplified()
        start, result = len(self._tilings), self.window(source, rows, columns)
        if source.shape[0] > 1 or scratch_bytes(self._tilings[start:]) <= MAX_TENSOR_BYTES:
            return result
        for axis, reduce in (
            (rows, partial(self.in_parts, source, columns=columns)),
            (columns, partial(self.in_parts, source, rows)),
        ):
            if axis.taps > 1 and 2 * axis.span > axis.extent:
                del self._tilings[start:]
                return self._in_two(reduce, axis)
        return result

    def window(self, source: View, rows: Axis, columns: Axis) -> View:
        rows, columns = rows.simplified(), columns.simplified()
        if result := self._level(source, rows, columns):
            return result
        (some_rows, own_rows), (some_columns, own_columns) = rows.cropping(), columns.cropping()
        if rows != some_rows and columns != some_columns:
            # A window is separable. The axis that leaves fewer partial results goes first.
            if rows.outputs * own_columns.size <= own_rows.size * columns.outputs:
                source = self.window(source, rows, some_columns)
                return self.window(source, Axis.identity(rows.outputs), own_columns)
            source = self.window(source, some_rows, columns)
            return self.window(source, own_rows, Axis.identity(columns.outputs))
        # Indices come from the rows and columns that a core sees, and these now change.
        needs_indices = self._call.reduction == ARGMAX and source.dtype != self._dtype
        if needs_indices or not (rows.is_identity or columns.is_identity):
            source = self.window(source, some_rows, some_columns)
            rows, columns = own_rows, own_columns
        planes, height, width, channels = source.shape
        if rows.is_identity:
            result = self.down(source.reshape((planes * height, width, 1, channels)), columns)
        else:
            result = self.down(source.reshape((planes, height, 1, width * channels)), rows)
        return result.reshape((planes, rows.outputs, columns.outputs, channels))

    def down(self, source: View, rows: Axis) -> View:
        """For a source of one column."""
        rows = rows.simplified()
        rows = rows._replace(stride=rows.span) if rows.outputs == 1 else rows
        taps, overlap = rows.taps, rows.stride < rows.taps
        if result := self._level(source, rows, Axis(1)):
            return result
        if rows.dilation > 1:
            return self._dilated(source, rows)
        if not overlap:
            tree = self._level(source, rows, Axis(1), Kernel.TREE)
            return tree or self._in_two(partial(self.down, source), rows)
        # A window of a * b taps is one of a taps, and then one of b such windows that are a apart.
        size = rows.stride if rows.stride > 1 else min(_LEVEL_TAPS, key=lambda n: taps % n > 0)
        if taps % size:
            return self._in_two(partial(self.down, source), rows, taps - taps % size)
        parts, apart = taps // size, size // rows.stride
        count = round_up(rows.outputs + (parts - 1) * apart, apart)
        shorter = self.down(source, rows._replace(outputs=count, taps=size))
        return self.down(shorter, Axis(count, rows.outputs, parts, dilation=apart))

    def _dilated(self, source: View, rows: Axis) -> View:
        """Taps that are n rows apart are neighbours once every n rows are seen as one."""
        (planes, *_, channels), height = source.shape, ceildiv(rows.extent, rows.dilation)
        size = height * rows.dilation
        is_large = planes * size * channels * self._dtype.itemsize > _MUCH_SCRATCH_BYTES
        # Halves save scratch if few windows lie far apart, and it is mostly span or padding.
        shrinks = rows.taps <= _FEW_TAPS or (is_large and size < 2 * rows.span)
        if (shrinks or (is_large and size > 4 * rows.size)) and rows.taps * rows.outputs <= size:
            return self._in_two(partial(self.down, source), rows)
        if (source.dtype, rows.before, rows.size) != (self._dtype, 0, size):
            source = self.down(source, Axis(rows.size, size, before=rows.before))
        folded = source.reshape((planes, height, 1, rows.dilation * channels))
        every = self.down(folded, Axis(height, height - rows.taps + 1, rows.taps))
        size = every.shape[1] * rows.dilation
        wanted = Axis(size, rows.outputs, stride=rows.stride)
        return self.down(every.reshape((planes, size, 1, channels)), wanted)

    def _in_two(self, reduce: Callable[[Axis], View], axis: Axis, first_taps: int = 0) -> View:
        """Each part of the window is copied to every other row of an array, whose pairs combine."""
        middle = first_taps or axis.taps // 2
        parts = reduce(axis.with_taps(0, middle)), reduce(axis.with_taps(middle, axis.taps))
        height = ceildiv(parts[0].size, _MERGED_ROW)
        pairs = self._empty((1, 2 * height, 1, _MERGED_ROW), self._dtype)
        for number, part in enumerate(parts):
            flat = View.contiguous(part.buffer, (1, height, 1, _MERGED_ROW), self._dtype)
            self._level(flat, Axis.identity(height), Axis(1), target=pairs[:, number::2])
        merged = self.down(pairs, Axis(2 * height, height, 2, 2))
        return View.contiguous(merged.buffer, parts[0].shape, self._dtype)

    def _level(
        self,
        source: View,
        rows: Axis,
        columns: Axis,
        kernel: Kernel = Kernel.SEPARABLE,
        target: View | None = None,
    ) -> View | None:
        """None if the cores have no room for it."""
        shape = source.shape[0], rows.outputs, columns.outputs, source.shape[3]
        # Reading it in rows of _MERGED_ROW runs past its end. A buffer that no plan uses is free.
        spare = self._empty((math.prod(shape) + _MERGED_ROW,), self._dtype)
        target = target or View.contiguous(spare.buffer, shape, self._dtype)
        reduction, input_dtype = self._call.reduction, self._call.input_dtype
        level = Level(reduction, input_dtype, kernel, source, target, rows, columns)
        if tiling := choose_tiling(level, self._chip):
            self._tilings.append(tiling)
        return tiling and target
