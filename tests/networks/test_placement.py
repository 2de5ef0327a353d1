"""`placement="fastest"` and the report's summary. A clock that the tests set stands for speed."""

from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest
import torch

import npu_ops as npu
from npu_ops.networks import array_part, timing
from npu_ops.networks.framework import Options
from npu_ops.networks.report import Placement, Report
from npu_ops.torch import framework
from tests.aie_api.harness import timed_compiler
from tests.networks.compiled import agrees, compile_for_array, on_array, reason
from tests.networks.test_onnx_runtime import model_of


@pytest.fixture
def clock(monkeypatch):
    """It moves only when a test moves it, so the array takes just its modelled time."""
    timed_compiler()
    now_us = [0.0]
    monkeypatch.setattr(timing, "now_us", lambda: now_us[0])
    monkeypatch.setattr("npu_ops.runtime.device.time", SimpleNamespace(perf_counter=float))
    return now_us


def two_pools(small, large, table):
    table.add_(1)
    return torch.max_pool2d(torch.max_pool2d(large, 2).sin() + torch.rand(()) * 0, 1) + small


@pytest.mark.parametrize(("whole_us", "expected"), [(1e9, 1), (1, 0)])
def test_only_parts_that_win_stay_and_only_if_they_win_together(
    clock, monkeypatch, whole_us, expected
):
    def evaluator(node, *others, real=framework.evaluator):
        def evaluate(values):
            is_large_pool = "pool" in node.name and values[node.args[0].name].numel() > 100
            clock[0] += 1e6 * is_large_pool
            return real(node, *others)(values)

        return evaluate

    def whole(self, real=framework.PyTorch.whole):
        def run(values):
            clock[0] += whole_us
            real(self)(values)

        return run

    monkeypatch.setattr(framework, "evaluator", evaluator)
    monkeypatch.setattr(framework.PyTorch, "whole", whole)
    compiled = compile_for_array(two_pools, placement="fastest")
    inputs = torch.randn(1), torch.randn(1, 4, 8, 8), torch.zeros(2)
    for _ in range(2):
        report = agrees(two_pools, *inputs, compiled=compiled)
        assert len(on_array(report)) == report.dispatches == expected
    assert (
        sum("quicker on the CPU" in (each.reason or "") for each in report.placements)
        == 2 - expected
    )


def test_each_size_of_input_has_its_own_placement(clock, monkeypatch):
    def run(self, names, feeds, real=ort.InferenceSession.run):
        clock[0] += 10 * sum(each.size for each in feeds.values())
        return real(self, names, feeds)

    monkeypatch.setattr(ort.InferenceSession, "run", run)
    graph = "net (float[N, 1, 2, 2] x) => (y) { y = MaxPool <kernel_shape = [2, 2]> (x) }"
    session = npu.onnx.InferenceSession(model_of(graph), placement="fastest")
    for count in (1, 1000, 1):
        feeds = {"x": np.arange(4 * count, dtype=np.float32).reshape(-1, 1, 2, 2)}
        assert session.run(None, feeds)[0].ravel().tolist() == [*range(3, 4 * count, 4)]
        report = session.report(feeds, timed=False)
        assert report.dispatches == (count > 1)
    assert "quicker on the CPU" in reason(report, "MaxPool")


def test_the_simulator_takes_all_that_it_can_by_default():
    assert Options("sim:npu1").checked("test").placement == "array"


def test_the_summary_answers_first_and_fits_a_screen():
    layers = [Placement(f"n{us}", "mm", True, modelled_us=us, cpu_us=50) for us in range(1, 999)]
    others = [Placement("n", f"op{n % 50}", False, reason=f"why {n % 20}") for n in range(2000)]
    counts = {"dispatches": 3, "array_multiply_adds": 9, "cpu_multiply_adds": 1}
    report = Report(True, layers + others, total_us=2000, array_us=1500, cpu_us=5000, **counts)
    report.savings_us.update(little=10, much=900)
    lines = str(report).splitlines()
    assert lines[:4] == [
        "Is it faster? Yes, 2.5 times as fast: 2.00 ms (the array's part is modelled), "
        "and 5.00 ms on the CPU alone.",
        "On the array: 90% of the multiply-adds, and 998 of 2998 nodes. "
        "Dispatches: 3. Context switches: 0.",
        "The array's runs take 1.50 ms. The host's copies, syncs and nodes take 0.50 ms.",
        "What would help most: much.",
    ]
    assert lines[7].startswith("n998")
    assert "- 1400 more, for other reasons" in lines
    assert len(lines) <= 24
    report.cpu_us = 500
    assert str(report).startswith("Is it faster? No, it takes 4.0 times as long")
    assert "fastest" in report.advice


@pytest.mark.parametrize(
    ("device", "advice"), [("sim:npu1", "bfloat16"), ("sim:npu2", 'precision="high"')]
)
def test_the_advice_for_float32_suits_the_chip(clock, device, advice):
    graph = "net (float[8, 8] x, float[8, 8] w) => (y) { y = MatMul (x, w) }"
    session = npu.onnx.InferenceSession(model_of(graph), device=device)
    report = session.report(dict.fromkeys("xw", np.ones((8, 8), np.float32)))
    assert report.advice.startswith(advice)


def test_the_summary_keeps_the_layer_number_of_a_long_name():
    names = [f"/text_model/encoder/layer.{n}/attention/output/dense/MatMul" for n in (3, 11)]
    summary = str(Report(True, [Placement(name, "MatMul", True, modelled_us=1) for name in names]))
    assert "layer.3/attention" in summary
    assert "layer.11/attention" in summary
    assert "text_model" not in summary


@torch.no_grad()
def test_products_that_run_as_one_are_set_against_all_of_their_cpu_time(clock, monkeypatch):
    monkeypatch.setattr(
        array_part, "cpu_times_us", lambda _, part, given: {chain[0]: 7 for chain in part.chains}
    )
    layers, x = (
        torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in "qkv"),
        torch.randn(1, 1, 8, 32),
    )
    attention = torch.nn.functional.scaled_dot_product_attention
    compiled = compile_for_array(lambda layers, x: attention(*(each(x) for each in layers)))
    report = npu.torch.report(compiled, layers, x)
    first, *others = [each for each in report.placements if each.operator == "addmm"]
    assert first.cpu_us == 3 * 7
    assert [each.fused_into for each in others] == [first.node] * 2
