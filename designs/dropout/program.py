"""The array program. It works on bytes, so one serves every type and layout."""

from functools import cache, partial

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.dropout.capacities import DEFINES, SIZES
from npu_ops.designs.dropout.known_answers import known_answers
from npu_ops.designs.lanes import lane_design
from npu_ops.hardware.chips import Chip
from npu_ops.toolchain.program import ArrayProgram


@cache
def dropout_program(chip: Chip) -> ArrayProgram:
    return ArrayProgram(
        "dropout",
        chip,
        design=partial(lane_design, chip, SIZES),
        source=CORES_FOLDER / "dropout" / "dropout.cc",
        defines=DEFINES,
        known_answers=partial(known_answers, chip),
    )
