"""What the host tells a lane's cores about one job. Their C++ types are generated from these.

A job's header is a `Job`, its `RowDivisor`s and its other tables. Each core copies it to the start
of its memory. Where planes are small, a "row" below is a whole plane.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from npu_ops.designs.headers import Unsigned, declarations
from npu_ops.hardware.formats import BF16, F16, F32, I8, U8

INDEX = np.dtype(np.int64)
IN_LINK = 1 << 16  # An address with this bit counts from the start of the link object.
COMPRESS_SHIFTS = 5

# Partial results are working values on their way from one level to the next.
Format = IntEnum("Format", ["F32", "F16", "BF16", "I8", "U8", "INDEX", "PARTIAL"])
DTYPES = F32, F16, BF16, I8, U8
FORMATS = dict(zip([*DTYPES, INDEX], Format, strict=False))


class PassKind(IntEnum):
    DENSE = 0  # at every position of the tile
    PER_ROW = 1  # only in the rows where windows start
    NEIGHBOURS = 2  # of each pair of pixels, which halves the data
    FUSED_2X2 = 3
    FUSED_3X3 = 4


class Gathering(IntEnum):
    """How a segment's pixels are taken from the vectors that hold them."""

    AS_IS = 0
    EVERY_OTHER = 1
    COMPRESS = 2


class Pass(NamedTuple):
    """One loop over a buffer, which combines some of the window's taps."""

    kind: PassKind
    taps: int
    tap_bytes: int  # from one tap to the next
    first_row_bytes: int  # what one output row needs of the target
    row_bytes: int  # from one output row to the next, in the source
    extra_tap: int = 0  # the address of one more tap after two, in another buffer; or 0
    source: int = 0
    target: int = 0


class RowDivisor(NamedTuple):
    """For the output rows up to `end_row`, whose windows all count the same number of rows."""

    end_row: int
    taps: Unsigned
    reciprocal: int
    exponent: int


class Shift(NamedTuple):
    """The bytes of a vector that the mask has take the value from this much further on."""

    bytes: int
    mask_low: Unsigned
    mask_high: Unsigned


# Up to 64 bytes of a scattered copy. Its fields are narrow, as a tile has hundreds of them.
SEGMENT = np.dtype(
    [
        ("source", "u2"),  # where its data starts, or ends if padding may follow
        ("target_block", "u2"),  # the aligned 64 bytes in which it starts
        ("room", "u1"),  # from where it starts to the end of that block
        ("bytes", "u1"),
        ("padding_bytes", "u1"),  # in the vector, after the data
    ],
    align=True,
)


class Addresses(NamedTuple):
    # These tables are for both cores.
    passes: int
    gather: int
    shifts: int
    column_divisors: int  # two vectors for each vector of results
    # These are for the first core alone.
    padding_value: int  # a vector of it, in the source's format
    padding: int
    ranks: int  # for a maximum with indices: the complement of each element's offset in the image
    # The header ends here. These are the first core's buffers.
    staging: int
    padded: int
    kept: int
    tile: int
    # These are the second core's.
    total: int  # of a window's tiles so far
    lost: int  # what rounding has lost from a total of floats
    windows: int  # a value at every position
    results: int  # those at the wanted positions
    output: int


class Job(NamedTuple):
    at: Addresses
    # From the input stream to a tile.
    source_format: Format
    source_item_bytes: int
    row_bytes: Unsigned
    row_elements: int  # in the tile
    rows_per_load: int
    leading_segments: int  # of padding before the first row
    padding_segments: int  # for each row; 0 if rows go into the tile as they come
    # From tile to tile.
    rows_per_tile: int  # of the output
    stride: int
    span: int  # the input rows that a tile has for one output row
    window_rows: int
    row_divisors: int  # Their table starts with the first row's, and is used in a circle.
    tiles_per_row: int  # A window that is taller than a tile is added up from several.
    total_bytes: int  # of that sum, or 0
    # From a tile to the output stream.
    passes: int
    first_core_passes: int
    pixel_bytes: int
    gathering: Gathering
    gather_segments: int  # for each row; 0 if every position is wanted
    out_row_elements: int
    column_divisor_step: int  # 0 if all columns have the same divisor
    empty_maximum: Unsigned  # as the bits of an f32
    target_format: Format
    target_item_bytes: int
    # To the cores, a job's strips are more planes, but their indices differ.
    indices_per_row: Unsigned
    planes_per_strip: Unsigned
    indices_per_strip: Unsigned
    # The rest says which rows this job has.
    first_index: Unsigned = 0
    first_plane_start: Unsigned = 0  # It wraps below zero if the stream starts inside that plane.
    height: int = 0
    top: int = 0  # the rows of padding above the image
    plane_rows: int = 0  # of the output
    first_row: int = 0
    total_rows: int = 0
    tiles: int = 0
    input_objects: int = 0
    output_objects: int = 0


_SEGMENT_FIELDS = (f"uint{8 * SEGMENT[name].itemsize}_t {name};" for name in SEGMENT.names or ())
DECLARATIONS = declarations(Format, PassKind, Gathering, Pass, RowDivisor, Shift, Addresses, Job)
DECLARATIONS += f" struct Segment {{ {' '.join(_SEGMENT_FIELDS)} }};"
