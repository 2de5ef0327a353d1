"""ScatterND's variants, and its array programs: one for all integers, and one for each float."""

import math
from functools import cache, partial
from typing import NamedTuple

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.catalog import Operator
from npu_ops.designs.lanes import lane_design
from npu_ops.designs.scatter.headers import DEFINES, SIZES
from npu_ops.designs.scatter.known_answers import known_answers
from npu_ops.designs.variants import Variant
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import BF16, F16, F32, I8, I16, I32, SHORT_NAMES, U8, U16, U32, DType
from npu_ops.hardware.rates import TRANSFER_CYCLES, dram_cycles
from npu_ops.toolchain.program import ArrayProgram

_INTEGERS = (I32, I16, I8, U32, U16, U8)
DTYPES = (F32, F16, BF16, *_INTEGERS)

# In place, traffic that follows the updates also leaves DRAM to the rest of the machine.
_IN_PLACE_MARGIN = 4
# Planning takes over 1 KB of memory for each. Only a forced variant can get this far.
_MOST_RUNS = 2**20


class Workload(NamedTuple):
    table_bytes: int
    addressed_bytes: int
    runs: int  # of adjacent rows
    in_place: bool  # the old values are in the buffer that takes the result
    forced: bool


def _sparse_refusal(work: Workload, chip: Chip) -> str | None:
    if work.runs > _MOST_RUNS:
        return f"takes at most {_MOST_RUNS:,} runs of rows, not {work.runs:,}"
    table, addressed = (dram_cycles(chip, 2 * size, math.inf) for size in work[:2])
    sparse, dense = max(work.runs * TRANSFER_CYCLES, addressed), 2 * TRANSFER_CYCLES + table
    # Out of place, the host must first copy the table, which is slower than streaming it.
    if work.forced or (work.in_place and sparse <= _IN_PLACE_MARGIN * dense):
        return None
    if work.in_place:
        return f"needs transfers for each of {work.runs:,} runs of rows"
    return "needs a copy of the table first, and then transfers for each run of rows"


SPARSE, DENSE = VARIANTS = (
    Variant("sparse", "moves only the addressed slices", _sparse_refusal),
    Variant[Workload]("dense", "streams the table once, for many small updates", lambda *_: None),
)


@cache
def scatter_program(chip: Chip, dtype: DType) -> ArrayProgram:
    is_integer = dtype in _INTEGERS
    family = "int" if is_integer else SHORT_NAMES[dtype]
    return ArrayProgram(
        f"scatter-{family}",
        chip,
        partial(lane_design, chip, SIZES),
        CORES_FOLDER / "scatter" / "scatter.cc",
        DEFINES if is_integer else DEFINES | {"SCATTER_FORMAT": family.upper()},
        partial(known_answers, chip, _INTEGERS if is_integer else [dtype]),
    )


OPERATOR = Operator(
    "scatter", ("scatter-nd",), VARIANTS, DTYPES, lambda chip, kind: [scatter_program(chip, kind)]
)
