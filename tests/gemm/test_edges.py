"""What lies beside an operand, the ends of int8, and operands that broadcast in large products."""

from itertools import product

import numpy as np
import pytest

import npu_ops as npu
from npu_ops import post
from npu_ops.limits import MAX_INT8_SUM_LENGTH
from tests.aie_api.harness import timed_compiler
from tests.gemm.oracle import BF16, FLOATS, assert_product, assert_within, convolved, sample, wide


def whole_numbers(seed, shape, dtype):
    """So small that every precision sums them exactly."""
    return np.random.default_rng(seed).integers(-7, 8, shape).astype(dtype)


def among_nans(device, array):
    """A view that is used where it lies, with NaN on every side, even within its last words."""
    *leading, last = array.shape
    shape = (*(size + 2 for size in leading), last + 8 - last % 4)
    around = npu.asarray(np.full(shape, np.nan, array.dtype), device=device)
    view = around[(*(slice(1, -1) for _ in leading), slice(4, 4 + last))]
    view[...] = array
    return view


@pytest.mark.parametrize(
    ("dtype", "precision", "sizes", "transposes"),
    [
        *((dtype, "highest", (5, 13, 7), (False, True)) for dtype in FLOATS),
        *((dtype, "highest", (37, 45, 19), (True, False)) for dtype in FLOATS),
        (np.float32, "high", (37, 45, 19), (False, True)),
        (np.float16, "fast", (37, 45, 19), (False, True)),
        (BF16, "highest", (161, 131, 259), (False, False)),
        (BF16, "highest", (161, 171, 259), (False, False)),  # K's tail is longer than a step
        (BF16, "fast", (161, 131, 259), (False, False)),
    ],
    ids=str,
)
def test_what_lies_beside_a_matrix_stays_out(device, dtype, precision, sizes, transposes):
    m, k, n = sizes
    a, b = (
        among_nans(device, matrix.T).T if flip else among_nans(device, matrix)
        for matrix, flip in zip(
            (whole_numbers(0, (m, k), dtype), whole_numbers(1, (k, n), dtype)),
            transposes,
            strict=True,
        )
    )
    with npu.profile(timed=False) as counts:
        got = npu.gemm(a, b, precision=precision, out_dtype=np.float32, device=device)
    assert counts.copied_bytes == 0
    np.testing.assert_array_equal(got, wide(a) @ wide(b))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_what_lies_beside_an_image_stays_out(device, dtype):
    x = among_nans(device, whole_numbers(0, (2, 6, 7, 5), dtype)).transpose(0, 3, 1, 2)
    weight = among_nans(device, whole_numbers(1, (3, 3, 5, 9), dtype)).transpose(3, 2, 0, 1)
    packed = npu.pack_conv2d(weight, device=device)
    with npu.profile(timed=False) as counts:
        got = npu.conv2d(x, packed, padding=2, out_dtype=np.float32, device=device)
    assert (counts.copied_bytes, counts.host_bytes) == (0, 0)
    np.testing.assert_array_equal(got, convolved(x, weight, padding=(2,) * 4))


@pytest.mark.parametrize(("operand_shape", "order"), [((161, 1), "C"), ((161, 259), "F")])
def test_large_products_take_operands_that_repeat_or_lie_in_columns(device, operand_shape, order):
    a, b = whole_numbers(0, (161, 128), BF16), whole_numbers(1, (128, 259), BF16)
    c = whole_numbers(2, operand_shape, BF16)
    got = npu.gemm(a, np.asarray(b, order=order), c, device=device)
    assert_within(got, wide(a) @ wide(b) + wide(c), 0)


def test_a_wide_operand_has_room_beside_a_short_k(device):
    a, b = whole_numbers(0, (65, 2), BF16), whole_numbers(1, (2, 1024), BF16)
    c = whole_numbers(2, (65, 1024), np.float32)
    assert_within(npu.gemm(a, b, c, device=device), wide(a) @ wide(b) + c, 0)


