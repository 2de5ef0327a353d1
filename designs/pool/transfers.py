"""The words of host memory that a block reads and writes."""

from itertools import pairwise
from typing import NamedTuple

from npu_ops.designs.lane_jobs import Access
from npu_ops.designs.pool.blocks import Block
from npu_ops.designs.pool.cuts import Cut, Stage
from npu_ops.designs.pool.header import Format
from npu_ops.designs.pool.reductions import ARGMAX
from npu_ops.designs.pool.spec import Axis
from npu_ops.hardware.dma import SHIM_TILE, Loop, Pattern, strided
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up, words_for

# Shorter runs of DRAM waste more than skipping every other one saves.
_LEAST_PICKED_BYTES = 64


class Tensor(NamedTuple):
    """A host buffer that holds [planes, rows, pieces, row_elements]."""

    buffer: int
    format: Format
    item_bytes: int
    row_elements: int  # columns * channels, perhaps padded to whole words
    pieces: int = 1
    start: int = 0  # in elements, and on a word

    def accesses(self, patterns: list[Pattern]) -> list[Access]:
        words = self.start * self.item_bytes // WORD_BYTES
        return [(self.buffer, each._replace(offset=each.offset + words)) for each in patterns]


class Reading(NamedTuple):
    """What a job reads, and the image that this is to the core."""

    patterns: list[Pattern]
    rows: Axis
    columns: Axis
    origin: tuple[int, int]  # of that image in the stage's
    first_plane_start: int
    plane_bytes: int
    row_bytes: int
    lead_bytes: int = 0


