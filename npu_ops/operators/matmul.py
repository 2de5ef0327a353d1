"""`gemm` and `pack`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.gemm.plan import plan_gemm
from npu_ops.designs.gemm.spec import PRECISIONS, Gemm, Matrix
from npu_ops.designs.gemm.variants import GEMM_VARIANTS
from npu_ops.devices import get_device
from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.formats import FLOATS, I8, I32, Array
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import Shape, View
from npu_ops.limits import MAX_SCALED_INT8_SUM_LENGTH, MAX_SUM_LENGTH, check_limit
from npu_ops.operators.arguments import any_array, one_of, tensor
from npu_ops.operators.lines import (
    empty_lines,
    fill,
    frozen_lines,
    lies_in_lines,
    without_repeats,
    word_strides,
)
from npu_ops.operators.operands import check_result
from npu_ops.operators.post_ops import PostOp, Product, fuse, scalar
from npu_ops.operators.results import ProductOperation, result_dtype
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering

_DTYPES = (*FLOATS, I8)
_LONGEST_PITCH_BYTES = SHIM_TILE.max_stride_words * WORD_BYTES


def gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    scale: ArrayLike | None = None,
    post_ops: Iterable[PostOp] | PostOp = (),
    precision: str = "highest",
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """`alpha * scale * (a @ b) + beta * c`, then the post-ops, summed in f32 and rounded once.

    Batches and 1-D operands behave as in `np.matmul`, and `c` broadcasts to the result. `a` and `b`
    are both float32, float16, bfloat16 or int8. Floats give their own type or float32. int8 gives
    int32, or with `out_dtype` int8 (rounded and saturated) or float32. `precision` is "highest",
    "high" (about 1e-4) or "fast" (about 1e-2). `scale` has one float32 for each column of `b`.
    """
    a, b = tensor("gemm", "a", a, _DTYPES), tensor("gemm", "b", b, _DTYPES)
    if a.dtype != b.dtype:
        raise TypeError(f"gemm: a is {a.dtype} and b is {b.dtype}; convert one to the other's type")
    sums_shape, depth, shape = _shapes(a.shape, b.shape)
    precision = one_of("gemm", "precision", precision, PRECISIONS)
    if variant is not None:
        variant = one_of("gemm", "variant", variant, [row.name for row in GEMM_VARIANTS])
    product = Product("gemm", "a", a.dtype, result_dtype("gemm", a.dtype, out_dtype), shape)
    if a.dtype == I8 and product.out_dtype != I32:
        what = "K, for int8 sums that are scaled and so must fit int32,"
        check_limit("gemm", what, depth, MAX_SCALED_INT8_SUM_LENGTH)
    check_result("gemm", shape, product.out_dtype, out)
    alpha, beta = scalar("gemm", "alpha", alpha), scalar("gemm", "beta", beta)
    bias = None if c is None else product.operand("c", c)
    if scale is not None:
        scale = product.scale(scale, sums_shape[-1], "column of b")
        scale = scale.reshape(()) if b.ndim == 1 else scale
    fusion = fuse(product, alpha, bias, beta, post_ops, scale)
    operation = Multiply(product, fusion.epilogue, (*fusion.operands,), precision, variant)
    inputs = a, b, *fusion.operands.values()
    return call(operation, inputs, [(shape, product.out_dtype)], out, device)[0]


@dataclass(frozen=True)
class Multiply(ProductOperation):
    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        a, b, *operands = inputs
        sums_shape, depth, shape = _shapes(a.shape, b.shape)
        if 0 in shape:
            return [lowering.empty(shape, self.product.out_dtype)]
        # The axis that a 1-D operand lacks is put back for the run.
        as_matrix = (..., *(None if m.ndim == 1 else slice(None) for m in (a, b)))
        as_given = (..., *(0 if m.ndim == 1 else slice(None) for m in (a, b)))
        a, b = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
        *batch, rows, columns = sums_shape
        if depth == 0:
            depth = 1
            a, b = (lowering.zero(lowering.empty(s, a.dtype)) for s in ((rows, 1), (1, columns)))
        (a, a_matrix), (b, b_matrix) = (_matrix(lowering, m, len(batch)) for m in (a, b))
        placed = self._place(lowering, sums_shape, lambda x: x[as_matrix], [a, b, *operands], out)
        spec = Gemm(
            *(a.dtype, self.precision, tuple(batch), rows, columns, depth),
            *(a_matrix, b_matrix, placed.result),
        )
        lowering.run(plan_gemm(spec, lowering.chip, self.variant), [a, b, *placed.buffers])
        return [placed.buffers[0][as_given]]

    def batched_inputs(self, inputs: Sequence[View]) -> Sequence[int]:
        a, b, *_ = inputs
        return self._with_batched_operands(inputs) if a.ndim >= 2 == b.ndim else ()


def pack(b: ArrayLike, precision: str = "highest", *, device: str | None = None) -> Array:
    """A read-only copy of a weight matrix that `gemm` uses where it lies, at any precision."""
    b = any_array("pack", "b", tensor("pack", "b", b, _DTYPES))
    one_of("pack", "precision", precision, PRECISIONS)
    if b.ndim == 0:
        raise ValueError("pack: b is a single number, not a vector or a matrix")
    return frozen_lines("pack", get_device(device), b)


@lru_cache(maxsize=256)
def _shapes(a: Shape, b: Shape) -> tuple[Shape, int, Shape]:
    """The shape of the sums, which has both M and N; K; and the shape of the result."""
    both = f"gemm: a has shape {a} and b has shape {b}"
    if not a or not b:
        raise ValueError(f"{both}; each needs at least one axis")
    depth, b_depth = a[-1], b[-2] if len(b) > 1 else b[0]
    if depth != b_depth:
        raise ValueError(f"{both}; K is {depth} in one and {b_depth} in the other")
    check_limit("gemm", "K", depth, MAX_SUM_LENGTH)
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"{both}; their batch axes do not broadcast") from None
    rows, columns = a[-2:-1], b[-1:] if len(b) > 1 else ()
    return (*batch, *(rows or [1]), *(columns or [1])), depth, (*batch, *rows, *columns)


def _matrix(lowering: Lowering, array: View, batch_axes: int) -> tuple[View, Matrix]:
    """The array in lines, where it lies or else copied in the order that it has."""
    array = without_repeats(array, kept_axes=2)
    transposed = _runs_down_columns(array)
    lines = array.swapaxes(-1, -2) if transposed else array
    steppable = lines.shape[-2] == 1 or 0 < lines.strides[-2] <= _LONGEST_PITCH_BYTES
    if not (steppable and lies_in_lines(lowering, lines)):
        if lines.shape[-2] > 1 and lines.shape[-1] * lines.itemsize > _LONGEST_PITCH_BYTES:
            # The DMA cannot step from one line this long to the next.
            lines, transposed = lines.swapaxes(-1, -2), not transposed
        lines = fill(lowering, empty_lines("gemm", lowering, lines.shape, lines.dtype), lines)
    *batch_strides, pitch = word_strides(lines)
    absent = (0,) * (batch_axes - len(batch_strides))
    return lines, Matrix(transposed, pitch, (*absent, *batch_strides))


def _runs_down_columns(array: View) -> bool:
    (rows, columns), (row_step, column_step) = array.shape[-2:], array.strides[-2:]
    if columns == 1:
        return rows > 1 and (row_step == array.itemsize or row_step % WORD_BYTES != 0)
    if rows == 1:
        return column_step != array.itemsize and column_step % WORD_BYTES == 0
    return abs(row_step) < abs(column_step)
