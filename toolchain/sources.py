"""Writes out all that a program is built from, for a build by hand."""

import shlex
from pathlib import Path

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.toolchain.driver import BuiltFiles, core_flags, program_mlir
from npu_ops.toolchain.keys import core_sources
from npu_ops.toolchain.program import KERNEL_OBJECT, ArrayProgram

_CORES = "cores"


def write_sources(program: ArrayProgram, opt_level: int, folder: Path) -> None:
    """NAME.mlir, the C++ under cores/, and NAME.flags, which `clang++ @NAME.flags` compiles."""
    files = BuiltFiles(folder, program.name)
    mlir = program_mlir(program)
    copies = {
        source: Path(_CORES, source.relative_to(CORES_FOLDER.resolve()))
        for source in core_sources(program)
    }
    for source, copy in copies.items():
        (folder / copy).parent.mkdir(parents=True, exist_ok=True)
        (folder / copy).write_bytes(source.read_bytes())
    main = copies[program.source.resolve()].as_posix()
    flags = [*core_flags(program, opt_level), f"-I{_CORES}", "-c", main, "-o", KERNEL_OBJECT]
    files.path("flags").write_text(shlex.join(flags) + "\n", encoding="utf-8")
    files.path("mlir").write_text(mlir, encoding="utf-8")
