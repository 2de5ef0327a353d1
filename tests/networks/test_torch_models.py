"""Whole models: weights, aliasing, shapes, gradients, programs and the report."""

import copy
import gc
import weakref
from functools import partial
from itertools import groupby

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import npu_ops as npu
from npu_ops.bench.idle import IdleDevice
from npu_ops.bench.workload import all_workloads
from npu_ops.devices import every_call_on, get_device
from npu_ops.hardware.chips import NPU2
from npu_ops.networks.report import Placement, Report
from npu_ops.operators.matmul import Multiply
from npu_ops.pipeline.compiler import forget_compiled
from npu_ops.pipeline.lowering import Refusal
from npu_ops.torch.models import mnist_network, resnet18
from tests.aie_api.harness import timed_compiler
from tests.networks.compiled import agrees, compile_for_array, on_array, reason, with_statistics


def small_network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 5)
    return with_statistics(nn.Sequential(*layers))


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


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].weight.data[-1, -1, -1, -1].add_(1),
        lambda model: model[0].bias.detach().numpy().fill(2),
        lambda model: model[1].running_var.data.mul_(2),
        lambda model: setattr(model[4].weight, "data", torch.randn(5, 16)),
        lambda model: model.load_state_dict(small_network().state_dict()),
        lambda model: model.load_state_dict(small_network().state_dict(), assign=True),
    ],
    ids=["data", "numpy", "statistics", "new data", "load_state_dict", "assign"],
)
def test_changed_weights_are_noticed(change):
    model, x = small_network(), torch.randn(2, 3, 4, 4)
    compiled = compile_for_array(model)
    agrees(model, x, compiled=compiled)
    change(model)
    assert len(on_array(agrees(model, x, compiled=compiled))) == 5


@pytest.mark.parametrize("frozen", [False, True])
def test_models_that_share_a_graph_each_prepare_their_weights_once(frozen):
    models, x = [nn.Linear(64, 64, bias=False) for _ in range(2)], torch.randn(2, 64)
    call = compile_for_array(lambda model, x: model(x), frozen_weights=frozen)
    for is_first in (True, False):
        with npu.profile(timed=False) as counts, torch.no_grad():
            for model in models:
                torch.testing.assert_close(call(model, x), model(x))
        compared = 0 if frozen else models[0].weight.nbytes
        assert (counts.copied_bytes + counts.host_bytes > 2 * (x.nbytes + compared)) == is_first


@torch.no_grad()
def test_prepared_weights_do_not_keep_a_model_alive():
    call = compile_for_array(lambda model, x: model(x))
    call(nn.Linear(4, 4), torch.ones(1, 4))
    model = nn.Linear(4, 4)
    call(model, torch.ones(1, 4))
    storage = weakref.ref(model.weight.untyped_storage())
    del model
    gc.collect()
    assert storage() is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("made_in_mode", [False, True])
def test_frozen_weights_still_follow_pytorchs_own_writes(mode, made_in_mode):
    with mode() if made_in_mode else torch.enable_grad():
        model, x = small_network(), torch.randn(2, 3, 4, 4)
    compiled = compile_for_array(model, frozen_weights=True)
    with mode():
        for _ in range(3):
            agrees(model, x, compiled=compiled)
            model.load_state_dict(small_network().state_dict())


def test_frozen_weights_leave_inputs_free_to_change():
    compiled, a, b = (
        compile_for_array(torch.mm, frozen_weights=True),
        torch.eye(4),
        torch.ones(4, 4),
    )
    compiled(a, b)
    assert torch.equal(compiled(a, b.mul_(3)), b)


def test_writes_through_aliases_keep_their_order():
    def aliased(x, weight):
        y = fn.conv2d(x, weight, padding=1)
        before = fn.max_pool2d(y, 2)
        y[:, 0].mul_(2)
        z = fn.conv2d(y, weight, padding=1)
        y.relu_()
        weight.add_(1)
        z += y
        x.copy_(z)
        return before, y, z, fn.conv2d(x, weight)

    report = agrees(aliased, torch.randn(1, 3, 6, 6), torch.randn(3, 3, 3, 3) / 4)
    assert on_array(report).count("convolution") == 3


