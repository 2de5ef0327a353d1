"""Element-wise steps, concatenation, padding and upsampling, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import post
from npu_ops.hardware.formats import BF16, F16, F32, I8, U8

DEVICES = ["sim:npu1", "sim:npu2"]
_STEPS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}


def random(shape, dtype, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape)
    return np.asarray(values * 40 if dtype.itemsize == 1 else values).clip(-127, 127).astype(dtype)


@st.composite
def broadcasts(draw, shape, dtype, device):
    """An array that broadcasts to the shape, with its axes in any order in memory."""
    own = [draw(st.sampled_from([size, size, 1])) for size in shape]
    order = draw(st.permutations(range(len(own)))) if draw(st.booleans()) else range(len(own))
    array = random([own[axis] for axis in order], dtype, draw(st.integers(0, 9)))
    array = npu.asarray(array, device=device) if draw(st.booleans()) else array
    return array.transpose(np.argsort(order))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("narrow", [BF16, I8])
@settings(max_examples=40)
@given(data=st.data())
def test_steps_broadcast_and_round_once(device, narrow, data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 8, 21]), max_size=3))
    shape.append(data.draw(st.sampled_from([1, 3, 32, 50, 260])))
    dtypes = st.sampled_from([narrow, F32])
    x = data.draw(broadcasts(shape, narrow, device))
    expected, steps = x.astype(F32), []
    for name in data.draw(st.lists(st.sampled_from([*_STEPS]), max_size=3)):
        operand = data.draw(broadcasts(shape, data.draw(dtypes), device))
        position = data.draw(st.integers(0, 1))
        steps.append(getattr(post, name)(operand, position))
        expected = _STEPS[name](*(expected, operand.astype(F32))[:: 1 - 2 * position])
    dtype = data.draw(dtypes)
    expected = np.rint(expected).clip(-128, 127) if dtype == I8 else expected
    result = npu.element_wise(x, steps, out_dtype=dtype, device=device)
    assert result.dtype == dtype
    np.testing.assert_array_equal(result.astype(F32), expected.astype(dtype).astype(F32))


@pytest.mark.parametrize("dtype", [F32, F16, BF16])
def test_many_tiles_go_through_an_activation(dtype):
    x, gate = random((2, 45, 47, 40), dtype), random((2, 1, 1, 40), dtype, 1)
    steps = [post.mul(gate), post.add(0.5), post.logistic()]
    result = npu.element_wise(x, steps, device="sim:npu1")
    expected = 1 / (1 + np.exp(-(x.astype(float) * gate.astype(float) + 0.5)))
    np.testing.assert_allclose(
        result.astype(float), expected, rtol=1e-5 if dtype == F32 else 2**-8, atol=1e-7
    )


def test_out_keeps_its_neighbours():
    x, room = random((5, 7), BF16), npu.asarray(np.ones((5, 8), BF16), device="sim:npu1")
    npu.element_wise(x, post.relu(), out=room[:, :7], device="sim:npu1")
    assert (room[:, :7] == np.maximum(x, 0)).all()
    assert (room[:, 7] == 1).all()


def test_scalars_and_empty_arrays():
    assert npu.element_wise(np.float32(3), post.square(), device="sim:npu1") == 9
    assert npu.element_wise(np.ones((0, 3), F32), post.relu(), device="sim:npu1").shape == (0, 3)


@pytest.mark.parametrize("dtype", [BF16, U8])
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("sizes", [(8, 0, 16, 4), (3, 5)])
def test_cat(dtype, dim, sizes):
    shapes = ([size if axis == dim % 3 else 12 for axis in range(3)] for size in sizes)
    arrays = [random(shape, I8, n).astype(dtype) for n, shape in enumerate(shapes)]
    np.testing.assert_array_equal(
        npu.cat(arrays, dim, device="sim:npu1"), np.concatenate(arrays, dim)
    )


@pytest.mark.parametrize("dtype", [F32, BF16, I8])
@pytest.mark.parametrize("shape", [(2, 40, 9, 11), (5, 1, 1), (1, 16, 40, 30)])
def test_pad_and_interpolate(dtype, shape):
    x, options = random(shape, dtype), {"device": "sim:npu1", "layout": "NCHW"}
    widths = [(0, 0)] * (x.ndim - 2) + [(30, 0), (1, 2)]
    padded = npu.pad(x, (1, 2, 30, 0), -3, **options)
    np.testing.assert_array_equal(padded, np.pad(x, widths, constant_values=-3))
    larger = npu.interpolate(x, scale_factor=(2, 3), **options)
    np.testing.assert_array_equal(larger, x.repeat(2, -2).repeat(3, -1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: npu.element_wise(x, post.add(x[:, :2])), "do not broadcast"),
        (lambda x: npu.element_wise(x.astype(F16), out_dtype=BF16), "by way of float32"),
        (lambda x: npu.cat([x, x[:1]], 1), "differ outside dim 1"),
        (lambda x: npu.cat([x, x.astype(F16)]), "convert one"),
        (lambda x: npu.cat([x], 3), "dim is 3"),
        (lambda x: npu.pad(x, (1, -1)), "0 or more"),
        (lambda x: npu.pad(x.astype(I8), (1, 1), 300), "cannot hold"),
        (lambda x: npu.interpolate(x, scale_factor=1.5), "scale_factor"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(np.ones((2, 3, 5), F32))
