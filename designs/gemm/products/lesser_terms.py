"""A short 1x1 convolution at "fast" on npu2 also adds the two lesser terms that "high" does.

Few channels average out few errors, and a network's early layers often have some that are thirty
times the rest of their bfp16 block. The terms pass for three taps on the same pixel.
"""

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, Kernel
from npu_ops.hardware.formats import BF16, F32, Array
from npu_ops.hardware.views import Shape

TERMS = 3
# Added to a step's bytes in a `GatherMultiply`, it makes panels of what bfp16 would leave out.
REMAINDER = 2**15
_MOST_CHANNELS = 64
_MANTISSA_BITS = 7


def has_lesser_terms(kernel: Kernel, shape: Shape) -> bool:
    """For a weight of (filters, channels, rows, columns)."""
    is_short = BLOCK_SIDE < shape[1] <= _MOST_CHANNELS and shape[2:] == (1, 1)
    return is_short and (kernel.dtype, kernel.block_float, kernel.parts) == (BF16, True, 1)


def in_terms(weight: Array) -> Array:
    """From (filter, channel) to (filter, term, channel). bfp16 holds the leading part exactly."""
    filters, channels = weight.shape
    padded = np.pad(weight.astype(F32), ((0, 0), (0, -channels % BLOCK_SIDE)))
    blocks, most = padded.reshape(filters, -1, BLOCK_SIDE), 2**_MANTISSA_BITS - 1
    shifts = _MANTISSA_BITS - np.frexp(np.abs(blocks).max(-1, keepdims=True))[1]
    with np.errstate(all="ignore"):
        leading = np.ldexp(np.rint(np.ldexp(blocks, shifts)).clip(-most, most), -shifts)
        leading = np.where(np.isfinite(blocks), leading, blocks)
        terms = np.stack([leading, blocks - leading, leading], 1)
    return terms.reshape(filters, TERMS, -1)[..., :channels].astype(BF16)


def with_terms(axis: Axis) -> Axis:
    return axis._replace(taps=TERMS, dilation=0)
