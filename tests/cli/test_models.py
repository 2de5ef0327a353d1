"""`npu-ops bench` and `build` on an ONNX model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from npu_ops.cli.main import make_app
from npu_ops.simulator import device as simulator
from tests.aie_api.harness import timed_compiler
from tests.networks.test_onnx_runtime import model_of

GRAPH = """net (float[batch, ?, 4] x) => (y) {
    ["$first_{$"] a = MatMul (x, w)  b = Sin (a)  [second] y = MatMul (b, w)
}"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim:npu2")
    onnx.save(model_of(GRAPH, w=np.eye(4, dtype=np.float32)), "m.onnx")
    onnx.save(model_of("net (float[2] x) => (y) { y = Sin (x) }"), "sine.onnx")
    np.save("x.npy", np.ones((2, 3, 4), np.float32))
    return lambda line: CliRunner().invoke(make_app(), line.split(), catch_exceptions=False)


def test_bench_answers_first_and_plots_each_layer(run):
    timed_compiler()
    result = run("bench m.onnx --dim batch=2 --plot layers.svg")
    assert result.stdout.startswith("Is it faster? ") and "is modelled" in result.stdout
    assert "- 1 Sin: " in result.stdout
    assert "--dim batch=2 --dim x.1=1" in result.stderr
    drawn = Path("layers.svg").read_text()
    assert "$first_{$ (MatMul)" in drawn and "second (MatMul)" in drawn


def test_with_no_cost_model_the_simulators_own_time_is_not_given_as_the_arrays(run, monkeypatch):
    monkeypatch.setattr(simulator, "can_time", lambda: False)
    printed = run("bench m.onnx --input x.npy").stdout
    assert "cannot model time" in printed and " ms" not in printed


def test_dynamic_axes_take_the_sizes_given(run):
    assert "y: float32 (2, 3, 4)" in run("run onnx m.onnx --dim batch=2 --dim x.1=3").stdout


def test_build_makes_only_what_the_model_needs_at_its_precision(run):
    run("build --model m.onnx --precision fast --target npu2 --emit mlir --out sources")
    (program,) = Path("sources").glob("*.mlir")
    assert program.name.startswith("gemm") and "fast" in program.name
    assert "nothing to build" in run("build --model sine.onnx --out bundle").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bench absent.onnx", "cannot read the model in absent.onnx"),
        ("bench m.onnx --dim size=2", "no dynamic axis 'size'; it has batch, x.1"),
        ("bench m.onnx --dim batch=-1", "NAME=SIZE"),
        ("bench m.onnx --dim batch=2 --input x.npy", "cannot go with input files"),
        ("bench m.onnx --input x.npy --input x.npy", "2 inputs were given"),
        ("bench m.onnx x.npy", "with --input"),
        ("bench m.onnx --plot layers.txt", "--plot takes"),
        ("bench sine.onnx --plot layers.png", "nothing to plot"),
        ("bench pool --dim batch=2", "need a .onnx file"),
        ("build gemm --model m.onnx", "cannot go with"),
        ("build gemm --precision fast", "need --model"),
    ],
)
def test_an_error_names_the_cause_and_leaves_no_file(run, line, cause):
    before = set(Path().iterdir())
    with pytest.raises(ValueError, match=cause):
        run(line)
    assert set(Path().iterdir()) == before
