"""From a pooling call to its runs."""

import heapq
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from npu_ops.designs.lane_jobs import Job, Queues, lane_schedules
from npu_ops.designs.lanes import lanes
from npu_ops.designs.pool.blocks import is_linear
from npu_ops.designs.pool.cuts import Fit, Stage, choose_cut
from npu_ops.designs.pool.divisors import Divisors
from npu_ops.designs.pool.header import FORMATS, Format
from npu_ops.designs.pool.jobs import JobMaker, Tiling
from npu_ops.designs.pool.program import program
from npu_ops.designs.pool.reductions import SIZES, reduction_for
from npu_ops.designs.pool.spec import Axis, Pool
from npu_ops.designs.pool.transfers import Tensor
from npu_ops.designs.pool.variants import VARIANTS, Kernel
from npu_ops.designs.variants import choose
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.limits import MAX_TENSOR_BYTES, check_limit
from npu_ops.runtime.plan import Plan

INDEX = np.dtype(np.int64)
_SOURCE_BUFFER = 1


class PoolPlan(NamedTuple):
    """The operands are the source, each result, and then the partials if there are any.

    Strips must start on words, so pixels and rows may be longer here than in the caller's arrays.
    """

    plan: Plan
    channels: int
    source_row_elements: int | None  # None if the source is packed
    result_row_elements: tuple[int, ...]
    partial_bytes: int


@lru_cache(maxsize=256)
def plan_pool(pool: Pool, chip: Chip, variant: str | None = None) -> PoolPlan:
    row, choice = choose(pool.operator, VARIANTS, pool, chip, variant)
    stages = _stages(pool, row.kernel, chip)
    if any(fit.cut.needs_word_pixels(stage, pool.dtype.itemsize) for stage, fit in stages):
        channels = _whole_words(pool.channels, pool.dtype.itemsize)
        stages = _stages(pool._replace(channels=channels), row.kernel, chip)

    first, last = stages[0], stages[-1]
    source = Tensor(
        _SOURCE_BUFFER, FORMATS[pool.dtype], pool.dtype.itemsize, first[0].source_row_elements
    )
    formats = [(FORMATS[pool.out_dtype], pool.out_dtype.itemsize)]
    if pool.return_indices:
        formats.append((Format.INDEX, INDEX.itemsize))
    results = [
        Tensor(buffer, format, item_bytes, _target_row_elements(*last, item_bytes))
        for buffer, (format, item_bytes) in enumerate(formats, start=_SOURCE_BUFFER + 1)
    ]

    partial_bytes, tensors = 0, [[source], results]
    if len(stages) > 1:
        merge = last[0]
        partial_bytes = merge.source_bytes
        check_limit(pool.operator, "the window's scratch in bytes", partial_bytes, MAX_TENSOR_BYTES)
        partials = Tensor(
            results[-1].buffer + 1,
            Format.PARTIAL,
            merge.source_item_bytes,
            merge.source_row_elements,
            pieces=merge.rows.taps,
        )
        tensors.insert(1, [partials])
    makers = [
        [JobMaker(stage, fit, read, target, _constants(pool)) for target in written]
        for (stage, fit), ([read], written) in zip(stages, pairwise(tensors), strict=True)
    ]
    lane_count = len(lanes(chip))
    queues = [_deal(stage_makers, lane_count) for stage_makers in makers]

    outputs = pool.planes * pool.rows.outputs * pool.columns.outputs * pool.channels
    plan = Plan(
        program(first[0].reduction, chip),
        lane_schedules(chip, SIZES, *queues),
        choice,
        _describe(*first, makers[0][0].first_tiling),
        _needed_read_bytes(pool),
        outputs * sum(result.item_bytes for result in results),
    )
    row_elements = tuple(result.row_elements for result in results)
    return PoolPlan(
        plan, first[0].channels, _padded_row(pool, first[0]), row_elements, partial_bytes
    )


def _padded_row(pool: Pool, stage: Stage) -> int | None:
    """A fold sees a plane as one column, so its rows are not the caller's."""
    elements = stage.source_row_elements * stage.rows.size // pool.rows.size
    return None if elements == pool.columns.size * pool.channels else elements


