"""What a compiled function may take and return, besides plain arrays."""

import gc
import weakref
from collections import OrderedDict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import npu_ops as npu
from tests.gemm.oracle import BF16

X = np.arange(9).reshape(3, 3).astype(BF16)
TWICE = (2 * np.eye(3)).astype(BF16)


def doubled(x, **options):
    return npu.gemm(x, TWICE, **options)


def equal(array, expected):
    return isinstance(array, np.ndarray) and np.array_equal(array, expected)


@dataclass(frozen=True, slots=True)
class Output:
    y: object


@pytest.mark.parametrize("kind", [Output, SimpleNamespace, OrderedDict])
def test_results_inside_objects(kind):
    got = npu.compile(lambda *, x: kind(y=(doubled(x),)))(x=X)
    assert type(got) is kind
    assert equal((got["y"] if kind is OrderedDict else got.y)[0], 2 * X)


def test_changes_to_lists_and_dictionaries_reach_the_caller():
    @npu.compile
    def step(state, log):
        state["past"].append(doubled(state.pop("x")))
        log.append(doubled(state["past"][-1]))
        return state

    past, log = [X], []
    state = {"x": X, "past": past}
    assert step(state, log) is state
    assert [*state] == ["past"]
    assert state["past"] is past
    assert past[0] is X
    assert equal(past[1], 2 * X)
    assert equal(log[0], 4 * X)


def test_a_method_that_keeps_its_state_and_calls_a_compiled_function():
    @dataclass
    class Cell:
        state: object

        @npu.compile
        def step(self):
            self.state = npu.compile(doubled)(self.state)

    cell = Cell(X)
    cell.step()
    cell.step()
    assert equal(cell.state, 4 * X)


def test_arguments_and_results_are_freed_without_the_collector():
    compiled, x = npu.compile(doubled), X.copy()
    compiled(x)
    gc.disable()
    try:
        y = compiled(x)
        references = weakref.ref(x), weakref.ref(y)
        del x, y
        assert all(reference() is None for reference in references)
    finally:
        gc.enable()


def test_out_is_also_passed_as_a_read_only_view():
    x = X.copy()
    npu.compile(lambda out, same: doubled(same, out=out))(x, np.broadcast_to(x, x.shape))
    assert equal(x, 2 * X)


def test_the_host_does_not_read_stale_values_through_a_reshape_that_copies():
    @npu.compile
    def pack_result(x):
        doubled(x, out=x)
        return npu.pack(x.T.reshape(9))

    with pytest.raises(TypeError, match="has not computed yet"):
        pack_result(X.copy())


@pytest.mark.parametrize(
    "function",
    [
        lambda array, tensor: doubled(tensor.transpose(0, 1)),
        lambda array, tensor: doubled(tensor).transpose(-2, -1).permute(1, 0).T,
        lambda array, tensor: doubled(array.transpose(0, 1)),
        lambda array, tensor: npu.gemm(array, torch.eye(3, dtype=torch.bfloat16)).transpose(0, 1),
    ],
)
def test_tensors_and_arrays_each_keep_their_kind_and_their_transpose(function):
    arguments = X, torch.arange(9, dtype=torch.bfloat16).reshape(3, 3)
    got, expected = npu.compile(function)(*arguments), function(*arguments)
    assert type(got) is type(expected)
    assert got.tolist() == expected.tolist()


def test_a_lone_call_copies_none_of_its_packed_operands(device):
    ones = np.ones((32, 32), np.float32)
    weight, bias, scale = (npu.pack(each, device=device) for each in (ones, ones[0], ones[0]))
    x = npu.asarray(ones, device=device)
    with npu.profile(timed=False) as counts:
        y = npu.gemm(x, weight, bias, scale=scale, device=device)
    assert equal(y, 33 * ones)
    assert counts.copied_bytes == 0
