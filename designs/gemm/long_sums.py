"""When a sum is made in parts, so that its roundings cannot add up past the stated bound.

Each f32 addition is off by up to 2^-24 of the running sum, and on constant data always the same
way. The bound has room for 2 * sqrt(K) such roundings in a row. A core adds each partial sum to a
total with compensation, so only the roundings within one part count.
"""

import math

from npu_ops.designs.gemm.kernels import BLOCK_SIDE, Kernel
from npu_ops.designs.gemm.spec import Convolution, Gemm
from npu_ops.hardware.formats import BF16, F16, I8
from npu_ops.hardware.sizes import ceildiv

# So many more roundings fit into the half ULP that rounding to a 16-bit result leaves of the bound.
_HIDDEN_BY_RESULT = {BF16: 2**15, F16: 2**12}
# And so many into the error of a lower precision: about 1e-4, or one rounding to bf16.
_HIDDEN_BY_PRECISION = {"highest": 0, "high": 2**11, "fast": 2**15}
# The products of lesser parts, which npu2 sums apart, are at most this share of the whole.
_LESSER_SHARE = 2**-6


def partial_slices(kernel: Kernel, spec: Gemm | Convolution) -> int:
    """How many slices of K make one partial sum, or 0 if one running sum keeps the bound."""
    if spec.dtype == I8:
        return 0
    if isinstance(spec, Gemm):
        taps, depth = 1, spec.depth
    else:
        taps, depth = spec.down.taps * spec.across.taps, spec.channels
    hidden = _HIDDEN_BY_PRECISION[kernel.multiplier.precision]
    if spec.result.out.element_bytes == 2:
        hidden = max(hidden, _HIDDEN_BY_RESULT[spec.dtype])
    once, each = _roundings(kernel, min(depth, kernel.slice_depth))
    allowed = max(each, 2 * math.sqrt(taps * depth) - once)
    if taps * ceildiv(depth, kernel.slice_depth) * each <= allowed + hidden:
        return 0
    return int(allowed / each)


def _roundings(kernel: Kernel, slice_depth: int) -> tuple[float, float]:
    """Those that a partial sum suffers whatever its length, and those for each of its slices."""
    multiplier = kernel.multiplier
    if multiplier.block_float:
        return 0, ceildiv(slice_depth, BLOCK_SIDE) * multiplier.products
    with_lesser = slice_depth * (1 + (multiplier.products - 1) * _LESSER_SHARE)
    if kernel.splits_into_bf16 and not multiplier.element_wise:
        # npu1 sums each slice's parts from zero, and adds that to the running sum.
        return with_lesser, 1
    return 0, with_lesser
