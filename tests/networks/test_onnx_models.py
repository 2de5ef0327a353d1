"""Whole ONNX models, against PyTorch and known values."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper, parser
from torch.nn import functional as fn
from typer.testing import CliRunner

import npu_ops as npu
from npu_ops.cli.main import make_app
from npu_ops.onnx import Backend
from npu_ops.torch.models import as_onnx, resnet18
from tests.networks.compiled import on_array, reason, with_statistics


def model_of(graph, opset=22, **initializers):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {graph}')
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(value.numpy(), name))
    return model


def agrees(model, inputs, *expected):
    prepared, arrays = Backend.prepare(model), [each.numpy() for each in inputs]
    for result, wanted in zip(prepared.run(arrays), expected, strict=True):
        np.testing.assert_allclose(result, wanted.numpy(), 1e-4, 1e-4, strict=True)
        assert result.flags.c_contiguous
    return prepared.report(arrays, timed=False)


def statistics(channels):
    return {name: torch.rand(channels) + 0.5 for name in ("scale", "shift", "mean", "variance")}


def normalised(x, scale, shift, mean, variance):
    return fn.batch_norm(x, mean, variance, scale, shift)


@pytest.mark.parametrize("opset", [9, 22])
def test_a_residual_network_fuses(opset):
    graph = """net (float[N, 3, 8, 8] x) => (float[N, 5] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w)
        b = BatchNormalization (a, scale, shift, mean, variance)
        c = Add (x, b)
        d = Relu (c)
        e = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
        f = BatchNormalization (e, scale, shift, mean, variance)
        g = GlobalAveragePool (f)
        h = Flatten (g)
        i = Transpose (matrix)
        j = MatMul (h, i)
        k = Add (j, bias)
        y = LeakyRelu <alpha = 0.5> (k)
    }"""
    x, w, matrix, bias = map(torch.randn, [(2, 3, 8, 8), (3, 3, 3, 3), (5, 3), (5,)])
    norm = statistics(3)
    pooled = fn.max_pool2d((x + normalised(fn.conv2d(x, w, padding=1), **norm)).relu(), 2)
    expected = fn.leaky_relu(fn.linear(normalised(pooled, **norm).mean((2, 3)), matrix, bias), 0.5)
    report = agrees(model_of(graph, opset, w=w, matrix=matrix, bias=bias, **norm), [x], expected)
    assert [each.node for each in report.placements if not each.on_array] == ["i"]


@torch.no_grad()
def test_resnet_takes_few_dispatches():
    model, x = with_statistics(resnet18(width=4, classes=10)), torch.randn(2, 3, 48, 40)
    report = agrees(onnx.load_model_from_string(as_onnx(model, x)), [x], model(x))
    assert report.array_share == 1
    assert report.dispatches <= 5


def test_a_1d_convolution_a_scaled_gemm_and_their_post_ops():
    graph = """net (float[2, 4, 9] x, float[3, 4] a) => (float[2, 3, 5] y, float[3, 3] z) {
        b = Conv <auto_pad = "SAME_LOWER", strides = [2]> (x, w)
        c = PRelu (b, slope)
        y = Clip (c, "", top)
        d = Gemm <transB = 1, alpha = 2.0, beta = 0.5> (a, a, scale)
        z = BatchNormalization (d, scale, shift, mean, variance)
    }"""
    x, a, w, slope = map(torch.randn, [(2, 4, 9), (3, 4), (3, 4, 2), (3, 1)])
    norm = statistics(3)
    y = fn.prelu(fn.conv1d(fn.pad(x, (1, 0)), w, stride=2), slope[:, 0]).clamp(max=1)
    z = normalised(2 * a @ a.T + 0.5 * norm["scale"], **norm)
    model = model_of(graph, w=w, slope=slope, top=torch.tensor(1.0), **norm)
    assert len(on_array(agrees(model, [x, a], y, z))) == 5


def test_beta_does_not_scale_an_addition_behind_a_gemm():
    graph = """net (float[3, 3] x) => (float[3, 3] y) {
        a = Gemm <beta = 0.5> (x, x)
        y = Add (a, x)
    }"""
    x = torch.randn(3, 3)
    assert on_array(agrees(model_of(graph), [x], x @ x + x)) == ["Gemm", "Add"]


def test_indices_count_through_the_whole_tensor_in_either_order():
    graph = """net (float[2, 3, 4, 6] x) => (int64[2, 3, 2, 3] rows, int64[2, 3, 2, 3] columns) {
        a, rows = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        b, columns = MaxPool <kernel_shape = [2, 2], strides = [2, 2], storage_order = 1> (x)
    }"""
    x = torch.randn(2, 3, 4, 6)
    rows, columns = Backend.run_model(model_of(graph), x.numpy())
    for flat, indices in ((x.flatten(), rows), (x.mT.flatten(), columns)):
        assert torch.equal(flat[indices], fn.max_pool2d(x, 2))


def test_a_function_is_inlined_and_a_branch_reads_what_is_around_it():
    graph = """net (float[1, 1, 2, 2] x, bool go) => (float[1, 1, 1, 1] y, float[1, 1, 1, 1] z) {
        a = Neg (x)
        y = If (go) <
            then_branch = yes () => (float[] b) { b = MaxPool <kernel_shape = [2, 2]> (a) },
            else_branch = no () => (float[] c) { c = GlobalAveragePool (x) }
        >
        z = own.Pool (x)
    }
    <domain: "own", opset_import: ["": 22]>
    Pool (i) => (o) { o = MaxPool <kernel_shape = [2, 2]> (i) }"""
    x = torch.tensor([[[[9.0, 2], [1, -5]]]])
    y, z = (torch.full((1, 1, 1, 1), value) for value in (5.0, 9.0))
    assert on_array(agrees(model_of(graph), [x, torch.tensor(True)], y, z)) == ["MaxPool"]


def test_a_functions_attribute_keeps_its_default():
    graph = """net (float[1] x) => (float[1] y) { y = own.Leak (x) }
    <domain: "own", opset_import: ["": 22]>
    Leak <slope: float = 0.5> (i) => (o) { o = LeakyRelu <alpha: float = @slope> (i) }"""
    agrees(model_of(graph), [torch.tensor([-4.0])], torch.tensor([-2.0]))


def test_another_norm_is_right_in_ceil_mode():
    graph = """net (float[1, 1, 5] x) => (float[1, 1, 3] y) {
        y = LpPool <kernel_shape = [2], strides = [2], ceil_mode = 1, p = 1> (x)
    }"""
    agrees(model_of(graph), [torch.tensor([[[1.0, -2, 3, 4, 5]]])], torch.tensor([[[3.0, 7, 5]]]))


def test_what_the_array_lacks_runs_in_onnx_runtime():
    graph = """net (float[1, 1, 3, 3, 1] x, int64[2, 2] n)
        => (float[1, 2, 2, 2, 1] y, int64[2, 2] z) {
        y = Conv (x, w)
        z = MatMul (n, n)
    }"""
    x, w = torch.randn(1, 1, 3, 3, 1), torch.randn(2, 1, 2, 2, 1)
    n = torch.tensor([[1, 2], [3, 2**20]])
    report = agrees(model_of(graph, w=w), [x, n], fn.conv3d(x, w), n @ n)
    assert "3-D" in reason(report, "Conv")
    assert "int64" in reason(report, "MatMul")
    assert (report.array_share, report.cpu_multiply_adds) == (0, 8 * 4 + 4 * 2)


@pytest.fixture
def linear():
    graph = """net (float[N, 4] x, float[4, 4] w) => (float[N, 4] y, float[4, 4] v) {
        v = Transpose (w)
        y = MatMul (x, v)
    }"""
    return model_of(graph, w=2 * torch.eye(4))


def test_weights_are_prepared_once_and_an_input_may_replace_them(linear):
    prepared, x = Backend.prepare(linear, "sim:npu2"), np.ones((1, 4), np.float32)
    prepared.run(x)["v"].fill(0)
    assert (prepared.run({"x": x, "w": np.ones((4, 4), np.float32)}).y == 4).all()
    with npu.profile(timed=False) as counts:
        y, v = prepared.run([x])
    assert (y == 2).all()
    assert v.trace() == 8
    assert counts.copied_bytes + counts.host_bytes == x.nbytes


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "0 inputs were given"),
        ({}, "'x' is missing"),
        ({"z": 1}, "has no input 'z'"),
        (np.ones((1, 4)), "'x' is float64"),
        (np.ones((1, 5), np.float32), r"has shape \(1, 5\)"),
    ],
)
def test_bad_inputs_are_refused(linear, inputs, message):
    with pytest.raises((TypeError, ValueError), match=f"onnx: .*{message}"):
        Backend.prepare(linear).run(inputs)


def test_devices_options_and_unknown_operators(linear):
    assert [*map(Backend.supports_device, ["CPU", "sim:npu1", "CUDA"])] == [True, True, False]
    assert Backend.is_compatible(linear)
    assert not Backend.is_compatible(model_of("net (float x) => (float y) { y = own.What (x) }"))
    with pytest.raises(TypeError, match="no option 'precison'"):
        Backend.prepare(linear, precison="fast")


def test_the_command(linear, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(make_app(), ["run", "onnx", *map(str, arguments)])

    model, x, out = (tmp_path / name for name in ("linear model.onnx", "x.npy", "out.npy"))
    onnx.save(linear, model)
    np.save(x, np.ones((3, 4), np.float32))
    assert "100% of the multiply-adds, and 1 of 2 nodes" in run(model, x, "--out", out).output
    np.testing.assert_array_equal(np.load(out), np.full((3, 4), 2))
    assert np.load(tmp_path / "out.1.npy").shape == (4, 4)
    assert "y: float32 (1, 4)" in run(model).output
    assert "MatMul     array" in run(model, "--table").output
    assert "cannot read the model in" in str(run(x).exception)
