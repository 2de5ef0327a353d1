"""Short 1x1 convolutions at "fast" on npu2, whose channels differ widely in size."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.hardware.formats import BF16, F32

OPTIONS = {"precision": "fast", "device": "sim:npu2"}


@pytest.mark.parametrize(
    ("shape", "filters", "stride"),
    [
        ((1, 56, 56, 64), 256, 1),
        ((3, 9, 7, 24), 144, 1),
        ((2, 11, 13, 40), 9, 2),
        ((1, 1, 1, 33), 700, 1),
    ],
)
def test_they_are_about_as_accurate_as_high(shape, filters, stride):
    random = np.random.default_rng(0)
    x = (random.standard_normal(shape) * np.resize([1, 1, 1, 1, 1, 1, 1, 32], shape[-1])).astype(
        BF16
    )
    weight = random.standard_normal((filters, shape[-1], 1, 1)).astype(BF16)
    packed = npu.pack_conv2d(weight, **OPTIONS)
    result = npu.conv2d(x, packed, None, stride, layout="NHWC", out_dtype=F32, **OPTIONS)
    exact = x[:, ::stride, ::stride].astype(float) @ weight[..., 0, 0].astype(float).T
    # One term is off by about 2^-7.
    assert np.linalg.norm(result - exact) < 2**-13 * np.linalg.norm(exact)


def test_beside_attention_they_have_one_term():
    random = np.random.default_rng(0)
    x, weight = (random.integers(-3, 4, n).astype(BF16) for n in ((1, 4, 8, 32), (32, 32, 1, 1)))
    packed = npu.pack_conv2d(weight, **OPTIONS)

    @npu.compile
    def both(x):
        y = npu.conv2d(x, packed, layout="NHWC", **OPTIONS)
        return y, npu.scaled_dot_product_attention(y, y, y, **OPTIONS)

    with npu.profile(timed=False) as counts:
        result, _ = both(x)
    np.testing.assert_array_equal(result, x.astype(float) @ weight[..., 0, 0].astype(float).T)
    assert counts.dispatches == 1
