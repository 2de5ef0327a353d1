"""Rotary positions and the write into a KV cache, against NumPy in float64."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.devices import every_call_on, get_device
from npu_ops.operators.language.rotary import rotate_and_store, rotated


def turned(x, cos, sin):
    x, cos, sin = (each.astype(np.float64) for each in (x, cos, sin))
    first, second = np.split(x, 2, -1)
    return x * cos + np.concatenate((-second, first), -1) * sin


def assert_rounded_once(got, x, cos, sin):
    error = 1e-6 if got.itemsize == 4 else 2.0 ** -(8 if got.dtype == npu.bfloat16 else 11)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got.astype(float), turned(x, cos, sin), error, 1e-6)


@pytest.mark.parametrize("dtype", [npu.bfloat16, np.float16, np.float32])
@pytest.mark.parametrize(
    "shape", [(1, 3, 1, 64), (2, 7, 1, 12), (3, 1, 5, 80), (1, 2, 333, 128), (1, 1, 9, 1024)]
)
def test_a_step_turns_q_and_k_and_stores_k_and_v(chip, dtype, shape):
    (batch, heads, count, size), rng = shape, np.random.default_rng(0)
    with every_call_on(get_device(f"sim:{chip.name}")):
        qkv = npu.asarray(rng.standard_normal((batch, count, 5 * heads, size)).astype(dtype))
        qkv[0, 0, :, 1], qkv[-1, -1, :, -1] = np.nan, np.inf
        q, k, v = np.split(qkv.swapaxes(1, 2), [3 * heads, 4 * heads], 1)
        cos, sin = rng.uniform(-1, 1, (2, batch, 1, count, size)).astype(dtype)
        cache = npu.asarray(np.zeros((2, batch, heads, count + 3, size), dtype))
        rows = cache[..., 2:-1, :]
        assert_rounded_once(rotate_and_store(rows, k, v, q, cos, sin), q, cos, sin)
    assert_rounded_once(rows[0], k, cos, sin)
    assert rows[1].tobytes() == v.tobytes()
    assert not cache[..., [0, 1, -1], :].any()


def test_inputs_that_repeat_or_lie_in_any_order():
    rng = np.random.default_rng(0)
    x, cos, sin = (rng.standard_normal(s, np.float32) for s in ((6, 1, 2), (6,), (9, 1, 6)))
    x = np.broadcast_to(x.T.swapaxes(0, 1), (9, 2, 6))
    assert_rounded_once(rotated(x, cos, sin), x, cos, sin)


def test_halves_that_are_not_whole_words_are_refused():
    x = np.ones((3, 6), npu.bfloat16)
    with pytest.raises(ValueError, match="whole words"):
        rotated(x, x, x)
