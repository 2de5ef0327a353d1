"""The host's C++ compiler, which stands in for Peano."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.keys import digest
from npu_ops.toolchain.tools import run_tool

FOLDER = Path(__file__).parent
LIBRARY_SUFFIX = ".dll" if sys.platform == "win32" else ".so"

# Python does not look along PATH for the DLLs that a library needs, such as MinGW's libstdc++.
_LINK_FLAGS = ("-shared", "-static") if sys.platform == "win32" else ("-shared",)
_INCLUDE = FOLDER / "include"
_FLAGS = (
    "-std=c++20",
    "-O2",
    "-march=native",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-Wno-psabi",
)


class Compiler(NamedTuple):
    command: tuple[str, ...]
    flags: tuple[str, ...]

    @property
    def key(self) -> str:
        return _identity(self)

    def kernels(
        self,
        what: str,
        source: Path,
        chip: Chip,
        defines: Mapping[str, str | int],
        output: Path,
        include_folders: Iterable[Path] = (CORES_FOLDER,),
    ) -> None:
        """Compile a source of kernels, against the model of aie_api, to an object."""
        macros = {"__AIE_ARCH__": chip.aie_arch, **defines}
        options = [f"-D{name}={value}" for name, value in macros.items()]
        options += [f"-I{folder}" for folder in include_folders]
        self._run(what, [*options, "-x", "c++", "-c", source, "-o", output])

    def library(self, what: str, inputs: Sequence[Path], output: Path) -> None:
        self._run(what, [*_LINK_FLAGS, *inputs, "-o", output])

    def _run(self, what: str, arguments: Sequence[str | Path]) -> str:
        return run_tool(what, [*self.command, *self.flags, f"-I{_INCLUDE}", *arguments])


def host_compiler() -> Compiler:
    named = os.environ.get("CXX", "").strip() or "c++"
    # A path with spaces, or else a command such as `ccache g++`.
    command = (named,) if shutil.which(named) else _words("CXX", named)
    if not shutil.which(command[0]):
        raise BuildError(
            f"the simulator needs a C++20 compiler, and there is no {command[0]}; "
            "install GCC or Clang, or name one in CXX"
        )
    flags = _words("NPU_OPS_SIM_FLAGS", os.environ.get("NPU_OPS_SIM_FLAGS", ""))
    return Compiler(command, _FLAGS + flags)


@cache
def sources_key(*patterns: str) -> str:
    """Of the simulator's own files."""
    paths = sorted(path for pattern in patterns for path in FOLDER.glob(pattern) if path.is_file())
    return digest(path.read_bytes() for path in paths)


def _words(variable: str, text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text, posix=os.name == "posix"))
    except ValueError as error:
        raise BuildError(f"the simulator cannot read {variable}={text}: {error}") from None


@cache
def _identity(compiler: Compiler) -> str:
    """Its predefined macros give its version, and the CPU features that `native` stands for."""
    macros = compiler._run("the simulator", ["-dM", "-E", "-x", "c++", os.devnull])
    return digest([compiler, sorted(macros.splitlines())])
