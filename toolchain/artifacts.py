"""Where a program's xclbin comes from: a bundle, the cache or a build."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from npu_ops.toolchain.bundle import from_bundle
from npu_ops.toolchain.cache import cached, folder_in, is_cached
from npu_ops.toolchain.driver import (
    DEFAULT_OPT_LEVEL,
    SAFE_OPT_LEVEL,
    BuiltFiles,
    build_xclbin,
    core_flags,
)
from npu_ops.toolchain.installation import Toolchain, find_toolchain
from npu_ops.toolchain.keys import program_key, python_key
from npu_ops.toolchain.program import ArrayProgram

_log = logging.getLogger("npu_ops")
_DRIVER = Path(__file__).with_name("driver.py")


class Artifacts(NamedTuple):
    xclbin: Path
    pdi: Path
    built: bool  # by this call
    opt_level: int | None = None  # None in a bundle, which cannot be rebuilt


def chosen_bundle() -> Path | None:
    return folder_in("NPU_OPS_BUNDLE")


def artifacts_for(program: ArrayProgram, opt_level: int | None = None) -> Artifacts:
    """By default, at the level that has worked. With NPU_OPS_BUNDLE set, nothing is built."""
    if bundle := chosen_bundle():
        files = from_bundle(bundle, program)
        return Artifacts(files.path("xclbin"), files.path("pdi"), built=False)

    def announce() -> None:
        _log.warning("npu-ops: building %s for %s, once", program.name, program.chip.name)

    tools = find_toolchain()
    opt_level = opt_level or level_that_works(program, tools)
    files, built = cached_build(program, tools, opt_level, announce)
    return Artifacts(files.path("xclbin"), files.path("pdi"), built, opt_level)


def cached_build(
    program: ArrayProgram,
    tools: Toolchain,
    opt_level: int,
    announce: Callable[[], None] = lambda: None,
) -> tuple[BuiltFiles, bool]:
    """The files, and whether this call built them."""

    def build(folder: Path) -> None:
        announce()
        build_xclbin(program, tools, opt_level, folder)
        for note in BuiltFiles(folder, program.name).notes():
            _log.warning("npu-ops: %s for %s: %s", program.name, program.chip.name, note)

    folder, built = cached(*_entry("xclbin", program, tools, opt_level), build)
    return BuiltFiles(folder, program.name), built


def level_that_works(program: ArrayProgram, tools: Toolchain) -> int:
    failed = is_cached(*_entry("miscompiled", program, tools, DEFAULT_OPT_LEVEL))
    return SAFE_OPT_LEVEL if failed else DEFAULT_OPT_LEVEL


def note_miscompiled(program: ArrayProgram) -> None:
    """Until the program or a tool changes, calls and new bundles take it at the safe level."""
    cached(*_entry("miscompiled", program, find_toolchain(), DEFAULT_OPT_LEVEL), lambda _: None)


def _entry(
    kind: str, program: ArrayProgram, tools: Toolchain, opt_level: int
) -> tuple[str, list[object]]:
    key = [program_key(program), core_flags(program, opt_level), tools.versions]
    return f"{kind}-{program.name}-{program.chip.name}", [*key, python_key(_DRIVER)]
