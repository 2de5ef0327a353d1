"""The pass that rewrites only the rows that have holes.

It reads and writes the same words, so bytes that are not the view's go back as they came.
"""

import numpy as np

from npu_ops.designs.dropout.canvas import Canvas, Segments
from npu_ops.designs.dropout.holes import BOTTOM, TOP, Holes, Indices
from npu_ops.designs.dropout.passes import Pass
from npu_ops.designs.dropout.streams import Rows, Stream, Walk
from npu_ops.designs.dropout.views import View
from npu_ops.hardware.sizes import WORD_BYTES, round_up


def in_place(view: View, fill: bytes, holes: Holes) -> Pass:
    """For a nested view with rows, and at least one hole."""
    (height, stride), pitch = view.rows, view.columns[0] * view.unit_bytes
    row_bytes = pitch - view.gap_bytes
    origin = view.unit_origin
    planes, tops, heights = _bands(view, holes)
    adjacent = height > 1 and stride - pitch < WORD_BYTES
    stepped = height > 1 and not adjacent and _rows_own_words(view, row_bytes)
    if adjacent:
        pitch = stride
    elif stepped:
        pitch = round_up(origin % WORD_BYTES + row_bytes, WORD_BYTES)
    else:
        planes, tops, heights = _single_rows(planes, tops, heights)

    images, channels = np.divmod(planes, view.planes[0])
    addresses = origin + images * view.images[1] + channels * view.planes[1] + tops * stride
    lengths = (heights - 1) * pitch + row_bytes
    if stepped:
        walks = [
            Walk(address // WORD_BYTES, pitch // WORD_BYTES, ((rows, stride // WORD_BYTES),))
            for address, rows in zip(addresses.tolist(), heights.tolist(), strict=True)
        ]
        starts = (np.cumsum(heights) - heights) * pitch + origin % WORD_BYTES
    else:
        walks, starts = _covering_words(addresses, lengths)
    stream = Stream(walks)
    total = stream.words * WORD_BYTES
    segments = Segments(starts, starts + lengths, (planes * height + tops) * pitch)
    painting = Canvas(view, pitch, fill, holes, keeps_gaps=True), segments
    return Pass(Rows(stream, 0, total, 0), stream, total, painting)


def _bands(view: View, holes: Holes) -> tuple[Indices, Indices, Indices]:
    """Each run of rows with holes, in address order: its plane, top and height."""
    # The spare row keeps the bands of two images apart.
    image_rows = view.rows[0] + 1
    tops, bottoms = holes.boxes[:, [TOP, BOTTOM]].T + holes.images * image_rows
    tops, bottoms, _ = _joined(tops, bottoms)
    heights = bottoms - tops
    images, tops = np.divmod(tops, image_rows)
    copies = view.planes[0] * (view.images[0] if holes.shared else 1)
    planes = (images * copies + np.arange(copies)[:, None]).ravel()
    order = np.argsort(planes, kind="stable")
    return planes[order], np.tile(tops, copies)[order], np.tile(heights, copies)[order]


def _rows_own_words(view: View, row_bytes: int) -> bool:
    """Whether all rows start at the same byte of a word, and no two share a word."""
    span = round_up(view.unit_origin % WORD_BYTES + row_bytes, WORD_BYTES)
    for count, stride in (view.rows, view.planes, view.images):
        if count > 1 and (stride % WORD_BYTES or stride < span):
            return False
        span += (count - 1) * stride
    return True


def _single_rows(planes: Indices, tops: Indices, heights: Indices) -> tuple[Indices, ...]:
    rows_before = np.cumsum(heights) - heights
    rows = np.repeat(tops - rows_before, heights) + np.arange(heights.sum())
    return np.repeat(planes, heights), rows, np.ones_like(rows)


def _covering_words(addresses: Indices, lengths: Indices) -> tuple[list[Walk], Indices]:
    """The words under ranges of bytes, each word once, and where each range starts among them."""
    firsts, ends, run_of = _joined(addresses // WORD_BYTES, -(-(addresses + lengths) // WORD_BYTES))
    words = ends - firsts
    starts = addresses + (np.cumsum(words) - words - firsts)[run_of] * WORD_BYTES
    walks: list[Walk] = []
    for first, run_words in zip(firsts.tolist(), words.tolist(), strict=True):
        # The bands of a regular grid are evenly spaced, and one transfer can visit them all.
        if walks and (last := walks[-1]).run_words == run_words:
            count, step = last.loops[0] if last.loops else (1, first - last.offset)
            if first == last.offset + count * step:
                walks[-1] = Walk(last.offset, run_words, ((count + 1, step),))
                continue
        walks.append(Walk(first, run_words))
    return walks, starts


def _joined(starts: Indices, ends: Indices) -> tuple[Indices, Indices, Indices]:
    """The union of ranges that are sorted by their starts, and which part each falls in."""
    reach = np.maximum.accumulate(ends)
    opens = np.concatenate([[True], starts[1:] > reach[:-1]])
    return starts[opens], reach[np.roll(opens, -1)], np.cumsum(opens) - 1
