"""Shares a stage's output out among jobs, none of which writes a word of another's."""

import bisect
import math
from collections.abc import Iterator
from itertools import groupby, pairwise, product
from typing import NamedTuple

from npu_ops.designs.pool.cuts import JOB_CYCLES, Fit, Stage
from npu_ops.designs.pool.header import MAX_RUNS
from npu_ops.designs.pool.reductions import ARGMAX, FIFO_BYTES, MEMORY_BYTES
from npu_ops.hardware.chips import KIB
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, fewest_in_whole_words

# Less traffic than this is not worth waking another lane, nor than this a second job on one.
_LANE_BYTES = 16 * KIB
_JOB_BYTES = 256 * KIB


class Block(NamedTuple):
    """One job's outputs, and the taps that it applies. Rows and columns are the output's."""

    planes: range
    rows: range
    columns: range
    channels: range
    row_taps: range
    column_taps: range
    piece: int = 0
    # A stretch of whole rows may start inside its first plane and end inside its last.
    skipped_rows: int = 0
    unfinished_rows: int = 0
    # The block repeats for this many strips, left to right. To the core they are more planes.
    strips: int = 1

    @property
    def images(self) -> int:
        return self.strips * len(self.planes)

    @property
    def total_rows(self) -> int:
        return self.images * len(self.rows) - self.skipped_rows - self.unfinished_rows

    def with_strips(self, strips: range) -> "Block":
        first = self.columns.start + strips.start * len(self.columns)
        return self._replace(columns=range(first, first + len(self.columns)), strips=len(strips))

    def halves(self) -> list["Block"]:
        if self.strips > 1:
            return [self.with_strips(part) for part in _even_parts(range(self.strips), 2)]
        if len(self.planes) > 1:
            return [self._replace(planes=part) for part in _even_parts(self.planes, 2)]
        if len(self.rows) > 1:
            return [self._replace(rows=part) for part in _even_parts(self.rows, 2)]
        return [self._replace(columns=part) for part in _even_parts(self.columns, 2)]


def is_linear(stage: Stage, fit: Fit) -> bool:
    """Whether each job writes one stretch of the output, so that rows need not be whole words."""
    cut = fit.cut
    rereads = cut.in_bands and stage.rows.outputs > 1
    many_runs = len(stage.divisors.rows.ends) > MAX_RUNS
    return not (cut.in_strips or cut.pieces(stage) > 1 or rereads or many_runs or stage.interleaves)


def share_out(stage: Stage, fit: Fit, lanes: int, item_bytes: int) -> list[Block]:
    cut, rows, columns = fit.cut, stage.rows, stage.columns
    pieces = product(_parts(rows.taps, cut.row_taps), _parts(columns.taps, cut.column_taps))
    slices = [
        Block(range(stage.planes), range(rows.outputs), strip, channels, *taps, piece)
        for piece, taps in enumerate(pieces)
        for strip in _parts(columns.outputs, cut.columns)
        for channels in _parts(stage.channels, cut.channels)
    ]
    row_bytes = columns.outputs * stage.channels * item_bytes
    shares = _shares_of_slice(stage, fit, lanes, len(slices), row_bytes)
    if is_linear(stage, fit):
        return list(_stretches(stage, slices[0], shares, row_bytes))
    if _has_many_short_strips(stage, fit, lanes, len(slices)):
        return _joined_strips(stage, fit, slices, lanes)
    rectangles = list(_rectangles(stage, fit, shares))
    return [
        block._replace(planes=planes, rows=rows) for planes, rows in rectangles for block in slices
    ]


def _has_many_short_strips(stage: Stage, fit: Fit, lanes: int, slices: int) -> bool:
    """Strips can share a job if they differ in nothing but place, which rules out indices."""
    cut = fit.cut
    by_columns_alone = cut.channels == stage.channels and cut.pieces(stage) == 1
    alike = by_columns_alone and stage.reduction != ARGMAX
    one_walk = not cut.in_bands and len(stage.divisors.rows.ends) <= MAX_RUNS
    return alike and one_walk and slices > 2 * lanes and stage.source_bytes < slices * _JOB_BYTES


