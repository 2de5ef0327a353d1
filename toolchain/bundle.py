"""A bundle: a folder of xclbins for one chip, which runs on a machine with no compiler."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from npu_ops.hardware.chips import CHIPS, Chip
from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.cache import checksum
from npu_ops.toolchain.driver import BuiltFiles
from npu_ops.toolchain.keys import program_key
from npu_ops.toolchain.program import ArrayProgram

FORMAT_VERSION = 1
MANIFEST = "npu-ops-manifest.json"
_SUFFIXES = ("xclbin", "pdi", "mlir")


class BundleError(BuildError):
    def __init__(self, folder: Path, chip: Chip, fault: str) -> None:
        super().__init__(folder, chip, fault)
        self.problem = f"the bundle {folder} {fault}"
        self.fix = f'rebuild it with: npu-ops build --all --target {chip.name} --out "{folder}"'

    def __str__(self) -> str:
        return f"{self.problem}; {self.fix}"


def from_bundle(folder: Path, program: ArrayProgram) -> BuiltFiles:
    files = BuiltFiles(folder.absolute(), program.name)
    if fault := _fault(files, program, _programs(folder, program.chip).get(program.name)):
        raise BundleError(folder, program.chip, fault)
    return files


def bundled_names(folder: Path, chip: Chip) -> set[str]:
    return set(_programs(folder, chip))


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
        "notes": built.notes(),
        "sha256": {suffix: checksum(built.path(suffix)) for suffix in _SUFFIXES},
    }
    with FileLock(folder / f".{MANIFEST}.lock"):
        try:
            programs = _programs(folder, program.chip)
        except BundleError:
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
        raise BundleError(folder, chip, f"has no readable {MANIFEST} ({error.strerror})") from None
    except (ValueError, RecursionError):
        manifest = None
    match manifest:
        case {"format": int(version)} if version != FORMAT_VERSION:
            fault = f"has format {version}, and this npu-ops reads {FORMAT_VERSION}"
        case {"format": int(), "target": chip.name, "programs": dict(programs)}:
            return programs
        case {"target": str(target)} if target in CHIPS.keys() - {chip.name}:
            fault = f"is for {target}, and the device is {chip.name}"
        case _:
            fault = f"has a damaged {MANIFEST}"
    raise BundleError(folder, chip, fault)


def _fault(files: BuiltFiles, program: ArrayProgram, record: object) -> str | None:
    match record:
        case None:
            return f"lacks {program.name}"
        case {"key": key} if key != program_key(program):
            return f"has {program.name} from another version of the cores or design"
        case {"key": _, "sha256": dict(checksums)}:
            for suffix in _SUFFIXES:
                if not _is_whole(files.path(suffix), checksums.get(suffix)):
                    return f"has a missing or damaged {files.path(suffix).name}"
            return None
    return f"has a damaged {MANIFEST}"


def _is_whole(path: Path, expected: object) -> bool:
    try:
        return checksum(path) == expected
    except OSError:
        return False
