"""Products of a few rows with a packed weight."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.designs.gemm.products.expansion import Codes
from npu_ops.operators.products.coded_weights import packed_codes
from tests.gemm.oracle import ACTIVATIONS, BF16, assert_within, sample, summing_error, wide
from tests.gemm.test_weight_bits import dequantised

FORMS = [
    *((chip, "highest", bits) for chip in ("npu1", "npu2") for bits in (None, 8, 4)),
    ("npu2", "high", None),
    ("npu2", "high", 4),
    ("npu2", "fast", None),
]


def operands(m, k, n, chip, precision, bits):
    """A, the packed weight, and the values that it stands for."""
    random = np.random.default_rng(k)
    a, b = sample(random, (m, k), BF16), sample(random, (k, n), BF16)
    if precision != "highest" and not bits:
        b = (np.rint(wide(b) * 60) / 64).astype(BF16)  # These are exact in bfp16.
    b = (wide(b) * 2.0 ** random.integers(-3, 4, n)).astype(BF16)
    weight = npu.pack(b, precision, bits=bits, device=f"sim:{chip}")
    return a, weight, wide(dequantised(b, bits) if bits else b)


def few_rows(chip, precision):
    return {"device": f"sim:{chip}", "precision": precision, "variant": "few-rows"}


@pytest.mark.parametrize(("chip", "precision", "bits"), FORMS)
@pytest.mark.parametrize(("m", "k", "n"), [(1, 603, 1219), (3, 1693, 165), (4, 575, 7)])
def test_sums_keep_their_bound(chip, precision, bits, m, k, n):
    a, weight, b = operands(m, k, n, chip, precision, bits)
    result = npu.gemm(a, weight, out_dtype=np.float32, **few_rows(chip, precision))
    assert_within(result, wide(a) @ b, 1, summing_error(abs(wide(a)) @ abs(b), k))


@pytest.mark.parametrize(("chip", "precision", "bits"), [FORMS[2], FORMS[-3]])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 96, 2203), (4, 27, 20_001), (2, 288, 130)])
def test_a_bias_an_activation_and_a_residual(chip, precision, bits, m, k, n):
    a, weight, b = operands(m, k, n, chip, precision, bits)
    random = np.random.default_rng(0)
    bias, residual = sample(random, n, np.float32), sample(random, (m, n), BF16)
    steps = npu.post.silu(), npu.post.add(residual)
    result = npu.gemm(a, weight, bias, post_ops=steps, **few_rows(chip, precision))
    assert_within(result, ACTIVATIONS["silu"](wide(a) @ b + bias) + wide(residual), 1, 1e-4)


@pytest.mark.parametrize(("chip", "precision", "bits"), FORMS[:6])
def test_infinities_and_nan_stay_in_their_rows(chip, precision, bits):
    a, weight, b = operands(4, 70, 40, chip, precision, bits)
    a[0, 69], a[1, 0], a[2, [3, 40]] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (wide(a)[:, :, None] * b).sum(axis=1)
    assert_within(npu.gemm(a, weight, **few_rows(chip, precision)), expected, 1, 1e-4)


@pytest.mark.parametrize("chip", ["npu1", "npu2"])
def test_a_long_sum_of_equal_products_does_not_drift(chip):
    k, value = 200_000, BF16.type(1.99)
    a, b = np.full((1, k), value), np.full((k, 2), value)
    weight = npu.pack(b, device=f"sim:{chip}")
    result = npu.gemm(a, weight, out_dtype=np.float32, **few_rows(chip, "highest"))
    assert_within(result, exact := wide(a) @ wide(b), 1, summing_error(exact, k))


@pytest.mark.parametrize(("chip", "precision", "bits"), [*FORMS[1:3], FORMS[-2]])
@pytest.mark.parametrize(("m", "k", "n"), [(5, 603, 300), (16, 1000, 1219)])
def test_a_weight_in_codes_takes_more_rows(chip, precision, bits, m, k, n):
    a, weight, b = operands(m, k, n, chip, precision, bits)
    residual = sample(np.random.default_rng(0), (m, n), BF16)
    result = npu.gemm(a, weight, residual, **few_rows(chip, precision))
    assert_within(result, wide(a) @ b + wide(residual), 1, 1e-4)


@pytest.mark.parametrize("chip", ["npu1", "npu2"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 2403, 200), (4, 700, 1219)])
def test_float32_keeps_its_bound_and_its_range(chip, bits, m, k, n):
    random = np.random.default_rng(k)
    a, b = (sample(random, shape, np.float32) for shape in ((m, k), (k, n)))
    a[0], b = a[0] * 2.0**127, b * 2.0**-12
    a[1:2, -1], a.view(np.uint32)[2:3, 5] = -np.inf, 0x7F800001
    weight, values = npu.pack(b, bits=bits, device=f"sim:{chip}"), wide(dequantised(b, bits))
    with np.errstate(invalid="ignore"):
        terms = wide(a)[:, :, None] * values
        expected, bound = terms.sum(axis=1), summing_error(abs(terms).sum(axis=1), k)
    bound[~np.isfinite(expected)] = 0
    assert_within(npu.gemm(a, weight, **few_rows(chip, "highest")), expected, 1, bound)


@pytest.mark.parametrize("chip", ["npu1", "npu2"])
@pytest.mark.parametrize("bits", [4, 8])
def test_float32_keeps_its_least_values_beside_a_row_of_its_greatest(chip, bits):
    random, k = np.random.default_rng(0), 700
    # Values of seven bits are whole in their first part, down to the least normal.
    a = np.float32(random.integers(64, 128, (4, k)) / 64 * 2.0 ** np.c_[[-126, 127, 0, 114]])
    b = np.float32(random.uniform(0.5, 1, (k, 3)) * 2.0 ** np.array([-118, -12, 100]))
    weight, values = npu.pack(b, bits=bits, device=f"sim:{chip}"), wide(dequantised(b, bits))
    expected, got = wide(a) @ values, npu.gemm(a, weight, **few_rows(chip, "highest"))
    expected[0, :2] = 0  # Each group's sum is subnormal.
    assert_within(got, expected, 1, summing_error(expected, k))


@pytest.mark.parametrize("chip", ["npu1", "npu2"])
@pytest.mark.parametrize("bits", [4, 8])
def test_given_zero_points_and_float32_scales(chip, bits):
    random, k, n = np.random.default_rng(0), 900, 150
    values = random.integers(0, 2**bits, (n, k), np.uint8)
    zero_points = random.integers(0, 2**bits, (n, 29), np.uint8)
    a, scales = sample(random, (2, k), np.float32), sample(random, (n, 29), np.float32)
    weight = packed_codes(Codes(a.dtype, bits, values, scales, zero_points), f"sim:{chip}")
    group = np.arange(k) // 32
    b = ((wide(values) - zero_points[:, group]) * scales[:, group]).T
    result = npu.gemm(a, weight, **few_rows(chip, "highest"))
    assert_within(result, wide(a) @ b, 1, summing_error(abs(wide(a)) @ abs(b), k))
