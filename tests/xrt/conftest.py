import pytest

from npu_ops import devices
from npu_ops.hardware.chips import NPU1
from tests.xrt.copier import copying_array
from tests.xrt.machine import Machine


@pytest.fixture
def machine(request, tmp_path, monkeypatch, only_own_threads):
    """Its array only copies, so that a test of the host's side compiles nothing."""
    monkeypatch.setenv("NPU_OPS_CACHE", str(tmp_path / "cache"))
    machine = Machine(getattr(request, "param", NPU1), tmp_path)
    machine.array = copying_array
    yield machine
    assert not machine.misuses


@pytest.fixture
def opened(machine, monkeypatch):
    """The XRT device on that machine, which is also `device="npu"`."""
    device = machine.open()
    monkeypatch.setitem(devices._opened, "npu", device)
    return device