def reading(stage: Stage, cut: Cut, block: Block) -> Reading:
    top, rows = stage.rows.crop(block.rows, block.row_taps)
    is_whole = (rows.outputs, rows.taps) == (stage.rows.outputs, stage.rows.taps)
    if is_whole and block.images > 1:
        top, rows = 0, stage.rows
    if cut.in_bands:
        rows = rows.trimmed()
    pitch_bytes = stage.source_row_elements * stage.source_item_bytes
    plane_bytes = stage.rows.size * pitch_bytes
    start = block.planes.start * plane_bytes + top * pitch_bytes
    if cut.in_strips:
        return _strips(stage, block, rows, top, start)
    if _skips(stage, rows, pitch_bytes):
        return _wanted_rows(stage, block, rows, top, start)

    whole_rows = Reading([], rows, stage.columns, (top, 0), 0, plane_bytes, pitch_bytes)
    if len(block.planes) > 1 and rows.size < stage.rows.size:
        first_word, lead_bytes = divmod(start, WORD_BYTES)
        words = words_for(lead_bytes + rows.size * pitch_bytes)
        patterns = strided(first_word, words, [(len(block.planes), plane_bytes // WORD_BYTES)])
        return whole_rows._replace(
            patterns=patterns, first_plane_start=lead_bytes, plane_bytes=words * WORD_BYTES
        )

    first_row, end_row = block.skipped_rows * rows.stride - rows.before, rows.size
    if block.unfinished_rows:
        end_row = rows.extent - block.unfinished_rows * rows.stride - rows.before
    first_word = (start + min(max(first_row, 0), rows.size) * pitch_bytes) // WORD_BYTES
    last_plane = start + (len(block.planes) - 1) * plane_bytes
    end_word = words_for(last_plane + min(max(end_row, 0), rows.size) * pitch_bytes)
    return whole_rows._replace(
        patterns=strided(first_word, end_word - first_word, []),
        first_plane_start=start - first_word * WORD_BYTES,
    )


def _skips(stage: Stage, axis: Axis, step_bytes: int) -> bool:
    """Whether the DMA steps over what lies between windows of one tap. Indices must count it."""
    is_picked = axis.taps == 1 < axis.stride and axis.before == 0 and axis.extent <= axis.size
    pays = step_bytes % WORD_BYTES == 0 and step_bytes >= _LEAST_PICKED_BYTES
    reaches = axis.stride * step_bytes <= SHIM_TILE.max_stride_words * WORD_BYTES
    return is_picked and pays and reaches and stage.reduction != ARGMAX


def _along(stage: Stage, axis: Axis, step_bytes: int) -> tuple[Axis, Loop]:
    """The axis as the core sees it, and the loop that reads it."""
    if _skips(stage, axis, step_bytes):
        picked = Axis(axis.outputs, axis.outputs)
        return picked, (axis.outputs, axis.stride * step_bytes // WORD_BYTES)
    return axis, (axis.size, step_bytes // WORD_BYTES)


def _wanted_rows(stage: Stage, block: Block, rows: Axis, top: int, start: int) -> Reading:
    pitch_bytes = stage.source_row_elements * stage.source_item_bytes
    pixel_bytes = stage.channels * stage.source_item_bytes
    plane_words = stage.rows.size * pitch_bytes // WORD_BYTES
    rows, (height, row_words) = _along(stage, rows, pitch_bytes)
    columns, across = _along(stage, stage.columns, pixel_bytes)
    in_row = [across] if columns != stage.columns else []
    run_bytes = pixel_bytes if in_row else pitch_bytes

    # The first and the last plane may be wanted only in part.
    first, end = block.skipped_rows, block.skipped_rows + block.total_rows
    edges = sorted({first, min(end, round_up(first, height)), max(first, end - end % height), end})
    patterns = []
    for low, high in pairwise(edges):
        plane, row = divmod(low, height)
        loops = [(ceildiv(high - low, height), plane_words), (min(high - low, height), row_words)]
        offset = start // WORD_BYTES + plane * plane_words + row * row_words
        patterns += strided(offset, run_bytes // WORD_BYTES, loops + in_row)
    row_bytes = run_bytes * (columns.size if in_row else 1)
    plane_start = -first * row_bytes
    return Reading(patterns, rows, columns, (top, 0), plane_start, height * row_bytes, row_bytes)


def _strips(stage: Stage, block: Block, rows: Axis, top: int, start: int) -> Reading:
    left, columns = stage.columns.crop(block.columns, block.column_taps)
    item_bytes = stage.source_item_bytes
    pixel_bytes = stage.channels * item_bytes
    pitch_words = stage.source_row_elements * item_bytes // WORD_BYTES
    start += left * pixel_bytes + block.channels.start * item_bytes
    first_word, lead_bytes = divmod(start, WORD_BYTES)
    loops = [
        (block.strips, len(block.columns) * columns.stride * pixel_bytes // WORD_BYTES),
        (len(block.planes), stage.rows.size * pitch_words),
    ]
    rows, down = _along(stage, rows, pitch_words * WORD_BYTES)
    loops.append(down)
    if len(block.channels) < stage.channels or _skips(stage, columns, pixel_bytes):
        columns, across = _along(stage, columns, pixel_bytes)
        loops.append(across)
        run_words = len(block.channels) * item_bytes // WORD_BYTES
        row_bytes = columns.size * run_words * WORD_BYTES
    else:
        run_words = words_for(lead_bytes + columns.size * pixel_bytes)
        row_bytes = run_words * WORD_BYTES
    patterns = strided(first_word, run_words, loops)
    plane_bytes = rows.size * row_bytes
    return Reading(patterns, rows, columns, (top, left), 0, plane_bytes, row_bytes, lead_bytes)


def written_row_elements(block: Block, target: Tensor, *, linear: bool) -> int:
    elements = len(block.columns) * len(block.channels)
    if linear:
        return elements
    return round_up(elements * target.item_bytes, WORD_BYTES) // target.item_bytes


def writing(stage: Stage, block: Block, target: Tensor, *, linear: bool) -> list[Pattern]:
    item_bytes = target.item_bytes
    row_bytes, pixel_bytes = target.row_elements * item_bytes, stage.channels * item_bytes
    first_row = block.planes.start * stage.rows.outputs + block.rows.start + block.skipped_rows
    start = (first_row * target.pieces + block.piece) * row_bytes
    if linear:
        return strided(start // WORD_BYTES, words_for(block.total_rows * row_bytes), [])

    start += block.columns.start * pixel_bytes + block.channels.start * item_bytes
    pitch_words = target.pieces * row_bytes // WORD_BYTES
    run_bytes = len(block.columns) * pixel_bytes
    loops = [
        (block.strips, run_bytes // WORD_BYTES),
        (len(block.planes), stage.rows.outputs * pitch_words),
        (len(block.rows), pitch_words),
    ]
    if len(block.channels) < stage.channels:
        loops.append((len(block.columns), pixel_bytes // WORD_BYTES))
        run_bytes = len(block.channels) * item_bytes
    return strided(start // WORD_BYTES, words_for(run_bytes), loops)
