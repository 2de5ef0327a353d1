"""When a sum is made in parts, so that its roundings cannot add up past the stated bound.

Each f32 addition is off by up to 2^-24 of the running sum, and on constant data always the same
way. The bound has room for 2 * sqrt(K) such roundings in a row. A core adds each partial sum to a
total with compensation, so only the roundings within one part count.
"""

import math

from npu_ops.designs.gemm.kernels import BLOCK_SIDE, Kernel
from npu_ops.designs.gemm.products.spec import Product
from npu_ops.hardware.formats import BF16, F16, I8, DType
from npu_ops.hardware.sizes import ceildiv

# So many more roundings fit into the half ULP that rounding to a 16-bit result leaves of the bound.
_HIDDEN_BY_RESULT = {BF16: 2**15, F16: 2**12}
# And so many into the error of a lower precision: about 1e-4, or one rounding to bf16.
_HIDDEN_BY_PRECISION = {"highest": 0, "high": 2**11, "fast": 2**15}
# The products of lesser parts, which npu2 sums apart, are at most this share of the whole.
_LESSER_SHARE = 2**-6


def hidden_roundings(kernel: Kernel, out_dtype: DType) -> int:
    return max(_HIDDEN_BY_PRECISION[kernel.precision], _HIDDEN_BY_RESULT.get(out_dtype, 0))


def partial_steps(kernel: Kernel, product: Product) -> int:
    """How many steps of K make one partial sum, or 0 if one running sum keeps the bound."""
    if kernel.dtype == I8 or product.a is None:
        return 0
    once, each = _roundings(kernel, min(product.run, kernel.step))
    allowed = max(each, 2 * math.sqrt(product.depth) - once)
    steps = math.prod(product.taps) * ceildiv(product.run, kernel.step)
    return 0 if steps * each <= allowed + product.drift else int(allowed / each)


def _roundings(kernel: Kernel, step: int) -> tuple[float, float]:
    """Those that a partial sum suffers whatever its length, and those for each of its steps."""
    if kernel.block_float:
        return 0, ceildiv(step, BLOCK_SIDE) * (2 * kernel.parts - 1)
    with_lesser = step * (1 + (4 * kernel.parts - 5) * _LESSER_SHARE * (kernel.parts > 1))
    if kernel.parts > 1 and not kernel.has_second_tile:
        # npu1 sums each step's parts from zero, and adds that to the running sum.
        return with_lesser, 1
    return 0, with_lesser
