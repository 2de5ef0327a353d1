"""Reads and writes `.npy` files and pictures."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from npu_ops.hardware.formats import BF16, F32, U8, Array, DType

# NumPy's format has no name for bf16, so `np.save` stores it as two opaque bytes.
_SAVED_BF16 = np.dtype("V2")
# Grey of more than eight bits, which Pillow would clip if it converted it.
_DEEP_MODES = ("I", "F")


class Picture(NamedTuple):
    pixels: Array  # rows, columns, channels: uint8, or float32 for grey of more than eight bits
    stored: DType = U8
    icc_profile: bytes | None = None


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block succeeds."""
    path = path.resolve()
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise ValueError(f"cannot write {path}: {cause}")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".npu-ops-") as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)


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
    with written_whole(path) as draft, naming("write", path), draft.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def read_picture(path: Path) -> Picture:
    """The picture as a viewer shows it: upright, and grey or RGB, with alpha if it has any."""
    with naming("read the picture in", path), Image.open(path) as opened:
        # A camera's JPEG may carry a preview or a depth map as a second frame.
        if getattr(opened, "n_frames", 1) > 1 and opened.format != "MPO":
            raise ValueError("it has several frames; save each as a file of its own")
        image = ImageOps.exif_transpose(opened)
        profile = image.info.get("icc_profile") if image.mode not in ("CMYK", "LAB") else None
        if image.mode.startswith(_DEEP_MODES):
            stored = np.asarray(image)
            pixels = stored.astype(F32)
            if not np.array_equal(pixels, stored, equal_nan=True):
                raise ValueError("its values do not fit float32")
            return Picture(pixels[..., None], stored.dtype.newbyteorder("="), profile)
        colour = "L" if image.mode in ("1", "L", "LA") else "RGB"
        shown = image.convert(colour + "A" if image.has_transparency_data else colour)
        return Picture(np.atleast_3d(np.asarray(shown)), U8, profile)


def write_picture(path: Path, picture: Picture) -> None:
    """Round the pixels to the stored type, and save them in the format that the suffix names."""
    pixels = picture.pixels
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise ValueError(f"cannot write {path}: {pixels.shape} is not one picture; use .npy")
    if pixels.dtype != picture.stored and picture.stored.kind in "iu":
        bounds = np.iinfo(picture.stored)
        pixels = np.rint(np.nan_to_num(pixels.astype(F32))).clip(bounds.min, bounds.max)
    pixels = pixels.astype(picture.stored, copy=False)
    with written_whole(path) as draft, naming("write", path):
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        # JPEG's default quality would visibly change pixels that the operator kept.
        lossy = path.suffix.lower() in (".jpg", ".jpeg", ".webp")
        quality: dict[str, Any] = {"quality": 95} if lossy else {}
        image.save(draft, icc_profile=picture.icc_profile, **quality)
