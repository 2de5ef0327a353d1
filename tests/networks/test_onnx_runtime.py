"""What stays on the CPU: whatever ONNX Runtime runs, in as few sessions as can be."""

import gc

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from onnx import helper, numpy_helper, parser

import npu_ops as npu
from tests.networks.compiled import on_array

F32 = np.float32


def model_of(graph, opset=22, **initializers):
    opsets = f'"": {opset}, "com.microsoft": 1, "own": 1'
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {graph}")
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def run(model, **feeds):
    return npu.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)


def assert_equal(result, expected, dtype=F32):
    np.testing.assert_array_equal(result, np.asarray(expected, dtype), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_reduction_does_not_stall(dtype):
    name = np.dtype(dtype).name
    graph = f"""net ({name}[1, 3, 224, 224] x) => ({name}[1, 1, 1, 1] y) {{
        a = Conv (x, w)
        y = ReduceMean (a, axes)
    }}"""
    model = model_of(graph, 22, w=np.full((1, 3, 1, 1), 0.5, dtype), axes=[2, 3])
    (y,) = run(model, x=np.full((1, 3, 224, 224), 0.5, dtype))
    assert_equal(y, [[[[0.75]]]], dtype)


def test_bfloat16_is_widened_inside_branches_and_rounded_after_each_node():
    graph = """net (bfloat16[1] x, bool go) => (bfloat16[1] y, bool[1] same) {
        a = Add (x, one)
        y = If (go) <
            then_branch = yes () => (bfloat16[1] b) { b = Sub (a, x) },
            else_branch = no () => (bfloat16[1] c) { c = Identity (x) }
        >
        same = Equal (a, x)
    }"""
    one, x = (np.full(1, value, ml_dtypes.bfloat16) for value in (1, 512))
    y, same = run(model_of(graph, one=one), x=x, go=np.array(True))
    assert_equal(y, [0], ml_dtypes.bfloat16)
    assert same.tolist() == [True]


@pytest.mark.parametrize("condition", ['""', "go"])
def test_a_loop_makes_all_its_trips(condition):
    graph = f"""net (float[1, 2] x) => (float[1, 2] y, float[3, 1, 2] each) {{
        y, each = Loop (trips, {condition}, x) <
            body = body (int64 i, bool c, float[1, 2] a) => (bool d, float[] b, float[] s) {{
                d = Identity (c)
                b = Add (a, a)
                s = Identity (b)
            }}
        >
    }}"""
    y, each = run(model_of(graph, trips=3, go=True), x=F32([[1, 2]]))
    assert_equal(y, [[8, 16]])
    assert_equal(each, [[[2, 4]], [[4, 8]], [[8, 16]]])


def test_a_quantised_convolution_at_opset_17():
    graph = """net (float[1, 1, 3] x) => (float[1, 1, 2] y) {
        a = QuantizeLinear (x, scale)
        b = DequantizeLinear (a, scale)
        w = DequantizeLinear (integers, scale)
        c = Conv (b, w)
        d = QuantizeLinear (c, scale)
        y = DequantizeLinear (d, scale)
    }"""
    model = model_of(graph, 17, scale=F32(0.5), integers=np.int8([[[2, 4]]]))
    assert_equal(*run(model, x=F32([[[1, 2, 3]]])), [[[5, 8]]])


@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_older_opsets(operator, opset):
    graph = f'net (float[1, 2] x) => (float[1, 4] y) {{ y = {operator} <mode = "linear"> (x, by) }}'
    assert_equal(*run(model_of(graph, opset, by=F32([1, 2])), x=F32([[2, 6]])), [[2, 4, 6, 6]])


BRANCHES = """net (float[N, 4] x) => (float[N, 4] y, float[N, 4] z) {
    a = MatMul (x, w)
    b = com.microsoft.FastGelu (a)
    list = SequenceConstruct (b, x)
    c = MatMul (x, w)
    d = Sin (c)
    whole = Cast <to = 7> (d)
    e = MatMul (whole, counts)
    f = Cast <to = 1> (e)
    y = MatMul (f, w)
    g = SequenceAt (list, first)
    h = Cos (y)
    z = Mul (g, h)
}"""


def test_a_model_has_few_sessions_and_makes_each_once(monkeypatch):
    w, x = np.random.default_rng(0).standard_normal((2, 4, 4), F32)
    model = model_of(BRANCHES, w=w, counts=np.ones((4, 4), np.int64), first=0)
    expected = ort.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    session = npu.onnx.InferenceSession(model)
    assert on_array(session.report({"x": x}, timed=False)) == ["MatMul"] * 3
    session.run(None, {"x": x})

    runs, real_run = [], ort.InferenceSession.run
    monkeypatch.setattr(ort.InferenceSession, "run", lambda *a: runs.append(a) or real_run(*a))
    monkeypatch.setattr(ort.InferenceSession, "__init__", None)
    for result, wanted in zip(session.run(None, {"x": x[:3]}), expected, strict=True):
        np.testing.assert_allclose(result, wanted[:3], 1e-5, 1e-5, strict=True)
    assert len(runs) == 2


def test_bad_input_does_not_move_a_node_to_the_cpu():
    graph = "net (float[M, K] a, float[L, N] b) => (float[M, N] y) { y = MatMul (a, b) }"
    session, x = npu.onnx.InferenceSession(model_of(graph)), np.ones((2, 3), F32)
    with pytest.raises(ValueError, match=r"MatMul 'y' cannot run.*mismatch"):
        session.run(None, {"a": x, "b": x})
    assert on_array(session.report({"a": x, "b": x.T}, timed=False)) == ["MatMul"]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float8_e4m3fn, np.int8])
