"""A first call builds all its programs at once, and a second builds none."""

import os

import numpy as np
import pytest

import npu_ops as npu
from npu_ops import devices
from npu_ops.simulator import device as simulator
from tests.pipeline.builds import build_in_pairs


def two_programs(a, b):
    return npu.gemm(a, a, device="sim:npu1"), npu.gemm(b, b, device="sim:npu1")


@pytest.fixture
def operands(monkeypatch):
    monkeypatch.setattr(devices, "_opened", {})
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    return np.ones((8, 8), np.float32), np.ones((8, 8), np.int8)


def test_the_builds_overlap_and_are_counted_once(operands, monkeypatch):
    build_in_pairs(monkeypatch)
    step, builds = npu.compile(two_programs), []
    for _ in range(2):
        with npu.profile(timed=False) as counts:
            assert all((result == 8).all() for result in step(*operands))
        builds.append(counts.builds)
    assert builds == [2, 0]


def test_a_failed_build_is_raised_before_anything_runs(operands, monkeypatch):
    cached_image = simulator.cached_image

    def fails_for_int8(program, kind):
        if "i8" in program.name:
            raise npu.BuildError("no room")
        return cached_image(program, kind)

    monkeypatch.setattr(simulator, "cached_image", fails_for_int8)
    with npu.profile(timed=False) as counts, pytest.raises(npu.BuildError, match="no room"):
        npu.compile(two_programs)(*operands)
    assert counts.dispatches == 0
