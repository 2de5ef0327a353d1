"""CNNs in the forms that PyTorch's exporters write, in floats and quantised, in one dispatch."""

import io
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn
from torch.nn import functional as fn

import npu_ops as npu
from npu_ops.torch.models import as_onnx
from tests.networks.test_onnx_quantised import by_definition, model_of
from tests.networks.test_vision_models import Wired, conv

X = np.random.default_rng(0).standard_normal((3, 3, 9, 12), np.float32)


def with_means():
    def wiring(x, first, gate, last):
        y = first(x)
        return last((y * gate(y.mean((2, 3), keepdim=True)).sigmoid()).mean((-1, -2)))

    model = Wired(wiring, conv(3, 8, 3), conv(8, 8), nn.Linear(8, 5))
    return onnx.load(io.BytesIO(as_onnx(model, torch.from_numpy(X))))


def with_sizes_from_shapes():
    def wiring(x, first, down, last):
        kept, halved = first(x).chunk(2, 1)
        smaller = down(halved)
        larger = fn.interpolate(smaller, (2 * smaller.shape[2], kept.shape[3]))
        padded = fn.pad(larger, (0, 0, kept.shape[2] % 2, kept.shape[2] // 2 * 2 - larger.shape[2]))
        return last(torch.cat([kept, padded], 1))

    model = Wired(wiring, conv(3, 16, 3), nn.Conv2d(8, 8, 2, 2), conv(16, 4))
    return onnx.load(io.BytesIO(as_onnx(model, torch.from_numpy(X))))


def with_a_flattened_mean():
    """As the exporter that is built on Dynamo writes a classifier."""
    graph = """net (float[N, 3, 9, 12] x) => (float[N, 5] y) {
        a = Conv (x, w1)  b = ReduceMean (a, axes)  c = Reshape (b, sizes)  y = Gemm (c, w2)
    }"""
    w1, w2 = torch.randn(8, 3, 3, 3), torch.randn(8, 5)
    return model_of(graph, w1=w1, w2=w2, axes=[-1, -2], sizes=[-1, 8])


def quantised(model, path):
    images = iter([{"x": X}])
    quantization.quantize_static(model, path, SimpleNamespace(get_next=lambda: next(images, None)))
    return onnx.load(path)


@pytest.mark.parametrize("in_int8", [False, True], ids=["f32", "int8"])
@pytest.mark.parametrize("make", [with_means, with_sizes_from_shapes, with_a_flattened_mean])
def test_one_dispatch_agrees_with_onnx_runtime(make, in_int8, tmp_path):
    model = quantised(make(), tmp_path / "q.onnx") if in_int8 else make()
    session = npu.onnx.InferenceSession(model)
    for x in (X, X[:1]):
        expected = by_definition(model, x=x)
        with npu.profile(timed=False) as counts:
            (result,) = session.run(None, {"x": x})
        assert counts.dispatches == 1
        # In int8, two steps of the result's scale.
        tolerance = np.ptp(expected) / 128 if in_int8 else 1e-5
        np.testing.assert_allclose(result, expected, atol=tolerance, strict=True)


@pytest.mark.parametrize("axes", [[1, 2], [2], [1, 2, 3]])
def test_a_mean_over_other_axes_stays_on_the_cpu(axes):
    graph = "net (float[3, 3, 9, 12] x) => (y) { a = Conv (x, w)  y = ReduceMean (a, axes) }"
    model = model_of(graph, w=torch.randn(8, 3, 1, 1), axes=axes)
    session = npu.onnx.InferenceSession(model)
    (result,) = session.run(None, {"x": X})
    np.testing.assert_allclose(result, by_definition(model, x=X), atol=1e-5, strict=True)
    assert "other axes" in session.report({"x": X}, timed=False).placements[-1].reason


def test_sizes_round_toward_zero_and_may_also_be_an_output():
    graph = """net (float[3, 3, 9, 12] x) => (OUTPUTS) {
        a = Conv (x, w)  rows = Shape <start = 2, end = 3> (a)  end = Div (rows, minus_two)
        b = Slice (a, zero, end, two)  y = Conv (b, w)
    }"""
    constants = {"w": torch.randn(3, 3, 1, 1), "minus_two": [-2], "zero": [0], "two": [2]}
    for outputs, dispatches in (("y", 1), ("y, end", 2)):
        model = model_of(graph.replace("OUTPUTS", outputs), **constants)
        with npu.profile(timed=False) as counts:
            result, *_ = npu.onnx.InferenceSession(model).run(None, {"x": X})
        np.testing.assert_allclose(result, by_definition(model, x=X), atol=1e-5, strict=True)
        assert counts.dispatches == dispatches
