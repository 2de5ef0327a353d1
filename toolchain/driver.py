"""Compiles a program's cores with Peano, and has aiecc make its xclbin."""

import json
import tempfile
import threading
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
        *(f"-D{name}={value}" for name, value in program.defines.items()),
    ]


def build_xclbin(program: ArrayProgram, tools: Toolchain, opt_level: int, into: Path) -> None:
    what = f"{program.name} for {program.chip.name}"
    files = BuiltFiles(into.absolute(), program.name)
    files.path("mlir").write_text(program_mlir(program), encoding="utf-8")
    with tempfile.TemporaryDirectory(prefix="npu-ops-") as folder:
        work = Path(folder)
        compile_cores: list[str | Path] = [
            tools.peano_cxx,
            *core_flags(program, opt_level),
            f"-I{tools.headers}",
            f"-I{CORES_FOLDER}",
            *("-c", program.source.absolute()),
            *("-o", KERNEL_OBJECT),
        ]
        run_tool(what, compile_cores, work)
        run_tool(what, _aiecc_command(tools, opt_level, files), work)
        program_bytes = max(map(code_bytes, work.rglob("*core*.elf")), default=0)
    if not 0 < program_bytes <= PROGRAM_BYTES:
        # The linker's script allows 128 KiB, so it does not notice.
        raise BuildError(
            f"{what}: the linked cores hold {program_bytes} B of code, "
            f"and a core runs from 1 to {PROGRAM_BYTES} B"
        )
    for suffix in ("xclbin", "pdi"):
        if not files.path(suffix).is_file() or files.path(suffix).stat().st_size == 0:
            raise BuildError(f"{what}: aiecc reported no error, but wrote no {suffix}")
    files.path("json").write_text(json.dumps(memory_use(program, program_bytes)._asdict()))


def _aiecc_command(tools: Toolchain, opt_level: int, files: BuiltFiles) -> list[str | Path]:
    return [
        tools.aiecc,
        files.path("mlir"),
        f"-O{opt_level}",
        f"--peano={tools.peano}",
        "--no-progress",
        "--tmpdir=project",
        "--get-xclbin",
        f"--xclbin-name={files.path('xclbin')}",
        "--get-pdi",
        f"--pdi-name={files.path('pdi')}",
    ]
