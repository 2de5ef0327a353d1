"""The tables that tell cores what to fill: the host's side of `aie_cores/dropout/hole_filler.h`."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from npu_ops.designs.dropout.headers import (
    ENDLESS,
    OBJECT_BYTES,
    TABLE_BYTES,
    WINDOW_BYTES,
    Box,
    FillLayout,
    MaskLayout,
    Segment,
)
from npu_ops.designs.dropout.holes import BOTTOM, LEFT, RIGHT, TOP, Holes
from npu_ops.designs.dropout.images import Images
from npu_ops.designs.dropout.mask import Mask
from npu_ops.designs.headers import word_count
from npu_ops.designs.index_arrays import Indices
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, VECTOR_BYTES
from npu_ops.hardware.formats import U32, Array
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

Rows = TypeVar("Rows", int, Indices)

_TABLE_WORDS = TABLE_BYTES // WORD_BYTES
_LAST_SEGMENT, _LAST_BOX = np.full(1, ENDLESS), np.full(word_count(Box), ENDLESS)
# A core draws a box in strips of this many bytes, and takes at most a cycle for each byte.
_STRIP_BYTES = 32
# An upper estimate for starting a row.
_ROW_CYCLES = 500
# Starting a plane takes about as long as drawing this many small boxes.
_BOXES_PER_PLANE_START = 2
# This leaves most of a job's table free.
_MOST_STACKED_BOXES = 256
# A sprite is a vector of bits, less the word that drawing may touch beyond it and a byte of shifts.
_MOST_SPRITE_BYTES = 8 * (VECTOR_BYTES - WORD_BYTES - 1)
# The host draws a bitmap a segment at a time, which is slow if segments have fewer boxes than this.
_LEAST_BOXES_PER_SEGMENT = 64
# A core reads this far past each end of a bitmap.
_BITMAP_MARGIN = VECTOR_BYTES


class Segments(NamedTuple):
    """The ranges of a pass's bytes that may have holes, in order."""

    starts: Indices
    ends: Indices
    offsets: Indices  # of their first bytes, as if all planes lay end to end at the mask's pitch

    def between(self, start: int, stop: int) -> "Segments":
        """Those of part of the pass, counted from its start."""
        inside = slice(self.ends.searchsorted(start, "right"), self.starts.searchsorted(stop))
        starts = np.maximum(self.starts[inside], start)
        offsets = self.offsets[inside] + starts - self.starts[inside]
        return Segments(starts - start, np.minimum(self.ends[inside], stop) - start, offsets)


class Table(NamedTuple):
    """One job's. The default has no holes."""

    fill: Array = _LAST_BOX[:0]
    segments: Array = _LAST_SEGMENT
    boxes: Array = _LAST_BOX
    bitmap: Array = _LAST_BOX[:0]
    cycles: int = 0  # an upper estimate of the time to draw and fill


