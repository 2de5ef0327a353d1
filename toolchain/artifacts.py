"""Where a program's xclbin comes from: a bundle, the cache or a build."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from npu_ops.toolchain.bundle import from_bundle
from npu_ops.toolchain.cache import Entry, cached, folder_in
from npu_ops.toolchain.driver import DEFAULT_OPT_LEVEL, BuiltFiles, build_xclbin, core_flags
from npu_ops.toolchain.installation import Toolchain, find_toolchain
from npu_ops.toolchain.keys import program_key, python_key
from npu_ops.toolchain.program import ArrayProgram

_log = logging.getLogger("npu_ops")
_DRIVER = Path(__file__).with_name("driver.py")


class Artifacts(NamedTuple):
    xclbin: Path
    pdi: Path
    built: bool  # by this call


def chosen_bundle() -> Path | None:
    return folder_in("NPU_OPS_BUNDLE")


def artifacts_for(program: ArrayProgram) -> Artifacts:
    """With NPU_OPS_BUNDLE set, no compiler is looked for."""

    def announce() -> None:
        _log.warning("npu-ops: building %s for %s, once", program.name, program.chip.name)

    if bundle := chosen_bundle():
        files, built = from_bundle(bundle, program), False
    else:
        folder, built = cached_build(program, find_toolchain(), DEFAULT_OPT_LEVEL, announce)
        files = BuiltFiles(folder, program.name)
    return Artifacts(files.path("xclbin"), files.path("pdi"), built)


def cached_build(
    program: ArrayProgram,
    tools: Toolchain,
    opt_level: int,
    announce: Callable[[], None] = lambda: None,
) -> Entry:
    def build(folder: Path) -> None:
        announce()
        build_xclbin(program, tools, opt_level, folder)

    key = program_key(program), core_flags(program, opt_level), tools.versions, python_key(_DRIVER)
    return cached(f"xclbin-{program.name}-{program.chip.name}", key, build)
