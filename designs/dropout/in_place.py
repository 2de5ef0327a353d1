"""The pass that rewrites only the rows that have holes.

It reads and writes the same words, so bytes that are not the view's go back as they came.
"""

import math

import numpy as np

from npu_ops.designs.dropout.headers import MAX_PATTERN_BYTES, RowLayout
from npu_ops.designs.dropout.hole_table import HoleTables, Segments
from npu_ops.designs.dropout.holes import BOTTOM, TOP, Holes
from npu_ops.designs.dropout.images import Images, byte_runs, word_runs
from npu_ops.designs.dropout.passes import Pass
from npu_ops.designs.gather_lists import BYTES_WORTH_A_TRANSFER, GatherList
from npu_ops.designs.index_arrays import Indices, group_bounds, ranges, steps, words_up_to
from npu_ops.hardware.sizes import WORD_BYTES, round_up

# Rows with gaps between them are planned one by one, and more would take longer than a copy.
_MOST_SEPARATE_ROWS = 2**18


def can_rewrite(images: Images, fill: bytes) -> bool:
    is_uniform = images.dense and len(fill) == images.view.itemsize
    has_few_rows = _rows_adjoin(images) or math.prod(images.view.shape[:3]) <= _MOST_SEPARATE_ROWS
    return images.rises and has_few_rows and (is_uniform or images.pixel_bytes <= MAX_PATTERN_BYTES)


def in_place(images: Images, fill: bytes, holes: Holes) -> Pass:
    """For images that it can rewrite, and at least one hole."""
    view, lead = images.view, images.view.offset % WORD_BYTES
    (_, planes_per_image, height), (image_step, plane_step, stride) = (
        view.shape[:3],
        view.strides[:3],
    )
    row_bytes = images.pitch_bytes - images.gap_bytes
    planes, tops, heights = _bands(images, holes)
    pitch = stride if height > 1 else images.pitch_bytes
    if not _rows_adjoin(images):
        planes, tops = planes.repeat(heights), ranges(tops, heights)
        heights, pitch = np.ones_like(tops), round_up(lead + row_bytes, WORD_BYTES)
    numbers, channels = np.divmod(planes, planes_per_image)
    firsts = lead + numbers * image_step + channels * plane_step + tops * stride
    ends = firsts + (heights - 1) * pitch + row_bytes

    # No word may move twice. Rows without holes move too, where that is quicker than a transfer.
    is_contiguous = byte_runs(view).ndim == 1
    gap_words = is_contiguous * BYTES_WORTH_A_TRANSFER // WORD_BYTES
    runs = group_bounds(firsts[1:] // WORD_BYTES > words_up_to(ends[:-1]) + gap_words)
    gather = GatherList(firsts[runs[:-1]], ends[runs[1:] - 1])
    shifts = gather.shifts.repeat(steps(runs))
    starts, offsets = firsts + shifts, (planes * height + tops) * pitch
    # One segment serves for as long as its bytes stay in step with the planes' own.
    in_step = (steps(starts) == steps(offsets)) & (steps(planes) == 0) & (steps(tops) == 1)
    groups = group_bounds(~(in_step | (is_contiguous and len(gather) == 1)))
    segments = Segments(starts[groups[:-1]], (ends + shifts)[groups[1:] - 1], offsets[groups[:-1]])

    last_byte = view.bounds[1] - images.gap_bytes
    words = word_runs(view.covering_bytes()[: last_byte - (view.offset - lead)])
    total, tables = gather.words * WORD_BYTES, HoleTables(images, fill, holes, (pitch, segments))
    return Pass(words, RowLayout.plain(total), words, total, tables, gather=gather)


def _rows_adjoin(images: Images) -> bool:
    return images.view.strides[2] - images.pitch_bytes < WORD_BYTES


def _bands(images: Images, holes: Holes) -> tuple[Indices, Indices, Indices]:
    """Each run of rows with holes in every plane, in order: its plane, top and height."""
    count, planes_per_image, height = images.view.shape[:3]
    # A spare row keeps the bands of two images apart.
    tops, bottoms = holes.boxes[:, [TOP, BOTTOM]].T + holes.images * (height + 1)
    lowest = np.maximum.accumulate(bottoms)
    bands = group_bounds(tops[1:] > lowest[:-1])
    heights = lowest[bands[1:] - 1] - tops[bands[:-1]]
    numbers, tops = np.divmod(tops[bands[:-1]], height + 1)
    copies = np.arange(planes_per_image * (count if holes.shared else 1))
    planes = (numbers * planes_per_image + copies[:, None]).ravel()
    order = planes.argsort(kind="stable")
    return planes[order], tops[order % len(tops)], heights[order % len(tops)]
