"""The array programs of pooling: lanes of two cores, with one reduction compiled in."""

from functools import cache, partial

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.lanes import LaneSizes, SecondCore, lane_design
from npu_ops.designs.pool.header import COMPRESS_SHIFTS, DECLARATIONS, IN_LINK
from npu_ops.designs.pool.reductions import Reduction
from npu_ops.hardware.chips import KIB, Chip
from npu_ops.toolchain.program import ArrayProgram, KnownAnswer

SECOND_CORE = SecondCore(link_bytes=13 * KIB, state_bytes=27 * KIB + 512)
SIZES = LaneSizes(4 * KIB, 4 * KIB, state_bytes=49 * KIB + 512, in_depth=3, second=SECOND_CORE)
# A tile's input must fit the FIFO, or the DMA would stand still while the core computes.
FIFO_BYTES = 2 * SIZES.in_bytes
# A core's own counters take the start of its state.
COUNTER_BYTES = 128
# From the array of a working value's first field to that of its second.
FIELD_DISTANCE = SECOND_CORE.link_bytes // 2
# A core's loops do at least this many vectors, so that they can be pipelined.
LEAST_BLOCKS = 8
# A fused pass starts its loop anew for each row if that skips this much.
SKIPPED_BYTES = 448


@cache
def program(reduction: Reduction, chip: Chip) -> ArrayProgram:
    defines: dict[str, str | int] = {
        **SIZES.defines,
        "POOL_DECLARATIONS": DECLARATIONS,
        "POOL_REDUCTION": reduction.core_type,
        "POOL_COMPRESS_SHIFTS": COMPRESS_SHIFTS,
        "POOL_COUNTER_BYTES": COUNTER_BYTES,
        "POOL_FIELD_DISTANCE": FIELD_DISTANCE,
        "POOL_IN_LINK": IN_LINK,
        "POOL_LEAST_BLOCKS": LEAST_BLOCKS,
        "POOL_SKIPPED_BYTES": SKIPPED_BYTES,
    }
    design, source = partial(lane_design, chip, SIZES), CORES_FOLDER / "pool" / "pool.cc"
    answers = partial(_known_answers, reduction, chip)
    return ArrayProgram(f"pool-{reduction.name}", chip, design, source, defines, answers)


def _known_answers(reduction: Reduction, chip: Chip) -> list[KnownAnswer]:
    # They are made by the planner, which imports this module.
    from npu_ops.designs.pool.known_answers import known_answers

    return known_answers(reduction, chip)
