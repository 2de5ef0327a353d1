"""What the host and the kernel agree on: a core's capacities, and a job's header.

A header is a `Job` and then a table: the fill, the `Segment`s, the `Box`es, and perhaps a bitmap.
"""

from typing import NamedTuple

from npu_ops.designs.headers import Unsigned, declarations
from npu_ops.designs.lanes import LaneSizes
from npu_ops.hardware.chips import KIB

OBJECT_BYTES = 4 * KIB
# This is 2048 pixels of 8-bit RGB.
TILE_BYTES = 6 * KIB
# The image bytes that a core's mask covers at a time. A 224x224 plane of bytes fits.
WINDOW_BYTES = 50 * KIB
TABLE_BYTES = 10 * KIB + 512
# The most that a pixel may leave unused after its last channel.
MAX_GAP_BYTES = 64
# The widest pixel whose bytes may be filled differently. The table holds two such patterns.
MAX_PATTERN_BYTES = 2 * KIB
# More than any count or offset that a core meets. It ends the table's segments and its boxes.
ENDLESS = 2**32 - 1

# The linker needs what this leaves, for the kernel's constants.
SIZES = LaneSizes(OBJECT_BYTES, OBJECT_BYTES, state_bytes=46 * KIB - 512)


class RowLayout(NamedTuple):
    """Where rows lie among the input's bytes, under three nested loops."""

    lead_bytes: Unsigned  # before the first row
    row_bytes: Unsigned
    pad_bytes: Unsigned  # undefined bytes that the core adds after each row
    inner_count: Unsigned
    inner_stride: Unsigned
    middle_count: Unsigned = ENDLESS
    middle_stride: Unsigned = 0
    outer_stride: Unsigned = 0

    @staticmethod
    def plain(row_bytes: int, stride: int | None = None) -> "RowLayout":
        return RowLayout(0, row_bytes, 0, ENDLESS, stride or row_bytes)

    def position_of(self, offset: int) -> int:
        """Where in the input a byte of the padded rows is. Padding comes with its row's end."""
        row, column = divmod(offset, self.row_bytes + self.pad_bytes)
        plane, inner = divmod(row, self.inner_count)
        outer, middle = divmod(plane, self.middle_count)
        start = inner * self.inner_stride + middle * self.middle_stride + outer * self.outer_stride
        return self.lead_bytes + start + min(column, self.row_bytes - 1)


class TileStart(NamedTuple):
    number: Unsigned  # within its image
    in_offset: Unsigned  # in the padded rows
    out_offset: Unsigned


class Tiling(NamedTuple):
    """The tiles in which a core reorders images. It is all zeros if the order does not change.

    As planes, an image is padded to whole tiles. As pixels, its last tile may be shorter.
    """

    in_bytes: Unsigned = 0
    out_bytes: Unsigned = 0
    image_in_bytes: Unsigned = 0
    image_out_bytes: Unsigned = 0
    element_bytes: int = 0
    channels: int = 0  # planes that are only mirrored count as images of one channel
    plane_bytes: int = 0  # of one channel of a tile
    pixel_elements: int = 0  # in the source, with any gaps; 0 if the source is planes
    first_channel: int = 0  # which of those elements it is
    channel_step: int = 0
    to_pixels: bool = False
    mirrored_row_bytes: Unsigned = 0  # 0 unless the source's rows run backwards

    def around(self, start: int, stop: int) -> tuple[TileStart, TileStart]:
        """The ends of the tiles that some bytes of the result are made from."""
        if not self.in_bytes:
            return TileStart(0, start, start), TileStart(0, stop, stop)
        return self._start(start, 0), self._start(stop - 1, 1)

    def _start(self, out_offset: int, tiles_later: int) -> TileStart:
        image, within = divmod(out_offset, self.image_out_bytes)
        tile = within // self.out_bytes + tiles_later
        return TileStart(
            tile,
            image * self.image_in_bytes + min(tile * self.in_bytes, self.image_in_bytes),
            image * self.image_out_bytes + min(tile * self.out_bytes, self.image_out_bytes),
        )


class MaskLayout(NamedTuple):
    """The planes in which the boxes lie."""

    pitch_bytes: Unsigned = 0
    height: Unsigned = 0
    planes_per_image: Unsigned = 0
    box_rows_per_image: Unsigned = 0  # 0 if all images have the same holes
    window_rows: Unsigned = 0
    sprite_bytes: Unsigned = 0  # the width of every box, if one sprite draws them all
    sprite_rows: Unsigned = 0


class FillLayout(NamedTuple):
    """The fill is one word, a word for each plane, or a pixel's pattern and that of its gaps."""

    words_per_plane: Unsigned = 0
    pattern_bytes: Unsigned = 0
    pattern_blocks: Unsigned = 0  # after this many vectors, the pattern lines up again
    pattern_advance: Unsigned = 0  # how far one vector moves it on
    pattern_restarts: bool = False  # at each row, as the pitch is not whole pixels
    gaps_offset: Unsigned = 0


class TableLayout(NamedTuple):
    segments_offset: Unsigned
    boxes_offset: Unsigned
    bitmap_offset: Unsigned  # of a finished mask for all the job's bytes; 0 if there is none
    bytes: Unsigned


class Segment(NamedTuple):
    """A range of a job's bytes that may have holes, and where in the batch it starts."""

    start: Unsigned
    bytes: Unsigned
    image: Unsigned
    plane: Unsigned
    offset: Unsigned


class Box(NamedTuple):
    """Columns count bytes, and rows run on from image to image. Boxes are sorted by their tops."""

    left: Unsigned
    top: Unsigned
    right: Unsigned
    bottom: Unsigned


class Job(NamedTuple):
    out_start: Unsigned  # in the whole result
    out_end: Unsigned
    in_position: Unsigned  # of the first word after the header
    first_tile: TileStart
    rows: RowLayout
    tiles: Tiling
    table: TableLayout
    mask: MaskLayout
    fill: FillLayout


DEFINES: dict[str, str | int] = {
    **SIZES.defines,
    "DROPOUT_TILE_BYTES": TILE_BYTES,
    "DROPOUT_WINDOW_BYTES": WINDOW_BYTES,
    "DROPOUT_TABLE_BYTES": TABLE_BYTES,
    "DROPOUT_MAX_GAP_BYTES": MAX_GAP_BYTES,
    "DROPOUT_HEADERS": declarations(
        RowLayout, TileStart, Tiling, MaskLayout, FillLayout, TableLayout, Segment, Box, Job
    ),
}
