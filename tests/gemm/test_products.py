"""Plain products: shapes, types, layouts and variants."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import npu_ops as npu
from tests.gemm.oracle import BF16, FLOATS, assert_product, assert_within, sample, wide

DTYPES = [*FLOATS, np.dtype(np.int8)]
SEEDS = st.integers(0, 2**32)


def transposed(array):
    return np.ascontiguousarray(array.mT).mT


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@given(
    shapes=mutually_broadcastable_shapes(
        signature="(m?,k),(k,n?)->(m?,n?)", max_dims=2, max_side=5
    ),
    seed=SEEDS,
)
def test_batches_and_vectors_behave_as_in_matmul(device, dtype, shapes, seed):
    random = np.random.default_rng(seed)
    a, b = (sample(random, shape, dtype) for shape in shapes.input_shapes)
    assert_product(npu.gemm(a, b, device=device), a, b)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@given(
    sizes=st.tuples(st.integers(1, 150), st.integers(1, 300), st.integers(1, 300)),
    transposes=st.tuples(st.booleans(), st.booleans()),
    seed=SEEDS,
)
def test_any_size_and_transposition(device, dtype, sizes, transposes, seed):
    (m, k, n), random = sizes, np.random.default_rng(seed)
    a, b = (
        transposed(matrix) if flip else matrix
        for matrix, flip in zip(
            (sample(random, (m, k), dtype), sample(random, (k, n), dtype)), transposes, strict=True
        )
    )
    assert_product(npu.gemm(a, b, device=device), a, b)


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype", "variant"),
    [
        (1, 4096, 4096, BF16, "direct"),
        (197, 768, 2304, BF16, "blocked"),
        (1000, 1, 1000, np.float32, "direct"),
        (33, 50001, 7, np.float16, "split-k"),
        (16, 100, 4500, np.int8, "direct"),
        (5000, 3, 2, np.int8, "direct"),
        (3001, 70, 60, BF16, "direct"),
        (7, 1053, 2063, BF16, "direct"),
        (723, 513, 1031, np.int8, "blocked"),
        (640, 128, 512, BF16, "blocked"),
        (161, 129, 257, BF16, "blocked"),
    ],
)
def test_awkward_and_large_shapes(device, m, k, n, dtype, variant):
    random = np.random.default_rng(0)
    a, b = sample(random, (m, k), dtype), sample(random, (k, n), dtype)
    with npu.profile(timed=False) as counts:
        assert_product(npu.gemm(a, b, variant=variant, device=device), a, b)
    assert (counts.variants, counts.dispatches, counts.host_bytes) == ({variant}, 1, 0)


@pytest.mark.parametrize(
    "shapes",
    [
        ((1024, 512), (512, 1024)),
        ((10_000, 4, 4), (10_000, 4, 4)),
        ((10**6,), (10**6,)),
        ((16, 200_000), (200_000, 16)),
    ],
    ids=["large", "small matrices", "a dot product", "few results"],
)
def test_every_core_has_work(device, device_chip, shapes):
    random = np.random.default_rng(0)
    a, b = (sample(random, shape, BF16) for shape in shapes)
    with npu.profile(timed=False) as counts:
        assert_product(npu.gemm(a, b, device=device), a, b)
    assert counts.cores == device_chip.cores


def test_a_batch_is_one_dispatch(device):
    random = np.random.default_rng(1)
    a, b = sample(random, (70, 3, 9, 20), BF16), sample(random, (70, 1, 20, 33), BF16)
    with npu.profile(timed=False) as counts:
        assert_product(npu.gemm(a, b, device=device), a, b)
    assert counts.dispatches == 1


def test_fifty_shapes_share_one_program(device):
    random = np.random.default_rng(2)
    with npu.profile(timed=False) as counts:
        for m, k, n in np.exp(random.uniform(0, 6.5, (50, 3))).astype(int):
            a, b = sample(random, (m, k), BF16), sample(random, (k, n), BF16)
            assert_product(npu.gemm(a, b, device=device), a, b)
    assert counts.programs == {"gemm-bf16-highest-language"}


def test_results_round_to_nearest_even(device):
    ones = np.ones((1, 3), BF16)
    b = np.array([[256, 256, -256], [1, 1, -1], [0.5, 0, -0.5]], BF16)
    assert npu.gemm(ones, b, device=device).tolist() == [[258, 256, -258]]
    wide_result = npu.gemm(ones, b, out_dtype=np.float32, device=device)
    assert wide_result.tolist() == [[257.5, 257, -257.5]]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_infinities_and_nan_come_out_as_in_numpy(device, dtype):
    huge = 6e4 if dtype == np.float16 else 1.2345e30
    values = np.array([0, 1, -1.0009765625, 1 / 3, huge, -huge, np.inf, -np.inf, np.nan]).astype(
        dtype
    )
    a = np.stack([values, np.ones_like(values)], axis=1)
    with np.errstate(all="ignore"):
        expected = np.multiply.outer(wide(values), wide(values)) + 1
    assert_within(npu.gemm(a, a.T, device=device), expected, ulps=2)


def test_a_nan_whose_payload_is_in_its_low_half_is_no_infinity(device):
    a = np.array([[0x7F800001], [0x7F808000], [0x7F800000]], np.uint32).view(np.float32)
    got = npu.gemm(a, np.ones((1, 1), np.float32), device=device)
    np.testing.assert_array_equal(got[:, 0], [np.nan, np.nan, np.inf])


@pytest.mark.parametrize("shape", [(5, 13, 7), (170, 131, 259)])
def test_a_nan_stays_in_its_row_and_column(device, shape):
    m, k, n = shape
    a, b = np.ones((m, k), BF16), np.ones((k, n), BF16)
    a[2, 0], a[3, -5], b[-1, 4] = np.nan, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_within(npu.gemm(a, b, device=device), wide(a) @ wide(b), ulps=0)


def test_f32_keeps_every_bit_over_a_wide_range(device):
    random = np.random.default_rng(3)
    a, b = (
        (random.uniform(-2, 2, shape) * 2.0 ** random.integers(-45, 60, shape)).astype(np.float32)
        for shape in ((150, 1), (1, 150))
    )
    assert_within(npu.gemm(a, b, device=device), wide(a) @ wide(b), ulps=2)


def test_the_lesser_parts_are_not_lost_in_a_large_sum(device):
    """The 500 additions wander by some 20 ULP. Losing the third parts would cost over 100."""
    random = np.random.default_rng(4)
    a, b = (random.uniform(0, 1, shape).astype(np.float32) for shape in ((8, 4000), (4000, 16)))
    assert_within(npu.gemm(a, b, device=device), wide(a) @ wide(b), ulps=40)


@pytest.mark.parametrize("alpha", np.float32([1, 2**-9, 0.00123, -0.004, 0, 1e-30, 1e30]).tolist())
def test_int8_is_scaled_rounded_and_saturated(device, alpha):
    random = np.random.default_rng(5)
    a, b = sample(random, (70, 40), np.int8), sample(random, (40, 45), np.int8)
    a[0], a[1] = 0, np.eye(40)[0]
    expected = np.clip(np.rint(alpha * (wide(a) @ wide(b))), -128, 127).astype(np.int8)
    got = npu.gemm(a, b, alpha=alpha, out_dtype=np.int8, device=device)
    np.testing.assert_array_equal(got, expected, strict=True)


def test_int32_sums_are_exact_beyond_f32(device):
    a, b = np.full((3, 4001), 127, np.int8), np.full((4001, 5), -127, np.int8)
    bias = np.arange(5, dtype=np.int32) + 2**30
    expected = a.astype(np.int32) @ b.astype(np.int32) + bias
    np.testing.assert_array_equal(npu.gemm(a, b, bias, device=device), expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "size", "precision", "error"),
    [
        (np.float32, 70, "high", 1e-4),
        (np.float32, 70, "fast", 1.5e-2),
        (np.float16, 70, "fast", 1.5e-2),
        (BF16, 261, "high", 1e-4),
        (BF16, 261, "fast", 1.5e-2),
    ],
)
def test_lower_precisions_keep_their_stated_error(device, dtype, size, precision, error):
    random = np.random.default_rng(6)
    a, b = (random.standard_normal((size, size)).astype(dtype) for _ in range(2))
    got = npu.gemm(a, b, precision=precision, out_dtype=np.float32, device=device)
    expected = wide(a) @ wide(b)
    assert np.linalg.norm(got - expected) < error * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "shapes", [((3, 0), (0, 4)), ((0, 3), (3, 4)), ((2, 3, 0), (0,)), ((0, 2, 3), (3, 1))]
)
def test_empty_axes(device, shapes):
    a, b = (np.ones(shape, np.float32) for shape in shapes)
    np.testing.assert_array_equal(npu.gemm(a, b, device=device), a @ b, strict=True)
