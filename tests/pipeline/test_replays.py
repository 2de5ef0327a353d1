"""Repeated calls skip their checks, and must still see every change to their arguments."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import npu_ops as npu
from npu_ops import post
from npu_ops.operators.products import matmul
from tests.pipeline.test_compile import exact, integers

# The first call is noted, the second is recorded, and the third is replayed.
CALLS = range(4)


@pytest.fixture(autouse=True)
def _on_one_chip(monkeypatch):
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim:npu2")


def test_a_repeated_call_takes_new_arrays_in_any_layout_without_its_checks(monkeypatch):
    for seed in range(6):
        x, weight, bias = integers(seed, 5, 7), integers(seed + 9, 3, 7), integers(seed, 3)
        x = (x, np.asfortranarray(x), npu.asarray(x))[seed % 3]
        assert np.array_equal(exact(npu.linear(x, weight, bias)), exact(x) @ exact(weight).T + bias)
        if seed == 1:
            monkeypatch.setattr(matmul, "one_of", None)


def test_numbers_that_python_takes_for_equal_are_told_apart():
    x = np.ones((1, 2), np.float32)
    for _ in CALLS:
        for bound in (0.0, -0.0):
            got = npu.element_wise(x, post.mul(bound))
            assert np.signbit(got).all() == np.signbit(bound)
        assert npu.softmax(x, 1).tolist() == [[0.5, 0.5]]
    with pytest.raises(TypeError, match="integers"):
        npu.softmax(x, 1.0)


def test_values_that_the_host_reads_may_change_between_calls():
    a, b = np.full((2, 4), 3, np.uint8), np.ones((4, 2), np.int8)
    scale, bias = np.ones(2, np.float32), np.zeros(2, np.int32)
    for step in [*[0] * 4, 1, 1, 1, 1, 2, 0]:
        scale[0], bias[1] = 1 + step, 5 * step
        got = npu.gemm(npu.Quantised(a, 0.5, 128), npu.Quantised(b, scale), bias)
        assert np.array_equal(got[0], (-500 + bias) * 0.5 * scale)


def test_out_is_checked_at_every_call():
    a, out = integers(0, 4, 4), np.zeros((4, 4), np.float32)
    for _ in CALLS:
        assert npu.gemm(a, a, out=out, out_dtype=np.float32) is out
    out.flags.writeable = False
    with pytest.raises(ValueError, match="gemm: out is read-only"):
        npu.gemm(a, a, out=out, out_dtype=np.float32)


def test_no_array_or_packed_weight_is_kept_alive():
    a, weight = integers(0, 3, 8).copy(), npu.pack(integers(1, 8, 8))
    for _ in CALLS:
        npu.gemm(a, weight)
    kept = weakref.ref(a), weakref.ref(weight.data)
    del a, weight
    gc.collect()
    assert [each() for each in kept] == [None, None]


def test_images_that_come_as_lists_are_not_kept_alive():
    images = np.random.default_rng(0).random((4, 8, 40, 40))
    npu.max_pool2d(images[0].tolist(), 2)
    tracemalloc.start()
    try:
        for image in images[1:]:
            npu.max_pool2d(image.tolist(), 2)
        gc.collect()
        kept_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept_bytes < images.nbytes


def test_a_replay_joins_a_compiled_function():
    weight = integers(0, 6, 6)
    twice = npu.compile(lambda x: npu.linear(npu.linear(x, weight)[:, :6].T, x))
    for seed in CALLS:
        x = integers(seed, 6, 6)
        assert np.array_equal(exact(twice(x)), (exact(x) @ exact(weight).T).T @ exact(x).T)
