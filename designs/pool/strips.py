"""A level's strips of columns and channels, and where they lie in its source and its target."""

import bisect
import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from npu_ops.designs.axis import Axis
from npu_ops.designs.lane_jobs import Access
from npu_ops.designs.pool.divisors import ONES, TapCounts
from npu_ops.designs.pool.reductions import Reduction
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.dma import SHIM_TILE, linear, strided
from npu_ops.hardware.formats import DType
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, fewest_in_whole_words, words_for
from npu_ops.hardware.views import View

# A run that starts inside a word takes one word more.
MOST_RUN_BYTES = (SHIM_TILE.max_wrap - 1) * WORD_BYTES
# A group stays small enough to be repacked in one buffer.
_GROUP_BYTES = 2**30


class Level(NamedTuple):
    """One reduction from a [planes, rows, columns, channels] view to another, in one plan."""

    reduction: Reduction
    input_dtype: DType  # of the whole call
    kernel: Kernel
    source: View
    target: View
    rows: Axis
    columns: Axis
    row_taps: TapCounts = ONES
    column_taps: TapCounts = ONES


class StripSize(NamedTuple):
    """The most that one tile has."""

    columns: int  # of the output
    channels: int
    row_taps: int  # Only a tree's tile may have fewer than the window.
    whole_planes: bool = False


class StripGroup(NamedTuple):
    """Strips that differ only in where they lie.

    Views are [strips, rows, columns, channels], with the rows of all planes one after another.
    """

    source: View
    target: View
    columns: Axis  # of each strip
    source_column: int  # where the first strip starts
    target_column: int
    column_step: int  # in the source, from one strip to the next


def all_strips(level: Level, size: StripSize) -> Iterator[StripGroup]:
    columns, channels = level.columns, level.source.shape[3]

    def kind(first: int) -> object:
        """Equal for neighbouring strips that have the same padding and the same divisors."""
        end = min(first + size.columns, columns.outputs)
        start, part = columns.crop(first, end)
        divisors = [bisect.bisect(level.column_taps.ends, column) for column in (first, end - 1)]
        return part, start == columns.size, divisors

    width = min((size.columns - 1) * columns.stride + columns.span, columns.size)
    strip_bytes = level.source.nbytes * width * size.channels // (columns.size * channels)
    most = max(1, _GROUP_BYTES // strip_bytes)
    firsts, full = range(0, columns.outputs, size.columns), channels // size.channels
    while firsts:
        own = kind(firsts[0])
        count = bisect.bisect(firsts[:most], False, key=lambda first: kind(first) != own)
        alike, firsts = firsts[:count], firsts[count:]
        # A group runs along the columns or along the channels, whichever makes fewer groups.
        joined = full if full > count else 0
        for column, number in product(alike if joined else (), range(0, joined, most)):
            yield strips_at(level, size, column, number, min(most, full - number), by_channels=True)
        for number in range(joined, ceildiv(channels, size.channels)):
            yield strips_at(level, size, alike[0], number, count)


def strips_at(
    level: Level, size: StripSize, column: int, number: int, count: int, by_channels: bool = False
) -> StripGroup:
    """The first starts at this output column, and has the `number`-th part of the channels."""
    start, columns = level.columns.crop(column, min(column + size.columns, level.columns.outputs))
    is_one_wide = size.columns == level.columns.outputs and level.columns.before >= 0
    if size.whole_planes or (is_one_wide and 2 * columns.size > level.columns.size):
        # Whole rows make one long transfer, at any alignment.
        start, columns = 0, level.columns
    channel = number * size.channels
    channels = min(size.channels, level.source.shape[3] - channel)
    column_step = 0 if by_channels else size.columns * columns.stride

    def cut(view: View, first: int, width: int, step: int) -> View:
        (planes, rows, *_), (plane_bytes, row_bytes, pixel_bytes, item) = view.shape, view.strides
        strip_bytes = channels * item if by_channels else step * pixel_bytes
        strides = strip_bytes, row_bytes if rows > 1 else plane_bytes, pixel_bytes, item
        view = view.moved(view.buffer, first * pixel_bytes + channel * item)
        return view.restrided((count, planes * rows, width, channels), strides)

    source = cut(level.source, start, columns.size, column_step)
    target = cut(level.target, column, columns.outputs, size.columns)
    return StripGroup(source, target, columns, start, column, column_step)


def rows_in_words(target: View) -> int:
    """No two jobs may write the same word, so they take a multiple of this many rows."""
    return fewest_in_whole_words(row_bytes(target))


def row_bytes(strips: View) -> int:
    return strips.shape[2] * strips.shape[3] * strips.itemsize


def run_bytes(strips: View) -> int:
    """How many lie together in DRAM."""
    if strips.is_contiguous:
        return strips.nbytes
    return row_bytes(strips) // (1 if _pixels_adjoin(strips) else strips.shape[2])


def is_addressable(strips: View) -> bool:
    """Whether one transfer can take a whole strip."""
    (_, rows, columns, channels), adjoin = strips.shape, _pixels_adjoin(strips)
    steps = strips.strides[1] * (rows > 1), strips.strides[2] * (not adjoin)
    # A descriptor takes a long run only as a product of two factors, which wide pixels give.
    has_factors = adjoin and channels * strips.itemsize % (4 * WORD_BYTES) == 0
    return strips.is_contiguous or (
        math.gcd(*steps) % WORD_BYTES == 0
        and max(steps) <= SHIM_TILE.max_stride_words * WORD_BYTES
        and (has_factors or run_bytes(strips) <= MOST_RUN_BYTES)
        and (adjoin or columns <= SHIM_TILE.max_wrap)
    )


def start_of(view: View, strips: range, rows: range) -> int:
    return view.offset + strips.start * view.strides[0] + rows.start * view.strides[1]


def accesses(view: View, strips: range, rows: range) -> list[Access]:
    """The DMA moves words, so a run that starts inside one is taken from that word's start."""
    first_word, lead_bytes = divmod(start_of(view, strips, rows), WORD_BYTES)
    if not (total_bytes := len(strips) * len(rows) * row_bytes(view)):
        return []
    if view.is_contiguous:
        return [(view.buffer, linear(first_word, words_for(lead_bytes + total_bytes)))]
    counts = len(strips), len(rows), 1 if _pixels_adjoin(view) else view.shape[2]
    loops = [(count, step // WORD_BYTES) for count, step in zip(counts, view.strides, strict=False)]
    patterns = strided(first_word, words_for(lead_bytes + run_bytes(view)), loops)
    return [(view.buffer, pattern) for pattern in patterns]


def _pixels_adjoin(strips: View) -> bool:
    return strips.shape[2] <= 1 or strips.strides[2] == strips.shape[3] * strips.itemsize
