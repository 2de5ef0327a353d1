"""The array programs of pooling: lanes, with one reduction compiled in."""

from functools import cache, partial

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.lanes import lane_design
from npu_ops.designs.pool.reductions import (
    COUNTER_BYTES,
    LEAST_BLOCKS,
    PLANE_DISTANCE,
    SIZES,
    SKIPPED_BYTES,
    Reduction,
)
from npu_ops.hardware.chips import Chip
from npu_ops.toolchain.program import ArrayProgram, KnownAnswer


@cache
def program(reduction: Reduction, chip: Chip) -> ArrayProgram:
    defines: dict[str, str | int] = {
        **SIZES.defines,
        "POOL_REDUCTION": reduction.core_type,
        "POOL_COUNTER_BYTES": COUNTER_BYTES,
        "POOL_LEAST_BLOCKS": LEAST_BLOCKS,
        "POOL_SKIPPED_BYTES": SKIPPED_BYTES,
        "POOL_PLANE_DISTANCE": PLANE_DISTANCE,
    }
    return ArrayProgram(
        f"pool-{reduction.name}",
        chip,
        partial(lane_design, chip, SIZES),
        CORES_FOLDER / "pool" / "pool.cc",
        defines,
        partial(_known_answers, reduction, chip),
    )


def _known_answers(reduction: Reduction, chip: Chip) -> list[KnownAnswer]:
    # They are made by the planner, which imports this module.
    from npu_ops.designs.pool.known_answers import known_answers

    return known_answers(reduction, chip)
