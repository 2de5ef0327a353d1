"""The names that people guess."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import npu_ops as npu
from npu_ops import devices
from npu_ops.hardware.chips import NPU2
from npu_ops.runtime import xrt
from tests.xrt.machine import Machine


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    assert npu.__version__ == project["project"]["version"]


def test_an_npu_is_available_only_if_it_opens(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_opened", {})
    monkeypatch.setattr(xrt, "find_npu", lambda: None)
    assert not npu.is_available()
    monkeypatch.setattr(xrt, "open_npu", Machine(NPU2, tmp_path).open)
    assert npu.is_available()


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(AttributeError, match="'maxpool2d'; did you mean 'max_pool2d'"):
        _ = npu.maxpool2d
    with pytest.raises(AttributeError, match="'leakyrelu'; did you mean 'leaky_relu'"):
        _ = npu.post.leakyrelu


@pytest.mark.parametrize("name", ["add", "relu", "sigmoid"])
def test_a_post_op_guessed_as_an_operator_says_how_to_run_it(name):
    with pytest.raises(
        AttributeError, match=rf"npu_ops.post.{name}\(...\) to npu_ops.element_wise"
    ):
        getattr(npu, name)


def test_a_post_op_given_by_its_name_is_quoted_whole():
    with pytest.raises(TypeError, match="holds 'relu'; use the result of a call"):
        npu.element_wise([1.0], "relu")


@pytest.mark.parametrize(
    "name", ["hardsigmoid", "hardswish", "relu6", "sigmoid", "silu", "softplus"]
)
def test_activations_have_pytorchs_names(name):
    x = torch.linspace(-8, 8, 33)
    y = npu.element_wise(x, getattr(npu.post, name)(), device="sim:npu2")
    torch.testing.assert_close(y, getattr(torch.nn.functional, name)(x))


@pytest.mark.parametrize("dtype", [npu.bfloat16, "bf16", "float32", np.int16])
def test_asarray_converts(dtype):
    converted = npu.asarray(np.array([[1.0, -256]]), dtype=dtype, device="sim:npu2")
    assert converted.tolist() == [[1, -256]]
    assert converted.itemsize == (4 if dtype == "float32" else 2)
    assert npu.asarray(converted, dtype, device="sim:npu2") is converted


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(300, "uint8"), (-1, "uint64"), (0.5, "int32"), (np.nan, "i8"), (1e9, "f16")],
)
def test_asarray_loses_no_value(value, dtype):
    with pytest.raises(ValueError, match="cannot hold"):
        npu.asarray([1, value], dtype, device="sim:npu2")
