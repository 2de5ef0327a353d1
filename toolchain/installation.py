"""Finds mlir-aie and Peano where mlir-aie itself looks, without its slow import."""

import os
import re
import shutil
import sysconfig
from functools import cache
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.tools import run_tool

OLDEST_RELEASE = (1, 4, 2)
_RELEASE = ".".join(map(str, OLDEST_RELEASE))
_INSTALL_LINES = {
    "mlir-aie": f"pip install mlir_aie=={_RELEASE} "
    f"-f https://github.com/Xilinx/mlir-aie/releases/expanded_assets/v{_RELEASE}",
    "Peano": 'pip install "llvm-aie==21.0.0.2026080301+c9c5ecb7" '
    "-f https://github.com/Xilinx/llvm-aie/releases/expanded_assets/nightly",
    "xclbinutil": "sudo apt install libxrt-utils",
}
_WHEEL_VERSION = re.compile(r'__version__ = "((\d+)\.(\d+)\.(\d+)[^"]*)"')


class MissingToolError(BuildError):
    """Its message ends with the lines that install this tool and those that come after it."""

    def __init__(self, tool: str, problem: str) -> None:
        super().__init__(tool, problem)
        self.tool, self.problem = tool, problem

    @property
    def install_lines(self) -> dict[str, str]:
        return dict(dropwhile(lambda item: item[0] != self.tool, _INSTALL_LINES.items()))

    def __str__(self) -> str:
        return "\n  ".join([f"{self.problem}. Install with:", *self.install_lines.values()])


class Toolchain(NamedTuple):
    aiecc: Path
    headers: Path  # holds aie_api/
    peano: Path
    peano_cxx: Path
    versions: tuple[str, ...]  # of IRON, aiecc and Peano


def find_iron() -> Path | None:
    """The folder of the `aie` package. A release that cannot build our designs is refused."""
    spec = find_spec("aie")
    if spec is None or not spec.submodule_search_locations:
        return None
    packages = (Path(folder).resolve() for folder in spec.submodule_search_locations)
    package = next((folder for folder in packages if (folder / "iron").is_dir()), None)
    if package is not None:
        _iron_version(package)
    return package


def find_toolchain() -> Toolchain:
    package = find_iron()
    if package is None:
        raise MissingToolError("mlir-aie", "building an xclbin needs mlir-aie, which is missing")
    root = package.parents[1]
    aiecc = shutil.which("aiecc", path=root / "bin") or shutil.which("aiecc")
    if aiecc is None:
        raise MissingToolError("mlir-aie", f"aiecc is neither in {root / 'bin'} nor on PATH")
    peano = _find_peano(root)
    peano_cxx = shutil.which("clang++", path=peano / "bin")
    if peano_cxx is None:
        raise MissingToolError("Peano", f"building an xclbin needs Peano, which is not in {peano}")
    packager = os.environ.get("AIE_XCLBINUTIL") or "xclbinutil"
    if not (shutil.which(packager) or shutil.which(packager, path=peano / "bin")):
        raise MissingToolError("xclbinutil", f"aiecc needs XRT's {packager}, which is not on PATH")
    versions = _iron_version(package), _tool_version(aiecc), _tool_version(peano_cxx)
    return Toolchain(Path(aiecc).absolute(), root / "include", peano, Path(peano_cxx), versions)


def _find_peano(root: Path) -> Path:
    if chosen := os.environ.get("PEANO_INSTALL_DIR"):
        return Path(chosen).absolute()
    wheel = Path(sysconfig.get_path("platlib"), "llvm-aie")
    return next(filter(Path.is_dir, (root / "peano", root.parent / "peano")), wheel)


def _iron_version(package: Path) -> str:
    stamp = package / "_version.py"
    found = _WHEEL_VERSION.search(stamp.read_text(encoding="utf-8")) if stamp.exists() else None
    if found is None:
        return "built from source"
    version, *release = found.groups()
    if tuple(map(int, release)) < OLDEST_RELEASE:
        raise MissingToolError("mlir-aie", f"mlir-aie {version} is too old, and {_RELEASE} works")
    return str(version)


@cache
def _tool_version(tool: str) -> str:
    lines = run_tool("the toolchain", [tool, "--version"]).splitlines()
    return "; ".join(line.strip() for line in lines if not line.startswith("InstalledDir"))