def _joined_strips(stage: Stage, fit: Fit, strips: list[Block], lanes: int) -> list[Block]:
    run_ends = stage.divisors.columns.ends.tolist()

    def kind(strip: Block) -> object:
        """Equal for neighbours that touch no padding and have one divisor throughout."""
        _, part = stage.columns.crop(strip.columns, strip.column_taps)
        run = bisect.bisect(run_ends, strip.columns.start)
        is_plain = part.size == part.extent and strip.columns.stop <= run_ends[run]
        return (part, run) if is_plain else strip

    cycles = _tiles(stage, fit) * fit.cycles_per_tile + stage.source_bytes // len(strips)
    most = max(1, min(ceildiv(len(strips), lanes), JOB_CYCLES // cycles))
    groups = (list(group) for _, group in groupby(strips, kind))
    return [group[0].with_strips(part) for group in groups for part in _parts(len(group), most)]


def _tiles(stage: Stage, fit: Fit) -> int:
    """In one slice."""
    return stage.planes * ceildiv(stage.rows.outputs, fit.rows_per_tile)


def _shares_of_slice(stage: Stage, fit: Fit, lanes: int, slices: int, row_bytes: int) -> int:
    """Enough to give every lane the same number of jobs, if there is work for so many."""
    traffic = stage.source_bytes + stage.planes * stage.rows.outputs * row_bytes
    most_jobs = max(min(lanes, traffic // _LANE_BYTES), traffic // _JOB_BYTES)
    shares = min(lanes // math.gcd(slices, lanes), max(1, most_jobs // slices))
    cycles = _tiles(stage, fit) * fit.cycles_per_tile + stage.source_bytes // slices
    for_time_out = ceildiv(cycles, JOB_CYCLES)
    return shares * ceildiv(for_time_out, shares)


def _stretches(stage: Stage, whole: Block, shares: int, row_bytes: int) -> Iterator[Block]:
    height = stage.rows.outputs
    is_small = stage.source_bytes <= stage.planes * FIFO_BYTES and height * row_bytes < MEMORY_BYTES
    step = height if is_small else 1
    step *= fewest_in_whole_words(step * row_bytes)
    total = stage.planes * height
    for part in _even_parts(range(ceildiv(total, step)), shares):
        first, end = part.start * step, min(total, part.stop * step)
        planes = range(first // height, ceildiv(end, height))
        skipped, unfinished = first % height, -end % height
        if len(planes) == 1:
            yield whole._replace(planes=planes, rows=range(skipped, height - unfinished))
        else:
            yield whole._replace(planes=planes, skipped_rows=skipped, unfinished_rows=unfinished)


def _rectangles(stage: Stage, fit: Fit, shares: int) -> Iterator[tuple[range, range]]:
    planes, height = stage.planes, stage.rows.outputs
    by_planes = planes >= 8 * shares or height < 4 * shares
    plane_shares = min(planes, shares) if by_planes else math.gcd(planes, shares)
    row_parts = _even_parts(range(height), ceildiv(shares, plane_shares))
    run_ends = stage.divisors.rows.ends.tolist()
    if fit.cut.in_bands:
        # A core cannot go back in its input, so it does one tile of each plane.
        runs = pairwise([0, *run_ends])
        row_parts = [
            part
            for first, end in runs
            for part in _even_parts(range(first, end), ceildiv(end - first, fit.rows_per_tile))
        ]
        plane_shares = min(planes, ceildiv(shares, len(row_parts)))
    elif len(run_ends) > MAX_RUNS:
        edges = {0, *(part.stop for part in row_parts), *run_ends[::MAX_RUNS]}
        row_parts = [range(*ends) for ends in pairwise(sorted(edges))]
    # One transfer can step from plane to plane only by whole words.
    if stage.source_bytes // planes % WORD_BYTES:
        plane_shares = planes
    return product(_even_parts(range(planes), plane_shares), row_parts)


def _parts(total: int, most: int) -> list[range]:
    return [range(first, min(total, first + most)) for first in range(0, total, most)]


def _even_parts(whole: range, count: int) -> list[range]:
    count = min(count, len(whole))
    edges = (whole.start + len(whole) * part // count for part in range(count + 1))
    return [range(*ends) for ends in pairwise(edges)]
