"""Sums keep their bound on data whose roundings all go the same way."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.limits import MAX_SUM_LENGTH
from tests.gemm.oracle import (
    BF16,
    FLOATS,
    assert_product,
    assert_within,
    convolved,
    summing_error,
    wide,
)

# A sum may drift by this share of itself, which is within the precision's own error.
DRIFT = {"highest": 0, "high": 2**-13, "fast": 2**-9}


def drifting(depth, dtype, rows=8, columns=8):
    """Positive factors: mostly constant along K, but the last row and column lead with a giant."""
    random = np.random.default_rng(depth)
    a = np.repeat(random.uniform(0.05, 0.1, (rows, 1)).astype(dtype), depth, axis=1)
    b = np.repeat(random.uniform(0.5, 1, (1, columns)).astype(dtype), depth, axis=0)
    # Each later product is just under half an ULP of the first, so a running sum loses them all.
    a[-1], b[:, -1] = 2**-12, 127 * 2.0**-19
    a[-1, 0] = b[0, -1] = 1
    return a, b


def assert_sums(got, expected, depth, precision="highest"):
    assert_within(got, expected, 1, summing_error(expected, depth) + DRIFT[precision] * expected)


def test_a_million_tenths(device):
    tenths, ones = np.full(10**6, 0.1, np.float32), np.ones(10**6, np.float32)
    assert npu.gemm(tenths, ones, device=device) == pytest.approx(100_000, rel=1e-4)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("out_dtype", [None, np.float32])
def test_positive_sums_of_every_length(device, dtype, out_dtype):
    for depth in (32, 50, 130, 333, 1024, 2500, 4096, 9000, 33_000, 70_001):
        a, b = drifting(depth, dtype)
        assert_product(npu.gemm(a, b, out_dtype=out_dtype, device=device), a, b)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_longest_sum(device, dtype):
    a, b = drifting(MAX_SUM_LENGTH, dtype, 2, 2)
    assert_product(npu.gemm(a, b, out_dtype=np.float32, device=device), a, b)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("precision", ["high", "fast"])
def test_lower_precisions_do_not_drift(device, dtype, precision):
    # Factors of seven bits are exact at every precision, so the only error is the sum's.
    depth, odd = 600_000, np.arange(113, 128, 2) / 128
    a, b = (np.tile(odd, (depth, 1)).astype(dtype) for _ in "ab")
    got = npu.gemm(a.T, b, precision=precision, out_dtype=np.float32, device=device)
    assert_sums(got, depth * np.outer(odd, odd), depth, precision)


@pytest.mark.parametrize("shape", [(161, 700, 259), (3, 700, 300), (300, 700, 5)], ids=str)
def test_every_tile_of_a_large_product_starts_afresh(device, shape):
    rows, depth, columns = shape
    a, b = drifting(depth, BF16, rows, columns)
    a, bias = np.stack([a, a[::-1]]), np.linspace(0, 1, columns, dtype=np.float32)
    got = npu.gemm(a, np.stack([b, b]), bias, out_dtype=np.float32, device=device)
    assert_sums(got, wide(a) @ wide(b) + bias, depth)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("channels", "window", "filters"),
    [(512, 3, 64), (40_000, 1, 4), (3, 31, 4), (17, 45, 4)],
    ids=["a deep layer", "many channels", "a first layer", "taps in groups"],
)
def test_convolutions(device, dtype, channels, window, filters):
    depth = channels * window**2
    a, b = drifting(depth, dtype, 3, filters)
    x, weight = (each.reshape(-1, channels, window, window) for each in (a, b.T))
    got = npu.conv2d(x, weight, layout="NCHW", out_dtype=np.float32, device=device)
    assert_sums(got, convolved(x, weight), depth)


@pytest.mark.parametrize("dtype", [np.float32, BF16], ids=str)
def test_infinities_and_nan_outlast_a_long_sum(device, dtype):
    a, b = np.ones((6, 3000), dtype), np.ones(3000, dtype)
    a[0, 5], a[1, -1], a[2, 1500], a[3, [7, 2900]] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    a[4] = 2.0**118
    got = npu.gemm(a, b, out_dtype=np.float32, device=device)
    np.testing.assert_array_equal(got, [np.inf, -np.inf, np.nan, np.nan, np.inf, 3000])
