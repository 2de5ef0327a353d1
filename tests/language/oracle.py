"""PyTorch in float64, and the errors that each type may have."""

import numpy as np
import torch

from npu_ops.hardware.formats import BF16, F16, F32

UNIT = {F32: 2.0**-24, F16: 2.0**-11, BF16: 2.0**-8}  # half of the last place


def normal(shape, dtype, seed=0, scale=1):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def wide(array):
    if array is None:
        return None
    return torch.from_numpy(np.array(array, bool if array.dtype == bool else np.float64))


def assert_near(got, expected, units, floor=1.0):
    """Within so many roundings of each value, or of `floor` where sums cancel."""
    assert got.shape == tuple(expected.shape)
    bound = units * UNIT[got.dtype]
    with np.errstate(invalid="ignore"):  # The chip's own NaN is a signalling one.
        values = got.astype(np.float64)
    np.testing.assert_allclose(values, expected.numpy(), bound, bound * floor)
