"""The array programs: one for all integers, and one for each float format."""

from collections.abc import Sequence
from functools import cache, partial

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.lanes import lane_design
from npu_ops.designs.scatter.known_answers import known_answers
from npu_ops.designs.scatter.reductions import DTYPES
from npu_ops.designs.scatter.spec import HELD_BYTES, SIZES
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import FLOATS, SHORT_NAMES, DType
from npu_ops.toolchain.program import ArrayProgram

_INTEGERS = tuple(dtype for dtype in DTYPES if dtype not in FLOATS)


@cache
def program_for(chip: Chip, dtype: DType) -> ArrayProgram:
    defines: dict[str, str | int] = {**SIZES.defines, "SCATTER_HELD_BYTES": HELD_BYTES}
    served: Sequence[DType] = _INTEGERS
    family = "int"
    if dtype in FLOATS:
        served, family = [dtype], SHORT_NAMES[dtype]
        defines["SCATTER_FORMAT"] = family.upper()
    return ArrayProgram(
        f"scatter-{family}",
        chip,
        partial(lane_design, chip, SIZES),
        CORES_FOLDER / "scatter" / "scatter.cc",
        defines,
        partial(known_answers, chip, served),
    )
