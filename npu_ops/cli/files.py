"""Reads and writes `.npy` files and pictures."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps

from npu_ops.hardware.formats import BF16, F32, U8, U16, Array, DType
from npu_ops.limits import MAX_PICTURE_PIXELS

# NumPy's format has no name for bf16, so `np.save` stores it as two opaque bytes.
_SAVED_BF16 = np.dtype("V2")
# Grey of more than eight bits, which Pillow would clip if it converted it.
_DEEP_MODES = ("I", "F")
_SIXTEEN_BITS_A_CHANNEL = re.compile(r"\b(LA|RGB[AXa]?|CMYK);16[BLN]")
# The formats that keep such grey, by the bytes of a pixel. Pillow would clip it for some others.
_DEEP_FORMATS = {2: ("PNG", "TIFF", "PPM", "JPEG2000"), 4: ("TIFF",)}

# Our own limit takes the place of Pillow's, which a 108-megapixel phone passes.
Image.MAX_IMAGE_PIXELS = None


class Picture(NamedTuple):
    pixels: Array  # rows, columns, channels: uint8, or float32 for grey of more than eight bits
    stored: DType = U8
    icc_profile: bytes | None = None


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def check_writable(path: Path) -> None:
    """What can be told before any work is done."""
    if path.exists() and not path.is_file():
        cause = "it is a folder" if path.is_dir() else "it is not an ordinary file"
        raise ValueError(f"cannot write {path}: {cause}")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write {path}: its folder does not exist")


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block succeeds."""
    check_writable(path)
    target = path.resolve()
    with naming("write", path):
        drafts = tempfile.TemporaryDirectory(dir=target.parent, prefix=".npu-ops-")
    with drafts as folder:
        draft = Path(folder, path.name)
        yield draft
        with naming("write", path):
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


@contextmanager
def naming(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    # Decoders raise many kinds of error on a damaged file.
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot {verb} {path}: {cause}") from error


def read_array(path: Path) -> Array:
    # Mapping the file never unpickles, and refuses a header that claims more than the file holds.
    with naming("read the array in", path):
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    return array.view(BF16) if array.dtype == _SAVED_BF16 else array


def write_array(path: Path, array: Array) -> None:
    with array_written(path, array):
        pass


@contextmanager
def array_written(path: Path, array: Array) -> Iterator[None]:
    """The file appears only if the block, which may write others, succeeds too."""
    with written_whole(path) as draft:
        with naming("write", path), draft.open("wb") as file:
            np.save(file, array, allow_pickle=False)
        yield


def read_picture(path: Path) -> Picture:
    """The picture as a viewer shows it: upright, and grey or RGB, with alpha if it has any."""
    with naming("read the picture in", path), Image.open(path) as opened:
        _check_readable(opened)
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
    if any(_SIXTEEN_BITS_A_CHANNEL.search(str(tile.args)) for tile in image.tile):
        raise ValueError("its channels have 16 bits, and Pillow keeps 8; save it as 8-bit or .npy")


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
