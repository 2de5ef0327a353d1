"""Reads and writes pictures. Pillow is trusted only with samples of up to eight bits."""

import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from imagecodecs import avif_decode, jpeg2k_decode, png_decode, png_encode, tiff_decode
from PIL import ExifTags, Image, ImageFile
from simplejpeg import decode_jpeg
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffFileError, imwrite

from npu_ops.cli.files import naming, written_whole
from npu_ops.hardware.formats import F32, U8, U16, Array, DType
from npu_ops.limits import MAX_PICTURE_PIXELS

_DECODERS = {"PNG": png_decode, "JPEG2000": jpeg2k_decode, "AVIF": avif_decode}
_OPAQUE_FORMATS = ("JPEG", "BMP", "PPM", "PCX")
_FORMATS = (*_DECODERS, *_OPAQUE_FORMATS, "TIFF", "WEBP", "GIF", "TGA", "QOI")
# Our own limit takes the place of Pillow's, which a 108-megapixel phone passes.
Image.MAX_IMAGE_PIXELS = None


class Picture(NamedTuple):
    pixels: Array  # rows, columns, channels: uint8, or float32 for samples of any other type
    stored: DType = U8
    icc_profile: bytes | None = None


def read_picture(path: Path) -> Picture:
    """The picture's own samples, upright, with a palette expanded and with black as zero."""
    with naming("read the picture in", path):
        with suppress(TiffFileError), TiffFile(path) as tiff:
            if picture := _from_tiff(tiff, path):
                return picture
        with Image.open(path, formats=_FORMATS) as image:
            is_animated = getattr(image, "is_animated", False)
            # A camera's JPEG may carry a preview or a depth map, and a TIFF was checked above.
            _check(*image.size, image.format not in ("MPO", "TIFF") and is_animated)
            is_converted, orientation = image.mode in ("CMYK", "LAB"), None
            decode = None if is_converted else _DECODERS.get(str(image.format))
            samples = decode(path.read_bytes()) if decode else _from_pillow(image, path)
            with suppress(SyntaxError, struct.error):  # Viewers also ignore unreadable EXIF data.
                orientation = image.getexif().get(ExifTags.Base.Orientation)
            profile = None if is_converted else image.info.get("icc_profile")
            return _upright(samples, orientation, profile)


def _check(width: int, height: int, has_frames: bool) -> None:
    if (pixels := width * height) > MAX_PICTURE_PIXELS:
        raise ValueError(f"it has {pixels:,} pixels, and the limit is {MAX_PICTURE_PIXELS:,}")
    if has_frames:
        raise ValueError("it has several frames; save each as a file of its own")


def _from_tiff(tiff: TiffFile, path: Path) -> Picture | None:
    page = tiff.pages.first
    size = sum(series.size for series in tiff.series if not series.keyframe.is_reduced)
    _check(page.imagewidth, page.imagelength, size * page.imagedepth > page.size)
    model = PHOTOMETRIC(page.photometric).name
    model += " with premultiplied alpha" * (EXTRASAMPLE.ASSOCALPHA in page.extrasamples)
    is_negative = model == "MINISWHITE" and np.dtype(page.dtype).kind == "u"
    if page.bitspersample >= 8 and (is_negative or model in ("MINISBLACK", "RGB")):
        samples = np.moveaxis(tiff_decode(path.read_bytes()), page.axes.find("S"), -1)
        if is_negative:
            np.atleast_3d(samples)[..., 0] ^= 2**page.bitspersample - 1
        return _upright(samples, page.tags.valueof("Orientation"), page.iccprofile)
    if page.dtype not in (U8, bool):
        raise ValueError(f"it is {model} in {page.dtype}; save it as plain grey or RGB")
    return None


def _from_pillow(image: ImageFile.ImageFile, path: Path) -> Array:
    match image.format, image.tile:
        case "PPM", [(_, _, _, ("RGB", int(greatest)))] if greatest > 255:
            raise ValueError("its colours have 16 bits; save it as PNG or TIFF")
        case "JPEG" | "MPO", _ if _ends_early(image, path.read_bytes()):
            raise ValueError(f"it has fewer than the {image.width}x{image.height} pixels it claims")
    if image.mode in ("I", "F"):
        return np.asarray(image, U16 if image.mode == "I" else F32)
    colour = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.asarray(image.convert(colour + "A" * image.has_transparency_data))


def _ends_early(image: Image.Image, jpeg: bytes) -> bool:
    """Pillow pads such a JPEG and hides libjpeg's warning, so a small copy is decoded strictly."""
    try:
        decode_jpeg(jpeg, "CMYK" if image.mode == "CMYK" else "GRAY", min_height=1, min_width=1)
    except ValueError as first_warning:
        # A harmless warning hides any later one, but a block of 8x8 takes at least one bit.
        is_too_small = image.width * image.height > 512 * len(jpeg)
        return is_too_small or bool(re.search("premature end|0xd9 instead", str(first_warning)))
    return False


def _upright(samples: Array, orientation: int | None, icc_profile: bytes | None) -> Picture:
    pixels = samples if samples.dtype == U8 else samples.astype(F32)
    if not np.array_equal(pixels, samples, equal_nan=True):
        raise ValueError("its values do not fit float32")
    down, across = (-1 if orientation in turned else 1 for turned in ((3, 4, 6, 7), (2, 3, 7, 8)))
    pixels = np.atleast_3d(pixels)[::down, ::across].swapaxes(0, orientation in (5, 6, 7, 8))
    return Picture(pixels, samples.dtype, icc_profile)


def picture_format(path: Path) -> str:
    if (name := Image.registered_extensions().get(path.suffix.lower())) not in _FORMATS:
        raise ValueError(f"cannot write {path}: end its name in .npy, .png, .jpg or the like")
    return str(name)


def write_picture(path: Path, picture: Picture) -> None:
    """Round the pixels to the stored type, and save them in the format that the suffix names."""
    (pixels, stored, profile), name = picture, picture_format(path)
    with written_whole(path) as draft, naming("write", path):
        if pixels.ndim != 3 or not 1 <= (channels := pixels.shape[2]) <= 4:
            raise ValueError(f"{pixels.shape} is not one picture; use .npy")
        if pixels.dtype != stored and stored.kind in "iu":
            bounds = np.iinfo(stored)
            pixels = np.rint(np.nan_to_num(pixels.astype(float))).clip(bounds.min, bounds.max)
        pixels = np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels, stored)
        keeps_depth = stored == U16 and channels == 1 and name in ("PNG", "PPM", "JPEG2000")
        if name == "TIFF":
            model = "rgb" if channels > 2 else "minisblack"
            alpha = ["unassalpha"] * (1 - channels % 2)
            imwrite(draft, pixels, photometric=model, extrasamples=alpha, iccprofile=profile)
        elif keeps_depth or (stored == U8 and (channels % 2 or name not in _OPAQUE_FORMATS)):
            # The default quality would visibly change pixels that the operator kept.
            Image.fromarray(pixels).save(draft, icc_profile=profile, quality=95)
        elif (name, stored, profile) == ("PNG", U16, None):
            draft.write_bytes(png_encode(pixels))
        else:
            raise ValueError(f"{name} does not hold {stored} in {channels} channels; use .tif")
