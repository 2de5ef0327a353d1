import numpy as np
import pytest

import npu_ops as npu

# Small integers, so that the sums are exact. The weight is square, so a transposition would pass
# every check of shapes.
X, WEIGHT, BIAS = (
    np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)
    for shape in ((2, 3, 10), (10, 10), 10)
)


def test_they_take_plain_and_packed_weights(device):
    for weight in (WEIGHT, npu.pack_linear(WEIGHT, device=device)):
        np.testing.assert_array_equal(
            npu.linear(X, weight, BIAS, device=device), X @ WEIGHT.T + BIAS
        )
    for weight in (WEIGHT, npu.pack(WEIGHT, device=device)):
        np.testing.assert_array_equal(npu.matmul(X, weight, device=device), X @ WEIGHT)


def test_a_weight_packed_the_other_way_round_is_refused(device):
    with pytest.raises(TypeError, match="use pack_linear"):
        npu.linear(X, npu.pack(WEIGHT, device=device), device=device)
    with pytest.raises(TypeError, match="comes from pack_linear; use pack"):
        npu.matmul(X, npu.pack_linear(WEIGHT, device=device), device=device)
    with pytest.raises(ValueError, match="linear: x has shape"):
        npu.linear(X, WEIGHT[:, :4], device=device)
