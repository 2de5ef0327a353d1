"""Without a layout, a photograph is never taken for planes, and a feature map is never refused."""

import numpy as np
import pytest
from PIL import Image

import npu_ops as npu

RNG = np.random.default_rng(0)
POOLS = [npu.max_pool2d, npu.avg_pool2d, npu.rms_pool2d, npu.l2_pool2d]
ASKS_FOR_LAYOUT = "layout='NHWC' if it is one"


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((600, 512, 3), "uint8"),
        ((600, 512, 1), "uint8"),
        ((40, 900, 4), "uint8"),
        ((8, 32, 32, 3), "uint8"),
        ((1, 224, 224, 3), "int8"),
        ((1080, 1920, 3), "float32"),
        ((600, 512, 4), "float32"),
        ((600, 512, 1), "float32"),
        ((200, 1000, 3), "float32"),
        ((8, 32, 32, 3), "float16"),
    ],
)
def test_a_picture_is_refused_by_every_pool(shape, dtype):
    picture = np.zeros(shape, dtype)
    for pool in POOLS:
        with pytest.raises(ValueError, match=ASKS_FOR_LAYOUT):
            pool(picture, 2)
    for pool in (npu.global_max_pool2d, npu.global_avg_pool2d):
        with pytest.raises(ValueError, match=ASKS_FOR_LAYOUT):
            pool(picture)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((512, 3, 3), "float32"),
        ((2, 256, 4, 4), "float32"),
        ((1, 512, 8, 4), "uint8"),
        ((1, 1024, 62, 4), "float32"),
        ((1, 64, 100, 1), "float32"),
        ((3, 600, 4), "uint8"),
    ],
)
def test_a_narrow_feature_map_is_planes(shape, dtype):
    x = RNG.integers(0, 100, shape).astype(dtype)
    assert np.array_equal(npu.global_max_pool2d(x), x.max(axis=(-2, -1), keepdims=True))


def test_the_window_tells_a_small_grey_picture_from_a_1d_feature_map():
    x = RNG.integers(0, 100, (2, 28, 28, 1)).astype(np.float32)
    with pytest.raises(ValueError, match=ASKS_FOR_LAYOUT):
        npu.max_pool2d(x, 3, 1, 1)
    assert np.array_equal(npu.max_pool2d(x, (2, 1)), np.maximum(x[:, :, ::2], x[:, :, 1::2]))


def test_a_pillow_image_is_channels_last():
    pixels = RNG.integers(0, 256, (6, 10, 3), np.uint8)
    expected = pixels.reshape(3, 2, 5, 2, 3).max(axis=(1, 3))
    assert np.array_equal(npu.max_pool2d(Image.fromarray(pixels), 2), expected)


@pytest.mark.parametrize(("layout", "axes"), [("NHWC", (0, 1)), ("NCHW", (1, 2))])
def test_a_given_layout_is_obeyed(layout, axes):
    x = RNG.integers(0, 256, (32, 32, 3), np.uint8)
    assert np.array_equal(npu.global_max_pool2d(x, layout=layout), x.max(axes, keepdims=True))


def test_a_convolutions_weight_tells_a_picture_from_planes():
    x = np.ones((32, 24, 3), np.float32)
    with pytest.raises(ValueError, match=ASKS_FOR_LAYOUT):
        npu.conv2d(x, np.ones((2, 3, 1, 1), np.float32))
    planes = npu.conv2d(x, np.ones((2, 32, 1, 1), np.float32))
    assert np.array_equal(planes, np.full((2, 24, 3), 32))
