"""Operands and results where they lie, and arrays that have to be copied."""

import numpy as np
import pytest

import npu_ops as npu
from tests.gemm.oracle import BF16, assert_product, assert_within, sample, wide


def resident(device, shape, seed=0):
    return npu.asarray(sample(np.random.default_rng(seed), shape, BF16), device=device)


@pytest.mark.parametrize(("m", "k", "n"), [(5, 7, 6), (37, 51, 70), (163, 131, 258)])
def test_padded_rows_and_planes_are_used_as_they_lie(device, m, k, n):
    a = resident(device, (2, m + 3, k + 5))[:, 1 : m + 1, 2 : k + 2]
    b = resident(device, (k, n + 2), 1)[:, :n]
    around = resident(device, (2, m + 2, n + 6), 2)
    inside = np.s_[:, 1 : m + 1, 4 : n + 4]
    expected = around.copy()
    with npu.profile(timed=False) as counts:
        got = npu.gemm(a, b, out=around[inside], device=device)
    assert (counts.copied_bytes, counts.host_bytes) == (0, 0)
    assert_product(got, a, b)
    expected[inside] = got
    np.testing.assert_array_equal(around, expected)


def test_transposed_views_are_used_as_they_lie(device):
    a, b = resident(device, (23, 38)).T, resident(device, (51, 24), 1)[:, :23].T
    with npu.profile(timed=False) as counts:
        assert_product(npu.gemm(a, b, device=device), a, b)
    assert (counts.copied_bytes, counts.host_bytes) == (0, 0)


def test_a_result_and_a_packed_weight_feed_the_next_call_without_a_copy(device):
    random = np.random.default_rng(1)
    weight = sample(random, (33, 33), BF16)
    packed = npu.pack(weight.T, device=device)
    first = npu.gemm(sample(random, (9, 33), BF16), packed, device=device)
    with npu.profile(timed=False) as counts:
        assert_product(npu.gemm(first, packed, device=device), first, weight.T)
    assert counts.copied_bytes == 0


ODD_ARRAYS = {
    "reversed": lambda x: x[::-1, ::-1],
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "fortran": np.asfortranarray,
    "repeated row": lambda x: np.broadcast_to(x[:1], x.shape),
    "repeated column": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "repeated batch": lambda x: np.broadcast_to(x, (3, *x.shape)),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "off a word": lambda x: x[1:, 1:],
}


@pytest.mark.parametrize("odd", ODD_ARRAYS.values(), ids=ODD_ARRAYS)
@pytest.mark.parametrize("in_device", [False, True])
def test_any_ordinary_array_gives_the_clean_result(device, odd, in_device):
    x = sample(np.random.default_rng(2), (18, 18), np.float16)
    x = odd(npu.asarray(x, device=device) if in_device else x)
    assert_within(npu.gemm(x, x, x, device=device), wide(x) @ wide(x) + wide(x), 1, 1e-5)


@pytest.mark.parametrize("view", [np.s_[:, :5], np.s_[:, 1:6], np.s_[::-1, 2:7]])
def test_an_out_that_shares_words_keeps_its_neighbours(device, view):
    a, b, around = (
        resident(device, (4, 6)),
        resident(device, (6, 5), 1),
        resident(device, (4, 8), 2),
    )
    expected = around.copy()
    expected[view] = npu.gemm(a, b, device=device)
    npu.gemm(a, b, out=around[view], device=device)
    np.testing.assert_array_equal(around, expected)


def test_out_may_be_an_input(device):
    x = resident(device, (90, 90))
    expected = wide(x) @ wide(x) + wide(x)
    assert npu.gemm(x, x, x, out=x, device=device) is x
    assert_within(x, expected, 1, 1e-4)


def test_lines_too_long_to_step_between(device):
    random = np.random.default_rng(3)
    a, b = sample(random, (2, 2**20 + 3), np.float32), sample(random, 2**20 + 3, np.float32)
    assert_product(npu.gemm(a, b, device=device), a, b)
