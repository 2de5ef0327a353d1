"""A small call of each operator, checked against NumPy. `seed` changes its shape and values."""

import numpy as np
from numpy.testing import assert_array_equal

import npu_ops as npu


def whole_numbers(seed, *shape):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float32)


def pool(device, seed=0):
    planes, rows, columns = 1 + seed % 3, 1 + seed % 11, 1 + seed % 317
    # A view, which is found by its address.
    x = npu.asarray(whole_numbers(seed, 1 + planes, 2 * rows, 2 * columns), device=device)[1:]
    expected = x.reshape(planes, rows, 2, columns, 2).max(axis=(2, 4))
    assert_array_equal(npu.max_pool2d(x, 2, device=device), expected)


def gemm(device, seed=0):
    m, k, n = 3 + seed % 19, 5 + seed % 23, 7 + seed % 29
    a, b = whole_numbers(seed, m, k), whole_numbers(seed + 1, k, n)
    assert_array_equal(npu.gemm(a, b, device=device), a @ b)


def scatter(device, seed=0):
    data = whole_numbers(seed, 4 + seed % 101, 1 + seed % 103)
    updates = whole_numbers(seed + 1, 2, data.shape[1])
    expected = data.copy()
    expected[[3, 1]] = updates
    assert_array_equal(npu.scatter_nd(data, [[3], [1]], updates, device=device), expected)


def dropout(device, seed=0):
    images = np.ones((1, 4 + seed % 97, 5 + seed % 107, 3), np.uint8)
    expected = images.copy()
    expected[0, 2:4, 1:3] = 0
    assert_array_equal(npu.grid_dropout(images, boxes=[[(1, 2, 3, 4)]], device=device), expected)


CALLS = (pool, gemm, scatter, dropout)
