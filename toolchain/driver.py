"""Compiles a program's cores with Peano, and has aiecc make its xclbin.

The designs' stacks and code sizes rest on estimates, so a build that does not fit is tried again.
"""

import dataclasses
import json
import math
import os
import re
import shutil
import tempfile
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.hardware.chips import L1_BYTES, PROGRAM_BYTES, VECTOR_BYTES
from npu_ops.hardware.errors import BuildError, NpuError
from npu_ops.hardware.sizes import round_up
from npu_ops.toolchain.emit import emit_mlir, trace
from npu_ops.toolchain.installation import Toolchain, find_iron, tool_output
from npu_ops.toolchain.iron import BUILT_IN, Iron
from npu_ops.toolchain.memory import MemoryUse, memory_use, spans_banks
from npu_ops.toolchain.program import KERNEL_OBJECT, ArrayProgram, Wiring
from npu_ops.toolchain.real_iron import real_iron
from npu_ops.toolchain.tools import ToolError, run_tool, warnings_of

DEFAULT_OPT_LEVEL, SAFE_OPT_LEVEL = 2, 1
# Allowed for the frames of the start-up code and the worker's loop, which aiecc compiles.
_WORKER_FRAME_BYTES = 256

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

# Tried in turn until the cores fit. A loop that is not pipelined is shorter, and spills less.
_REMEDIES = {
    "": (),
    "without loop promises": ("-DNO_LOOP_PROMISES",),
    "for size": ("-DNO_LOOP_PROMISES", "-Os"),
}
# What the linker says of code or constants, and what aiecc says of a stack from 1.4.3 on.
_REGION_IS_FULL = re.compile(r"section \S+ will not fit in region.*")
_STACK_IS_SHORT = re.compile(r"stack_size = (\d+) is insufficient: this core needs (\d+) bytes")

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
        return MemoryUse(*json.loads(self.path("json").read_bytes())["memory"])

    def notes(self) -> list[str]:
        """What it took to make the cores fit, and aiecc's warnings."""
        return list(json.loads(self.path("json").read_bytes())["notes"])


class _NoRoomError(Exception):
    """The cores, as compiled, do not fit their memories."""


def program_mlir(program: ArrayProgram) -> str:
    """With the first known answer as its runtime sequence, from real IRON if that is installed.

    Releases spell MLIR differently, so aiecc must be given that of its own IRON.
    """
    schedule = next((answer.schedule for answer in program.known_answers()), None)
    if not find_iron():
        return emit_mlir(program, schedule, BUILT_IN)
    with _tracing:
        try:
            return emit_mlir(program, schedule, real_iron())
        except NpuError:
            raise
        except Exception as error:
            # IRON has no exception class of its own, and its interface changes between releases.
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            failure = ToolError(f"{_label(program)}: IRON failed: {cause}")
            failure.output = traceback.format_exc()
            raise failure from error


def core_flags(program: ArrayProgram, opt_level: int) -> list[str]:
    """Peano's options, but for the files and the include folders."""
    return [
        f"--target={program.chip.core_arch}-none-unknown-elf",
        f"-O{opt_level}",
        *_PEANO_FLAGS,
        # The linker then leaves out of each core the kernels that only other cores call.
        "-ffunction-sections",
        "-fstack-size-section",
        # Without this, masking the sign bits of a vector becomes `fabs`, done a lane at a time.
        *("-Xclang", "-no-implicit-float"),
        *(f"-D{name}={value}" for name, value in program.defines.items()),
    ]


def allocation_options(program: ArrayProgram, aiecc: str | Path) -> list[str]:
    """aiecc 1.4.2 lays a buffer across banks only in this scheme. Later ones have no schemes."""
    if spans_banks(program) and "--alloc-scheme" in tool_output(aiecc, "--help"):
        return ["--alloc-scheme=basic-sequential"]
    return []


def build_xclbin(program: ArrayProgram, tools: Toolchain, opt_level: int, into: Path) -> None:
    files, shortfalls = BuiltFiles(into.absolute(), program.name), list[str]()
    for remedy, flags in _REMEDIES.items():
        try:
            memory, notes = _build(program, tools, opt_level, flags, files)
        except _NoRoomError as shortfall:
            shortfalls.append(str(shortfall))
            continue
        if shortfalls:
            notes.insert(0, f"it is compiled {remedy} and may be slower, as {shortfalls[0]}")
        files.path("json").write_text(json.dumps({"memory": memory, "notes": notes}))
        return
    raise BuildError(f"{_label(program)}: even when compiled for size, {shortfalls[-1]}")


