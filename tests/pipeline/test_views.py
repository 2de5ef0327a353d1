"""A view describes what NumPy's own array would."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.lib.array_utils import byte_bounds

from npu_ops.hardware.views import View
from tests.xrt.copier import visited


def array_of(view, whole):
    offset = view.offset if view.size else 0
    return np.ndarray(view.shape, view.dtype, whole, offset, view.strides)


@st.composite
def strided(draw):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, max_side=6))
    whole = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    index = draw(arrays.basic_indices(shape, allow_newaxis=True))
    index = index if isinstance(index, tuple) else (index,)
    index = index if ... in index else (*index, ...)
    order = draw(st.permutations(range(whole[index].ndim)))
    view = View.contiguous(1, shape, whole.dtype)[index].transpose(*order)
    return whole, whole[index].transpose(order), view


@settings(max_examples=300)
@given(strided())
def test_indexing_and_transposing(case):
    whole, array, view = case
    assert np.array_equal(array_of(view, whole), array)
    assert view.is_contiguous == array.flags.c_contiguous
    if array.size:
        assert view.bounds == tuple(bound - whole.ctypes.data for bound in byte_bounds(array))
        words = [visited(whole.ravel(), pattern).ravel() for pattern in view.patterns()]
        assert np.array_equal(np.concatenate(words), array.ravel())


@settings(max_examples=500)
@given(strided(), st.data())
def test_reshaping_copies_exactly_when_numpy_does(case, data):
    whole, array, view = case
    shape, left = [], array.size
    while left > 1:
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    reshaped = array.reshape(shape := shape if left else [0])
    assert view.can_reshape(shape) == (np.shares_memory(reshaped, array) or not array.size)
    if view.can_reshape(shape):
        assert np.array_equal(array_of(view.reshape(shape), whole), reshaped)