class HoleTables:
    """Makes the table for any range of a pass. `fill` is one element, or one for each channel.

    By default the pass is all the images' rows, end to end. With `in_place`, it gives the rows'
    pitch and the segments, and the gaps in a pixel must be left as they are.
    """

    def __init__(
        self,
        images: Images,
        fill: bytes,
        holes: Holes,
        in_place: tuple[int, Segments] | None = None,
    ) -> None:
        count, planes, height = images.view.shape[:3]
        everything = Segments(*np.array([[0], [images.view.nbytes], [0]], np.int64))
        pitch, self._segments = in_place or (images.pitch_bytes, everything)
        self._fill, self.fill_layout = _fill_words(images, pitch, fill, keeps_gaps=bool(in_place))
        boxes = holes.boxes * np.array([images.pixel_bytes, 1, images.pixel_bytes, 1])
        # The gap after a row's last pixel may not be in the pass.
        boxes[:, RIGHT] = np.minimum(boxes[:, RIGHT], pitch)
        sprite = _sprite_size(boxes, pitch)

        # A core spends time on each plane that it starts, so small ones are stacked into one.
        stack = 1
        if planes == 1 or len(fill) == images.view.itemsize:
            stack = _stack_size(count * planes if holes.shared else planes, height * pitch, holes)
        box_rows = 0 if holes.shared else stack * height
        boxes = _stacked(boxes, holes.images * box_rows, stack, height)
        planes, height = max(1, planes // stack), stack * height
        if planes == 1 and not holes.shared:
            # With no mask to use again, the batch is one tall plane.
            height, box_rows = count * height, 0
        window_rows = max(1, WINDOW_BYTES // pitch)
        self.mask_layout = MaskLayout(pitch, height, planes, box_rows, window_rows, *sprite)
        self._plane_bytes = height * pitch

        lefts, self._tops, rights, self._bottoms = boxes.T
        self._mask = Mask(boxes, pitch, images.pixel_bytes)
        self._draw_cycles = (rights - lefts + _STRIP_BYTES) * (self._bottoms - self._tops)
        words = (self._tops * pitch + lefts)[:, None] if any(sprite) else boxes
        self._box_words = words.astype(U32, order="C")

    def job_bytes(self, pass_bytes: int) -> int:
        """How much of the pass one table should be enough for, if the holes are spread evenly."""
        room = (_TABLE_WORDS - self._fill.size) * 15 // 16
        segment_words = 2 * word_count(Segment) * len(self._segments.starts)
        by_boxes = pass_bytes * room // (self._box_words.size + segment_words)
        if by_boxes >= pass_bytes:
            return pass_bytes
        # Boxes that several planes share are in the tables of each.
        per_image = self._plane_bytes * self.mask_layout.planes_per_image
        sharing = self.mask_layout.planes_per_image
        sharing *= 1 if self.mask_layout.box_rows_per_image else ceildiv(pass_bytes, per_image)
        by_boxes = pass_bytes * room // (self._box_words.size * sharing + segment_words)
        if len(self._tops) and sharing > 1 and not self.mask_layout.box_rows_per_image:
            # A range also meets the boxes that start above it.
            above = int((self._bottoms - self._tops).mean() * self.mask_layout.pitch_bytes)
            by_boxes -= min(above, by_boxes // 4)
        return max(by_boxes, min(room * WORD_BYTES * 7, pass_bytes * room // segment_words))

    def table(self, start: int, stop: int) -> Table | None:
        """None if those bytes of the pass are too many for one table."""
        segments = self._segments.between(start, stop)
        if not len(segments.starts):
            return Table()
        planes, offsets = np.divmod(segments.offsets, self._plane_bytes)
        images, planes = np.divmod(planes, self.mask_layout.planes_per_image)
        listed = np.array(
            [segments.starts, segments.ends - segments.starts, images, planes, offsets]
        )
        cycles = ((stop - start) // self.mask_layout.pitch_bytes + 1) * _ROW_CYCLES
        table = Table(self._fill, np.append(listed.T, _LAST_SEGMENT), cycles=cycles)
        room = _TABLE_WORDS - table.fill.size - table.segments.size - table.boxes.size

        met = self._boxes_met(segments)
        if len(met) * self._box_words.shape[1] <= room:
            drawing = self._times_drawn(segments) * int(self._draw_cycles[met].sum())
            if drawing <= RUN_CYCLE_BUDGET // 2:
                boxes = np.append(self._box_words.take(met, axis=0), _LAST_BOX)
                return table._replace(boxes=boxes, cycles=cycles + drawing)
        bitmap_bytes = round_up(ceildiv(stop - start, 8), WORD_BYTES) + 2 * _BITMAP_MARGIN
        is_dense = len(met) >= _LEAST_BOXES_PER_SEGMENT * len(segments.starts)
        if bitmap_bytes > room * WORD_BYTES or not (is_dense or len(segments.starts) == 1):
            return None
        return table._replace(bitmap=self._bitmap(segments, bitmap_bytes))

    def _boxes_met(self, segments: Segments) -> Indices:
        """The numbers of the boxes that share a row with a segment, in order."""
        pitch, height = self.mask_layout[:2]
        first = segments.offsets // pitch
        last = (segments.offsets + segments.ends - segments.starts - 1) // pitch
        # Only a lone segment runs on from plane to plane: it ends one, covers some and starts one.
        start, end = first[0] - first[0] % -height, last[0] - last[0] % height
        if first[0] < end:
            parts = [(first[0], start - 1), (start, end - 1), (end, last[0])]
            first, last = np.array([(low, high) for low, high in parts if low <= high]).T
        tops, bottoms = self._box_row(first), self._box_row(last) + 1

        order = tops.argsort()
        tops, reach = tops[order], np.maximum.accumulate(bottoms[order])
        near = self._mask.boxes_near(tops[0], reach[-1])
        met = self._bottoms[near] > tops[0]
        if (tops[1:] > reach[:-1]).any():
            met &= reach[tops.searchsorted(self._bottoms[near]) - 1] > self._tops[near]
        numbers: Indices = met.nonzero()[0] + near.start
        return numbers

    def _box_row(self, rows: Rows) -> Rows:
        """From rows of all planes end to end, to rows as the boxes count them."""
        _, height, planes, box_rows_per_image = self.mask_layout[:4]
        return rows // (planes * height) * box_rows_per_image + rows % height

    def _times_drawn(self, segments: Segments) -> int:
        """At most. Each plane that is too large for one window draws its boxes again."""
        times = 2
        if self._plane_bytes > WINDOW_BYTES:
            longest = (segments.ends - segments.starts).max()
            times += int(segments.offsets[-1] - segments.offsets[0] + longest) // self._plane_bytes
        layout = self.mask_layout
        return min(times, layout.planes_per_image) if layout.box_rows_per_image else times

    def _bitmap(self, segments: Segments, byte_count: int) -> Array:
        """The finished mask, with a bit for each byte."""
        bits, pitch = np.zeros(8 * byte_count, bool), self.mask_layout.pitch_bytes
        for start, end, offset in zip(*(each.tolist() for each in segments), strict=True):
            while left := min(end - start, self._plane_bytes - offset % self._plane_bytes):
                row, column = divmod(offset, pitch)
                piece = self._mask.starting_at(self._box_row(row), column)[:left]
                bits[8 * _BITMAP_MARGIN + start :][: len(piece)] = piece
                start, offset = start + len(piece), offset + len(piece)
        return np.packbits(bits, bitorder="little").view(U32)


def _stack_size(sharing: int, plane_bytes: int, holes: Holes) -> int:
    """How many of the planes that share holes to treat as one. Each draws the boxes again."""
    images = int(holes.images[-1]) + 1 if holes else 1
    worthwhile = math.isqrt(_BOXES_PER_PLANE_START * sharing * images // max(len(holes), 1))
    most = min(worthwhile, OBJECT_BYTES // plane_bytes)
    if holes.shared:
        return max(1, min(most, _MOST_STACKED_BOXES // max(len(holes), 1)))
    return next((stack for stack in range(most, 1, -1) if sharing % stack == 0), 1)


def _stacked(boxes: Indices, first_rows: Indices, stack: int, height: int) -> Indices:
    """Each box moved down to its image, once for each plane of a stack, and sorted by its top."""
    boxes[:, TOP] += first_rows
    boxes[:, BOTTOM] += first_rows
    if stack == 1:
        return boxes
    copies = (boxes + np.arange(stack)[:, None, None] * (0, height, 0, height)).reshape(-1, 4)
    return copies[copies[:, TOP].argsort()]


def _sprite_size(boxes: Indices, pitch_bytes: int) -> tuple[int, int]:
    """The width and rows of every box, if all are alike and small, as in a grid on small images."""
    if not len(boxes) or pitch_bytes > WINDOW_BYTES:
        return 0, 0
    widths, heights = boxes[:, RIGHT] - boxes[:, LEFT], boxes[:, BOTTOM] - boxes[:, TOP]
    width, rows = int(widths[0]), int(heights[0])
    small = width <= _STRIP_BYTES and (rows - 1) * pitch_bytes + width <= _MOST_SPRITE_BYTES
    return (width, rows) if small and not (np.ptp(widths) or np.ptp(heights)) else (0, 0)


def _fill_words(
    images: Images, pitch_bytes: int, fill: bytes, *, keeps_gaps: bool
) -> tuple[Array, FillLayout]:
    size, period = images.view.itemsize, images.pixel_bytes
    values = np.frombuffer(fill, np.uint8).reshape(-1, size)
    if not images.interleaved or (len(values) == 1 and (images.dense or not keeps_gaps)):
        return np.tile(values, WORD_BYTES // size).view(U32).ravel(), FillLayout(len(values) > 1)
    pixel = np.zeros((2, period // size, size), np.uint8)
    pixel[1] = 255
    pixel[0, images.channels], pixel[1, images.channels] = values, 0
    # A vector may start at any byte of the pixel.
    length = round_up(period + VECTOR_BYTES, WORD_BYTES)
    patterns = pixel.reshape(2, period).take(range(length), axis=1, mode="wrap")
    blocks = period // math.gcd(period, VECTOR_BYTES)
    layout = FillLayout(0, period, blocks, VECTOR_BYTES % period, pitch_bytes % period > 0, length)
    return patterns.ravel().view(U32), layout
