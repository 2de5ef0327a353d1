"""From a call to the plans that carry it out."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.dropout.holes import Holes, Indices
from npu_ops.designs.dropout.in_place import in_place
from npu_ops.designs.dropout.jobs import schedule_pass
from npu_ops.designs.dropout.passes import Pass, gathered
from npu_ops.designs.dropout.program import dropout_program
from npu_ops.designs.dropout.variants import VARIANTS, Dropout, DropoutVariant
from npu_ops.designs.variants import choose
from npu_ops.hardware.chips import Chip
from npu_ops.runtime.plan import Plan

# Holes drawn per image seldom come again, and many holes would make the cache large.
_MAX_CACHED_HOLES = 4096
# Each further run looks at all the boxes that are left, so they are taken a part at a time.
_LEFT_OVER_AT_ONCE = 2**16
_NO_HOLES = Holes(np.zeros((0, 4), np.int64), np.zeros(0, np.int64), shared=True)


class Stage(NamedTuple):
    """Its operands are what the stage before wrote, or the source, and what it writes."""

    plan: Plan
    own_buffer_words: int  # 0 if it writes the target


def plan_dropout(call: Dropout, holes: Holes, chip: Chip, variant: str | None) -> list[Stage]:
    likely_again = holes.shared and len(holes) <= _MAX_CACHED_HOLES
    return (_remembered if likely_again else _stages)(call, holes, chip, variant)


def takes_one_pass(call: Dropout, chip: Chip, variant: str | None) -> bool:
    """If not, the call needs a buffer as large as its result."""
    row, _ = choose("grid_dropout", VARIANTS, call, chip, variant)
    return len(_passes(row, call, _NO_HOLES)) <= 1


def _stages(call: Dropout, holes: Holes, chip: Chip, variant: str | None) -> list[Stage]:
    row, choice = choose("grid_dropout", VARIANTS, call, chip, variant)
    stages: list[Stage] = []

    def add(work: Pass, needed_bytes: int, own_buffer: bool) -> Indices:
        schedules, left_over = schedule_pass(chip, work)
        tiling = _tiling(work, schedules[0].cores)
        plan = Plan(dropout_program(chip), schedules, choice, tiling, needed_bytes, needed_bytes)
        stages.append(Stage(plan, work.target.words if own_buffer else 0))
        return left_over

    passes = _passes(row, call, holes)
    for work in passes:
        needed_bytes = min(work.out_bytes, call.target.nbytes) if work.painting else 0
        left_over = add(work, needed_bytes, own_buffer=work is not passes[-1])
        if work.painting:
            holes = holes.only(left_over)
    # Where a few rows have more boxes than a core holds, the rest follow in place.
    for first in range(0, len(holes), _LEFT_OVER_AT_ONCE):
        rest = holes.only(np.arange(first, min(first + _LEFT_OVER_AT_ONCE, len(holes))))
        while rest:
            rest = rest.only(add(in_place(call.target, call.fill, rest), 0, own_buffer=False))
    return stages


def _passes(row: DropoutVariant, call: Dropout, holes: Holes) -> list[Pass]:
    source, passes = call.source, []
    if not (call.same_memory or source.reading()) and (detour := gathered(source)):
        passes, source = [detour[0]], detour[1]
    return passes + row.passes(source, call.target, call.fill, holes)


_remembered = lru_cache(maxsize=64)(_stages)


def _tiling(work: Pass, lane_count: int) -> str:
    text = f"{work.out_bytes:,} bytes over {lane_count} lanes"
    if tiles := work.tiles.plane_bytes:
        text += f", shuffled in tiles of {tiles // work.tiles.element_bytes} pixels"
    return text if work.painting else f"{text}, only moved"
