import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional

import npu_ops as npu


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_a_tensor_gives_a_tensor_of_its_type(dtype):
    x = (torch.rand(2, 3, 8, 10) * 100).to(dtype)
    torch.testing.assert_close(npu.max_pool2d(x, 2), functional.max_pool2d(x, 2), rtol=0, atol=0)


def test_both_results_of_a_pool_are_tensors():
    x = torch.randn(1, 2, 6, 6)
    expected = functional.max_pool2d(x, 2, return_indices=True)
    torch.testing.assert_close(npu.max_pool2d(x=x, kernel_size=2, return_indices=True), expected)


def test_scatter_and_dropout_take_tensors():
    totals = npu.scatter_nd(torch.zeros(3), torch.tensor([[0], [2], [0]]), torch.ones(3), "add")
    assert torch.equal(totals, torch.tensor([2.0, 0, 1]))
    holed = npu.grid_dropout(torch.ones(1, 4, 4, 3), boxes=[torch.tensor([[0, 0, 2, 4]])])
    assert torch.equal(holed[0, :, :, 0], torch.tensor([0.0, 0, 1, 1]).expand(4, 4))


def test_tensors_inside_post_ops_and_torch_dtypes():
    a, b, residual = (torch.randn(4, 4).bfloat16() for _ in range(3))
    steps = (step for step in (npu.post.add(residual), npu.post.relu()))
    result = npu.gemm(a, npu.pack(b), post_ops=steps, out_dtype=torch.float32)
    torch.testing.assert_close(result, (a.float() @ b.float() + residual).relu())


def test_conv2d_takes_a_modules_parameters_without_gradients():
    layer, x = torch.nn.Conv2d(3, 4, 3), torch.randn(1, 3, 6, 6)
    with torch.no_grad():
        torch.testing.assert_close(npu.conv2d(x, layer.weight, layer.bias), layer(x))


def test_a_tensor_is_copied_once_and_a_result_never():
    x = torch.randn(2, 4, 16, 16).bfloat16()
    with npu.profile(timed=False) as counts:
        npu.max_pool2d(npu.max_pool2d(x, 2), 2)
    assert (counts.copied_bytes, counts.host_bytes) == (x.nbytes, 0)


def test_asarray_and_empty_give_tensors_in_device_buffers():
    x, out = npu.asarray(torch.randn(1, 2, 8, 8)), npu.empty((1, 2, 4, 4), torch.float32)
    with npu.profile(timed=False) as counts:
        assert npu.max_pool2d(x, 2, out=out) is out
    assert counts.copied_bytes == 0
    assert npu.asarray(x) is x
    assert torch.equal(out, functional.max_pool2d(x, 2))


def test_out_may_be_an_array_or_the_table_itself():
    out = np.zeros((1, 1, 1), np.float32)
    assert npu.max_pool2d(torch.ones(1, 2, 2), 2, out=out) is out
    table = torch.zeros(2, 3).t()
    assert npu.scatter_nd(table, [[1]], torch.ones(1, 2), out=table) is table
    assert table.tolist() == [[0, 0], [1, 1], [0, 0]]


def test_autograd_notices_a_write_to_out():
    weight, saved = torch.ones(1, 1, 1, requires_grad=True), torch.ones(1, 1, 1)
    loss = (weight * saved).sum()
    npu.max_pool2d(torch.zeros(1, 2, 2), 2, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_that_needs_gradients_is_refused_by_name():
    plain, needy = torch.ones(2, 2), torch.ones(2, 2, requires_grad=True)
    with pytest.raises(ValueError, match="gemm: b needs gradients"):
        npu.gemm(plain, needy)
    with pytest.raises(ValueError, match="gemm: out needs gradients"):
        npu.gemm(plain, plain, out=needy)
    with pytest.raises(ValueError, match="gemm: the operand of add needs gradients"):
        npu.gemm(plain.numpy(), plain.numpy(), post_ops=npu.post.add(needy))
    with forward_ad.dual_level(), pytest.raises(ValueError, match="gemm: a needs gradients"):
        npu.gemm(forward_ad.make_dual(plain, plain), plain)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(1, 2, 2, device="meta"), "is on meta"),
        (torch.ones(1, 2, 2).to_sparse(), "is not a plain tensor"),
        (torch.ones(1, 2, 2).double(), r"convert it with x\.to\(torch\.float32\)"),
    ],
    ids=["meta", "sparse", "float64"],
)
def test_other_tensors_are_refused(x, message):
    with pytest.raises(TypeError, match=f"max_pool2d: x.* {message}"):
        npu.max_pool2d(x, 2)


def test_a_lazily_negated_tensor_keeps_its_sign():
    x = torch.complex(torch.zeros(1, 2, 2), torch.ones(1, 2, 2)).conj().imag
    assert npu.max_pool2d(x, 2).item() == -1


def test_an_operator_called_inside_a_compiled_function_still_runs_on_the_array():
    x = torch.randn(1, 2, 4, 4)
    with npu.profile(timed=False) as counts:
        result = torch.compile(lambda x: npu.max_pool2d(x + 1, 2) * 2, backend="eager")(x)
    assert counts.dispatches == 1
    assert torch.equal(result, functional.max_pool2d(x + 1, 2) * 2)


def test_arrays_give_arrays_and_operators_pickle():
    assert type(npu.max_pool2d(np.ones((1, 2, 2), np.float32), 2)) is np.ndarray
    assert pickle.loads(pickle.dumps(npu.max_pool2d)) is npu.max_pool2d


def test_a_numpy_call_and_the_command_line_import_no_framework():
    script = (
        "import sys, npu_ops, npu_ops.cli.main as cli; cli.make_app();"
        "npu_ops.max_pool2d([[[1.0]]], 1); assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
