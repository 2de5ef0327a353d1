"""What a real NPU needs of this machine, and how to mend each piece that is missing."""

import importlib
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from npu_ops.runtime.detection import PciNpu
from npu_ops.toolchain.installation import xrt_install_line

DEVICE_NODES = Path("/dev/accel")
PROCESS_STATUS = Path("/proc/self/status")
# Where XRT's own packages, and Debian's and Ubuntu's, put pyxrt.
PYXRT_FOLDERS = (
    Path(os.environ.get("XILINX_XRT", "/opt/xilinx/xrt"), "python"),
    Path("/usr/lib/python3/dist-packages"),
)
MEMLOCK_FIX = (
    "raise the locked-memory limit with `* - memlock unlimited` in "
    "/etc/security/limits.d/99-amdxdna.conf and log in again, "
    "or give a container `--ulimit memlock=-1`"
)
OPEN_FIX = (
    "install XRT's amdxdna plugin at XRT's version, until `xrt-smi examine` lists the NPU: "
    + xrt_install_line()
)

_CAP_IPC_LOCK = 1 << 14
_MIB = 2**20
# XRT locks this much for its device heap as it opens the NPU.
_DEVICE_HEAP_BYTES = 64 * _MIB


class Finding(NamedTuple):
    subject: str
    state: str
    fix: str | None = None  # None when all is well

    def __str__(self) -> str:
        return f"{self.state} ({self.fix})" if self.fix else self.state


def import_pyxrt() -> ModuleType:
    return importlib.import_module("pyxrt")


def prerequisites(npu: PciNpu | None) -> Iterator[Finding]:
    """All that can be checked without opening the device."""
    yield _wsl()
    yield _device(npu)
    if npu and npu.folder:
        yield _driver(npu, npu.folder)
        if node := next(npu.folder.glob("accel/accel*"), None):
            yield _permissions(DEVICE_NODES / node.name)
    yield _locked_memory()
    yield _pyxrt()


def _locked_memory() -> Finding:
    limit = _lockable_bytes()
    if limit is None:
        return Finding("locked memory", "unlimited")
    state = f"this process may lock {limit // _MIB:,} MiB"
    if limit <= _DEVICE_HEAP_BYTES:
        return Finding("locked memory", f"{state}, and XRT alone takes 64", MEMLOCK_FIX)
    return Finding("locked memory", state)


def pinning_budget_bytes() -> int:
    """What arrays may pin: half of what there is, which leaves room to stage a run's operands."""
    limit = _lockable_bytes()
    memory = _physical_bytes()
    return (memory if limit is None else min(memory, limit - _DEVICE_HEAP_BYTES)) // 2


def _wsl() -> Finding:
    if "microsoft" in platform.release().lower():
        return Finding("WSL", "WSL does not pass the NPU through", "use Linux or Windows itself")
    return Finding("WSL", "not in use")


def _device(npu: PciNpu | None) -> Finding:
    if npu:
        return Finding("device", f"{npu.chip.name} at {npu.location}")
    return Finding(
        "device",
        "no Ryzen AI NPU is among the PCI devices",
        "enable the NPU or IPU in the firmware setup if there is one, or use device='sim:npu2'",
    )


def _driver(npu: PciNpu, folder: Path) -> Finding:
    link = folder / "driver"
    if link.exists() and link.resolve().name == "amdxdna":
        return Finding("driver", f"amdxdna {npu.attribute('driver/module/version') or ''}".strip())
    return Finding(
        "driver",
        "the amdxdna driver has not taken the NPU",
        "use Linux 6.14 or later with the amdnpu firmware and the IOMMU on; `dmesg` says why not",
    )


def _permissions(node: Path) -> Finding:
    if not node.exists():
        return Finding("permissions", f"{node} is missing", f"give a container `--device {node}`")
    if not os.access(node, os.R_OK | os.W_OK):
        fix = "run `sudo usermod -aG render $USER`, and log in again"
        return Finding("permissions", f"this user may not open {node}", fix)
    return Finding("permissions", f"this user may open {node}")


def _pyxrt() -> Finding:
    try:
        return Finding("pyxrt", f"{import_pyxrt().__file__}, on Python {platform.python_version()}")
    except ModuleNotFoundError:
        return _pyxrt_elsewhere()
    except ImportError as error:
        fix = "source XRT's setup.sh, or install pyxrt and XRT's libraries at one version"
        return Finding("pyxrt", f"pyxrt is there, but does not load: {error}", fix)


def _pyxrt_elsewhere() -> Finding:
    ours = "{}.{}".format(*sys.version_info)
    by_python = {}
    for library in (path for folder in PYXRT_FOLDERS for path in folder.glob("pyxrt*.so")):
        tag = re.search(r"cpython-(\d)(\d+)", library.name)
        by_python[f"{tag[1]}.{tag[2]}" if tag else ours] = library
    if ours in by_python:
        # Its folder on PYTHONPATH would put the system's NumPy before this Python's own.
        fix = f'run `ln -s "{by_python[ours]}" "{sysconfig.get_path("platlib")}"`'
        return Finding("pyxrt", "pyxrt is installed, but not on this Python's path", fix)
    if theirs := " or ".join(sorted(by_python)):
        state = f"pyxrt was built for Python {theirs}, and this is {ours}"
        return Finding("pyxrt", state, f"install npu-ops under Python {theirs}")
    fix = f"install XRT with its Python bindings: {xrt_install_line()}"
    return Finding("pyxrt", "pyxrt is not installed", fix)


if sys.platform == "win32":

    def _lockable_bytes() -> int | None:
        return None

    def _physical_bytes() -> int:
        """No Ryzen AI laptop has less."""
        return 8 * 2**30

else:
    import resource

    def _lockable_bytes() -> int | None:
        limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        return None if limit == resource.RLIM_INFINITY or _may_pass_the_limit() else limit

    def _may_pass_the_limit() -> bool:
        """Root usually may, but not in a container."""
        status = PROCESS_STATUS.read_bytes() if PROCESS_STATUS.exists() else b""
        capabilities = re.search(rb"CapEff:\s*(\w+)", status)
        return bool(capabilities and int(capabilities[1], 16) & _CAP_IPC_LOCK)

    def _physical_bytes() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
