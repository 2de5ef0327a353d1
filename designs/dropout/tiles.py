"""Chooses the tiles in which a core reorders images."""

import math

from npu_ops.designs.dropout.headers import MAX_PATTERN_BYTES, TILE_BYTES, Tiling
from npu_ops.designs.dropout.images import Images
from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up


def tiling_for(source: Images, target: Images) -> Tiling | None:
    """None if no tile fits a core."""
    if not (tile := _tile_pixels(source, target)):
        return None
    size, pixels = source.view.itemsize, math.prod(source.view.shape[2:4])
    channels = max(len(source.channels), len(target.channels))
    in_pixel_bytes = (source if source.interleaved else target).pixel_bytes
    padded = pixels if source.interleaved == target.interleaved else round_up(pixels, tile)
    return Tiling(
        in_bytes=tile * in_pixel_bytes,
        out_bytes=tile * channels * size,
        image_in_bytes=(pixels if source.interleaved else padded) * in_pixel_bytes,
        image_out_bytes=(pixels if target.interleaved else padded) * channels * size,
        element_bytes=size,
        channels=channels,
        plane_bytes=tile * size,
        pixel_elements=in_pixel_bytes // size * source.interleaved,
        first_channel=source.channels.start,
        channel_step=source.channels.step,
        to_pixels=target.interleaved,
        mirrored_row_bytes=source.pitch_bytes * source.mirrored,
    )


def _tile_pixels(source: Images, target: Images) -> int:
    """A whole image, or else whole words of a plane. A mirrored tile is also whole rows."""
    if not source.dense and source.pixel_bytes > MAX_PATTERN_BYTES:
        return 0
    room = TILE_BYTES // (source if source.interleaved else target).pixel_bytes
    if switches := source.interleaved != target.interleaved:
        # A tile's plane is one run of a descriptor.
        room = min(room, SHIM_TILE.max_wrap * WORD_BYTES // source.view.itemsize)
    (height, width), most = source.view.shape[2:4], 1 << room.bit_length() >> 1
    if (pixels := height * width) <= most:
        return pixels
    step = WORD_BYTES // source.view.itemsize if switches else 1
    step = math.lcm(step, width if source.mirrored else 1)
    if not (longest := most - most % step):
        return 0
    # A tile that divides the image saves a pass, so it is best unless it is very short.
    dividing = [tile for tile in range(longest, most // 8, -step) if switches and not pixels % tile]
    if dividing:
        # A tile costs as much as the power of two that holds it, and some overhead.
        return max(dividing, key=lambda tile: tile / ((1 << (tile - 1).bit_length()) + most / 4))
    return round_up(ceildiv(pixels, ceildiv(pixels, longest)), step)
