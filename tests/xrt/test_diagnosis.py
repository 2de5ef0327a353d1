"""`device="npu"` and `npu-ops doctor`, on made-up machines with one thing wrong each."""

import json
import os
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

import npu_ops as npu
from npu_ops import devices
from npu_ops.cli.main import make_app
from npu_ops.runtime import detection
from npu_ops.runtime.xrt import diagnosis
from tests.xrt import pyxrt_double

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these machines run Linux")

LOCKABLE_BYTES = diagnosis._lockable_bytes


def pci_device(bus, address, vendor, device):
    folder = bus / address
    folder.mkdir(parents=True)
    (folder / "vendor").write_text(f"{vendor:#06x}\n")
    (folder / "device").write_text(f"{device:#06x}\n")
    return folder


@pytest.fixture
def laptop(machine, tmp_path, monkeypatch):
    """With nothing wrong."""
    pci_device(tmp_path / "bus", "0000:00:00.0", 0x1022, 0x14E8)
    folder = pci_device(tmp_path / "bus", machine.address, 0x1022, 0x1502)
    (folder / "fw_version").write_text("1.5.5.391\n")
    (folder / "accel/accel0").mkdir(parents=True)
    (tmp_path / "amdxdna").mkdir()
    (folder / "driver").symlink_to(tmp_path / "amdxdna")
    (tmp_path / "accel0").touch()
    monkeypatch.setattr(detection, "PCI_DEVICES", tmp_path / "bus")
    monkeypatch.setattr(diagnosis, "DEVICE_NODES", tmp_path)
    monkeypatch.setattr(diagnosis, "PYXRT_FOLDERS", [tmp_path])
    monkeypatch.setattr(diagnosis, "_lockable_bytes", lambda: None)
    monkeypatch.setattr(diagnosis.platform, "release", lambda: "6.14.0")
    monkeypatch.setitem(sys.modules, "pyxrt", pyxrt_double)
    monkeypatch.setattr(devices, "_opened", {})
    return SimpleNamespace(root=tmp_path, npu=folder, patch=monkeypatch)


