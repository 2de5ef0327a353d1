"""The records that a core reads. `aie_cores/pool/job.h` has the same fields, and explains them."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from npu_ops.hardware.formats import BF16, F16, F32, I8, U8
from npu_ops.hardware.sizes import WORD_BYTES

COMPRESS_STAGES = 5
IN_LINK = 1 << 16  # the address of the link object


class Format(IntEnum):
    F32 = 0
    F16 = 1
    BF16 = 2
    I8 = 3
    U8 = 4
    PARTIAL = 5
    INDEX = 6


FORMATS = {F32: Format.F32, F16: Format.F16, BF16: Format.BF16, I8: Format.I8, U8: Format.U8}

PIECE = np.dtype(
    {
        "names": ["source", "target_block", "room", "bytes", "padding_bytes"],
        "formats": ["u2", "u2", "u1", "u1", "u1"],
        "itemsize": 8,
    }
)


class PassKind(IntEnum):
    DENSE = 0
    PER_ROW = 1
    NEIGHBOURS = 2
    FUSED_2X2 = 3
    FUSED_3X3 = 4


class Picking(IntEnum):
    AS_IS = 0
    EVERY_OTHER = 1
    COMPRESS = 2


class Pass(NamedTuple):
    kind: PassKind
    source: int
    target: int
    taps: int
    tap_bytes: int
    first_row_bytes: int
    row_bytes: int
    extra_tap: int = 0


RUN_FIELDS = ("end_row", "taps", "reciprocal", "exponent")

JOB_FIELDS = (
    *("table_objects", "second_table_bytes", "input_objects", "tiles", "output_objects"),
    *("first_plane_start", "plane_bytes", "row_bytes", "height"),
    *("first_row", "first_run", "total_rows", "plane_rows", "rows_per_tile", "stride", "top"),
    *("span", "bands", "last_band_taps", "band_bytes", "total", "lost", "runs"),
    *("staging", "padded", "tile", "kept", "rows_per_load", "row_elements"),
    *("source_format", "source_item_bytes", "padding_word"),
    *("padding.table", "padding.leading", "padding.per_row"),
    *("index_table", "first_index", "indices_per_row"),
    *("first_identity", "second_identity", "passes", "first_core_passes", "pass_count"),
    *("pixel_bytes", "filtered", "picked"),
    *("picks.table", "picks.leading", "picks.per_row", "picking"),
    *(f"compress_shifts.{stage}" for stage in range(COMPRESS_STAGES)),
    *(f"compress_masks.{word}" for word in range(2 * COMPRESS_STAGES)),
    *("finished", "out_row_elements", "target_format", "target_item_bytes"),
    *("column_divisors", "column_divisor_step", "empty_maximum"),
)

JOB_BYTES = len(JOB_FIELDS) * WORD_BYTES
PASS_BYTES = len(Pass._fields) * WORD_BYTES
RUN_BYTES = len(RUN_FIELDS) * WORD_BYTES
# Runs follow the job's fields, and a core reads them as soon as it has the first object.
MAX_RUNS = 128
