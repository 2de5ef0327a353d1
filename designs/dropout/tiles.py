"""The tiles in which a core reorders images."""

import math
from typing import NamedTuple

from npu_ops.designs.dropout.capacities import MAX_PATTERN_BYTES, TILE_BYTES
from npu_ops.designs.dropout.views import View
from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up


class TilePlace(NamedTuple):
    """Where a tile starts, or ends."""

    number: int  # within its image
    in_offset: int  # in the source's rows
    out_offset: int


class Tiles(NamedTuple):
    """`Tiles` in `aie_cores/dropout/dropout.cc` explains the fields."""

    in_bytes: int = 0
    out_bytes: int = 0
    image_in_bytes: int = 0
    image_out_bytes: int = 0
    element_bytes: int = 0
    channels: int = 0
    plane_bytes: int = 0
    slots: int = 0
    first_slot: int = 0
    slot_step: int = 0
    to_pixels: int = 0
    mirrored_row_bytes: int = 0

    def around(self, start: int, stop: int) -> tuple[TilePlace, TilePlace]:
        """The ends of the tiles that some bytes of the result are made from."""
        return self._place(start, 0), self._place(stop - 1, 1)

    def painted_for(self, start: int, stop: int) -> tuple[int, int]:
        """The bytes that are painted on the way, on the side that has pixels."""
        first, end = self.around(start, stop)
        if self.slots:
            return first.in_offset, end.in_offset
        return first.out_offset, end.out_offset

    def _place(self, out_offset: int, later: int) -> TilePlace:
        if not self.in_bytes:
            return TilePlace(0, out_offset + later, out_offset + later)
        image, within = divmod(out_offset, self.image_out_bytes)
        tile = within // self.out_bytes + later
        return TilePlace(
            tile,
            image * self.image_in_bytes + min(tile * self.in_bytes, self.image_in_bytes),
            image * self.image_out_bytes + min(tile * self.out_bytes, self.image_out_bytes),
        )


def tiles_for(source: View, target: View) -> Tiles:
    size, pixels, tile = source.element_bytes, source.pixels, tile_pixels(source, target)
    channels = source.channels[0] if source.interleaved or target.interleaved else 1
    pixel_bytes = _pixel_bytes(source, target)
    padded = pixels if source.interleaved == target.interleaved else round_up(pixels, tile)
    return Tiles(
        in_bytes=tile * pixel_bytes,
        out_bytes=tile * channels * size,
        image_in_bytes=(pixels if source.interleaved else padded) * pixel_bytes,
        image_out_bytes=(pixels if target.interleaved else padded) * channels * size,
        element_bytes=size,
        channels=channels,
        plane_bytes=tile * size,
        slots=pixel_bytes // size if source.interleaved else 0,
        first_slot=source.slots.start,
        slot_step=source.slots.step,
        to_pixels=target.interleaved,
        mirrored_row_bytes=source.columns[0] * source.unit_bytes if source.mirrored else 0,
    )


def tile_pixels(source: View, target: View) -> int:
    """A whole image, or else whole words of a plane: 0 if no such tile fits a core.

    A mirrored tile is whole rows. One that divides the image is best, unless it is very short.
    """
    size, pixels, most = source.element_bytes, source.pixels, most_tile_pixels(source, target)
    if pixels <= most:
        return pixels
    in_words = source.interleaved != target.interleaved
    step = math.lcm(
        WORD_BYTES // size if in_words else 1, source.columns[0] if source.mirrored else 1
    )
    longest = most - most % step
    if not longest:
        return 0
    dividing = [tile for tile in range(longest, most // 8, -step) if pixels % tile == 0]
    if dividing and in_words:
        # A tile costs as much as the power of two that holds it, and some overhead.
        return max(dividing, key=lambda tile: tile / ((1 << (tile - 1).bit_length()) + most / 4))
    return round_up(ceildiv(pixels, ceildiv(pixels, longest)), step)


def most_tile_pixels(source: View, target: View) -> int:
    """A power of two, or 0."""
    if not source.dense and source.unit_bytes > MAX_PATTERN_BYTES:
        return 0
    room = TILE_BYTES // _pixel_bytes(source, target)
    if source.interleaved != target.interleaved:
        # A tile's plane is one run of a descriptor.
        room = min(room, SHIM_TILE.max_wrap * WORD_BYTES // source.element_bytes)
    return 1 << room.bit_length() >> 1


def _pixel_bytes(source: View, target: View) -> int:
    """What one pixel takes of an incoming tile."""
    return source.unit_bytes if source.interleaved else target.unit_bytes
