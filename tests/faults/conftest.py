import pytest

from npu_ops import devices
from npu_ops.hardware.chips import NPU2
from tests.xrt.machine import Machine


@pytest.fixture
def laptop(tmp_path, monkeypatch, only_own_threads):
    """A pyxrt double of the test's own, as `device="npu"`."""
    machine = Machine(NPU2, tmp_path)
    monkeypatch.setitem(devices._opened, "npu", machine.open())
    yield machine
    assert not machine.misuses
