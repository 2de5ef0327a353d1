"""Weights in 4 and 8 bits."""

import ml_dtypes
import numpy as np
import pytest
import torch

import npu_ops as npu

BF16 = npu.bfloat16
FLOATS = [BF16, np.float16, np.float32]


def dequantised(weight, bits):
    """The rule in the docs, one group at a time."""
    result, middle = np.zeros(weight.shape), 2 ** (bits - 1)
    for first in range(0, len(weight), 32):
        group = weight[first : first + 32].astype(np.float32)
        greatest = abs(group).max(axis=0)
        extreme = np.where((group == greatest).any(axis=0), greatest, -greatest)
        scale = (extreme / -middle).astype(BF16).astype(np.float32)
        codes = np.rint(group / np.where(scale == 0, 1, scale)).clip(-middle, middle - 1)
        result[first : first + 32] = codes * scale
    return result.astype(weight.dtype)


@pytest.mark.parametrize("device", ["sim:npu1", "sim:npu2"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 600, 300), (70, 45, 7), (3, 256, 1100)])
def test_a_product_is_that_of_the_dequantised_weight(device, dtype, bits, m, k, n):
    rng = np.random.default_rng(m)
    a, b = rng.standard_normal((m, k)).astype(dtype), rng.standard_normal((k, n))
    b = (b * 2.0 ** rng.integers(-9, 9, n)).astype(dtype)
    b[:32, 0] = 0
    weight, wide = npu.pack(b, bits=bits, device=device), dequantised(b, bits).astype(float)
    result = npu.gemm(a, weight, out_dtype=np.float32, device=device)
    bound = 2.0**-20 * (np.abs(a.astype(float)) @ np.abs(wide))
    assert (np.abs(result - a.astype(float) @ wide) <= bound).all()


@pytest.mark.parametrize("dtype", [BF16, np.float32])
@pytest.mark.parametrize(("precision", "error"), [("high", 2e-4), ("fast", 2e-2)])
def test_one_packing_serves_every_precision(dtype, precision, error):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((2, 9, 300), (300, 200)))
    options = {"precision": precision, "out_dtype": np.float32, "post_ops": npu.post.relu()}
    result = npu.gemm(a, npu.pack(b, bits=4), device="sim:npu2", **options)
    expected = (a.astype(float) @ dequantised(b, 4).astype(float)).clip(0)
    assert np.linalg.norm(result - expected) < error * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", [BF16, np.float32])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_long_k_may_be_split(dtype, bits):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((2, 2100), (2100, 140)))
    result = npu.gemm(a, npu.pack(b, bits=bits), out_dtype=np.float32, variant="split-k")
    expected = a.astype(float) @ dequantised(b, bits).astype(float)
    np.testing.assert_allclose(result, expected, atol=2e-4)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [3, 37])
def test_the_greatest_and_the_least_weights_keep_their_values(dtype, bits, rows):
    info, ramp = ml_dtypes.finfo(dtype), np.linspace(1, 0.3, 37)[:, None]
    sizes = np.array([float(info.max), -float(info.max), 4 * float(info.smallest_normal)])
    b = (ramp * sizes).astype(dtype)
    result = npu.gemm(np.eye(37, dtype=dtype)[:rows], npu.pack(b, bits=bits))
    step = np.maximum(abs(sizes) / 2 ** (bits - 1), 2.0**-126)
    assert (abs(result.astype(float) - b[:rows].astype(float)) <= 1.01 * step).all()


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_cross_dram_at_their_packed_size(bits):
    weight = npu.pack(np.ones((1024, 4096), BF16), bits=bits)
    assert weight.nbytes == 1024 * 4096 * (bits + 0.5) / 8
    with npu.profile(timed=False) as counts:
        npu.gemm(np.ones((1, 1024), BF16), weight)
    assert weight.nbytes < counts.dram_bytes < 1.2 * weight.nbytes


@pytest.mark.parametrize(
    ("b", "bits", "message"),
    [
        (np.ones((4, 4), "f"), 3, "must be 8, 4 or None"),
        (np.ones((4, 4), "f"), "4", "must be 8, 4 or None"),
        (np.ones((4, 4), "i1"), 4, "of a float type"),
        (np.ones(4, "f"), 4, "matrix"),
        (np.float32([[1], [np.inf]]), 4, "infinity or a NaN"),
        (np.float32([[1], [np.nan]]), 8, "infinity or a NaN"),
    ],
)
def test_refusals(b, bits, message):
    with pytest.raises((ValueError, TypeError), match=message):
        npu.pack(b, bits=bits)


@pytest.mark.parametrize("bits", [4, 8])
def test_the_pytorch_backend_quantises_linear_layers(bits):
    torch.manual_seed(0)
    torch.compiler.reset()
    layer, x = torch.nn.Linear(100, 40), torch.randn(3, 100)
    with torch.no_grad():
        result = torch.compile(layer, backend="npu_ops", options={"weight_bits": bits})(x)
        weight = torch.from_numpy(dequantised(layer.weight.detach().numpy().T, bits))
        torch.testing.assert_close(result, x @ weight + layer.bias)
