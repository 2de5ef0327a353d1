"""What the PyTorch backend's report says, and what making it may change."""

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import npu_ops as npu
from npu_ops.devices import get_device
from npu_ops.networks.report import Placement, Report
from tests.aie_api.harness import timed_compiler
from tests.networks.compiled import agrees, compile_for_array, on_array, reason


@torch.no_grad()
def test_the_report_names_submodules_and_reasons():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Softmax(1))
    report = npu.torch.report(compile_for_array(model), torch.randn(1, 3, 4, 4), timed=False)
    assert report.table().splitlines() == [
        "Node           Operator     Ran on  Note",
        "0/convolution  convolution  array",
        "1/relu         relu         array   fused into 0/convolution",
        "2/_softmax     _softmax     CPU     it is not along the last axis",
    ]
    with pytest.raises(ValueError, match="ran no compiled graph"):
        npu.torch.report(model, torch.randn(1, 3, 4, 4))


def test_the_report_does_not_credit_the_array_with_an_empty_result():
    report = agrees(lambda a, b: (a @ b).relu(), torch.ones(0, 2), torch.ones(2, 2))
    assert on_array(report) == []
    assert "nothing to compute" in reason(report, "mm")


def test_the_arrays_share_counts_the_products_that_stay_in_pytorch():
    def mixed(x, w):
        y = fn.conv_transpose2d(x, w, groups=4)
        return fn.scaled_dot_product_attention(y, y, y) @ x[0, 0]

    report = agrees(mixed, torch.randn(1, 4, 8, 8), torch.randn(4, 1, 1, 1))
    on_the_array, transposed, attention = 256 * 8, 256, 2 * 256 * 8
    assert report.array_share == (on_the_array + attention) / (
        on_the_array + transposed + attention
    )


@torch.no_grad()
def test_a_timed_report_changes_the_inputs_and_the_random_numbers_once():
    def step(x):
        return x.add_(1) + torch.rand(2)

    compiled, x = compile_for_array(step), torch.zeros(2)
    compiled(x)
    torch.manual_seed(1)
    npu.torch.report(compiled, x)
    after = torch.rand(2)
    torch.manual_seed(1)
    assert torch.equal(after, [torch.rand(2), torch.rand(2)][1])
    assert x.tolist() == [2, 2]


def test_the_report_marks_what_is_slower_than_the_cpu():
    rows = [Placement(f"n{us}", "mm", True, modelled_us=70, cpu_us=us) for us in (5, 500)]
    _, slow, quick = Report(True, rows).table().splitlines()
    assert slow.endswith("modelled slower than the CPU")
    assert quick.endswith("500")


@torch.no_grad()
def test_only_a_timed_report_models_time(monkeypatch):
    timed_compiler()
    simulator, timed_runs = get_device(), []
    dispatch = simulator.dispatch

    def spy(*arguments, timed):
        timed_runs.append(timed)
        return dispatch(*arguments, timed=timed)

    monkeypatch.setattr(simulator, "dispatch", spy)
    compiled, x = compile_for_array(nn.MaxPool2d(2)), torch.randn(1, 2, 8, 8)
    compiled(x)
    report = npu.torch.report(compiled, x)
    (pool,) = report.placements
    assert timed_runs == [False, True, True]
    assert pool.cpu_us > 0
    assert report.cpu_us > 0
    assert report.total_us > 0
    with npu.profile() as counts:
        npu.max_pool2d(x, 2)
    assert pool.modelled_us >= counts.modelled_us > 0
