"""The scale for each column or filter, which applies a batch norm behind the sum."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops import post
from tests.gemm.oracle import BF16, FLOATS, assert_within, convolved, sample, wide


def scales(random, count):
    return random.uniform(-2, 2, count).astype(np.float32)


def block(residual):
    return [post.leaky_relu(0.25), post.add(residual), post.relu()]


def after_block(x, residual):
    return np.maximum(np.where(x < 0, x / 4, x) + wide(residual), 0)


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(np.int8)], ids=str)
@pytest.mark.parametrize("sizes", [(3, 40, 301), (70, 33, 21), (163, 260, 259), (9, 5, 1)], ids=str)
def test_with_a_bias_a_residual_and_two_activations(device, dtype, sizes):
    random, (m, k, n) = np.random.default_rng(0), sizes
    a, b, residual = (sample(random, shape, dtype) for shape in ((2, m, k), (k, n), (2, m, n)))
    scale, bias = scales(random, n), scales(random, n)
    alpha, out_dtype = (2**-12, np.float32) if dtype == np.int8 else (0.5, dtype)
    options = {"alpha": alpha, "beta": 3, "scale": scale, "out_dtype": out_dtype}
    got = npu.gemm(a, b, bias, post_ops=block(residual), device=device, **options)
    expected = after_block(alpha * (wide(a) @ wide(b)) * scale + 3 * wide(bias), residual)
    assert_within(got, expected, 1, 1e-5)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("channels", "filters"), [(32, 128), (3, 7), (5, 1)])
def test_a_resnet_block_in_either_layout(device, dtype, channels, filters):
    random = np.random.default_rng(1)
    shapes = (2, channels, 7, 7), (filters, channels, 3, 3), (2, filters, 7, 7)
    x, weight, residual = (sample(random, shape, dtype) for shape in shapes)
    scale, bias = scales(random, filters), scales(random, filters)
    sums = convolved(x, weight, padding=(1, 1, 1, 1))
    expected = after_block(sums * scale[:, None, None] + bias[:, None, None], residual)
    for layout, axes in (("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))):
        options = {"scale": scale, "post_ops": block(residual.transpose(axes)), "layout": layout}
        got = npu.conv2d(x.transpose(axes), weight, bias, padding=1, device=device, **options)
        assert_within(got, expected.transpose(axes), 1, 3e-5)


def test_a_batch_norm_is_not_rounded_into_the_weights(device):
    x, weight = np.full((1, 2, 1, 1), 100, BF16), np.ones((1, 2, 1, 1), BF16)
    scale = np.float32([1 / np.sqrt(0.01 + 1e-5)])
    assert npu.conv2d(x, weight, -200 * scale, scale=scale, device=device).item() == 0


def test_an_int8_result_is_scaled_then_rounded_and_saturated(device):
    a, b = np.int8([[100, 1]]), np.int8([[1, 1, 1, 1], [1, 1, 1, -1]])
    scale = np.float32([0.5, 2, -2, 0.5])
    got = npu.gemm(a, b, scale=scale, out_dtype=np.int8, device=device)
    assert got.tolist() == [[50, 127, -128, 50]]


@pytest.mark.parametrize(
    ("a", "b", "scale", "expected"),
    [
        ((3,), (3, 2), [2, 5], [6, 15]),
        ((2, 3), (3,), [2], [6, 6]),
        ((3,), (3,), [2], 6),
        ((1, 0), (0, 2), [2, 5], [[0, 0]]),
    ],
    ids=str,
)
def test_vectors_and_an_empty_sum(device, a, b, scale, expected):
    a, b = np.ones(a, np.float32), np.ones(b, np.float32)
    assert npu.gemm(a, b, scale=np.float32(scale), device=device).tolist() == expected


def test_a_network_copies_no_packed_scale_or_bias(device):
    random = np.random.default_rng(2)
    x = npu.asarray(sample(random, (24, 24), BF16), device=device)
    values = sample(random, (24, 24), BF16), scales(random, 24), scales(random, 24)
    weight, scale, bias = (npu.pack(each, device=device) for each in values)

    def layer(x):
        return npu.gemm(x, weight, bias, scale=scale, post_ops=block(x), device=device)

    with npu.profile(timed=False) as counts:
        got = npu.compile(lambda x: layer(layer(x)))(x)
    assert (counts.copied_bytes, counts.host_bytes) == (0, 0)
    hidden = layer(x)
    sums = wide(hidden) @ wide(values[0]) * values[1] + values[2]
    assert_within(got, after_block(sums, hidden), 1, 1e-4)


def test_scales_that_are_refused(device):
    ones, three = np.ones((2, 2, 2, 2), np.float32), np.ones(3, np.float32)
    with pytest.raises(ValueError, match=r"^gemm: scale has shape \(3,\); it must be \(2,\)"):
        npu.gemm(ones, ones, scale=three, device=device)
    with pytest.raises(ValueError, match=r"^conv2d: scale has shape \(3,\).* each filter"):
        npu.conv2d(ones, ones, scale=three, device=device)
    with pytest.raises(TypeError, match=r"^gemm: scale .*float16"):
        npu.gemm(ones, ones, scale=np.ones(2, np.float16), device=device)
    with pytest.raises(ValueError, match=r"^gemm: an int32 result .* scale"):
        npu.gemm(np.int8(ones), np.int8(ones), scale=three[:2], device=device)


@pytest.mark.parametrize("factor", [1e-40, -1e-60])
def test_an_alpha_or_beta_below_the_normal_range_still_scales(device, factor):
    large, c = np.float32([[2.0**62]]), np.float32([3e38])
    got = npu.gemm(large, large, c, alpha=factor, beta=factor, device=device)
    assert_within(got, factor * (wide(large) ** 2 + wide(c)), 2)
