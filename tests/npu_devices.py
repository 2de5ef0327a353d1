"""The `device` fixture: the name that an operator test passes as `device=`.

Besides the simulators it is "npu" twice over: the XRT device on the pyxrt double, and the real one.
"""

import threading
from functools import cache

import pytest

from npu_ops import NpuError, devices
from npu_ops.designs.catalog import all_programs
from npu_ops.hardware.chips import NPU2
from npu_ops.runtime.xrt import staging
from npu_ops.toolchain.keys import program_key
from tests.xrt.hardware_report import HardwareReport
from tests.xrt.machine import Machine

REAL_NPU = pytest.param("npu", marks=pytest.mark.hardware)


@pytest.fixture(params=["sim:npu1", "sim:npu2", "xrt-double", REAL_NPU])
def device(request, monkeypatch, only_own_threads):
    if request.param != "xrt-double":
        yield request.param
        return
    machine, opened = request.getfixturevalue("shared_double")
    monkeypatch.setitem(devices._opened, "npu", opened)
    machine.misuses.clear()
    known = len(machine.programs)
    yield "npu"
    assert not machine.misuses
    # `npu-ops build --all` and conformance know only the catalog's programs.
    for program in machine.programs[known:]:
        assert program_key(program) in catalog_keys(), f"the catalog lacks {program.name}"


@cache
def catalog_keys():
    return set(map(program_key, all_programs(NPU2)))


@pytest.fixture
def only_own_threads(monkeypatch):
    """Other threads make the device copy some views, so those of earlier tests must not count."""
    earlier = set(threading.enumerate())
    monkeypatch.setattr(
        staging, "active_count", lambda: 1 + len(set(threading.enumerate()) - earlier)
    )


@pytest.fixture(scope="session")
def shared_double(tmp_path_factory):
    """One for all tests, so that buffers, streams and contexts are reused as in a long process."""
    machine = Machine(NPU2, tmp_path_factory.mktemp("pyxrt-double"))
    return machine, machine.open()


@cache
def why_no_npu():
    try:
        devices.get_device("npu")
    except NpuError as error:
        return str(error)
    return None


def pytest_addoption(parser):
    parser.addoption(
        "--require-npu", action="store_true", help="fail with no NPU, and write a report"
    )
    parser.addoption("--npu-report", default="build/npu-report.json", help="where it goes")


def pytest_configure(config):
    if config.getoption("require_npu"):
        config.pluginmanager.register(HardwareReport(config.getoption("npu_report")))


def pytest_collection(session):
    if session.config.getoption("require_npu") and why_no_npu():
        pytest.exit(why_no_npu(), returncode=pytest.ExitCode.TESTS_FAILED)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("hardware") and why_no_npu():
            item.add_marker(pytest.mark.skip(reason=why_no_npu()))
