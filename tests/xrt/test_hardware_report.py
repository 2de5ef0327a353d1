"""`make test-hw` and its report."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import ml_dtypes
import numpy as np
import pytest

import npu_ops as npu
from npu_ops.devices import get_device
from tests.npu_devices import REAL_NPU, why_no_npu

REPOSITORY = Path(__file__).parents[2]


def filled(shape, dtype, device):
    return npu.asarray(np.random.default_rng(0).integers(0, 9, shape).astype(dtype), device=device)


def max_pool(size, device):
    x = filled((1, 16, size, size), np.float32, device)
    return lambda: npu.max_pool2d(x, 2, device=device)


def dropout(size, device):
    images = filled((8, size, size, 3), np.uint8, device)
    return lambda: npu.grid_dropout(images, 16, rng=0, device=device)


def scatter(size, device):
    table, updates = (filled((rows, 1024), np.float32, device) for rows in (4 * size, size))
    rows = np.arange(0, 4 * size, 4)[:, None]
    return lambda: npu.scatter_nd(table, rows, updates, out=table, device=device)


def gemm(size, device):
    a = filled((size, size), ml_dtypes.bfloat16, device)
    return lambda: npu.gemm(a, a, device=device)


def profiled(call):
    with npu.profile() as counts:
        result = call()
    return result, counts


@pytest.mark.parametrize("work", [max_pool, dropout, scatter, gemm])
@pytest.mark.parametrize(
    ("device", "size"),
    [("xrt-double", 32), *(pytest.param("npu", n, marks=REAL_NPU.marks) for n in (32, 1024))],
    indirect=["device"],
)
def test_measured_beside_modelled_time(work, device, size, record_property):
    call = work(size, device)
    result = call()
    measured_us = median(profiled(call)[1].measured_us for _ in range(5))
    simulated, counts = profiled(work(size, f"sim:{get_device(device).chip.name}"))
    row = {"work": work.__name__, "size": size, "dram_bytes": counts.dram_bytes}
    record_property("timing", row | {"measured_us": measured_us, "modelled_us": counts.modelled_us})
    assert measured_us > 0
    np.testing.assert_array_equal(result, simulated)


def hardware_run(tmp_path, source, *options):
    (tmp_path / "test_sample.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.npu_devices"]
    command += ["-p", "tests.prerequisites", "-c"]
    command += [REPOSITORY / "pyproject.toml", f"--npu-report={tmp_path / 'report.json'}"]
    command += ["-p", "no:hypothesispytest", "-m", "hardware", *options, tmp_path]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


TWO_TESTS = """
def test_right(device, record_property):
    record_property("timing", {"measured_us": 1.5})
def test_wrong(device):
    assert 2 + 2 == 5
"""


@pytest.fixture
def no_npu():
    if not why_no_npu():
        pytest.skip("this machine has an NPU")


def test_with_no_npu_the_skips_take_one_line_that_gives_the_reason(no_npu, tmp_path):
    done = hardware_run(tmp_path, TWO_TESTS)
    assert done.returncode == 0
    assert [line for line in done.stdout.splitlines() if why_no_npu() in line] == [
        f"2 skipped: {why_no_npu()}"
    ]


def test_a_missing_compiler_is_named_before_any_test_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = hardware_run(tmp_path, TWO_TESTS)
    assert done.returncode and "no-such-compiler" in done.stderr and "test" not in done.stdout


def test_requiring_an_npu_that_is_not_there_fails_and_reports_why(no_npu, tmp_path):
    done = hardware_run(tmp_path, TWO_TESTS, "--require-npu")
    assert done.returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert not report["results"]
    assert not all(check["ok"] for check in report["checks"])


def test_the_report_has_results_failures_and_timings(tmp_path):
    pretend = "import tests.npu_devices\ntests.npu_devices.why_no_npu = lambda: None\n"
    (tmp_path / "conftest.py").write_text(pretend)
    assert hardware_run(tmp_path, TWO_TESTS, "--require-npu").returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["totals"] == {"passed": 1, "failed": 1}
    assert report["timings"] == [{"measured_us": 1.5}]
    assert "2 + 2" in "".join(report["failures"].values())
    assert report["machine"]["numpy"] == np.__version__
