"""Grid dropout by slicing, and the inputs that the tests share."""

import numpy as np

import npu_ops as npu
from npu_ops.hardware.formats import BF16

DTYPES = [np.dtype(name) for name in ("uint8", "int8", "float16", "float32")] + [BF16]
LAYOUTS = ("NHWC", "NCHW")


def noise(shape, dtype=np.uint8, seed=0):
    """Random bits, so floats include NaNs with payloads, infinities and subnormals."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(1, 256, count, np.uint8).view(dtype).reshape(shape)


def bits(array):
    return array.view(f"u{array.itemsize}")


def relaid(images, layout, out_layout):
    return images.transpose([layout.index(axis) for axis in out_layout])


def sliced(images, boxes, fill=0, layout="NHWC", out_layout=None):
    result = relaid(images, layout, "NHWC").copy()
    for image, of_image in zip(result, boxes, strict=True):
        for box in of_image:
            left, top, right, bottom = (max(0, edge) for edge in box)
            image[top:bottom, left:right] = np.asarray(fill).astype(images.dtype)
    return relaid(result, "NHWC", out_layout or layout)


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if not np.array_equal(bits(actual), bits(expected)):
        wrong = np.argwhere(bits(actual) != bits(expected))
        raise AssertionError(f"{len(wrong)} elements differ, from {wrong[0]} to {wrong[-1]}")


def check(images, boxes, device, *, fill=0, layout="NHWC", out_layout=None, **options):
    """Compare a call with slicing, and return its counts."""
    expected = sliced(images, boxes, fill, layout, out_layout)
    options |= {"fill": fill, "layout": layout, "out_layout": out_layout, "device": device}
    with npu.profile(timed=False) as counts:
        result = npu.grid_dropout(images, boxes=boxes, **options)
    assert_same_bits(result, expected)
    return counts
