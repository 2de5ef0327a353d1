"""Graphs that nearly fit a pattern, and would go wrong if they were taken for it."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
from torch.nn import functional as fn

from npu_ops.onnx import InferenceSession
from tests.networks.compiled import agrees
from tests.networks.test_onnx_forms import parsed


def assert_close(model, x):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = ort.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    (result,) = InferenceSession(model).run(None, {"x": x})
    np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


def test_repeated_heads_whose_features_lie_apart_are_right_on_the_cpu():
    def attend(q, k, v):
        k, v = (x.mT[:, :, None].expand(1, 2, 2, 5, 8).reshape(1, 4, 5, 8) for x in (k, v))
        return fn.scaled_dot_product_attention(q, k, v)

    shapes = (1, 4, 3, 8), (1, 2, 8, 5), (1, 2, 8, 5)
    agrees(attend, *(torch.randn(shape, dtype=torch.float64) for shape in shapes))


@pytest.mark.parametrize(
    "body",
    [
        "s = MatMul (x, x)  t = Add (s, s)  p = Softmax (t)  y = MatMul (p, x)",
        "s = MatMul (x, x)  p = Softmax (s)  y = MatMul (p, p)",
        "q = Mul (x, two)  s = MatMul (q, x)  p = Softmax (s)  y = MatMul (p, q)",
        "s = MatMul (x, column)  p = Softmax (s)  y = MatMul (p, two)",
    ],
)
def test_attention_that_reads_its_own_pieces_or_a_number(body):
    constants = {"two": np.float32([2]), "column": np.ones((3, 1), np.float32)}
    model = parsed(f"net (float[3, 3] x) => (y) {{ {body} }}", **constants)
    assert_close(model, np.random.default_rng(0).standard_normal((3, 3), np.float32))


def test_a_quantised_crop_is_zero_outside_the_image():
    text = """net (float[1, 1, 2, 2] x) => (y) {
        a = QuantizeLinear (x, scale, zero)
        b = DequantizeLinear (a, scale, zero)
        c = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (b, roi, , sizes)
        d = QuantizeLinear (c, scale, zero)
        y = DequantizeLinear (d, scale, zero)
    }"""
    crop = {"roi": np.float32([0, 0, -1, -1, 1, 1, 2, 2]), "sizes": np.int64([1, 1, 4, 4])}
    model = parsed(text, scale=np.float32(0.5), zero=np.uint8(128), **crop)
    assert_close(model, np.float32([[[[1, 2], [3, 4]]]]))
