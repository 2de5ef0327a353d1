import pytest


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """These tests damage and clear the cache, and fill it from stand-in tools."""
    monkeypatch.setenv("NPU_OPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("NPU_OPS_BUNDLE", raising=False)
    return tmp_path / "cache"
