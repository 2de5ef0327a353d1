"""Steps that write into their reader's result, or run on its tile, against NumPy and PyTorch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import post
from npu_ops.hardware.formats import BF16, F32, I8, U8
from npu_ops.operators.quantisation.steps import quantised_cat
from tests.maps.test_windows import F, torch, whole_numbers, wide


def steps_of(function, *arguments, device):
    """The compiled function's results, and how many steps made them in its one dispatch."""
    opened, plans = npu.devices.get_device(device), []
    with pytest.MonkeyPatch.context() as patch:
        run = opened.run
        patch.setattr(opened, "run", lambda plan, arrays: plans.append(plan) or run(plan, arrays))
        results = npu.compile(function)(*arguments)
    (plan,) = plans
    return results, len(plan.parts or [plan])


def requantised(values, zero_point, dtype):
    return (np.rint(values) + zero_point).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


@pytest.mark.parametrize("device", ["sim:npu1", "sim:npu2"])
@settings(max_examples=25)
@given(data=st.data())
def test_a_depthwise_layer_runs_on_its_producer_s_tile(device, data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    channels, filters = draw((16, 96), (24, 144), (5, 37), (96, 576), (40, 250), (160, 960))
    shape = draw(1, 1, 3), channels, *draw((7, 7), (14, 9), (5, 41), (33, 30))
    taps, stride, dtype, activates = draw(3, 3, 5), draw(1, 2), draw(U8, I8), draw(False, True)
    random, zero = np.random.default_rng(0), dtype.type(draw(0, 11))
    x = random.integers(0, 256, shape).astype(dtype)
    first = random.integers(-9, 10, (filters, channels, 1, 1)).astype(I8)
    second = random.integers(-9, 10, (filters, 1, taps, taps)).astype(I8)
    scales = (2.0 ** -random.integers(5, 8, (2, filters))).astype(F32)
    bias, geometry = random.integers(-999, 999, (2, filters), np.int32), (stride, taps // 2, 1)

    sums = F.conv2d(wide(x) - 3, wide(first), wide(bias[0])).numpy() * scales[0, :, None, None]
    between = requantised(sums, int(zero), dtype) - int(zero)
    between = requantised(abs(between), int(zero), dtype) - int(zero) if activates else between
    sums = F.conv2d(wide(between), wide(second), wide(bias[1]), *geometry, filters).numpy()
    expected = requantised(sums * scales[1, :, None, None], int(zero), dtype)

    weights = [
        npu.pack_conv2d(npu.Quantised(weight, scale), groups=groups, device=device)
        for weight, scale, groups in zip((first, second), scales, (1, filters), strict=True)
    ]
    options, rounding = {"layout": "NCHW", "device": device}, post.quantise(1.0, zero)

    def block(x):
        steps = [rounding, post.abs(), rounding] if activates else [rounding]
        y = npu.conv2d(npu.Quantised(x, 1.0, 3), weights[0], bias[0], post_ops=steps, **options)
        y = npu.Quantised(y, 1.0, zero)
        return npu.conv2d(y, weights[1], bias[1], *geometry, filters, post_ops=rounding, **options)

    result, count = steps_of(block, x, device=device)
    np.testing.assert_array_equal(result, expected)
    assert count == 1


@pytest.mark.parametrize("device", ["sim:npu1", "sim:npu2"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_producers_write_into_a_concatenation(device, axis):
    x, weight = whole_numbers((2, 6, 10, 14), BF16), whole_numbers((12, 6, 1, 1), BF16, 1)
    ones, options = np.ones((12, 1, 3, 3), BF16), {"layout": "NCHW", "device": device}

    def on_array(x):
        y = npu.conv2d(x, weight, **options)
        larger = npu.interpolate(npu.max_pool2d(y, 2, **options), scale_factor=2, **options)
        pooled = npu.max_pool2d(y, 3, 1, 1, **options)
        summed = npu.conv2d(pooled, ones, padding=1, groups=12, **options)
        return npu.cat([y, larger, pooled, summed], axis, device=device)

    y = F.conv2d(wide(x), wide(weight))
    larger, pooled = F.interpolate(F.max_pool2d(y, 2), scale_factor=2), F.max_pool2d(y, 3, 1, 1)
    parts = y, larger, pooled, F.conv2d(pooled, wide(ones), padding=1, groups=12)
    result, count = steps_of(on_array, x, device=device)
    np.testing.assert_array_equal(result, torch.cat(parts, axis).numpy().astype(BF16))
    assert count == 5


@pytest.mark.parametrize(("value", "expected_steps"), [(0, 1), (1, 2)])
def test_padding_with_zeros_joins_its_reader(value, expected_steps):
    x, weight = whole_numbers((2, 16, 9, 6), BF16), whole_numbers((8, 16, 3, 3), BF16, 1)
    options, sides = {"layout": "NCHW", "device": "sim:npu1"}, (0, 5, 4, 1)

    def padded(x):
        return npu.conv2d(npu.pad(x, sides, value, **options), weight, None, 2, 1, **options)

    result, count = steps_of(padded, x, device="sim:npu1")
    expected = F.conv2d(F.pad(wide(x), sides, value=value), wide(weight), None, 2, 1)
    np.testing.assert_array_equal(result, expected.numpy().astype(BF16))
    assert count == expected_steps


def test_parts_that_were_split_rejoin_and_results_share_no_memory():
    x, weight = whole_numbers((1, 8, 5, 5), BF16), whole_numbers((8, 8, 1, 1), BF16, 1)
    options = {"layout": "NCHW", "device": "sim:npu1"}

    def joined(x):
        y = npu.conv2d(x, weight, **options)
        later = npu.conv2d(y[:, 4:], weight[:, :4], **options)
        return npu.cat([y[:, :4], y[:, 4:], later], 1), y[:, 2:]

    (whole, part), _ = steps_of(joined, x, device="sim:npu1")
    y = F.conv2d(wide(x), wide(weight))
    expected = torch.cat([y, F.conv2d(y[:, 4:], wide(weight[:, :4]))], 1).numpy().astype(BF16)
    part[...] = 0
    np.testing.assert_array_equal(whole, expected)
    whole, count = steps_of(lambda x: joined(x)[0], x, device="sim:npu1")
    np.testing.assert_array_equal(whole, expected)
    assert count == 2


@pytest.mark.parametrize("dtype", [I8, U8])
def test_a_producer_takes_the_scale_of_a_concatenation_that_alone_reads_it(dtype):
    x = np.random.default_rng(0).integers(0, 100, (1, 8, 6, 6)).astype(dtype)
    weight, zero = whole_numbers((8, 8, 1, 1), I8), dtype.type(20)
    options = {"layout": "NCHW", "device": "sim:npu1"}

    def layer(x, scale, stride=1):
        rounding = post.quantise(scale, zero)
        return npu.conv2d(npu.Quantised(x, 1.0), weight, None, stride, post_ops=rounding, **options)

    def joined(x):
        y = layer(x, 4.0)
        parts = y, layer(y, 16.0), npu.interpolate(layer(y, 2.0, 2), scale_factor=2, **options)
        parts = [npu.Quantised(each, s, zero) for each, s in zip(parts, (4, 16, 2), strict=True)]
        return quantised_cat(parts, 1, [post.quantise(8.0, zero)], dtype)

    def codes(x, scale, stride=1):
        return requantised(F.conv2d(wide(x), wide(weight), None, stride).numpy() / scale, 20, dtype)

    y = codes(x, 4)
    parts = (y, 4), (codes(y, 16), 16), (codes(y, 2, 2).repeat(2, 2).repeat(2, 3), 2)
    expected = np.concatenate([requantised((v - 20) * s / 8, 20, dtype) for v, s in parts], 1)
    result, count = steps_of(joined, x, device="sim:npu1")
    np.testing.assert_array_equal(result, expected)
    assert count == 5
