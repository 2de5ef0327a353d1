"""A bundle: a folder of xclbins for one chip, which runs on a machine with no compiler."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.cache import checksum
from npu_ops.toolchain.driver import BuiltFiles
from npu_ops.toolchain.keys import program_key
from npu_ops.toolchain.program import ArrayProgram

FORMAT_VERSION = 1
MANIFEST = "npu-ops-manifest.json"
_SUFFIXES = ("xclbin", "pdi", "mlir")


class _UnusableError(Exception):
    """Its message completes "the bundle ..."."""


def from_bundle(folder: Path, program: ArrayProgram) -> BuiltFiles:
    files = BuiltFiles(folder.absolute(), program.name)
    try:
        _check(files, program)
    except _UnusableError as problem:
        raise BuildError(
            f"the bundle {folder} {problem}; rebuild it with: "
            f'npu-ops build --all --target {program.chip.name} --out "{folder}"'
        ) from None
    return files


def add_to_bundle(
    folder: Path, program: ArrayProgram, built: BuiltFiles, built_with: Iterable[str]
) -> None:
    """Programs already there are kept, unless the bundle is unreadable or for another chip."""
    folder.mkdir(parents=True, exist_ok=True)
    # The checksums are the cache's, so a copy that is cut short is refused when it is loaded.
    record = {
        "key": program_key(program),
        "built_with": list(built_with),
        "memory": built.memory()._asdict(),
        "sha256": {suffix: checksum(built.path(suffix)) for suffix in _SUFFIXES},
    }
    with FileLock(folder / f".{MANIFEST}.lock"):
        try:
            programs = _programs(folder, program.chip)
        except _UnusableError:
            programs = {}
        for suffix in _SUFFIXES:
            shutil.copyfile(built.path(suffix), BuiltFiles(folder, program.name).path(suffix))
        manifest = {
            "format": FORMAT_VERSION,
            "target": program.chip.name,
            "programs": {**programs, program.name: record},
        }
        draft = folder / f".{MANIFEST}.draft"
        draft.write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n", encoding="utf-8")
        draft.replace(folder / MANIFEST)


def _programs(folder: Path, chip: Chip) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except OSError as error:
        raise _UnusableError(f"has no readable {MANIFEST} ({error.strerror})") from None
    except ValueError:
        manifest = None
    match manifest:
        case {"format": int(version)} if version != FORMAT_VERSION:
            raise _UnusableError(f"has format {version}, and this npu-ops reads {FORMAT_VERSION}")
        case {"target": str(target)} if target != chip.name:
            raise _UnusableError(f"is for {target}, and the device is {chip.name}")
        case {"format": int(), "target": str(), "programs": dict(programs)}:
            return programs
    raise _UnusableError(f"has a damaged {MANIFEST}")


def _check(files: BuiltFiles, program: ArrayProgram) -> None:
    match _programs(files.folder, program.chip).get(program.name):
        case None:
            raise _UnusableError(f"lacks {program.name}")
        case {"key": key} if key != program_key(program):
            raise _UnusableError(f"has {program.name} from another version of the cores or design")
        case {"key": _, "sha256": dict(checksums)}:
            for suffix in _SUFFIXES:
                path = files.path(suffix)
                if not path.is_file() or checksum(path) != checksums.get(suffix):
                    raise _UnusableError(f"has a missing or damaged {path.name}")
        case _:
            raise _UnusableError(f"has a damaged {MANIFEST}")
