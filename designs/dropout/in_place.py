"""The pass that rewrites only the rows that have holes.

It reads and writes the same words, so bytes that are not the view's go back as they came.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from npu_ops.designs.dropout.canvas import Canvas, Segments
from npu_ops.designs.dropout.holes import BOTTOM, TOP, Holes, Indices
from npu_ops.designs.dropout.passes import Pass
from npu_ops.designs.dropout.streams import Rows, Stream, Walk
from npu_ops.designs.dropout.views import View
from npu_ops.hardware.dma import Loop, progressions
from npu_ops.hardware.sizes import WORD_BYTES, round_up


def in_place(view: View, fill: bytes, holes: Holes) -> Pass:
    """For a nested view with rows, and at least one hole."""
    (height, stride), pitch = view.rows, view.columns[0] * view.unit_bytes
    row_bytes = pitch - view.gap_bytes
    origin = view.unit_origin
    # Where planes share no words, one transfer takes the same band from each.
    plane_span = (height - 1) * stride + row_bytes
    together = _own_words(origin, plane_span, [view.planes, view.images])
    planes, tops, heights = _bands(view, holes, 1 if together else view.planes[0])
    adjacent = height > 1 and stride - pitch < WORD_BYTES
    loops = [view.rows, view.planes, view.images]
    stepped = height > 1 and not adjacent and _own_words(origin, row_bytes, loops)
    if adjacent:
        pitch = stride
    elif stepped:
        pitch = round_up(origin % WORD_BYTES + row_bytes, WORD_BYTES)
    else:
        planes, tops, heights = _single_rows(planes, tops, heights)

    images, channels = np.divmod(planes, view.planes[0])
    addresses = origin + images * view.images[1] + channels * view.planes[1] + tops * stride
    lengths = (heights - 1) * pitch + row_bytes
    shapes: list[tuple[int, tuple[Loop, ...]]]
    if stepped:
        firsts, words = addresses // WORD_BYTES, heights * pitch // WORD_BYTES
        run_of = np.arange(len(firsts))
        shapes = [(pitch // WORD_BYTES, ((n, stride // WORD_BYTES),)) for n in heights.tolist()]
    else:
        # The words under the bands, each once.
        end_words = -(-(addresses + lengths) // WORD_BYTES)
        firsts, ends, run_of = _joined(addresses // WORD_BYTES, end_words)
        words = ends - firsts
        shapes = [(run_words, ()) for run_words in words.tolist()]

    copies, step = view.planes if together else (1, 0)
    each_plane = ((copies, step // WORD_BYTES),) if copies > 1 else ()
    stream = Stream(
        _regular(
            Walk(first, run_words, each_plane + rows)
            for first, (run_words, rows) in zip(firsts.tolist(), shapes, strict=True)
        )
    )
    copy = np.arange(copies)[:, None]
    run_starts = (np.cumsum(words) - words) * copies + copy * words
    starts = addresses + (run_starts - firsts)[:, run_of] * WORD_BYTES
    places = ((planes + copy) * height + tops) * pitch
    order = starts.argsort(axis=None, kind="stable")
    segments = Segments(*(each.ravel()[order] for each in (starts, starts + lengths, places)))
    total = stream.words * WORD_BYTES
    painting = Canvas(view, pitch, fill, holes, keeps_gaps=True), segments
    return Pass(Rows(stream, 0, total, 0), stream, total, painting)


def _bands(view: View, holes: Holes, planes: int) -> tuple[Indices, Indices, Indices]:
    """Each run of rows with holes in an image's first planes, in order: plane, top and height."""
    # The spare row keeps the bands of two images apart.
    image_rows = view.rows[0] + 1
    tops, bottoms = holes.boxes[:, [TOP, BOTTOM]].T + holes.images * image_rows
    tops, bottoms, _ = _joined(tops, bottoms)
    heights = bottoms - tops
    images, tops = np.divmod(tops, image_rows)
    repeats = np.arange(view.images[0] if holes.shared else 1)[:, None] * view.planes[0]
    copies = (repeats + np.arange(planes)).ravel()
    numbers = (images * view.planes[0] + copies[:, None]).ravel()
    order = np.argsort(numbers, kind="stable")
    return numbers[order], np.tile(tops, len(copies))[order], np.tile(heights, len(copies))[order]


def _own_words(origin: int, run_bytes: int, loops: Sequence[Loop]) -> bool:
    """Whether all runs start at the same byte of a word, and no two share a word."""
    span = round_up(origin % WORD_BYTES + run_bytes, WORD_BYTES)
    for count, stride in loops:
        if count > 1 and (stride % WORD_BYTES or stride < span):
            return False
        span += (count - 1) * stride
    return True


def _single_rows(planes: Indices, tops: Indices, heights: Indices) -> tuple[Indices, ...]:
    rows_before = np.cumsum(heights) - heights
    rows = np.repeat(tops - rows_before, heights) + np.arange(heights.sum())
    return np.repeat(planes, heights), rows, np.ones_like(rows)


def _regular(walks: Iterable[Walk]) -> list[Walk]:
    """The bands of a regular grid are alike and evenly spaced, and one transfer can visit them."""
    joined = []
    for (run_words, loops), alike in groupby(walks, key=lambda walk: walk[1:]):
        for offset, (count, stride) in progressions([walk.offset for walk in alike]):
            repeated = ((count, stride),) if count > 1 else ()
            joined.append(Walk(offset, run_words, repeated + loops))
    return joined


def _joined(starts: Indices, ends: Indices) -> tuple[Indices, Indices, Indices]:
    """The union of ranges that are sorted by their starts, and which part each falls in."""
    reach = np.maximum.accumulate(ends)
    opens = np.concatenate([[True], starts[1:] > reach[:-1]])
    return starts[opens], reach[np.roll(opens, -1)], np.cumsum(opens) - 1