def _build(
    program: ArrayProgram, tools: Toolchain, level: int, flags: Sequence[str], files: BuiltFiles
) -> tuple[MemoryUse, list[str]]:
    from npu_ops.toolchain.elf import code_bytes, stack_depths  # pyelftools is slow to load

    with aiecc_folder() as work:
        compile_cores: list[str | Path] = [
            tools.peano_cxx,
            *core_flags(program, level),
            *flags,
            *(f"-I{tools.headers}", f"-I{CORES_FOLDER}"),
            *("-c", program.source.absolute(), "-o", KERNEL_OBJECT),
        ]
        run_tool(_label(program), compile_cores, work)
        stacks = _stacks(program, stack_depths(work / KERNEL_OBJECT))
        stacks, warnings = _link(program, stacks, tools, level, files.path("mlir"), work)
        program_bytes = max(map(code_bytes, work.rglob("*core*.elf")), default=0)
        if program_bytes > PROGRAM_BYTES:
            # The linker's script of 1.4.2 allows 128 KiB, so it does not notice.
            raise _NoRoomError(f"a core has {program_bytes} B of code, past {PROGRAM_BYTES} B")
        for suffix in ("xclbin", "pdi"):
            made = work / f"design.{suffix}"
            if not (program_bytes and made.is_file() and made.stat().st_size):
                lacking = suffix if program_bytes else "code"
                raise BuildError(f"{_label(program)}: aiecc gave no error, but wrote no {lacking}")
            shutil.copyfile(made, files.path(suffix))
    raised = [new for old, new in zip(_stacks(program, {}), stacks, strict=True) if new > old]
    notes = [f"its stack is raised to {max(raised)} B"] if raised else []
    notes += [f"aiecc warns: {warning}" for warning in warnings]
    return memory_use(_with_stacks(program, stacks), program_bytes), notes


def _stacks(program: ArrayProgram, depths: dict[str, float]) -> list[int]:
    """For each worker, the design's own stack, or a larger one if its kernels need that."""
    stacks = []
    for worker in trace(program).workers:
        # The linker reports a kernel that the object lacks.
        depth, kernel = max(
            ((depths.get(k.name, 0), k.name) for k in worker.kernels), default=(0, "")
        )
        if depth == math.inf:
            raise BuildError(
                f"{_label(program)}: the stack of {kernel} has no bound, as Peano gives no size "
                "for one of its frames, or as it is recursive"
            )
        stacks.append(max(worker.stack_size, _WORKER_FRAME_BYTES + int(depth)))
    return stacks


def _link(
    program: ArrayProgram, stacks: list[int], tools: Toolchain, level: int, mlir: Path, work: Path
) -> tuple[list[int], list[str]]:
    """The stacks that the cores were linked with, and aiecc's warnings."""
    stacks = [round_up(stack, VECTOR_BYTES) for stack in stacks]
    sized = _with_stacks(program, stacks)
    if (excess := memory_use(sized).l1_bytes - L1_BYTES) > 0:
        raise _NoRoomError(f"a stack of {max(stacks)} B overfills L1 by {excess} B")
    mlir.write_text(program_mlir(sized), encoding="utf-8")
    command: list[str | Path] = [
        *(tools.aiecc, mlir, f"-O{level}", f"--peano={tools.peano}", "--no-progress"),
        *allocation_options(program, tools.aiecc),
        # Output names are templates, so they must not hold the cache's path.
        "--tmpdir=project",
        *("--get-xclbin", "--xclbin-name=design.xclbin"),
        *("--get-pdi", "--pdi-name=design.pdi"),
    ]
    try:
        return stacks, warnings_of(_label(program), command, work)
    except ToolError as error:
        if full := _REGION_IS_FULL.search(error.output):
            raise _NoRoomError(full[0]) from error
        measured = {int(had): int(needs) for had, needs in _STACK_IS_SHORT.findall(error.output)}
        larger = [max(stack, measured.get(stack, 0)) for stack in stacks]
        if larger == stacks:
            raise
    return _link(program, larger, tools, level, mlir, work)


def _with_stacks(program: ArrayProgram, stacks: Sequence[int]) -> ArrayProgram:
    def design(iron: Iron) -> Wiring:
        wiring = program.design(iron)
        for worker, stack in zip(wiring.workers, stacks, strict=True):
            worker.stack_size = stack
        return wiring

    return dataclasses.replace(program, design=design)


def _label(program: ArrayProgram) -> str:
    return f"{program.name} for {program.chip.name}"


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
