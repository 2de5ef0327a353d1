"""Whole models: shapes, gradients, programs and options."""

import copy
from functools import partial
from itertools import groupby

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import npu_ops as npu
from npu_ops.bench.idle import IdleDevice
from npu_ops.bench.workload import all_workloads
from npu_ops.devices import every_call_on
from npu_ops.hardware.chips import NPU2
from npu_ops.operators.products.matmul import Multiply
from npu_ops.pipeline.compiler import forget_compiled
from npu_ops.pipeline.lowering import Refusal
from npu_ops.torch.models import mnist_network, resnet18
from tests.networks.compiled import (
    agrees,
    compile_for_array,
    on_array,
    reason,
    small_network,
    with_statistics,
)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.03)])
def test_resnet_runs_on_the_array_in_few_contexts(dtype, tolerance):
    model = with_statistics(resnet18(width=4, classes=10)).to(dtype)
    report = agrees(model, torch.randn(2, 3, 48, 40).to(dtype), tolerance=tolerance)
    assert all(each.on_array for each in report.placements)
    assert sum(each.on_array and not each.fused_into for each in report.placements) == 24
    assert report.context_switches <= report.dispatches <= 5
    assert report.array_share == 1


def test_mnist_network_on_every_device(device):
    model = mnist_network()
    compiled = compile_for_array(model, device=device, placement="array")
    with npu.profile(timed=False) as counts:
        agrees(model, torch.rand(3, 1, 28, 28), compiled=compiled)
    assert (counts.devices, counts.dispatches) == ({device}, 1)


@torch.no_grad()
def test_a_later_call_copies_only_its_input():
    layers = (
        nn.Conv2d(4, 8, 3, bias=False),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, bias=False),
    )
    compiled = compile_for_array(nn.Sequential(*layers), frozen_weights=True)
    x = torch.randn(1, 4, 8, 8).to(memory_format=torch.channels_last)
    compiled(x)
    with npu.profile(timed=False) as counts:
        compiled(x)
    assert (counts.copied_bytes, counts.host_bytes) == (x.nbytes, 0)


def test_dynamic_shapes_compile_once():
    def network(x, weight, matrix):
        y = fn.conv2d(x, weight).relu()
        return y, (fn.avg_pool2d(y, 2).flatten(2).mT @ matrix).relu()

    compiled, weights = (
        compile_for_array(network, True),
        (torch.randn(4, 3, 2, 2), torch.randn(4, 6)),
    )
    agrees(network, torch.randn(5, 3, 7, 9), *weights, compiled=compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        report = agrees(network, torch.randn(2, 3, 11, 8), *weights, compiled=compiled)
    assert {"convolution", "avg_pool2d"} < set(on_array(report))


@pytest.mark.parametrize("training", [False, True])
def test_gradients_and_running_statistics_are_pytorchs(training, caplog):
    model = small_network().insert(3, nn.MaxPool2d(2)).train(training)
    twin, x = copy.deepcopy(model), torch.randn(4, 3, 6, 6)
    with npu.profile(timed=False) as counts:
        compile_for_array(model)(x).square().sum().backward()
    twin(x).square().sum().backward()
    assert counts.dispatches == 3
    assert "torch.no_grad()" in caplog.text
    states = [(m.state_dict(), [each.grad for each in m.parameters()]) for m in (model, twin)]
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)


def test_inference_mode_autocast_and_empty_batches():
    with torch.inference_mode():
        model = small_network()
        agrees(model, torch.randn(0, 3, 4, 4))
        with torch.autocast("cpu", torch.bfloat16):
            report = agrees(model, torch.randn(2, 3, 4, 4), tolerance=0.03)
    assert on_array(report)[:2] == ["convolution", "batch_norm"]


