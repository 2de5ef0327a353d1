"""From a pooling call to its runs."""

import heapq
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from npu_ops.designs.lane_jobs import Job, Queues, lane_schedules
from npu_ops.designs.lanes import lanes
from npu_ops.designs.pool.cuts import Stage
from npu_ops.designs.pool.header import FORMATS, Format
from npu_ops.designs.pool.jobs import JobMaker, Tiling
from npu_ops.designs.pool.levels import levelled_steps
from npu_ops.designs.pool.program import program
from npu_ops.designs.pool.reductions import SIZES, reduction_for
from npu_ops.designs.pool.spec import Pool
from npu_ops.designs.pool.stages import Step, direct_steps, whole_call, whole_words
from npu_ops.designs.pool.transfers import Tensor
from npu_ops.designs.pool.variants import VARIANTS, Kernel
from npu_ops.designs.variants import choose
from npu_ops.hardware.chips import KIB, Chip
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.limits import MAX_TENSOR_BYTES, check_limit
from npu_ops.runtime.plan import Plan

INDEX = np.dtype(np.int64)
_SOURCE_BUFFER = 1
# Levels cannot beat a plan that costs this many times its input and output, or this little.
_FAIR_COST, _SMALL_COST_BYTES = 4, 4096 * KIB


class PoolPlan(NamedTuple):
    """The operands are the source, each result, and then the partials if there are any.

    Strips must start on words, so pixels and rows may be longer here than in the caller's arrays.
    """

    plan: Plan
    channels: int
    source_row_elements: int | None  # None if the source is packed
    result_row_elements: tuple[int, ...]
    partial_bytes: int


def plan_pool(pool: Pool, chip: Chip, variant: str | None = None) -> PoolPlan:
    row, choice = choose(pool.operator, VARIANTS, pool, chip, variant)
    lane_count = len(lanes(chip))
    steps = _steps(pool, row.kernel, lane_count)
    ends = steps[0], steps[-1]
    if any(step.fit.cut.needs_word_pixels(step.stage, pool.dtype.itemsize) for step in ends):
        channels = whole_words(pool.channels, pool.dtype.itemsize)
        steps = _steps(pool._replace(channels=channels), row.kernel, lane_count)
    partial_bytes = _scratch_bytes(steps)
    check_limit(pool.operator, "the window's scratch in bytes", partial_bytes, MAX_TENSOR_BYTES)

    first, last = steps[0], steps[-1]
    source = Tensor(
        _SOURCE_BUFFER, FORMATS[pool.dtype], pool.dtype.itemsize, first.stage.source_row_elements
    )
    formats = [(FORMATS[pool.out_dtype], pool.out_dtype.itemsize)]
    if pool.return_indices:
        formats.append((Format.INDEX, INDEX.itemsize))
    results = [
        Tensor(buffer, format, item_bytes, last.target_row_elements(item_bytes))
        for buffer, (format, item_bytes) in enumerate(formats, start=_SOURCE_BUFFER + 1)
    ]
    scratch = partial(Tensor, results[-1].buffer + 1, Format.PARTIAL)
    makers, constants = [], _constants(pool)
    for step in steps:
        item_bytes = step.stage.reduction.partial_bytes
        read = scratch(item_bytes, step.stage.source_row_elements, start=step.source)
        row_elements = step.target_row_elements(item_bytes)
        written = [scratch(item_bytes, row_elements, step.target_pieces, step.target)]
        makers.append(
            [
                JobMaker(step.stage, step.fit, source if step is first else read, target, constants)
                for target in (results if step is last else written)
            ]
        )
    queues = [_deal(stage_makers, lane_count) for stage_makers in makers]

    outputs = pool.planes * pool.rows.outputs * pool.columns.outputs * pool.channels
    plan = Plan(
        program(first.stage.reduction, chip),
        lane_schedules(chip, SIZES, *queues),
        choice,
        _describe(steps, makers[0][0].first_tiling),
        _needed_read_bytes(pool),
        outputs * sum(result.item_bytes for result in results),
        starts_afresh=True,
    )
    result_rows = tuple(result.row_elements for result in results)
    return PoolPlan(
        plan, first.stage.channels, _padded_row(pool, first.stage), result_rows, partial_bytes
    )


def _padded_row(pool: Pool, stage: Stage) -> int | None:
    """A fold sees a plane as one column, so its rows are not the caller's."""
    elements = stage.source_row_elements * stage.rows.size // pool.rows.size
    return None if elements == pool.columns.size * pool.channels else elements


def _steps(pool: Pool, kernel: Kernel, lane_count: int) -> list[Step]:
    stage = whole_call(pool, reduction_for(pool), kernel)
    direct = direct_steps(stage, lane_count)
    outputs = stage.planes * stage.channels * stage.rows.outputs * stage.columns.outputs
    traffic = stage.source_bytes + outputs * stage.reduction.partial_bytes
    if kernel != Kernel.SEPARABLE or _cost(direct) <= max(_FAIR_COST * traffic, _SMALL_COST_BYTES):
        return direct
    stage = stage._replace(reduction=reduction_for(pool, in_words=True))
    plans = direct, levelled_steps(stage, lane_count)
    return min(plans, key=lambda steps: (_scratch_bytes(steps) > MAX_TENSOR_BYTES, _cost(steps)))


def _cost(steps: list[Step]) -> int:
    return sum(step.cost_bytes for step in steps)


def _scratch_bytes(steps: list[Step]) -> int:
    item_bytes = steps[0].stage.reduction.partial_bytes
    ends = [step.target_end * item_bytes for step in steps[:-1]]
    ends += (step.source * item_bytes + step.stage.source_bytes for step in steps[1:])
    return max(ends, default=0)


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
    }


def _needed_read_bytes(pool: Pool) -> int:
    """Strides may leave rows, and whole words of a row, in no window."""
    rows, columns = pool.rows, pool.columns
    pixel_bytes = pool.channels * pool.dtype.itemsize
    window_bytes = max(WORD_BYTES, columns.taps * pixel_bytes)
    row_bytes = min(columns.size * pixel_bytes, columns.outputs * window_bytes)
    return pool.planes * min(rows.size, rows.outputs * rows.taps) * row_bytes


def _describe(steps: list[Step], tiling: Tiling | None) -> str:
    cut = steps[0].fit.cut
    parts = ["full width"]
    if cut.in_strips:
        parts = [f"strips of {cut.columns} output columns by {cut.channels} channels"]
    parts.append(str(tiling))
    if cut.in_bands:
        parts.append(f"accumulated in bands of {cut.band_taps} taps")
    if (pieces := steps[0].target_pieces) > 1:
        parts.append(f"the window in {pieces} pieces that a second stage merges")
    elif len(steps) > 1:
        parts.append(f"then the rest of the window in {len(steps) - 1} stages through scratch")
    return ", ".join(parts)
