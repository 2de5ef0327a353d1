"""Compiles a program's cores with Peano, and has aiecc make its xclbin."""

import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.hardware.chips import PROGRAM_BYTES
from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.emit import emit_mlir
from npu_ops.toolchain.installation import Toolchain, find_iron
from npu_ops.toolchain.iron import BUILT_IN
from npu_ops.toolchain.memory import MemoryUse, code_bytes, memory_use
from npu_ops.toolchain.program import KERNEL_OBJECT, ArrayProgram
from npu_ops.toolchain.real_iron import real_iron
from npu_ops.toolchain.tools import run_tool

DEFAULT_OPT_LEVEL = 2

# As mlir-aie compiles its own kernels.
_PEANO_FLAGS = (
    "-std=c++20",
    "-DNDEBUG",
    "-D__AIE_API_AIE_ADF_HPP__",
    "-Wno-parentheses",
    "-Wno-attributes",
    "-Wno-macro-redefined",
    "-Wno-empty-body",
)

# aiecc gives bootgen its work folder's absolute path unquoted, and bootgen reads only these.
_BOOTGEN_PATH = re.compile(r"([a-zA-Z]:)?[\w/\\+.-]+", re.ASCII)
_SYSTEM_TEMP = r"C:\Windows\Temp" if os.name == "nt" else "/tmp"

# Real IRON keeps the design that it is tracing in globals.
_tracing = threading.Lock()


class BuiltFiles(NamedTuple):
    """What one build leaves in a folder, of the cache or of a bundle."""

    folder: Path
    name: str

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"

    def memory(self) -> MemoryUse:
        return MemoryUse(**json.loads(self.path("json").read_bytes()))


def program_mlir(program: ArrayProgram) -> str:
    """With the first known answer as its runtime sequence, from real IRON if that is installed.

    Releases spell MLIR differently, so aiecc must be given that of its own IRON.
    """
    schedule = next((answer.schedule for answer in program.known_answers()), None)
    with _tracing:
        return emit_mlir(program, schedule, real_iron() if find_iron() else BUILT_IN)


def core_flags(program: ArrayProgram, opt_level: int) -> list[str]:
    """Peano's options, but for the files and the include folders."""
    return [
        f"--target={program.chip.core_arch}-none-unknown-elf",
        f"-O{opt_level}",
        *_PEANO_FLAGS,
        # The linker then leaves out of each core the kernels that only other cores call.
        "-ffunction-sections",
        *(f"-D{name}={value}" for name, value in program.defines.items()),
    ]


def build_xclbin(program: ArrayProgram, tools: Toolchain, opt_level: int, into: Path) -> None:
    what = f"{program.name} for {program.chip.name}"
    files = BuiltFiles(into.absolute(), program.name)
    files.path("mlir").write_text(program_mlir(program), encoding="utf-8")
    with aiecc_folder() as work:
        compile_cores: list[str | Path] = [
            tools.peano_cxx,
            *core_flags(program, opt_level),
            f"-I{tools.headers}",
            f"-I{CORES_FOLDER}",
            *("-c", program.source.absolute()),
            *("-o", KERNEL_OBJECT),
        ]
        run_tool(what, compile_cores, work)
        run_tool(what, _aiecc_command(tools, opt_level, files.path("mlir")), work)
        program_bytes = max(map(code_bytes, work.rglob("*core*.elf")), default=0)
        if not 0 < program_bytes <= PROGRAM_BYTES:
            # The linker's script allows 128 KiB, so it does not notice.
            raise BuildError(
                f"{what}: the linked cores hold {program_bytes} B of code, "
                f"and a core runs from 1 to {PROGRAM_BYTES} B"
            )
        for suffix in ("xclbin", "pdi"):
            made = work / f"design.{suffix}"
            if not made.is_file() or made.stat().st_size == 0:
                raise BuildError(f"{what}: aiecc reported no error, but wrote no {suffix}")
            shutil.copyfile(made, files.path(suffix))
    files.path("json").write_text(json.dumps(memory_use(program, program_bytes)._asdict()))


@contextmanager
def aiecc_folder() -> Iterator[Path]:
    """A temporary folder whose path has no space or accent, as a user's own may have."""
    parents = [os.path.realpath(path) for path in (tempfile.gettempdir(), _SYSTEM_TEMP)]
    usable = [p for p in parents if _BOOTGEN_PATH.fullmatch(p) and os.access(p, os.W_OK)]
    if not usable:
        raise BuildError(
            f"aiecc cannot work in {parents[0]}; set TMPDIR to a path with no spaces or accents"
        )
    with tempfile.TemporaryDirectory(prefix="npu-ops-", dir=usable[0]) as folder:
        yield Path(folder)


def _aiecc_command(tools: Toolchain, opt_level: int, mlir: Path) -> list[str | Path]:
    # Output names are templates, so they must not hold the cache's path.
    return [
        tools.aiecc,
        mlir,
        f"-O{opt_level}",
        f"--peano={tools.peano}",
        "--no-progress",
        "--tmpdir=project",
        *("--get-xclbin", "--xclbin-name=design.xclbin"),
        *("--get-pdi", "--pdi-name=design.pdi"),
    ]
