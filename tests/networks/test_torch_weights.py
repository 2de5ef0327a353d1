"""How a compiled model's weights are prepared, shared and watched for changes."""

import gc
import weakref

import pytest
import torch
from torch import nn

import npu_ops as npu
from tests.networks.compiled import agrees, compile_for_array, on_array, small_network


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
