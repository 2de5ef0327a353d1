"""conv2d against a float64 oracle."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import post
from npu_ops.devices import get_device
from tests.gemm.oracle import BF16, FLOATS, assert_within, convolved, sample, summing_error, wide


def assert_convolution(got, x, weight, *geometry):
    sizes = convolved(abs(wide(x)), abs(wide(weight)), *geometry)
    assert_within(got, convolved(x, weight, *geometry), 1, summing_error(sizes, weight[0].size))


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def test_the_oracle_agrees_with_pytorch():
    random = np.random.default_rng(0)
    x, weight = random.normal(size=(2, 3, 11, 14)), random.normal(size=(4, 3, 2, 3))
    expected = torch.conv2d(torch.tensor(x), torch.tensor(weight), None, (2, 3), (1, 2), (3, 2))
    np.testing.assert_allclose(convolved(x, weight, (2, 3), (1, 2, 1, 2), (3, 2)), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@given(
    counts=st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 90)),
    window=pairs(1, 4),
    stride=pairs(1, 4),
    dilation=pairs(1, 3),
    padding=st.tuples(*[st.integers(0, 4)] * 4),
    spare=pairs(1, 24),
    seed=st.integers(0, 2**32),
)
def test_any_geometry(device, dtype, counts, window, stride, dilation, padding, spare, seed):
    (images, channels, filters), random = counts, np.random.default_rng(seed)
    image = [
        max(1, (window[i] - 1) * dilation[i] + spare[i] - padding[i] - padding[i + 2])
        for i in (0, 1)
    ]
    x = sample(random, (images, channels, *image), dtype)
    weight = sample(random, (filters, channels, *window), dtype)
    got = npu.conv2d(x, weight, None, stride, padding, dilation, device=device)
    assert_convolution(got, x, weight, stride, padding, dilation)


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "stride", "padding", "dilation"),
    [
        ((1, 17, 50, 45), (5, 17, 31, 31), 2, 15, 1),  # too many taps for one patch
        ((2, 20, 33, 33), (20, 20, 3, 3), 1, 18, 18),  # taps far apart
        ((1, 2, 1, 3000), (3, 2, 1, 2100), 300, 0, 1),
        ((1, 3, 1, 100_000), (3, 3, 1, 5), 5000, 0, 1),  # a patch has room for one output
        ((1, 16, 2000, 9), (3, 16, 3, 3), 400, 0, 1),
        ((1, 3, 64, 48), (40, 3, 16, 16), 16, 0, 1),
        ((1, 1, 2, 700), (1, 1, 1, 3), 1, 1, 1),
        ((1, 4, 2, 2), (3, 4, 2, 2), 1, 40, 1),  # most tiles see only padding
        ((2, 3, 29, 30), (9, 3, 7, 7), 2, 3, 1),  # a row of taps passes for one pixel
        ((2, 3, 21, 40), (33, 3, 3, 3), 1, 1, 1),  # the same, with one more channel of zeros
        ((2, 8, 21, 22), (9, 8, 3, 3), 2, 1, 1),  # such pixels are aligned, and their rows are not
        ((1, 300, 4, 4), (300, 300, 3, 3), 1, 1, 1),
    ],
)
def test_unusual_windows(device, x_shape, weight_shape, stride, padding, dilation):
    random = np.random.default_rng(1)
    x, weight = sample(random, x_shape, BF16), sample(random, weight_shape, BF16)
    got = npu.conv2d(x, weight, None, stride, padding, dilation, device=device)
    assert_convolution(got, x, weight, (stride,) * 2, (padding,) * 4, (dilation,) * 2)


@pytest.mark.parametrize("layout", ["NCHW", "nhwc"])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("operand_shape", [(7, 5, 6), (7, 1, 1), (1, 5, 6), (7, 5, 1), (1, 1, 1)])
def test_layouts_bias_and_post_ops(device, layout, batched, operand_shape):
    random = np.random.default_rng(2)
    x, weight, bias, operand = (
        sample(random, shape, BF16) for shape in ((2, 3, 5, 6), (7, 3, 3, 3), 7, operand_shape)
    )
    sums = convolved(x, weight, padding=(1,) * 4) + wide(bias)[:, None, None]
    expected = np.maximum(sums + wide(operand), 0)
    if not batched:
        x, expected = x[0], expected[0]
    if layout == "nhwc":
        x, operand, expected = (np.moveaxis(each, -3, -1) for each in (x, operand, expected))
    chain = [post.add(operand), post.relu()]
    for out in (None, npu.empty(expected.shape, BF16, device=device)):
        got = npu.conv2d(
            x, weight, bias, padding=1, post_ops=chain, layout=layout, out=out, device=device
        )
        assert out is None or got is out
        assert_within(got, expected, 1, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize("operand_shape", [(16, 5, 19, 23), (5, 1, 1), (16, 1, 19, 23)])
def test_few_filters_keep_every_core_busy(device, dtype, operand_shape):
    random = np.random.default_rng(4)
    shapes = (16, 9, 19, 23), (5, 9, 3, 3), 5, operand_shape
    x, weight, bias, operand = (sample(random, shape, dtype) for shape in shapes)
    with npu.profile(timed=False) as counts:
        got = npu.conv2d(x, weight, bias, padding=1, post_ops=post.add(operand), device=device)
    sums = convolved(x, weight, padding=(1,) * 4) + wide(bias)[:, None, None]
    assert_within(got, sums + wide(operand), 1, 1e-4)
    assert counts.cores == get_device(device).chip.cores


@pytest.mark.parametrize(
    ("side", "filters", "stride", "operand_shape"),
    [
        (24, 64, 1, (8, 64, 24, 24)),  # each core keeps only its own rows of the patch
        (9, 256, 1, (256, 1, 1)),
        (9, 256, 1, (8, 1, 9, 9)),  # this operand leaves the next patch unaligned
        (28, 128, 2, (128, 1, 1)),  # a step can end within an object of weights
    ],
)
def test_channels_and_filters_in_whole_steps(device, side, filters, stride, operand_shape):
    random = np.random.default_rng(5)
    shapes = (8, 48, side, side), (filters, 48, 3, 3), operand_shape
    x, weight, operand = (random.integers(-3, 4, shape).astype(BF16) for shape in shapes)
    chain = post.add(operand)
    got = npu.conv2d(x, weight, None, stride, 1, post_ops=chain, out_dtype="f4", device=device)
    assert_within(got, convolved(x, weight, (stride,) * 2, (1,) * 4) + wide(operand), 0)


@pytest.mark.parametrize(
    ("x_shape", "filters"),
    [
        ((2, 1, 9, 9), 512),  # a step of the residual is longer than the patch
        ((1, 64, 47, 47), 16),  # the tiles at the edges are the ones whose cores keep most pixels
    ],
)
def test_a_core_has_room_for_its_longest_step(device, x_shape, filters):
    random, (images, channels, *image) = np.random.default_rng(6), x_shape
    x, weight = sample(random, x_shape, BF16), sample(random, (filters, channels, 1, 1), BF16)
    residual = sample(random, (images, filters, *image), np.float32)
    got = npu.conv2d(x, weight, post_ops=post.add(residual), out_dtype="f4", device=device)
    assert_within(got, convolved(x, weight) + residual, 1, 1e-4)


def test_a_first_layer_sends_no_pixel_for_each_tap_of_a_row(device):
    x, weight = np.ones((1, 3, 224, 224), BF16), np.ones((2, 3, 1, 7), BF16)
    with npu.profile(timed=False) as counts:
        got = npu.conv2d(x, weight, padding=(0, 3), device=device)
    assert counts.dram_bytes < 3 * (x.nbytes + got.nbytes)


def test_padding_is_zero_beside_a_nan(device):
    x, weight = np.ones((1, 3, 6, 6), BF16), np.ones((2, 3, 3, 3), BF16)
    x[0, 0, 2, -1] = np.nan
    got = npu.conv2d(x, weight, padding=1, device=device)
    assert_within(got, convolved(x, weight, padding=(1,) * 4), 0)


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_a_residual_network_shares_one_program_and_copies_no_activation(device, dtype):
    random = np.random.default_rng(3)
    shapes = (16, 3, 7, 7), (32, 16, 3, 3), (32, 16, 1, 1)
    weights = [sample(random, shape, dtype) for shape in shapes]
    stem, inner, shortcut = (npu.pack_conv2d(weight, device=device) for weight in weights)
    bias, head = sample(random, 32, dtype), npu.pack(sample(random, (32, 10), dtype), device=device)
    with npu.profile(timed=False) as whole:
        x = npu.conv2d(sample(random, (2, 3, 20, 20), dtype), stem, None, 2, 3, device=device)
        with npu.profile(timed=False) as block:
            skip = npu.conv2d(x, shortcut, stride=2, device=device)
            chain = [post.add(skip), post.relu()]
            y = npu.conv2d(x, inner, bias, 2, 1, post_ops=chain, device=device)
        npu.gemm(y[:, :, 0, 0], head, bias[:10], device=device)
    # Outside a compiled function, a product of few rows in bf16 has a family of its own.
    assert (len(block.programs), len(whole.programs)) == (1, 2 if dtype == BF16 else 1)
    assert (block.copied_bytes, block.host_bytes) == (bias.nbytes, 0)
    sums = convolved(x, weights[1], (2, 2), (1,) * 4) + wide(bias)[:, None, None] + wide(skip)
    assert_within(y, np.maximum(sums, 0), 1, 1e-4)


@pytest.mark.parametrize("x_shape", [(0, 2, 3, 3), (1, 0, 3, 3), (1, 2, 0, 3)])
def test_empty_axes(device, x_shape):
    x, weight = np.ones(x_shape, BF16), np.ones((4, x_shape[1], 2, 2), BF16)
    got = npu.conv2d(x, weight, np.arange(4, dtype=np.float32), padding=1, device=device)
    shape = (x_shape[0], 4, x_shape[2] + 1, 4)
    assert_within(got, np.broadcast_to(np.arange(4.0)[:, None, None], shape), 0)
