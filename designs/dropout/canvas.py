"""What a core needs to paint a stream: its geometry, the fill, and the holes that it meets."""

import math
from typing import NamedTuple

import numpy as np

from npu_ops.designs.dropout.capacities import MAX_PATTERN_BYTES, OBJECT_BYTES, WINDOW_BYTES
from npu_ops.designs.dropout.holes import BOTTOM, LEFT, RIGHT, TOP, Holes, Indices
from npu_ops.designs.dropout.views import View
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, round_up

_STRIP_BYTES = 32
_CYCLES_PER_STRIP_ROW = 32
# Starting a plane takes about as long as drawing this many small boxes.
_BOXES_PER_PLANE_START = 2
# Leaves most of a job's table free.
_MOST_STACKED_BOXES = 256
# A stamp is a vector of bits, less the word that drawing may touch beyond it and a byte of shifts.
_MOST_STAMP_BYTES = 8 * (VECTOR_BYTES - WORD_BYTES - 1)


class Segments(NamedTuple):
    """The stretches of a stream that are images, in order."""

    starts: Indices
    ends: Indices
    places: Indices  # of their first bytes, as if all planes lay end to end at the canvas's pitch

    def between(self, start: int, stop: int) -> "Segments":
        """Those of part of the stream, counted from its start."""
        inside = slice(self.ends.searchsorted(start, "right"), self.starts.searchsorted(stop))
        starts = np.maximum(self.starts[inside], start)
        places = self.places[inside] + starts - self.starts[inside]
        return Segments(starts - start, np.minimum(self.ends[inside], stop) - start, places)


def fill_fits(view: View, fill: bytes) -> bool:
    return view.unit_bytes <= MAX_PATTERN_BYTES or (view.dense and len(fill) == view.element_bytes)


