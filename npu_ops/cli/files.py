"""Reads and writes `.npy` files, and makes any output appear whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from npu_ops.hardware.formats import BF16, Array
from npu_ops.operators.arguments import SAVED_BF16


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def check_writable(path: Path) -> None:
    """What can be told before any work is done."""
    with naming("write", path):
        if path.exists() and not path.is_file():
            raise ValueError("it is a folder" if path.is_dir() else "it is not an ordinary file")
        if not path.resolve().parent.is_dir():
            raise ValueError("its folder does not exist")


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
    return array.view(BF16) if array.dtype == SAVED_BF16 else array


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
