"""Packed weights: what they serve, and what they refuse."""

import numpy as np
import pytest

import npu_ops as npu
from tests.gemm.oracle import BF16, assert_product, assert_within, convolved, sample

PRECISIONS = ("highest", "high", "fast")


@pytest.mark.parametrize("shape", [(70,), (70, 1), (70, 37), (70, 300), (3, 70, 20), (70, 0)])
@pytest.mark.parametrize("dtype", [BF16, np.dtype(np.float32), np.dtype(np.int8)], ids=str)
def test_a_packed_weight_has_the_shape_and_gives_the_product_of_its_array(device, dtype, shape):
    random = np.random.default_rng(0)
    a, b = sample(random, (21, 70), dtype), sample(random, shape, dtype)
    packed = npu.pack(changing := b.copy(), device=device)
    changing[...] = 0
    assert (packed.shape, packed.dtype) == (shape, dtype)
    assert_product(npu.gemm(a, packed, device=device), a, b)


@pytest.mark.parametrize("variant", ["direct", "blocked", "split-k"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_one_packed_at_highest_serves_every_precision(device, precision, variant):
    random = np.random.default_rng(1)
    a, b = (random.integers(-3, 4, shape).astype(BF16) for shape in ((33, 1100), (1100, 261)))
    for packed_at in ("highest", precision):
        packed = npu.pack(b, packed_at, device=device)
        got = npu.gemm(a, packed, precision=precision, variant=variant, device=device)
        assert_within(got, a.astype(float) @ b.astype(float), 0)


def test_a_packed_first_layer_serves_dilated_calls_too(device):
    random = np.random.default_rng(2)
    x, weight = sample(random, (1, 3, 12, 13), BF16), sample(random, (5, 3, 3, 3), BF16)
    packed = npu.pack_conv2d(weight, device=device)
    for dilation in (1, 2):
        got = npu.conv2d(x, packed, dilation=dilation, device=device)
        assert_within(got, convolved(x, weight, dilation=(dilation,) * 2), 1, 1e-5)


def test_a_wrong_pairing_says_how_to_pack():
    ones, device = np.ones((2, 2, 2, 2), BF16), {"device": "sim:npu1"}
    with pytest.raises(ValueError, match=r"^gemm: .* packed for .*'fast'.* pack\(weight, 'high'\)"):
        npu.gemm(ones, npu.pack(ones, "fast", **device), precision="high", **device)
    with pytest.raises(ValueError, match=r"^gemm: .* npu2's 'fast' format; pack it again"):
        npu.gemm(ones, npu.pack(ones, "fast", device="sim:npu2"), precision="fast", **device)
    with pytest.raises(TypeError, match=r"^conv2d: the weight comes from pack; use pack_conv2d"):
        npu.conv2d(ones, npu.pack(ones, **device), **device)
    with pytest.raises(TypeError, match=r"^gemm: the weight comes from pack_conv2d; use pack$"):
        npu.gemm(ones, npu.pack_conv2d(ones, **device), **device)
    with pytest.raises(TypeError, match=r"^gemm: .* use the array that was packed"):
        npu.gemm(npu.pack(ones, **device), ones, **device)
