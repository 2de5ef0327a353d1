"""Grid dropout's variants, and its one array program, which sees only bytes."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.catalog import Operator
from npu_ops.designs.dropout.headers import DEFINES, SIZES
from npu_ops.designs.dropout.images import Images
from npu_ops.designs.dropout.known_answers import known_answers
from npu_ops.designs.dropout.passes import keeps_order
from npu_ops.designs.dropout.tiles import tiling_for
from npu_ops.designs.lanes import lane_design
from npu_ops.designs.variants import Variant
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import BF16, F16, F32, I8, I32, U8
from npu_ops.toolchain.program import ArrayProgram

PIXEL_DTYPES = (U8, I8, F32, F16, BF16)
DTYPES = (*PIXEL_DTYPES, I32, np.dtype(np.int64))


class Dropout(NamedTuple):
    source: Images
    target: Images
    in_place: bool = False


IN_PLACE, STREAM, SHUFFLE = VARIANTS = (
    Variant[Dropout](
        "in-place",
        "rewrites only the rows that have holes",
        lambda call, _: None if call.in_place else "needs out=images, on the device, in order",
    ),
    Variant[Dropout](
        "stream",
        "copies rows and fills the holes",
        lambda call, _: None if keeps_order(*call[:2]) else "cannot reorder or skip elements",
    ),
    Variant[Dropout](
        "shuffle",
        "also switches layout, picks and reorders channels, or mirrors",
        lambda call, _: None if tiling_for(*call[:2]) else "has no tile that fits a core",
    ),
)


@cache
def dropout_program(chip: Chip) -> ArrayProgram:
    design, source = partial(lane_design, chip, SIZES), CORES_FOLDER / "dropout" / "dropout.cc"
    return ArrayProgram("dropout", chip, design, source, DEFINES, partial(known_answers, chip))


OPERATOR = Operator(
    "dropout", ("grid-dropout",), VARIANTS, DTYPES, lambda chip, _: [dropout_program(chip)]
)
