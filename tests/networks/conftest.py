import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_torch(monkeypatch):
    """The adapters know no chip, so their tests run on one."""
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim:npu2")
    torch.manual_seed(0)
    torch.compiler.reset()
