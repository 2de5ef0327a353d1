"""Element-wise functions of one 8-bit tensor, which become tables, against ONNX Runtime."""

import numpy as np
import pytest

import npu_ops as npu
from tests.networks.test_onnx_quantised import by_definition, model_of

F32 = np.float32
# The convolution copies its input, so every code reaches the table.
START = """net (uint8[1, 16, 4, 4] x) => (uint8[1, 16, 4, 4] y) {
    codes = QLinearConv (x, s, z, w, one, nought, s, z)
    a = DequantizeLinear (codes, s, z)
"""
SIGMOID = "b = Sigmoid (a)  c = QuantizeLinear (b, unit, low)  d = DequantizeLinear (c, unit, low) "
FUNCTIONS = {
    "silu": (SIGMOID + "e = Mul (a, d)  y = QuantizeLinear (e, t, z)", 1),
    "hard swish in pieces": (
        """k = DequantizeLinear (z, s, low)  b = Add (a, k)  c = Relu (b)  d = Mul (a, c)
        e = Div (d, six)  y = QuantizeLinear (e, t, z)""",
        1,
    ),
    "operators": (
        """b = com.microsoft.QLinearSigmoid (codes, s, z, unit, low)
        y = com.microsoft.QLinearMul (codes, s, z, b, unit, low, t, z)""",
        1,
    ),
    "a stored input": (
        """b = Softsign (a)  c = QuantizeLinear (b, unit, z)  d = DequantizeLinear (c, unit, z)
        p = MaxPool <kernel_shape = [1, 1]> (codes)  q = DequantizeLinear (p, s, z)
        e = Add (d, q)  y = QuantizeLinear (e, t, z)""",
        3,
    ),
}
CONSTANTS = {
    **{"s": F32(2**-4), "t": F32(2**-3), "unit": F32(2**-8), "one": F32(1), "six": F32(6)},
    **{"z": np.uint8(100), "low": np.uint8(0), "nought": np.int8(0)},
    "w": np.eye(16, dtype=np.int8)[..., None, None],
}
X = np.arange(256, dtype=np.uint8).reshape(1, 16, 4, 4)


@pytest.mark.parametrize("placement", ["array", "fastest"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_bytes_fuses_and_is_exact(name, placement):
    body, steps = FUNCTIONS[name]
    model = model_of(START + body + "}", **CONSTANTS)
    session = npu.onnx.InferenceSession(model, placement=placement)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], by_definition(model, x=X))
    if placement == "array":
        nodes = session.report({"x": X}, timed=False).placements
        assert all(each.on_array for each in nodes)
        assert sum(not each.fused_into for each in nodes) == steps


def test_a_table_that_follows_no_product_runs_as_its_nodes():
    graph = START.replace("QLinearConv (x, s, z, w, one, nought, s, z)", "Identity (x)")
    model = model_of(graph + FUNCTIONS["silu"][0] + "}", **CONSTANTS)
    (result,) = npu.onnx.InferenceSession(model).run(None, {"x": X})
    np.testing.assert_array_equal(result, by_definition(model, x=X))


@pytest.mark.parametrize("last", ["y = Identity (codes)", "y = DequantizeLinear (codes, s, z)"])
def test_a_large_result_is_turned_back_into_planes(last):
    graph = "net (uint8[2, 16, 33, 31] x) => (y) {" + START.splitlines()[1] + f" {last} }}"
    model = model_of(graph, **CONSTANTS)
    x = np.random.default_rng(0).integers(0, 256, (2, 16, 33, 31), np.uint8)
    (result,) = npu.onnx.InferenceSession(model).run(None, {"x": x})
    assert result.flags.c_contiguous
    np.testing.assert_array_equal(result, (x - 100.0) / 16 if "Dequantize" in last else x)
