"""Finds mlir-aie and Peano where mlir-aie itself looks, without its slow import."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.tools import run_tool

# The build of Peano that each release of mlir-aie names in its utils/peano-requirements.txt.
PEANO_PINS = {
    "1.4.2": "21.0.0.2026080301+c9c5ecb7",
    "1.4.3": "22.0.0.2026090701+3e93bf7b",
    "1.4.4": "22.0.0.2026092101+0006955e",
    "1.4.5": "22.0.0.2026102001+4f5df13d",
}
_OLDEST_RELEASE = next(iter(PEANO_PINS))
_WHEEL_VERSION = re.compile(r'__version__ = "((\d+\.\d+\.\d+)[^"]*)"')

_DEBIAN_XRT = "sudo apt install libxrt-npu2 libxrt-utils libxrt-utils-npu python3-xrt"
# By the ID or ID_LIKE of /etc/os-release.
_XRT_LINES = {
    "ubuntu": f"sudo add-apt-repository ppa:amd-team/xrt && {_DEBIAN_XRT}",
    "debian": f"{_DEBIAN_XRT}  # from Debian 13 on, where it needs -t trixie-backports",
    "arch": "sudo pacman -S xrt xrt-plugin-amdxdna",
}


def install_lines(release: str = _OLDEST_RELEASE) -> dict[str, str]:
    """For this Python, this system and that release of mlir-aie, in the order that they are run."""
    python = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    pip = f"{python([sys.executable])} -m pip install"
    wheels = "-f https://github.com/Xilinx/{}/releases/expanded_assets/{}".format
    if release in PEANO_PINS:
        peano = f'"llvm-aie=={PEANO_PINS[release]}" {wheels("llvm-aie", "nightly")}'
    else:
        peano = "-r utils/peano-requirements.txt  # in the source of your mlir-aie"
    return {
        "mlir-aie": f"{pip} mlir_aie=={release} {wheels('mlir-aie', f'v{release}')}",
        "Peano": f"{pip} {peano}",
        "xclbinutil": xrt_install_line(),
    }


def xrt_install_line() -> str:
    """It brings XRT, its amdxdna plugin, pyxrt and xclbinutil."""
    if sys.platform == "win32":
        return "unpack xrt_windows_sdk.zip from https://github.com/Xilinx/XRT/releases"
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        system = {}
    names = f"{system.get('ID', '')} {system.get('ID_LIKE', '')}".split()
    lines = (_XRT_LINES[name] for name in names if name in _XRT_LINES)
    return next(lines, "build XRT and its amdxdna plugin from https://github.com/amd/xdna-driver")


class MissingToolError(BuildError):
    """Its message ends with the lines that install this tool and those that come after it."""

    def __init__(self, tool: str, problem: str, release: str = _OLDEST_RELEASE) -> None:
        super().__init__(tool, problem, release)
        self.tool, self.problem = tool, problem
        lines = install_lines(release).items()
        self.install_lines = dict(dropwhile(lambda item: item[0] != tool, lines))

    def __str__(self) -> str:
        return "\n  ".join([f"{self.problem}. Install with:", *self.install_lines.values()])


class Toolchain(NamedTuple):
    aiecc: Path
    headers: Path  # holds aie_api/
    peano: Path
    peano_cxx: Path
    versions: tuple[str, ...]  # of IRON, aiecc and Peano

    @property
    def is_pinned_pair(self) -> bool | None:
        """None if we do not know the pin. Peano's `--version` names its commit, as a pin does."""
        release, _, peano = self.versions
        return PEANO_PINS[release].partition("+")[2] in peano if release in PEANO_PINS else None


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
    root, release = package.parents[1], _iron_version(package)
    aiecc = shutil.which("aiecc", path=root / "bin") or shutil.which("aiecc")
    if aiecc is None:
        raise MissingToolError("mlir-aie", f"aiecc is neither in {root / 'bin'} nor on PATH")
    peano = _find_peano(root)
    peano_cxx = shutil.which("clang++", path=peano / "bin")
    if peano_cxx is None:
        problem = f"building an xclbin needs Peano, which is not in {peano}"
        raise MissingToolError("Peano", problem, release)
    packager = os.environ.get("AIE_XCLBINUTIL") or "xclbinutil"
    if not (shutil.which(packager) or shutil.which(packager, path=peano / "bin")):
        raise MissingToolError("xclbinutil", f"aiecc needs XRT's {packager}, which is not on PATH")
    versions = release, _tool_version(aiecc), _tool_version(peano_cxx)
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
    version, release = found.groups()
    if list(map(int, release.split("."))) < list(map(int, _OLDEST_RELEASE.split("."))):
        problem = f"mlir-aie {version} is too old, and {_OLDEST_RELEASE} works"
        raise MissingToolError("mlir-aie", problem)
    return str(version)


def _tool_version(tool: str) -> str:
    lines = tool_output(tool, "--version").splitlines()
    return "; ".join(line.strip() for line in lines if not line.startswith("InstalledDir"))


@cache
def tool_output(tool: str | Path, option: str) -> str:
    return run_tool("the toolchain", [tool, option])
