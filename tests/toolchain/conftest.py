import sys

import pytest

from npu_ops.cli.commands import doctor
from npu_ops.toolchain import driver
from npu_ops.toolchain.iron import BUILT_IN
from tests.toolchain.stand_ins import write_mlir_aie


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """These tests damage and clear the cache, and fill it from stand-in tools."""
    monkeypatch.setenv("NPU_OPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("NPU_OPS_BUNDLE", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A stand-in installation of mlir-aie and Peano, which this Python finds."""
    if sys.platform == "win32":
        pytest.skip("the stand-ins are shell scripts")
    root = write_mlir_aie(tmp_path / "mlir aie")
    monkeypatch.delitem(sys.modules, "aie", raising=False)
    monkeypatch.syspath_prepend(root / "python")
    monkeypatch.delenv("PEANO_INSTALL_DIR", raising=False)
    for module in (driver, doctor):
        monkeypatch.setattr(module, "real_iron", lambda: BUILT_IN)
    return root