class Canvas:
    """The host's side of `aie_cores/dropout/painter.h`. `fill` is one element, or one a channel."""

    def __init__(
        self, view: View, pitch_bytes: int, fill: bytes, holes: Holes, *, keeps_gaps: bool
    ) -> None:
        (images, _), (planes, _), (height, _) = view.images, view.planes, view.rows
        self.fill_words, fill_header = _fill_table(view, pitch_bytes, fill, keeps_gaps)
        boxes = holes.boxes * np.array([view.unit_bytes, 1, view.unit_bytes, 1])
        # The gap after a row's last pixel may not be in the stream.
        boxes[:, RIGHT] = np.minimum(boxes[:, RIGHT], pitch_bytes)

        # A core spends time on each plane that it starts, so it is shown small ones stacked.
        stack = 1
        if planes == 1 or len(fill) == view.element_bytes:
            stack = _stack(images * planes if holes.shared else planes, height * pitch_bytes, holes)
        self._pitch, self._height = pitch_bytes, stack * height
        self._planes = max(1, planes // stack)
        self._rows_per_image = 0 if holes.shared else self._height
        stamp = _stamp(boxes, pitch_bytes)
        boxes = _stacked(boxes, holes.images * self._rows_per_image, stack, height)
        if self._planes == 1 and not holes.shared:
            # With no mask to use again, the batch is one tall plane.
            self._height, self._rows_per_image = images * self._height, 0
        self._plane_bytes = self._height * pitch_bytes

        geometry = pitch_bytes, self._height, self._planes, self._rows_per_image
        window_rows = max(1, WINDOW_BYTES // pitch_bytes)
        self.header = (*geometry, window_rows, *stamp, *fill_header)
        lefts, self._tops, rights, self._bottoms = boxes.T
        self._lowest_so_far = np.maximum.accumulate(self._bottoms)
        self._strip_rows = ((rights - lefts) // _STRIP_BYTES + 1) * (self._bottoms - self._tops)
        # A row for each box, as a job's table holds it.
        words = (self._tops * pitch_bytes + lefts)[:, None] if any(stamp) else boxes
        self.box_words = words.astype(np.uint32, order="C")

    def segment_words(self, segments: Segments) -> Indices:
        planes, offsets = np.divmod(segments.places, self._plane_bytes)
        lengths = segments.ends - segments.starts
        return np.array([segments.starts, lengths, *np.divmod(planes, self._planes), offsets]).T

    def boxes_met(self, segments: Segments) -> Indices:
        """The numbers of the boxes that the segments meet, in order."""
        tops, bottoms = self._row_ranges(segments)
        order = tops.argsort()
        tops, reach = tops[order], np.maximum.accumulate(bottoms[order])
        first = self._lowest_so_far.searchsorted(tops[0], "right")
        near = slice(first, self._tops.searchsorted(reach[-1]))
        met = self._bottoms[near] > tops[0]
        if len(tops) > 1:
            met &= reach[tops.searchsorted(self._bottoms[near]) - 1] > self._tops[near]
        numbers: Indices = met.nonzero()[0] + first
        return numbers

    def drawing_cycles(self, segments: Segments, numbers: Indices) -> int:
        """An upper estimate. Planes too large for one mask each draw the boxes again."""
        times = 2
        if self._plane_bytes > WINDOW_BYTES:
            places, lengths = segments.places.tolist(), (segments.ends - segments.starts).tolist()
            times += (max(places) - min(places) + max(lengths)) // self._plane_bytes
        if self._rows_per_image:
            times = min(times, self._planes)
        return times * _CYCLES_PER_STRIP_ROW * int(self._strip_rows[numbers].sum())

    def rows_in(self, byte_count: int) -> int:
        return byte_count // self._pitch + 1

    def _row_ranges(self, segments: Segments) -> tuple[Indices, Indices]:
        """The tops and bottoms, among the boxes' rows, of what the segments cover."""
        last = segments.places + segments.ends - segments.starts - 1
        first, last = segments.places // self._pitch, last // self._pitch
        # Only a lone segment runs on from plane to plane: it ends one, covers some and starts one.
        start, end = first[0] - first[0] % -self._height, last[0] - last[0] % self._height
        if first[0] < end:
            parts = [(first[0], start - 1), (start, end - 1), (end, last[0])]
            first, last = np.array([(low, high) for low, high in parts if low <= high]).T
        return self._box_row(first), self._box_row(last) + 1

    def _box_row(self, rows: Indices) -> Indices:
        return rows // (self._planes * self._height) * self._rows_per_image + rows % self._height


def _stack(sharing: int, plane_bytes: int, holes: Holes) -> int:
    """How many of the planes that share holes to paint as one. Each draws the boxes again."""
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


def _stamp(boxes: Indices, pitch_bytes: int) -> tuple[int, int]:
    """The width and rows of every box, if all are alike and small, as in a grid on small images."""
    if not len(boxes) or pitch_bytes > WINDOW_BYTES:
        return 0, 0
    widths, heights = boxes[:, RIGHT] - boxes[:, LEFT], boxes[:, BOTTOM] - boxes[:, TOP]
    width, rows = int(widths[0]), int(heights[0])
    small = width <= _STRIP_BYTES and (rows - 1) * pitch_bytes + width <= _MOST_STAMP_BYTES
    return (width, rows) if small and not (np.ptp(widths) or np.ptp(heights)) else (0, 0)


def _fill_table(
    view: View, pitch_bytes: int, fill: bytes, keeps_gaps: bool
) -> tuple[Indices, tuple[int, ...]]:
    """A word for each plane where that will do. Otherwise a pixel's pattern, and its gaps."""
    values = np.frombuffer(fill, np.uint8).reshape(-1, view.element_bytes)
    if not view.interleaved or (len(values) == 1 and (view.dense or not keeps_gaps)):
        words = np.tile(values, WORD_BYTES // view.element_bytes).view(np.uint32)
        return words.ravel().astype(np.int64), (int(len(values) > 1), 0, 0, 0, 0, 0)
    period = view.unit_bytes
    pixel = np.zeros((2, period // view.element_bytes, view.element_bytes), np.uint8)
    pixel[1] = 255
    pixel[0, view.slots], pixel[1, view.slots] = values, 0
    # A vector may start at any byte of the pixel.
    length = round_up(period + VECTOR_BYTES, WORD_BYTES)
    patterns = pixel.reshape(2, period).take(range(length), axis=1, mode="wrap")
    blocks = period // math.gcd(period, VECTOR_BYTES)
    header = (0, period, blocks, VECTOR_BYTES % period, int(pitch_bytes % period > 0), length)
    return patterns.ravel().view(np.uint32).astype(np.int64), header
