"""Valid models and inputs in unusual forms, against ONNX Runtime on the whole model."""

import numpy as np
import onnxruntime as ort
import pytest
from ml_dtypes import bfloat16
from onnx import numpy_helper, parser
from typer.testing import CliRunner

from npu_ops.cli.main import make_app
from npu_ops.onnx import Backend, InferenceSession

X = np.float32([[1, -2]])


def parsed(text, opsets='"": 17', **constants):
    model = parser.parse_model(f"<ir_version: 8, opset_import: [{opsets}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    return model


def assert_agrees(model, **inputs):
    expected = ort.InferenceSession(model.SerializeToString()).run(None, inputs)
    for result, right in zip(InferenceSession(model).run(None, inputs), expected, strict=True):
        np.testing.assert_array_equal(result, right, strict=True)


def test_a_node_may_have_the_name_of_another_nodes_result():
    model = parsed("net (float[1, 2] x) => (y) { a = Neg (x)  y = Exp (a) }")
    model.graph.node[1].name = "a"
    assert_agrees(model, x=X)


def test_a_list_takes_the_declared_type_unless_it_would_lose_its_fractions():
    model = parsed("net (float[2] x, int32[1] at) => (y) { y = Gather (x, at) }")
    assert_agrees(model, x=[0.5, 2], at=[1])
    with pytest.raises(TypeError, match="'at' is float64"):
        InferenceSession(model).run(None, {"x": [0.5, 2], "at": [0.5]})


def test_an_optional_input_may_be_left_out():
    assert_agrees(parsed("net (optional(float[2]) x) => (y) { y = OptionalHasElement (x) }"))


def test_a_function_may_import_a_domain_that_the_model_does_not():
    text = """net (float[1, 2] x) => (y) { y = local.F (x) }
        <domain: "local", opset_import: ["com.microsoft": 1]>
        F (p) => (q) { q = com.microsoft.Gelu (p) }"""
    assert_agrees(parsed(text, '"": 17, "local": 1'), x=X)


def test_a_model_that_imports_no_opset_for_a_node_is_not_compatible():
    assert not Backend.is_compatible(parsed("net (float[1] x) => (y) { y = other.F (x) }"))


def test_a_long_list_of_sizes():
    text = "net (float[600] x) => (y) { y = SplitToSequence (x, sizes) }"
    assert_agrees(parsed(text, sizes=np.ones(600, np.int64)), x=np.arange(600, dtype=np.float32))


def test_squeezing_an_empty_list_of_axes_between_products():
    text = """net (float[1, 2] x) => (y) {
        a = MatMul (x, w)  b = Squeeze (a, axes)  y = MatMul (b, w)
    }"""
    assert_agrees(parsed(text, w=np.float32([[1, 2], [3, 4]]), axes=np.int64([])), x=X)


def test_bfloat16_stays_bfloat16_behind_onnx_runtimes_own_operators():
    text = """net (bfloat16[2] x) => (y, z) {
        a = com.microsoft.Gelu (x)  y = Sqrt (a)  z = com.microsoft.FastGelu (y)
    }"""
    session = InferenceSession(parsed(text, '"": 17, "com.microsoft": 1'))
    # Gelu leaves zero and large numbers as they are.
    for result in session.run(None, {"x": np.array([0, 64], bfloat16)}):
        assert (result.dtype, result.tolist()) == (bfloat16, [0, 8])


@pytest.mark.parametrize(("first", "spins"), [("MatMul", False), ("Div", True)])
def test_only_a_session_of_the_whole_model_spins_and_keeps_memory(monkeypatch, first, spins):
    settings = {}
    arena = property(fset=lambda _, value: settings.update(arena=value))
    monkeypatch.setattr(ort.SessionOptions, "enable_cpu_mem_arena", arena)
    monkeypatch.setattr(ort.SessionOptions, "add_session_config_entry", settings.__setitem__)
    InferenceSession(parsed(f"net (float[2, 2] x) => (y) {{ a = {first} (x, x)  y = Cos (a) }}"))
    assert settings.get("session.intra_op.allow_spinning", "1") == str(int(spins))
    assert settings.get("arena", True) == spins


def test_the_command_reads_and_writes_strings(tmp_path):
    model, x, y = (tmp_path / name for name in ("model.onnx", "x.npy", "y.npy"))
    text = "net (string[1] x) => (y) { y = Concat <axis = 0> (x, x) }"
    model.write_bytes(parsed(text).SerializeToString())
    np.save(x, ["été"])
    words = ["run", "onnx", str(model), str(x), "--out", str(y)]
    CliRunner().invoke(make_app(), words, catch_exceptions=False)
    assert np.load(y).tolist() == ["été", "été"]
