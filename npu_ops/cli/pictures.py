"""Reads and writes pictures, and refuses those that Pillow would narrow or pad."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps

from npu_ops.cli.files import naming, written_whole
from npu_ops.hardware.formats import F32, U8, U16, Array, DType
from npu_ops.limits import MAX_PICTURE_PIXELS

# Grey of more than eight bits, which Pillow would clip if it converted it.
_DEEP_MODES = ("I", "F")
_SIXTEEN_BITS_A_CHANNEL = re.compile(r"\b(LA|RGB[AXa]?|CMYK);16[BLN]")
# The formats that keep such grey, by the bytes of a pixel. Pillow would clip it for some others.
_DEEP_FORMATS = {2: ("PNG", "TIFF", "PPM", "JPEG2000"), 4: ("TIFF",)}
# Huffman codes spend a bit at least on each block of 8x8.
_MOST_JPEG_PIXELS_PER_BYTE = 512

# Our own limit takes the place of Pillow's, which a 108-megapixel phone passes.
Image.MAX_IMAGE_PIXELS = None


class Picture(NamedTuple):
    pixels: Array  # rows, columns, channels: uint8, or float32 for grey of more than eight bits
    stored: DType = U8
    icc_profile: bytes | None = None


def read_picture(path: Path) -> Picture:
    """The picture as a viewer shows it: upright, and grey or RGB, with alpha if it has any."""
    with naming("read the picture in", path), Image.open(path) as opened:
        _check_readable(opened)
        if _lacks_pixels(opened, path):
            raise ValueError(
                f"it holds fewer than the {opened.width}x{opened.height} pixels that it claims"
            )
        image = ImageOps.exif_transpose(opened)
        profile = image.info.get("icc_profile") if image.mode not in ("CMYK", "LAB") else None
        if image.mode.startswith(_DEEP_MODES):
            stored = np.asarray(image)
            pixels = stored.astype(F32)
            if not np.array_equal(pixels, stored, equal_nan=True):
                raise ValueError("its values do not fit float32")
            # Pillow widens a 16-bit PGM to int32.
            dtype = U16 if (opened.format, image.mode) == ("PPM", "I") else stored.dtype
            return Picture(pixels[..., None], dtype.newbyteorder("="), profile)
        colour = "L" if image.mode in ("1", "L", "LA") else "RGB"
        shown = image.convert(colour + "A" if image.has_transparency_data else colour)
        return Picture(np.atleast_3d(np.asarray(shown)), U8, profile)


def _check_readable(image: ImageFile.ImageFile) -> None:
    if (pixels := image.width * image.height) > MAX_PICTURE_PIXELS:
        raise ValueError(f"it has {pixels:,} pixels, and the limit is {MAX_PICTURE_PIXELS:,}")
    # A camera's JPEG may carry a preview or a depth map as a second frame.
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        raise ValueError("it has several frames; save each as a file of its own")
    if _has_deep_colour(image):
        raise ValueError("its channels have 16 bits, and Pillow keeps 8; save it as 8-bit or .npy")


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    match image.format, image.tile:
        case "PPM", [(_, _, _, ("RGB", int(greatest)))]:
            return greatest > 255
    return any(_SIXTEEN_BITS_A_CHANNEL.search(str(tile.args)) for tile in image.tile)


def _lacks_pixels(image: ImageFile.ImageFile, path: Path) -> bool:
    """Pillow notices a file that is cut off, but pads one whose data ends properly and too soon."""
    pixels = image.width * image.height
    if image.format in ("JPEG", "MPO"):
        return pixels > _MOST_JPEG_PIXELS_PER_BYTE * path.stat().st_size
    if image.format == "TIFF":
        boxes = (tile.extents for tile in image.tile if tile.extents)
        return pixels > sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
    last_row = 0, image.height - 1, image.width, image.height
    if image.format != "PNG" or any(image.crop(last_row).tobytes()):
        return False
    # A black row and one that was never decoded differ only on another background.
    with Image.open(path) as again:
        again.im = Image.new(again.mode, again.size, 1).im
        return any(again.crop(last_row).tobytes())


def picture_format(path: Path) -> str:
    name = Image.registered_extensions().get(path.suffix.lower())
    if name not in Image.SAVE:
        raise ValueError(f"cannot write {path}: end its name in .npy, .png, .jpg or the like")
    return str(name)


def write_picture(path: Path, picture: Picture) -> None:
    """Round the pixels to the stored type, and save them in the format that the suffix names."""
    pixels, name = picture.pixels, picture_format(path)
    if picture.stored != U8 and name not in _DEEP_FORMATS[picture.stored.itemsize]:
        raise ValueError(f"cannot write {path}: {name} does not hold {picture.stored}; use .tiff")
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise ValueError(f"cannot write {path}: {pixels.shape} is not one picture; use .npy")
    if pixels.dtype != picture.stored and picture.stored.kind in "iu":
        bounds = np.iinfo(picture.stored)
        pixels = np.rint(np.nan_to_num(pixels.astype(F32))).clip(bounds.min, bounds.max)
    pixels = pixels.astype(picture.stored, copy=False)
    with written_whole(path) as draft, naming("write", path):
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        # JPEG's default quality would visibly change pixels that the operator kept.
        quality: dict[str, Any] = {"quality": 95} if name in ("JPEG", "WEBP") else {}
        image.save(draft, icc_profile=picture.icc_profile, **quality)
