"""The build cache, shared by xclbins and the simulator's compiled cores.

An entry is a folder named after its key. It is built elsewhere, sealed with its files' checksums
and renamed into place, so whatever a crash or a full disk leaves behind fails the next look-up.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.keys import DIGEST_DIGITS, digest

_SEAL = "checksums.json"
_KEYED = re.compile(rf".+-[0-9a-f]{{{DIGEST_DIGITS}}}(?=\.|$)")
_UNSAFE = re.compile(r"[^\w-]+")


class CacheError(BuildError):
    """The cache is full, or cannot be written."""


class Entry(NamedTuple):
    folder: Path
    built: bool  # by this call


def cache_folder() -> Path:
    return folder_in("NPU_OPS_CACHE") or user_cache_path("npu-ops", appauthor=False)


def folder_in(variable: str) -> Path | None:
    """No shell has expanded a `~` that was set from Python, a Dockerfile or a `.env` file."""
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser().absolute() if chosen else None


def cached(name: str, key_parts: Iterable[object], build: Callable[[Path], None]) -> Entry:
    """The entry for these key parts, which `build` writes into an empty folder if need be.

    That folder is renamed afterwards, and nothing in it may change once `build` has returned.
    """
    folder = _entry_folder(name, key_parts)
    if _is_intact(folder):
        return Entry(folder, built=False)
    try:
        with _lock(folder):
            if _is_intact(folder):
                return Entry(folder, built=False)
            _rebuild(folder, build)
    except OSError as error:
        raise CacheError(
            f"{name}: cannot build in the cache, {cache_folder()}: {error}; "
            "NPU_OPS_CACHE can name another folder"
        ) from error
    return Entry(folder, built=True)


def is_cached(name: str, key_parts: Iterable[object]) -> bool:
    return _is_intact(_entry_folder(name, key_parts))


def forget(name: str, key_parts: Iterable[object]) -> None:
    """Remove an entry, unless the cache cannot be written."""
    folder = _entry_folder(name, key_parts)
    with suppress(OSError), _lock(folder):
        _remove(folder)


def log_path(what: str) -> Path:
    """Where the output of a failed tool is kept."""
    return cache_folder() / "logs" / f"{_UNSAFE.sub('-', what)[:80]}-{digest([what])}.log"


def entries() -> list[Path]:
    return [path for path in _ours("entries") if (path / _SEAL).is_file()]


def clear() -> None:
    """Remove every entry and log, each once any build of it is over."""
    for path in _ours("entries"):
        folder = path.with_name(_KEYED.findall(path.name)[0])
        with _lock(folder):
            _remove(folder)
    for log in _ours("logs"):
        log.unlink(missing_ok=True)


def checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _entry_folder(name: str, key_parts: Iterable[object]) -> Path:
    return cache_folder() / "entries" / f"{name}-{digest(key_parts)}"


def _ours(subfolder: str) -> list[Path]:
    """NPU_OPS_CACHE may name a folder that holds other things too."""
    return sorted(path for path in cache_folder().glob(f"{subfolder}/*") if _KEYED.match(path.name))


def _lock(folder: Path) -> FileLock:
    return FileLock(cache_folder() / "locks" / f"{folder.name}.lock")


def _seal(folder: Path) -> bytes:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != _SEAL)
    checksums = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    return json.dumps(checksums).encode()


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / _SEAL).read_bytes() == _seal(folder)
    except OSError:
        return False


def _rebuild(folder: Path, build: Callable[[Path], None]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    _remove(folder)
    # A new name each time, as the compiler of a killed build may still be writing to the old one.
    staging = folder.with_name(f"{folder.name}.{uuid.uuid4().hex[:8]}")
    try:
        # Not mkdtemp, whose folders no other user could read.
        staging.mkdir()
        build(staging)
        (staging / _SEAL).write_bytes(_seal(staging))
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _remove(folder: Path) -> None:
    """Remove an entry and what killed builds left of it. The caller holds its lock."""
    for path in folder.parent.iterdir():
        if path == folder and not path.is_dir():
            path.unlink()
        elif path.name.startswith(folder.name):
            shutil.rmtree(path, ignore_errors=path != folder)
