"""After Ctrl-C or a failure at any point, the next call is right."""

import itertools
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import npu_ops as npu
from npu_ops import DeviceError, devices, hardware, runtime, simulator
from npu_ops.runtime import buffers
from npu_ops.toolchain import cache
from tests.faults.calls import dropout, gemm, pool, scatter
from tests.xrt.copier import check_copy, copied, copying_array, on_device
from tests.xrt.machine import Fault

# Python prints an interrupt inside a finaliser, and goes on.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@contextmanager
def ctrl_c_at(point, where):
    """Python looks for signals as a function starts and as a C function returns."""
    points, reached = itertools.count(), []

    def watch(frame, event, _):
        is_watched = frame.f_code.co_filename.startswith(where)
        if event in ("call", "c_return") and is_watched and next(points) == point:
            reached.append(True)
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        with suppress(KeyboardInterrupt):
            yield reached
    finally:
        sys.setprofile(None)


def interrupt_everywhere(call, check, *modules):
    """Return how many points there were."""
    where = tuple(str(Path(module.__file__)).removesuffix("__init__.py") for module in modules)
    for point in itertools.count():
        with ctrl_c_at(point, where) as reached:
            call(point)
        check(point)
        if not reached:
            return point


def test_ctrl_c_anywhere_in_a_simulated_run():
    def call(_):
        pool("sim:npu1")

    call(0)
    assert interrupt_everywhere(call, call, buffers, simulator) > 50


def test_ctrl_c_anywhere_in_a_run_on_the_npu(laptop):
    device, laptop.array = devices.get_device("npu"), copying_array

    def call(point):
        # A new size, so that its stream is loaded too.
        copied(device, on_device(device, range(point + 2))[1:])

    def check(point):
        assert copied(device, on_device(device, range(point + 2))[1:])[-1] == point + 1
        check_copy(device, first=point)

    check(0)
    assert interrupt_everywhere(call, check, runtime, hardware) > 100
    assert len(laptop.contexts) == 1


def test_ctrl_c_anywhere_in_a_build(tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CACHE", str(tmp_path))

    def build(_):
        return cache.cached("thing", [], lambda folder: (folder / "file").write_text("whole"))

    def check(point):
        folder = build(point).folder
        assert (folder / "file").read_text() == "whole"
        assert list(folder.parent.iterdir()) == [folder]
        cache.clear()

    assert interrupt_everywhere(build, check, cache) > 10


@pytest.mark.parametrize("call", [pool, gemm, dropout, scatter])
def test_a_call_that_does_not_read_its_result_outlasts_a_time_out(laptop, call):
    call("npu")
    laptop.faults.append(Fault.TIMEOUT)
    call("npu", seed=1)
    assert not laptop.faults


def test_a_sum_in_place_that_times_out_is_not_repeated_and_the_next_is_right(laptop):
    def added():
        table = npu.asarray(np.ones((4, 3), np.float32), device="npu")
        return npu.scatter_nd(table, [[3]], [[1.0, 2.0, 3.0]], "add", out=table, device="npu")

    added()
    laptop.faults.append(Fault.TIMEOUT)
    with pytest.raises(DeviceError, match="not tried again"):
        added()
    assert added().tolist() == [[1, 1, 1]] * 3 + [[2, 3, 4]]