def test_readers_of_strides_see_pytorchs_layout():
    def strided(x, weight):
        y = torch.cat([fn.conv2d(x, weight).sin(), fn.conv2d(x, weight)], 1)
        return y.view(2, -1), fn.conv2d(x, weight).as_strided((4, 4), (3, 1), 2)

    agrees(strided, torch.randn(2, 3, 6, 6), torch.randn(5, 3, 3, 3))


def test_axes_of_size_one_have_pytorchs_strides():
    def padded(x, weight):
        one_pixel, one_channel = fn.conv2d(x, weight), fn.conv2d(x, weight[:1, :, :1, :1])
        return one_pixel, one_channel, fn.pixel_shuffle(one_pixel, 2).view(2, -1)

    agrees(padded, torch.randn(2, 3, 3, 3), torch.randn(8, 3, 3, 3))


@torch.no_grad()
def test_a_product_does_not_fuse_across_a_write_to_what_may_be_its_input():
    def step(table, other, rows):
        before = other @ torch.ones(2, 2)
        table[rows] = 5
        return before.relu()

    compiled, table, rows = compile_for_array(step), torch.ones(3, 2), torch.tensor([1])
    compiled(table.clone(), table.clone(), rows)
    assert (compiled(table, table[:], rows) == 2).all()


def test_a_scatter_is_seen_through_another_input_that_aliases_it():
    def step(table, tail):
        table.index_add_(0, torch.tensor([3]), torch.ones(1, 2))
        return tail + 1

    table = torch.zeros(4, 2)
    assert compile_for_array(step)(table, table[2:]).tolist() == [[1, 1], [2, 2]]
    assert table[3].tolist() == [1, 1]


def test_a_scatter_into_an_input_runs_in_place():
    def step(cache, position, keys):
        cache[:, position] = keys
        return cache[:, :4] * 2

    cache, position, keys = torch.randn(2, 512, 16), torch.tensor([3]), torch.randn(2, 1, 16)
    with npu.profile(timed=False) as counts:
        agrees(step, cache, position, keys)
    assert counts.dispatches == 1
    assert counts.copied_bytes + counts.dram_bytes < cache.nbytes


def test_a_scatter_is_not_in_place_if_the_old_table_or_the_result_is_kept():
    def keeps_old(table, rows):
        old = table.clone()
        table[rows] = 1
        return old + table

    def keeps_result(table, rows):
        result = table.index_put((rows,), table.new_ones(()))
        table.copy_(result)
        return result.view(-1)

    table, rows = torch.zeros(4, 2), torch.tensor([1])
    agrees(keeps_old, table, rows)
    assert compile_for_array(keeps_result)(table, rows).data_ptr() != table.data_ptr()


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


@torch.no_grad()
def test_graphs_and_shapes_share_one_prepared_weight():
    model = nn.Linear(256, 256)
    for number, frozen in enumerate([False, True, False], start=1):
        compiled = compile_for_array(model, dynamic=False, frozen_weights=frozen)
        with npu.profile(timed=False) as counts:
            agrees(model, torch.randn(number, 256), compiled=compiled)
        # A first call hashes the weight up to three times: in its dry run, to find it, and to run.
        assert (counts.copied_bytes + counts.host_bytes > 3.5 * model.weight.nbytes) == (
            number == 1
        )
        assert (counts.copied_bytes > model.weight.nbytes / 2) <= (number == 1)
    with npu.profile(timed=False) as counts:
        compiled(torch.randn(3, 256))
    assert counts.host_bytes == model.weight.nbytes + model.bias.nbytes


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


def test_the_bench_has_both_networks():
    chosen = {each.name: each for each in all_workloads()}
    for name, dispatches in (("networks/resnet18-bf16", 1), ("networks/mnist-f32", 1)):
        with every_call_on(IdleDevice(NPU2)):
            case = chosen[name].prepare()
            with npu.profile(timed=False) as counts:
                case.call()
        assert counts.dispatches == dispatches
