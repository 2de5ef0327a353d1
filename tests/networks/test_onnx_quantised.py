"""Models as the quantisers write them, against ONNX Runtime."""

import logging

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import npu_ops as npu

F32 = np.float32
RESIDUAL = """net (float[2, 3, 18, 18] x) => (float[2, 40] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    b = Relu (a)
    c = Conv <pads = [1, 1, 1, 1]> (b, w2, b1)
    d = Add (b, c)
    e = Relu (d)
    f = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (e)
    g = Conv <strides = [2, 2]> (f, w2)
    h = LeakyRelu <alpha = 0.2> (g)
    i = Flatten (h)
    j = Gemm <transB = 1> (i, w3, b3)
    k = Sigmoid (j)
    y = MatMul (k, w4)
}"""
SHAPES = {"w1": (16, 3, 3, 3), "b1": 16, "w2": (16, 16, 3, 3), "w3": (24, 64), "b3": 24}
X = np.random.default_rng(1).standard_normal((2, 3, 18, 18), F32)


def model_of(graph, **constants):
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + graph)
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def float_model():
    rng, shapes = np.random.default_rng(0), {**SHAPES, "w4": (24, 40)}
    return model_of(RESIDUAL, **{n: rng.standard_normal(s, F32) / 8 for n, s in shapes.items()})