def test_large_constants_of_narrow_types(dtype):
    graph = "net (float scale) => (y) { y = DequantizeLinear (table, scale) }"
    table = np.arange(9999) % 7 - 3
    session = npu.onnx.InferenceSession(model_of(graph, table=table.astype(dtype)))
    gc.collect()
    assert_equal(*session.run(None, {"scale": F32(2)}), 2 * table)


def test_a_sequence_of_constants_feeds_both_sides():
    graph = """net (float[1, 1] x, int64 at) => (float[1, 1] y, float[1, 1] z) {
        list = SequenceConstruct (w, w)
        a = SequenceAt (list, first)
        y = MatMul (x, a)
        z = SequenceAt (list, at)
    }"""
    assert_equal(run(model_of(graph, w=F32([[3]]), first=0), x=F32([[2]]), at=1), [[[6]], [[3]]])


def test_3d_pooling():
    graph = "net (float[1, 2, 4, 4, 4] x) => (y) { y = MaxPool <kernel_shape = [2, 2, 2]> (x) }"
    x = torch.randn(1, 2, 4, 4, 4)
    assert_equal(*run(model_of(graph), x=x.numpy()), torch.max_pool3d(x, 2, 1))


def test_nodes_out_of_order_and_sparse_initializers():
    model = model_of("net (float[1, 2] x) => (float[1, 2] y) { y = Neg (a) a = MatMul (x, w) }")
    values, indices = numpy_helper.from_array(F32([3]), "w"), numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert_equal(*run(model, x=F32([[2, 5]])), [[0, -6]])


def test_a_file_with_external_data_behind_onnx_runtimes_interface(tmp_path):
    graph = """net (int64[batch] rows) => (float[batch, 64] y, float[batch, 64] a) {
        a = Gather (table, rows)
        y = MatMul (a, table)
    }"""
    table, path = np.arange(64 * 64, dtype=F32).reshape(64, 64) % 7, tmp_path / "a model.onnx"
    onnx.save(model_of(graph, table=table), path, save_as_external_data=True, location="weights")
    ours, theirs = npu.onnx.InferenceSession(path, device="sim:npu2"), ort.InferenceSession(path)
    for method in ("get_inputs", "get_outputs"):
        described = [
            [(v.name, v.type, v.shape) for v in getattr(s, method)()] for s in (ours, theirs)
        ]
        assert described[0] == described[1]
    a, y = ours.run(["a", "y"], {"rows": np.array([3, 1])})
    assert_equal(a, table[[3, 1]])
    assert_equal(y, table[[3, 1]] @ table)
    with pytest.raises(ValueError, match="no output 'z'"):
        ours.run(["z"], {"rows": np.array([3])})
    with pytest.raises(ValueError, match="'table' is in another file"):
        npu.onnx.InferenceSession(path.read_bytes())
    (tmp_path / "weights").unlink()
    with pytest.raises(ValueError, match=r"cannot read the model.*weights"):
        npu.onnx.InferenceSession(path)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("y = own.What (x)", "own.What 'y' cannot run"),
        ("y = Add (x, z)", "nothing makes 'z'"),
        ("y = Add (x, z) z = Neg (y)", "form a cycle"),
    ],
)
def test_what_neither_can_run_is_refused_before_any_run(body, why):
    with pytest.raises(ValueError, match=why):
        npu.onnx.InferenceSession(model_of(f"net (float x) => (float y) {{ {body} }}"))
