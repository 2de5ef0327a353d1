"""From a call to its plan."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.dropout.capacities import SIZES
from npu_ops.designs.dropout.holes import Holes
from npu_ops.designs.dropout.in_place import in_place
from npu_ops.designs.dropout.jobs import SOURCE, TARGET, pass_jobs
from npu_ops.designs.dropout.passes import Pass, gathered
from npu_ops.designs.dropout.program import dropout_program
from npu_ops.designs.dropout.variants import VARIANTS, Dropout, DropoutVariant
from npu_ops.designs.lane_jobs import Queues, lane_schedules
from npu_ops.designs.variants import choose
from npu_ops.hardware.chips import Chip
from npu_ops.runtime.plan import Plan

# Holes drawn per image seldom come again, and many holes would make the cache large.
_MAX_CACHED_HOLES = 4096
# Each further pass looks at all the boxes that are left, so they are taken a part at a time.
_LEFT_OVER_AT_ONCE = 2**16
_NO_HOLES = Holes(np.zeros((0, 4), np.int64), np.zeros(0, np.int64), shared=True)
# Passes write these host buffers in turn, but for the last.
_TEMPORARIES = (TARGET + 1, TARGET + 2)


class DropoutPlan(NamedTuple):
    """The operands are the source, the target, and then any temporaries."""

    plan: Plan
    temporary_words: list[int]


def plan_dropout(
    call: Dropout, holes: Holes, chip: Chip, variant: str | None
) -> DropoutPlan | None:
    """None if there is nothing to do."""
    likely_again = holes.shared and len(holes) <= _MAX_CACHED_HOLES
    return (_remembered if likely_again else _new_plan)(call, holes, chip, variant)


def takes_one_pass(call: Dropout, chip: Chip, variant: str | None) -> bool:
    """If not, the call needs a buffer as large as its result."""
    row, _ = choose("grid_dropout", VARIANTS, call, chip, variant)
    return len(_passes(row, call, _NO_HOLES)) <= 1


def _new_plan(call: Dropout, holes: Holes, chip: Chip, variant: str | None) -> DropoutPlan | None:
    row, choice = choose("grid_dropout", VARIANTS, call, chip, variant)
    if not (passes := _passes(row, call, holes)):
        return None
    buffers = [SOURCE, *(_TEMPORARIES[n % 2] for n in range(len(passes) - 1)), TARGET]
    stages = []
    for work, source, target in zip(passes, buffers, buffers[1:], strict=False):
        queues, left_over = pass_jobs(chip, work, source, target)
        stages.append(queues)
        if work.painting:
            holes, needed_bytes = holes.only(left_over), min(work.out_bytes, call.target.nbytes)
    tiling = "; then ".join(map(_tiling, passes, stages))
    schedules = lane_schedules(chip, SIZES, *stages, *_stages_in_place(call, holes, chip))
    program, traffic = dropout_program(chip), (needed_bytes, needed_bytes)
    plan = Plan(program, schedules, choice, tiling, *traffic, starts_afresh=not call.same_memory)
    written = [work.target.words for work in passes[:-1]]
    return DropoutPlan(plan, [max(written[n::2]) for n in range(min(2, len(written)))])


def _stages_in_place(call: Dropout, holes: Holes, chip: Chip) -> Iterator[Queues]:
    """For the boxes that are left over where a few rows have more than a core holds."""
    for first in range(0, len(holes), _LEFT_OVER_AT_ONCE):
        rest = holes.only(np.arange(first, min(first + _LEFT_OVER_AT_ONCE, len(holes))))
        while rest:
            work = in_place(call.target, call.fill, rest)
            queues, left_over = pass_jobs(chip, work, TARGET, TARGET)
            yield queues
            rest = rest.only(left_over)


def _passes(row: DropoutVariant, call: Dropout, holes: Holes) -> list[Pass]:
    source, passes = call.source, []
    if not (call.same_memory or source.reading()) and (detour := gathered(source)):
        passes, source = [detour[0]], detour[1]
    return passes + row.passes(source, call.target, call.fill, holes)


_remembered = lru_cache(maxsize=64)(_new_plan)


def _tiling(work: Pass, queues: Queues) -> str:
    text = f"{work.out_bytes:,} bytes over {len(queues)} lanes"
    if tiles := work.tiles.plane_bytes:
        text += f", shuffled in tiles of {tiles // work.tiles.element_bytes} pixels"
    return text if work.painting else f"{text}, only moved"
