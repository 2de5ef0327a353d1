"""NaN, infinities, subnormals and rounding."""

import ml_dtypes
import numpy as np
import pytest

import npu_ops as npu
from tests.pool.oracle import BF16, F16, F32, I8, U8, check, random_image

FLOATS = pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)


def any_bits(shape, dtype):
    """Every 16-bit pattern in turn, or random 32-bit ones, shuffled."""
    rng = np.random.default_rng(1)
    if dtype.itemsize == 4:
        return rng.integers(0, 2**32, shape, np.uint32).view(dtype)
    return rng.permutation(np.arange(np.prod(shape)).astype(np.uint16)).reshape(shape).view(dtype)


def as_f64(array):
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


@FLOATS
@pytest.mark.parametrize("options", [{}, {"out_dtype": F32}, {"return_indices": True}], ids=str)
@pytest.mark.parametrize("window", [1, 2])
def test_max_is_exact_for_any_bits(window, options, dtype, device):
    check("max", any_bits((1, 256, 256), dtype), window, 1, device=device, **options)


@FLOATS
@pytest.mark.parametrize("kind", ["avg", "rms", "l2"])
def test_nan_and_infinities_reach_only_their_own_windows(kind, dtype, device):
    x = random_image((2, 12, 12), dtype)
    x[0, 2, 2], x[0, 7, 7], x[0, 7, 8], x[1, 0, 0] = np.nan, np.inf, -np.inf, -np.nan
    check(kind, x, 3, 1, 1, device=device)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_a_large_global_mean_keeps_what_is_not_finite(value, device):
    x = random_image((1, 400, 400), F32)
    x[0, 13, 5] = value
    check("avg", x, device=device)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_large_global_mean_does_not_drift(layout, device):
    check("avg", np.full((3, 1000, 1000), 0.7, F32), layout=layout, device=device)


def test_f16_means_are_rounded_once_with_subnormals(device):
    x = any_bits((1, 256, 512), F16)
    with np.errstate(all="ignore"):
        expected = ((x[..., ::2].astype(F32) + x[..., 1::2].astype(F32)) / 2).astype(F16)
    np.testing.assert_array_equal(npu.avg_pool2d(x, (1, 2), device=device), expected)


@pytest.mark.parametrize("taps", [3, 7, 41])
def test_f32_division_is_within_an_ulp_over_the_whole_range(taps, device):
    x = any_bits((1, 20_000, 1), F32)
    result = npu.avg_pool2d(x, (1, taps), 1, (0, 0, 0, taps - 1), device=device)
    assert_rounded(result, as_f64(x) / taps, ulps=0.6)


def test_f32_roots_are_within_an_ulp_where_squares_are_normal(device):
    rng = np.random.default_rng(2)
    x = (2 ** rng.uniform(-60, 60, (1, 20_000, 1)) * rng.uniform(1, 2, (1, 20_000, 2))).astype(F32)
    expected = np.sqrt(as_f64(x[..., :1] ** 2 + x[..., 1:] ** 2))
    assert_rounded(npu.l2_pool2d(x, (1, 2), device=device), expected, ulps=0.7)


def test_bf16_means_are_within_an_ulp_over_the_whole_range(device):
    x = any_bits((1, 65536, 1), BF16)
    result = npu.avg_pool2d(x, (1, 3), 1, (0, 1), device=device)
    assert_rounded(result, as_f64(x) / 3, ulps=1)


def assert_rounded(result, exact, ulps):
    """Subnormal results may be zero."""
    info, actual = ml_dtypes.finfo(result.dtype), as_f64(result)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~finite], exact[~finite])
    actual, exact = actual[finite], exact[finite]
    ulp = np.ldexp(float(info.eps), np.frexp(exact)[1] - 1)
    allowed = np.where(np.abs(exact) < float(info.tiny), float(info.tiny), ulps * ulp)
    assert (np.abs(actual - exact) <= allowed).all()


@pytest.mark.parametrize("dtype", [I8, U8], ids=str)
@pytest.mark.parametrize("window", [(1, 2), (2, 3), (3, 3), (1, 62), (7, 7), (8, 8), (6, 11)])
def test_byte_means_are_exact_for_every_sum(window, dtype, device):
    taps = np.prod(window)
    sums = np.arange(255 * taps + 1) + np.iinfo(dtype).min * taps
    x = ((sums[:, None] + np.arange(taps)) // taps).astype(dtype).reshape(-1, *window)
    result = npu.avg_pool2d(x, window, variant="generic-avg", device=device)
    np.testing.assert_array_equal(result.ravel(), np.rint(sums / taps))


@pytest.mark.parametrize("dtype", [I8, U8], ids=str)
def test_a_byte_sum_may_pass_32_bits(dtype, device):
    x = np.full((1, 4200, 4200), 255 if dtype == U8 else -127, dtype)
    x[:, ::2] -= 1
    assert npu.global_avg_pool2d(x, device=device).item() == (254 if dtype == U8 else -128)
    x[0, 0, 0] += 1
    assert npu.global_avg_pool2d(x, device=device).item() == (255 if dtype == U8 else -127)