def _stages(pool: Pool, kernel: Kernel, chip: Chip) -> list[tuple[Stage, Fit]]:
    """The window, and then the merging of its pieces if it has been cut into some."""
    reduction, lane_count = reduction_for(pool), len(lanes(chip))
    rows, columns = pool.rows, pool.columns
    if kernel == Kernel.FOLD:
        pixels = rows.size * columns.size
        rows, columns = Axis(pixels, taps=pixels), Axis(1)
        pool = pool._replace(rows=rows, columns=columns)
    elif kernel == Kernel.SEPARABLE:
        rows, columns = rows.condensed().trimmed(), columns.condensed().trimmed()
    result_bytes = INDEX.itemsize if pool.return_indices else pool.out_dtype.itemsize
    stage = Stage(
        reduction,
        kernel,
        pool.planes,
        pool.channels,
        rows,
        columns,
        source_item_bytes=pool.dtype.itemsize,
        source_row_elements=columns.size * pool.channels,
        target_item_bytes=max(result_bytes, reduction.partial_bytes),
        divisors=Divisors.of(pool),
    )
    fit = choose_cut(stage, lane_count, may_merge=True)
    if fit.cut.in_strips:
        padded = _whole_words(stage.source_row_elements, stage.source_item_bytes)
        stage = stage._replace(source_row_elements=padded)
    pieces = fit.cut.pieces(stage)
    if pieces == 1:
        return [(stage, fit)]

    merge = stage._replace(
        kernel=Kernel.SEPARABLE,
        rows=Axis(rows.outputs * pieces, rows.outputs, taps=pieces, stride=pieces),
        columns=Axis(columns.outputs, columns.outputs),
        source_item_bytes=reduction.partial_bytes,
        source_row_elements=_target_row_elements(stage, fit, reduction.partial_bytes),
    )
    return [(stage, fit), (merge, choose_cut(merge, lane_count, may_merge=False))]


def _whole_words(elements: int, item_bytes: int) -> int:
    return round_up(elements * item_bytes, WORD_BYTES) // item_bytes


def _target_row_elements(stage: Stage, fit: Fit, item_bytes: int) -> int:
    elements = stage.columns.outputs * stage.channels
    return elements if is_linear(stage, fit) else _whole_words(elements, item_bytes)


def _deal(makers: Sequence[JobMaker], lane_count: int) -> Queues:
    """Each job goes to the least busy lane. Values and indices are separate jobs."""
    queues: list[list[Job]] = [[] for _ in range(lane_count)]
    loads = [(0, lane) for lane in range(lane_count)]
    for maker in makers:
        for job in maker.jobs(lane_count):
            cycles, lane = loads[0]
            heapq.heapreplace(loads, (cycles + job.cycles, lane))
            queues[lane].append(job)
    return queues


def _constants(pool: Pool) -> dict[str, int]:
    least = np.iinfo(pool.dtype).min if pool.dtype.itemsize == 1 else -np.inf
    padding = np.full(WORD_BYTES, least if pool.kind == "max" else 0, pool.dtype)
    return {
        "padding_word": int(padding.view(np.uint32)[0]),
        "empty_maximum": int(np.float32(least).view(np.uint32)),
        "of_squares": pool.kind in ("rms", "l2"),
    }


def _needed_read_bytes(pool: Pool) -> int:
    """Strides may leave rows, and whole words of a row, in no window."""
    rows, columns = pool.rows, pool.columns
    pixel_bytes = pool.channels * pool.dtype.itemsize
    window_bytes = max(WORD_BYTES, columns.taps * pixel_bytes)
    row_bytes = min(columns.size * pixel_bytes, columns.outputs * window_bytes)
    return pool.planes * min(rows.size, rows.outputs * rows.taps) * row_bytes


def _describe(stage: Stage, fit: Fit, tiling: Tiling | None) -> str:
    cut = fit.cut
    parts = ["full width"]
    if cut.in_strips:
        parts = [f"strips of {cut.columns} output columns by {cut.channels} channels"]
    parts.append(str(tiling))
    if cut.in_bands:
        parts.append(f"accumulated in bands of {cut.band_taps} taps")
    if cut.pieces(stage) > 1:
        parts.append(f"the window in {cut.pieces(stage)} pieces that a second stage merges")
    return ", ".join(parts)
