"""ONNX's ConvTranspose on the array, against ONNX Runtime."""

import numpy as np
import pytest

from tests.networks.test_onnx_quantised import by_definition, model_of, run


@pytest.mark.parametrize(
    ("kernel", "attributes", "on_array"),
    [
        ((2, 2), "strides = [2, 2]", True),
        ((4, 3), "strides = [2, 1], pads = [0, 2, 3, 1], output_padding = [1, 0]", True),
        ((3, 3), "strides = [2, 2]", False),
        ((2, 2), "strides = [2, 2], output_padding = [1, 1]", False),
        ((4, 4), 'strides = [2, 2], auto_pad = "SAME_UPPER"', False),
    ],
)
def test_a_transposed_convolution(kernel, attributes, on_array):
    random = np.random.default_rng(0)
    shapes = (2, 5, 6, 7), (5, 3, *kernel), 3
    x, w, b = (random.integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    body = f"a = ConvTranspose <{attributes}> (x, w, b)  y = Relu (a)"
    model = model_of(f"net (float[2, 5, 6, 7] x) => (float[N, C, H, W] y) {{ {body} }}", w=w, b=b)
    result, on_cpu = run(model, x=x)
    np.testing.assert_array_equal(result, by_definition(model, x=x))
    assert (not on_cpu) == on_array
