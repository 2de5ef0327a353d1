import pytest

from npu_ops import devices
from npu_ops.hardware.chips import NPU2
from npu_ops.pipeline.compiler import forget_compiled
from tests.xrt.machine import Machine


@pytest.fixture
def patch(monkeypatch):
    """For a change to the pipeline itself, which its caches know nothing of."""
    forget_compiled()
    yield monkeypatch.setattr
    monkeypatch.undo()
    forget_compiled()


@pytest.fixture
def laptop(tmp_path, monkeypatch, only_own_threads):
    machine = Machine(NPU2, tmp_path)
    monkeypatch.setitem(devices._opened, "npu", machine.open())
    yield machine
    assert not machine.misuses
