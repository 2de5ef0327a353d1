"""Grouped and depthwise convolution, and pooling on the matrix program, against PyTorch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import post
from npu_ops.hardware.formats import BF16, F16, F32, I8, U8

torch = pytest.importorskip("torch")
F = torch.nn.functional

CASES = [("sim:npu1", BF16), ("sim:npu2", BF16), ("sim:npu1", F32), ("sim:npu2", F16)]


def whole_numbers(shape, dtype, seed=0):
    """Their sums are exact in f32."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def wide(array):
    return torch.from_numpy(array.astype(np.float64))


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize(("device", "dtype"), CASES)
@settings(max_examples=25)
@given(data=st.data())
def test_groups(device, dtype, data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    groups, channels, filters = draw(
        (40, 1, 1), (3, 1, 1), (144, 1, 1), (4, 8, 6), (3, 1, 3), (2, 5, 20)
    )
    taps, dilation = (draw(1, 3, 5), draw(1, 2, 3)), draw(1, 1, 2)
    stride, padding = draw((1, "same"), (2, 1), ((1, 3), (4, 0)), (1, "valid"))
    x = whole_numbers((draw(1, 3), groups * channels, draw(9, 30), draw(5, 17)), dtype)
    weight = whole_numbers((groups * filters, channels, *taps), dtype, 1)
    bias, geometry = whole_numbers(groups * filters, dtype, 2), (stride, padding, dilation, groups)
    sums = F.conv2d(wide(x), wide(weight), wide(bias), *geometry)
    other = whole_numbers([draw(size, 1) for size in sums.shape], dtype, 3)
    if draw(False, True):
        weight = npu.pack_conv2d(weight, groups=groups, device=device)
    steps = [post.relu(), post.add(other)]
    result = npu.conv2d(x, weight, bias, *geometry, post_ops=steps, layout="NCHW", device=device)
    np.testing.assert_array_equal(result, (sums.relu() + wide(other)).numpy().astype(dtype))


@pytest.mark.parametrize("channels", [1, 4])
def test_an_infinity_stays_in_its_group(channels):
    x = np.ones((1, 8 * channels, 6, 6), BF16)
    x[0, 0, 2, 2] = np.inf
    weight = np.ones((8 * channels, channels, 3, 3), BF16)
    result = npu.conv2d(x, weight, groups=8, device="sim:npu1").astype(F32)
    assert np.isposinf(result[0, :channels, :3, :3]).all()
    assert np.isfinite(result).sum() == result.size - 9 * channels


@pytest.mark.parametrize("dtypes", [(U8, I8), (I8, I8), (U8, U8)])
@pytest.mark.parametrize(("groups", "channels"), [(44, 1), (3, 8), (22, 8), (2, 4)])
@pytest.mark.parametrize("is_packed", [False, True])
def test_quantised_groups(dtypes, groups, channels, is_packed):
    random, filters, device = np.random.default_rng(0), groups * channels, "sim:npu1"
    shapes = (2, filters, 11, 9), (filters, channels, 3, 3)
    x, weight = (random.integers(0, 256, n).astype(t) for n, t in zip(shapes, dtypes, strict=True))
    zero, scales = 120 * (dtypes[1] == U8), 2.0 ** -random.integers(8, 11, filters).astype(F32)
    bias = random.integers(-999, 999, filters, np.int32)
    sums = F.conv2d(wide(x) - 7, wide(weight) - zero, wide(bias), 2, 1, groups=groups).numpy()
    weight = npu.Quantised(weight, scales, zero)
    weight = npu.pack_conv2d(weight, groups=groups, device=device) if is_packed else weight
    options = {"post_ops": post.quantise(0.25, np.uint8(100)), "layout": "NCHW", "device": device}
    result = npu.conv2d(npu.Quantised(x, 0.5, 7), weight, bias, 2, 1, 1, groups, **options)
    expected = np.rint(sums * scales[:, None, None] * 2) + 100
    np.testing.assert_array_equal(result, expected.clip(0, 255))


@pytest.mark.parametrize("device", ["sim:npu1", "sim:npu2"])
@pytest.mark.parametrize(
    ("shape", "taps", "stride"),
    [
        ((1, 144, 75, 58), (3, 3), 1),
        ((3, 37, 41, 90), (5, 5), 2),
        ((1, 1000, 7, 7), (3, 3), 2),
        ((2, 70, 9, 9), (1, 2), 1),
        ((1, 5, 6, 3), (1, 1), 1),
    ],
)
def test_integer_depthwise_sums_are_exact_in_every_tile(device, shape, taps, stride):
    random, groups = np.random.default_rng(0), shape[1]
    x = random.integers(0, 256, shape).astype(U8)
    weight = random.integers(-128, 128, (groups, 1, *taps)).astype(I8)
    geometry = None, stride, (taps[0] // 2, taps[1] // 2), 1, groups
    expected = F.conv2d(wide(x) - 9, wide(weight), *geometry).numpy()
    x = npu.Quantised(x, None, 9)
    result = npu.conv2d(x, weight, *geometry, layout="NCHW", device=device)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_padding_keeps_every_bit(dtype):
    bits = np.dtype(f"u{dtype.itemsize}")
    x = np.random.default_rng(0).integers(0, np.iinfo(bits).max, (1, 50, 40, 33), bits)
    result = npu.pad(x.view(dtype), (1, 2, 3, 0), layout="NHWC", device="sim:npu1")
    np.testing.assert_array_equal(result.view(bits), np.pad(x, [(0, 0), (3, 0), (1, 2), (0, 0)]))


@pytest.mark.parametrize(("groups", "channels", "filters"), [(26, 8, 8), (12, 1, 3), (2, 3, 5)])
def test_narrow_groups_that_are_merged_stay_apart(groups, channels, filters):
    x = whole_numbers((2, groups * channels, 7, 9), BF16)
    weight = whole_numbers((groups * filters, channels, 3, 3), BF16, 1)
    options = {"groups": groups, "precision": "fast", "device": "sim:npu2"}
    packed = npu.pack_conv2d(weight, **options)
    for dilation in 1, 2:
        result = npu.conv2d(x, packed, dilation=dilation, layout="NCHW", **options)
        expected = F.conv2d(wide(x), wide(weight), dilation=dilation, groups=groups)
        np.testing.assert_array_equal(result, expected.numpy().astype(BF16))
    assert packed.merged > 1


def test_cat_gives_a_tensor_for_tensors():
    tensors = [torch.randn(2, 4).bfloat16(), torch.randn(3, 4).bfloat16()]
    assert torch.equal(npu.cat(tensors, device="sim:npu1"), torch.cat(tensors))


def test_a_picture_in_planes_is_turned_channels_last():
    x, weight = whole_numbers((2, 3, 40, 41), BF16), whole_numbers((3, 1, 1, 1), BF16, 1)
    result = npu.conv2d(x, weight, groups=3, device="sim:npu1")
    np.testing.assert_array_equal(result, x * weight[:, 0])


def test_a_depthwise_window_that_fits_no_core_is_refused():
    x, weight = np.ones((1, 8, 80, 80), BF16), np.ones((8, 1, 3, 3), BF16)
    with pytest.raises(ValueError, match="no room for this window"):
        npu.conv2d(x, weight, dilation=36, groups=8, device="sim:npu1")


def test_bad_groups_are_named():
    x, weight = np.ones((1, 8, 5, 5), F32), np.ones((8, 2, 3, 3), F32)
    for options, message in [
        ({"groups": 3}, "divides the 8 filters"),
        ({"groups": 2}, "for each of 2 groups"),
        ({"groups": 4, "padding": "same", "stride": 2}, "needs a stride of 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            npu.conv2d(x, weight, **options)
    with pytest.raises(ValueError, match="packed with groups=1"):
        npu.conv2d(x, npu.pack_conv2d(weight, device="sim:npu1"), groups=4)


_POOLS = [
    ("max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}),
    ("max_pool2d", {"kernel_size": (2, 3), "stride": 2, "dilation": 2, "ceil_mode": True}),
    ("max_pool2d", {"kernel_size": 13, "stride": 1, "padding": 6}),
    ("avg_pool2d", {"kernel_size": 2}),
    ("avg_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1, "count_include_pad": False}),
    ("avg_pool2d", {"kernel_size": 4, "stride": 3, "padding": 1, "ceil_mode": True}),
    ("avg_pool2d", {"kernel_size": (21, 19)}),
]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("device", "dtype"), CASES[1:3])
@pytest.mark.parametrize(("name", "options"), _POOLS)
def test_a_pool_beside_a_product_takes_no_dispatch(device, dtype, name, options):
    x = whole_numbers((2, 24, 21, 19), dtype) - dtype.type(5)
    x[0, 0, 3, 4], x[1, 1, 6, 6], x[1, 2, 0, 0] = -np.nan, np.inf, -np.inf
    ones = np.ones((24, 1, 1, 1), dtype)

    @npu.compile
    def pooled(x):
        return getattr(npu, name)(npu.conv2d(x, ones, groups=24, device=device), **options)

    with npu.profile() as counts:
        result = pooled(x)
    assert counts.dispatches == 1
    expected = getattr(F, name)(wide(x), **options).numpy()
    np.testing.assert_allclose(result.astype(float), expected, rtol=2e-7 if dtype == F32 else 2**-8)


@pytest.mark.parametrize("dtype", [I8, U8])
def test_bytes_are_pooled_beside_an_integer_product(dtype):
    x = np.random.default_rng(0).integers(0, 256, (1, 12, 9, 9)).astype(dtype)
    a = np.ones((8, 8), I8)

    @npu.compile
    def both(x):
        return npu.max_pool2d(x, 3, 2, 1, device="sim:npu1"), npu.gemm(a, a)

    with npu.profile() as counts:
        result, _ = both(x)
    assert counts.dispatches == 1
    np.testing.assert_array_equal(result, F.max_pool2d(wide(x), 3, 2, 1).numpy())