def test_small_tiles_keep_their_loops_promises():
    """A loop with fewer trips than it promised is wrong on a chip. Only a timed run stops on it."""
    timed_compiler()
    with npu.profile(timed=True):
        for m, k, n, order in product((1, 16, 100), (1, 32), (1, 16, 64), "CF"):
            a, b = (whole_numbers(0, shape, BF16).copy(order) for shape in ((m, k), (k, n)))
            assert_within(npu.gemm(a, b, 1.0, device="sim:npu1"), wide(a) @ wide(b) + 1, 0)
        for channels, filters in product((1, 16, 64), (1, 32)):
            x = whole_numbers(0, (1, channels, 2, 2), BF16)
            weight = whole_numbers(1, (filters, channels, 2, 2), BF16)
            assert_within(npu.conv2d(x, weight, device="sim:npu1"), convolved(x, weight), 0)


def test_blocked_takes_int8_with_a_transposed_b(device):
    random = np.random.default_rng(0)
    a, b = sample(random, (161, 259), np.int8), sample(random, (263, 259), np.int8).T
    assert_product(npu.gemm(a, b, variant="blocked", device=device), a, b)


def test_an_int8_result_saturates_and_takes_nan_as_zero(device):
    c = np.float32(
        [np.nan, -np.nan, np.inf, -np.inf, 3e38, -(2**24), 127.5, -128.5, 0.5, 1.5, -2.5]
    )
    a, b = np.zeros((1, 1), np.int8), np.zeros((1, len(c)), np.int8)
    got = npu.gemm(a, b, c, out_dtype=np.int8, device=device)
    assert got.tolist() == [[0, 0, 127, -128, 127, -128, 127, -128, 0, 2, -2]]


@pytest.mark.parametrize("out_dtype", [np.int8, np.float32, np.int32])
def test_int8_sums_cannot_wrap(device, out_dtype):
    lowest = np.full(MAX_INT8_SUM_LENGTH + 1, -128, np.int8)
    alpha, expected = (1, 2**31 - 2**14) if out_dtype == np.int32 else (2**-25, 64)
    options = {"alpha": alpha, "out_dtype": out_dtype, "device": device}
    assert round(float(npu.gemm(lowest[1:], lowest[1:], **options))) == expected
    with pytest.raises(ValueError, match=r"^gemm: K, for int8 .* is 131,072"):
        npu.gemm(lowest, lowest, **options)


@pytest.mark.parametrize("shape", [(), (5,), (3, 5)])
def test_an_int32_c_cannot_wrap_a_sum(device, shape):
    a, b = np.full((3, 4), -128, np.int8), np.full((4, 5), -128, np.int8)
    c, out = (
        np.full(shape, 2**31 - 1 - 2**16, np.int32),
        npu.asarray(np.zeros((3, 5), np.int32), device=device),
    )
    assert (npu.gemm(a, b, c, device=device) == 2**31 - 1).all()
    for call in (npu.gemm, npu.compile(npu.gemm)):
        with pytest.raises(ValueError, match=r"^gemm: the most that a sum and c could reach"):
            call(a, b, np.asarray(c + 1), out=out, device=device)
    assert not out.any()


def test_a_computed_c_cannot_wrap_a_sum(device):
    a = np.full((1, 2**16), -128, np.int8)
    twice = npu.compile(lambda a, b: npu.gemm(a, b, npu.gemm(a, b, device=device), device=device))
    assert twice(a[:, 1:], a.T[1:]).item() == 2**31 - 2**15
    with pytest.raises(ValueError, match="the most that a sum and c could reach"):
        twice(a, a.T)


@pytest.mark.parametrize(
    ("function", "shape"), [(npu.gemm, (0, 0)), (npu.gemm, (1, 1)), (npu.conv2d, (1, 1, 1, 1))]
)
def test_a_variant_that_does_not_exist_is_named(function, shape):
    x = np.ones(shape, np.float32)
    with pytest.raises(ValueError, match=rf"^{function.__name__}: variant is \['tall'\]"):
        function(x, x, variant=["tall"], device="sim:npu1")


def test_post_ops_refuse_a_negative_bound_and_an_array_for_a_position():
    with pytest.raises(ValueError, match=r"^bounded_relu: hi is -1.0"):
        post.bounded_relu(-1)
    with pytest.raises(ValueError, match=r"^add: position is 0 or 1"):
        post.add(1.0, np.ones(2))