def by_definition(model, **inputs):
    """With no fusions, which saturate on some processors."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


def run(model, **inputs):
    """The result, and the reason for each operator on the CPU."""
    session = npu.onnx.InferenceSession(model)
    report = session.report(inputs, timed=False)
    on_cpu = {each.operator: each.reason for each in report.placements if not each.on_array}
    return session.run(None, inputs)[0], on_cpu


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._inputs = iter([{"x": X}])

    def get_next(self):
        return next(self._inputs, None)


@pytest.fixture(autouse=True)
def quiet_quantiser():
    logging.disable(logging.WARNING)
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [("QUInt8", "QInt8", True), ("QInt8", "QInt8", False), ("QUInt8", "QUInt8", False)],
)
def test_static(form, activations, weights, per_channel, tmp_path):
    quantization.quantize_static(
        *(float_model(), tmp_path / "q.onnx", Calibration(), quantization.QuantFormat[form]),
        per_channel=per_channel,
        reduce_range=weights == "QInt8",
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
    )
    model = onnx.load(tmp_path / "q.onnx")
    (result, on_cpu), expected = run(model, x=X), by_definition(model, x=X)
    assert not [name for name in on_cpu if any(s in name for s in ("Conv", "Gemm", "MatMul"))]
    if form == "QDQ" or activations == "QUInt8":
        assert on_cpu.keys() <= {"QuantizeLinear", "DequantizeLinear"}
    step = np.diff(np.unique(expected)).min()
    assert np.abs(result - expected).max() <= 1.01 * step < np.ptp(expected) / 100


@pytest.mark.parametrize("scale", [1e-3, 0.02, 0.11, 0.9, 40])
def test_a_sigmoid_of_bytes_is_rounded_rightly(scale):
    x, scale = np.arange(256, dtype=np.uint8)[:, None], F32(scale)
    steps = [npu.post.quantise(scale, np.uint8(77)), npu.post.logistic()]
    steps.append(npu.post.quantise(1 / 256, np.uint8(0)))
    result = npu.gemm(npu.Quantised(x, scale, 77), np.ones((1, 1), np.int8), post_ops=steps)
    exact = 128 + 128 * np.tanh((x - 77.0) * float(scale) / 2)
    assert np.abs(result - exact.clip(0, 255)).max() <= 0.5 + 2**-11


@pytest.mark.parametrize(
    "middle", ["", "q = QuantizeLinear (m, s, z) r = DequantizeLinear (q, s, z)"]
)
def test_the_root_of_a_negative_value_is_that_of_onnx_runtime(middle):
    graph = f"""net (uint8[256, 1] x) => (uint8[256, 3] y) {{
        a = DequantizeLinear (x, s, z)  b = DequantizeLinear (w, one)  m = MatMul (a, b)  {middle}
        t = Sqrt ({"r" if middle else "m"})  y = QuantizeLinear (t, s, z) }}"""
    weight, x = np.int8([[1, -1, 0]]), np.arange(256, dtype=np.uint8)[:, None]
    model = model_of(graph, w=weight, s=F32(0.03), z=np.uint8(99), one=F32(1))
    result, on_cpu = run(model, x=x)
    assert not on_cpu
    np.testing.assert_array_equal(result, by_definition(model, x=x))


BRANCHING = """net (float[2, 3, 18, 18] x) => (float[2, 48, 1, 1] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1)
    s = Sigmoid (a)
    b = Mul (a, s)
    c = Conv <pads = [1, 1, 1, 1], group = 16> (b, w2)
    d = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1],
        count_include_pad = 1> (c)
    e = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor",
        exclude_outside = 0, extrapolation_value = 0.0> (d, , twice)
    f = Add (b, c)
    g = Concat <axis = 1> (e, f, c)
    y = GlobalAveragePool (g)
}"""


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_steps_that_fuse_behind_no_product_stay_in_the_run(form, activations, tmp_path):
    rng = np.random.default_rng(0)
    w1, w2 = (rng.standard_normal((16, channels, 3, 3), F32) / 3 for channels in (3, 1))
    quantization.quantize_static(
        *(model_of(BRANCHING, w1=w1, w2=w2, twice=F32([1, 1, 2, 2])), tmp_path / "q.onnx"),
        *(Calibration(), quantization.QuantFormat[form]),
        reduce_range=True,
        activation_type=quantization.QuantType[activations],
    )
    model = onnx.load(tmp_path / "q.onnx")
    with npu.profile(timed=False) as counts:
        result, on_cpu = run(model, x=X)
    assert on_cpu.keys() <= {"QuantizeLinear", "DequantizeLinear"}
    assert counts.dispatches == 2, "one for the report, and one for the run"
    expected = by_definition(model, x=X)
    step = np.diff(np.unique(expected)).min()
    assert np.abs(result - expected).max() <= 1.01 * step < np.ptp(expected) / 10


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_dynamic(weights, tmp_path):
    kind = quantization.QuantType[weights]
    quantization.quantize_dynamic(
        float_model(), tmp_path / "q.onnx", reduce_range=True, weight_type=kind
    )
    model = onnx.load(tmp_path / "q.onnx")
    session = npu.onnx.InferenceSession(model)
    for x in (X, X + 1, -X):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], by_definition(model, x=x), 1e-6)
    assert session.report({"x": X}, timed=False).array_share == 1


def test_powers_of_two_round_as_onnx_does():
    """As in AMD Quark's XINT8: a bias has 8 bits and its own scale, and Relu is not quantised."""
    graph = """net (uint8[1, 8, 12, 12] x) => (uint8[1, 8, 12, 12] y) {
        a = DequantizeLinear (x, s4, middle)
        w = DequantizeLinear (weight, s3, zero)
        b = DequantizeLinear (bias, s4, zero)
        c = Conv (a, w, b)
        d = Relu (c)
        e = QuantizeLinear (d, s3, middle)
        f = DequantizeLinear (e, s3, middle)
        g = Add (f, a)
        h = Clip (g, low, high)
        y = QuantizeLinear (h, s3, middle)
    }"""
    rng = np.random.default_rng(0)
    model = model_of(
        graph,
        **{"s3": F32(2**-3), "s4": F32(2**-4), "middle": np.uint8(128), "zero": np.int8(0)},
        **{"low": F32(-3), "high": F32(12), "bias": rng.integers(-99, 99, 8, np.int8)},
        weight=rng.integers(-5, 6, (8, 8, 1, 1), np.int8),
    )
    x = rng.integers(0, 256, (1, 8, 12, 12), np.uint8)
    result, on_cpu = run(model, x=x)
    np.testing.assert_array_equal(result, by_definition(model, x=x))
    assert not on_cpu