def doctor(*options):
    result = CliRunner().invoke(make_app(), ["doctor", *options], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def checks():
    return {check["subject"]: check for check in json.loads(doctor("--json"))["checks"]}


@pytest.mark.parametrize(
    ("vendor", "device", "chip"),
    [(0x1022, 0x1502, "npu1"), (0x1022, 0x17F0, "npu2"), (0x8086, 0x1502, None), (0x1022, 1, None)],
)
def test_the_chip_is_told_by_its_pci_ids(tmp_path, monkeypatch, vendor, device, chip):
    pci_device(tmp_path, "0000:c5:00.1", vendor, device)
    monkeypatch.setattr(detection, "PCI_DEVICES", tmp_path)
    found = detection.find_npu()
    assert (found and found.chip.name) == chip


def test_a_sound_laptop_opens_its_npu_by_default(laptop):
    assert devices.get_device("auto").name == "npu"
    found = checks()
    assert found["firmware"]["state"] == "1.5.5.391"
    assert found["power mode"]["state"] == "default"
    for subject in ("WSL", "device", "driver", "permissions", "locked memory", "pyxrt", "XRT"):
        assert found[subject]["ok"]
    assert {"mlir-aie", "Peano", "C++ compiler", "cache"} <= found.keys()


def no_driver(laptop):
    (laptop.npu / "driver").unlink()


def no_node(laptop):
    (laptop.root / "accel0").unlink()


def no_permission(laptop):
    access = os.access
    laptop.patch.setattr(os, "access", lambda p, mode: "accel0" not in str(p) and access(p, mode))


def low_limit(laptop):
    laptop.patch.setattr(diagnosis, "_lockable_bytes", lambda: 8 * 2**20)


def no_pyxrt(laptop):
    laptop.patch.setitem(sys.modules, "pyxrt", None)


def pyxrt_for_another_python(laptop):
    no_pyxrt(laptop)
    (laptop.root / "pyxrt.cpython-39-x86_64-linux-gnu.so").touch()


def pyxrt_off_the_path(laptop):
    pyxrt_for_another_python(laptop)
    (laptop.root / "pyxrt.cpython-{}{}-x86_64-linux-gnu.so".format(*sys.version_info)).touch()


def pyxrt_without_its_libraries(laptop):
    (laptop.root / "pyxrt.py").write_text("raise ImportError('libxrt_coreutil.so.2: no such file')")
    laptop.patch.delitem(sys.modules, "pyxrt")
    laptop.patch.syspath_prepend(laptop.root)


def root_in_a_container(laptop):
    laptop.patch.setattr(os, "geteuid", lambda: 0)
    laptop.patch.setattr(diagnosis, "_lockable_bytes", LOCKABLE_BYTES)
    laptop.patch.setattr(diagnosis.resource, "getrlimit", lambda _: (2**16, 2**16))
    laptop.patch.setattr(diagnosis, "PROCESS_STATUS", laptop.root / "status")
    (laptop.root / "status").write_text("CapEff:\t000001ffffffffff\n")
    assert checks()["locked memory"]["ok"]
    (laptop.root / "status").write_text("CapEff:\t00000000a80425fb\n")  # Docker's default
    devices._opened.clear()


def no_plugin(laptop):
    laptop.npu.rename(laptop.npu.with_name("0000:c5:00.1"))


@pytest.mark.parametrize(
    ("damage", "subject", "advice"),
    [
        (no_driver, "driver", "Linux 6.14"),
        (no_node, "permissions", "--device"),
        (no_permission, "permissions", "usermod"),
        (low_limit, "locked memory", "memlock unlimited"),
        (no_pyxrt, "pyxrt", "with its Python bindings"),
        (pyxrt_for_another_python, "pyxrt", "under Python 3.9"),
        (pyxrt_off_the_path, "pyxrt", "ln -s"),
        (pyxrt_without_its_libraries, "pyxrt", "setup.sh"),
        (root_in_a_container, "locked memory", "--ulimit memlock"),
        (no_plugin, "XRT", "amdxdna plugin"),
    ],
)
def test_an_unusable_npu_is_diagnosed_and_never_simulated(laptop, damage, subject, advice):
    damage(laptop)
    with pytest.raises(npu.DeviceError, match=advice):
        npu.empty(1, "int8", device="auto")
    assert advice in checks()[subject]["fix"]
    assert advice in doctor()


def test_arrays_may_pin_half_of_what_xrt_leaves_lockable(laptop):
    laptop.patch.setattr(diagnosis, "_lockable_bytes", lambda: 66 * 2**20)
    held = [npu.empty(2**18, "int8", device="npu") for _ in range(6)]
    assert len(devices.get_device("npu").memory.buffers) == 4 < len(held)


def test_asking_for_an_npu_that_is_not_there_names_all_that_is_missing(laptop):
    (laptop.npu / "device").write_text("0x0000\n")
    laptop.patch.setattr(diagnosis.platform, "release", lambda: "5.15.1-microsoft-standard-WSL2")
    no_pyxrt(laptop)
    with pytest.raises(npu.NpuError, match=r"WSL.*no Ryzen AI NPU.*pyxrt is not installed"):
        npu.empty(1, "int8", device="npu")


def test_doctor_finds_a_missing_compiler_and_a_cache_that_cannot_be_written(laptop):
    laptop.patch.setenv("CXX", "no-such-compiler")
    laptop.patch.setenv("NPU_OPS_CACHE", str(laptop.root / "accel0" / "cache"))
    found = checks()
    assert "no-such-compiler" in found["C++ compiler"]["state"]
    assert "NPU_OPS_CACHE" in found["cache"]["fix"]


@pytest.mark.parametrize(
    ("mode", "is_fine"), [("powersaver", False), ("turbo", True), (RuntimeError("no ioctl"), True)]
)
def test_doctor_reports_the_power_mode_if_the_driver_has_one(laptop, mode, is_fine):
    devices.get_device("npu")
    report = Mock(side_effect=[f'{{"power_mode": "{mode}"}}' if isinstance(mode, str) else mode])
    laptop.patch.setattr(pyxrt_double.device, "get_info", report)
    found = checks()["power mode"]
    assert (str(mode) in found["state"], found["ok"]) == (True, is_fine)