@torch.no_grad()
@pytest.mark.parametrize("kind", [nn.ReLU, nn.GELU])
def test_the_products_of_a_network_share_one_program(kind):
    layers = nn.Linear(8, 8, bias=False), nn.Linear(8, 8), kind(), nn.Linear(8, 8, bias=False)
    compiled, x = compile_for_array(nn.Sequential(*layers)), torch.randn(2, 8)
    compiled(x)
    with npu.profile(timed=False) as counts:
        compiled(x)
    assert (counts.dispatches, counts.context_switches) == (1, 0)


@torch.no_grad()
def test_parts_share_a_program_with_later_parts():
    layers = nn.Linear(8, 8, bias=False), nn.Softmax(0), nn.Linear(8, 8), nn.GELU()
    compiled, x = compile_for_array(nn.Sequential(*layers)), torch.randn(2, 8)
    compiled(x)
    report = npu.torch.report(compiled, x, timed=False)
    assert (report.dispatches, report.context_switches) == (2, 0)


def test_views_between_products_do_not_cut_a_part():
    def heads(x, w):
        q, k = ((x @ each).view(2, 8, 2, 4).transpose(1, 2) for each in (w, w.T))
        return (q @ k.mT).squeeze().flatten(1).unsqueeze(0) @ x.view(-1, 1)

    report = agrees(heads, torch.randn(2, 8, 8), torch.randn(8, 8) / 8)
    ran_on = [each.on_array for each in report.placements]
    assert [on_array for on_array, _ in groupby(ran_on)] in ([False, True], [False, True, False])
    assert {"transpose", "clone", "bmm"} < set(on_array(report))


def test_a_planners_fault_is_an_error_and_its_refusal_a_reason(monkeypatch):
    def broken(*_):
        raise ValueError("a fault")

    a, b = torch.randn(3, 17), torch.randn(17, 2)
    forget_compiled()
    monkeypatch.setattr(Multiply, "lower", broken)
    with pytest.raises(ValueError, match="a fault"):
        compile_for_array(torch.mm)(a, b)
    monkeypatch.setattr(Multiply, "lower", lambda *_: Refusal("too odd"))
    try:
        assert reason(agrees(torch.mm, a, b), "mm") == "too odd"
    finally:
        forget_compiled()


@torch.no_grad()
@pytest.mark.parametrize("kind", [nn.Linear, partial(nn.Conv1d, kernel_size=1)])
def test_the_precision_reaches_the_array(kind):
    model = compile_for_array(kind(8, 8).bfloat16(), precision="fast")
    model(x := torch.ones(8, 8).bfloat16())  # The first call also packs the weight on the array.
    with npu.profile(timed=False) as counts:
        model(x)
    assert all("-fast-" in program for program in counts.programs)
    assert counts.dispatches == 1


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_a_mode_is_accepted(mode):
    compiled = torch.compile(torch.mm, backend="npu_ops", mode=mode)
    assert on_array(agrees(torch.mm, torch.eye(2), torch.eye(2), compiled=compiled)) == ["mm"]


def test_random_numbers_are_drawn_in_the_models_order():
    def noisy(x):
        first = torch.rand(2, 2)
        return (torch.rand(2, 2) @ x).sin() @ x + first.cos().relu() * 3

    results = []
    for function in (noisy, compile_for_array(noisy)):
        torch.manual_seed(1)
        results.append(function(torch.eye(2)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    "options", [{"placement": "cpu"}, {"device": "gpu"}, {"precision": "low"}, {"devise": "npu"}]
)
def test_a_bad_option_is_refused(options):
    ((name, value),) = options.items()
    with pytest.raises(RuntimeError, match=f"'{name}'|'{value}'"):
        compile_for_array(torch.mm, **options)(torch.eye(2), torch.eye(2))


def test_the_bench_has_both_networks():
    chosen = {each.name: each for each in all_workloads()}
    for name, dispatches in (("networks/resnet18-bf16", 1), ("networks/mnist-f32", 1)):
        with every_call_on(IdleDevice(NPU2)):
            case = chosen[name].prepare()
            with npu.profile(timed=False) as counts:
                case.call()
        assert counts.dispatches == dispatches