@pytest.mark.parametrize(
    ("weight", "last", "operator", "reason"),
    [
        ("<axis = 0> (w, scales)", "Relu (e)", "MatMul", "not by output channel"),
        ("<axis = 0, block_size = 2> (w, blocks)", "Relu (e)", "MatMul", "in blocks"),
        ("(wide, scale)", "Relu (e)", "MatMul", "int16"),
        ("(w, scale)", "Relu (other)", "Relu", None),
        ("(w, scale)", "MatMul (e, blocks_t)", "MatMul", "two context switches"),
    ],
)
def test_what_cannot_be_matched_stays_on_the_cpu(weight, last, operator, reason):
    """A step that reads a result with another scale cannot fuse, and runs by itself."""
    graph = f"""net (uint8[3, 4] x) => (float[3, N] y) {{
        a = DequantizeLinear (x, scale)
        b = DequantizeLinear {weight}
        c = MatMul (a, b)
        d = QuantizeLinear (c, scale)
        e = DequantizeLinear (d, scale)
        other = DequantizeLinear (d, third)
        y = {last}
    }}"""
    w, blocks = np.arange(16, dtype=np.int8).reshape(4, 4) % 5, F32([[1, 2, 3, 4], [4, 3, 2, 1]])
    scales = {"scale": F32(0.5), "third": F32(0.3), "scales": blocks[0], "blocks": blocks}
    model = model_of(graph, w=w, wide=w.astype(np.int16), blocks_t=blocks.T, **scales)
    x = np.arange(12, dtype=np.uint8).reshape(3, 4)
    result, on_cpu = run(model, x=x)
    np.testing.assert_allclose(result, by_definition(model, x=x), 1e-6)
    assert reason in on_cpu[operator] if reason else operator not in on_cpu


def test_scales_that_are_inputs_are_read_in_each_run():
    graph = """net (uint8[2, 4] x, float scale, uint8 zero) => (uint8[2, 4] y) {
        y = QLinearMatMul (x, scale, zero, w, one, none, one, zero)
    }"""
    model = model_of(graph, w=np.eye(4, dtype=np.int8), one=F32(1), none=np.int8(0))
    session, x = npu.onnx.InferenceSession(model), np.arange(8, dtype=np.uint8).reshape(2, 4) + 9
    for scale, zero in (2, 3), (3, 3), (3, 5):
        inputs = {"x": x, "scale": np.asarray(scale, F32), "zero": np.asarray(zero, np.uint8)}
        np.testing.assert_array_equal(session.run(None, inputs)[0], (x - zero) * scale + zero)


def matmul_n_bits(bits, block_size, has_zero_points):
    rng, depth, columns = np.random.default_rng(0), 270, 75
    blocks, zeros = -(-depth // block_size), "zeros" if has_zero_points else '""'
    graph = f"""net (float[2, 3, {depth}] x) => (float[2, 3, {columns}] y) {{
        a = com.microsoft.MatMulNBits <K = {depth}, N = {columns}, bits = {bits},
            block_size = {block_size}> (x, b, scales, {zeros}, "", bias)
        y = Relu (a)
    }}"""
    model = model_of(
        graph,
        b=rng.integers(0, 256, (columns, blocks, block_size * bits // 8), np.uint8),
        zeros=rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
        scales=rng.standard_normal((columns, blocks), F32) / 2**bits,
        bias=rng.standard_normal(columns, F32),
    )
    x = rng.standard_normal((2, 3, depth), F32)
    result, on_cpu = run(model, x=x)
    np.testing.assert_allclose(result, by_definition(model, x=x), atol=2e-5)
    return on_cpu


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block_size", [32, 128])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits(bits, block_size, has_zero_points):
    assert not matmul_n_bits(bits, block_size, has_zero_points)


def one_block(dtype, scale):
    """Five of a block's 32 codes are used. Each stands for -scale, and any 0 for 15 times that."""
    name = {F32: "float", np.float16: "float16"}[dtype]
    graph = f"""net ({name}[1, 5] x) => ({name}[1, 2] y) {{
        y = com.microsoft.MatMulNBits <K = 5, N = 2, block_size = 32> (x, b, scales, zeros)
    }}"""
    b, zeros = np.full((2, 1, 16), 0xEE, np.uint8), np.full((2, 1), 15, np.uint8)
    model = model_of(graph, b=b, zeros=zeros, scales=np.full((2, 1), scale, dtype))
    return run(model, x=np.full((1, 5), 0.125, dtype))


@pytest.mark.parametrize(("dtype", "scale"), [(F32, 2.0**126), (np.float16, 2.0**15)])
def test_the_padding_of_a_block_cannot_overflow(dtype, scale):
    result, on_cpu = one_block(dtype, scale)
    assert not on_cpu and result.tolist() == [[-0.625 * scale] * 2]


def test_matmul_n_bits_with_a_nan_scale_stays_on_the_cpu():
    result, on_cpu = one_block(F32, np.nan)
    assert np.isnan(result).all() and "scales" in on_cpu["com.microsoft.MatMulNBits"]


def test_matmul_n_bits_in_small_blocks_stays_on_the_cpu():
    assert "multiple of 32" in matmul_n_bits(4, 16, False)["com.microsoft.MatMulNBits"]


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ((6, 6), "y = Gemm <alpha = 0.5, beta = 2.0, transA = 1, transB = 1> (a, b, c)"),
        ((6, 6), "y = Gemm <beta = 0.3> (a, b, c)"),
        ((2, 6, 6), "y = MatMul (a, a)"),
        ((2, 6, 9), "k = DequantizeLinear (taps, scale) p = Conv (a, k, c) y = Add (p, a)"),
        ((6, 6), "y = com.microsoft.QGemm <alpha = 0.7> (x, scale, zero, w, scale, other, bias)"),
    ],
)
def test_rarer_forms(shape, nodes):
    graph = f"""net (uint8{list(shape)} x) => (y) {{
        a = DequantizeLinear (x, scale, zero)
        b = DequantizeLinear (w, scale, other)
        c = DequantizeLinear (bias, square)
        {nodes}
    }}"""
    rng = np.random.default_rng(0)
    w, x = rng.integers(-60, 60, (6, 6), np.int8), rng.integers(0, 256, shape, np.uint8)
    model = model_of(
        graph,
        **{"scale": F32(0.1), "square": F32(0.1) ** 2, "zero": np.uint8(99), "other": np.int8(5)},
        **{"w": w, "taps": w[..., None], "bias": rng.integers(-999, 999, 6, np.int32)},
    )
    result, on_cpu = run(model, x=x)
    np.testing.assert_allclose(result, by_definition(model, x=x), atol=1e-4)
    assert not on_cpu


@pytest.mark.parametrize("domain", ["", "com.microsoft."])
def test_quark_changes_the_scale_across_a_reshape(domain):
    """Its A8W8 form has ONNX Runtime's own operators, whose last result the CPU dequantises."""
    graph = f"""net (float[2, 8, 2, 2] x) => (float[2, 8] y) {{
        a = {domain}QuantizeLinear (x, s, z)  b = {domain}DequantizeLinear (a, s, z)
        u = {domain}DequantizeLinear (w, s, z)  c = Conv (b, u)
        d = {domain}QuantizeLinear (c, s, z)  e = {domain}DequantizeLinear (d, s, z)
        f = Flatten (e)
        g = {domain}QuantizeLinear (f, t, z)  h = {domain}DequantizeLinear (g, t, z)
        v = {domain}DequantizeLinear (m, s, z)  i = Gemm (h, v)
        j = {domain}QuantizeLinear (i, s, z)  y = {domain}DequantizeLinear (j, s, z)
    }}"""
    random = np.random.default_rng(0)
    w, m = (random.integers(-9, 9, shape, np.int8) for shape in ((8, 8, 2, 2), (8, 8)))
    model = model_of(graph, s=F32(1 / 16), t=F32(1 / 64), z=np.int8(0), w=w, m=m)
    x, session = random.standard_normal((2, 8, 2, 2), F32), npu.onnx.InferenceSession(model)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], by_definition(model, x=x))
    assert session.report({"x": x}, timed=False).dispatches == 1


def test_squeeze_and_excite_and_padding_stay_on_the_array(tmp_path):
    graph = """net (float[2, 3, 18, 18] x) => (float[2, 16, 9, 9] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        b = AveragePool <kernel_shape = [99, 99], strides = [99, 99], ceil_mode = 1> (a)
        c = Conv (b, w2)  d = Sigmoid (c)  e = Mul (d, a)
        f = Pad (e, pads, nought)
        y = Conv <strides = [2, 2], group = 16> (f, w3)
    }"""
    random, shapes = np.random.default_rng(0), [(16, 3, 3, 3), (16, 16, 1, 1), (16, 1, 3, 3)]
    weights = {f"w{n}": random.standard_normal(shape, F32) for n, shape in enumerate(shapes, 1)}
    model = model_of(graph, nought=F32(0), pads=np.int64([0, 0, 0, 0, 0, 0, 1, 1]), **weights)
    quantization.quantize_static(model, tmp_path / "q.onnx", Calibration())
    model = onnx.load(tmp_path / "q.onnx")
    (result, on_cpu), expected = run(model, x=X), by_definition(model, x=X)
    assert on_cpu.keys() == {"QuantizeLinear", "DequantizeLinear"}
    assert np.abs(result - expected).max() <= 1.01 * np.diff(np.unique(expected)).min()
