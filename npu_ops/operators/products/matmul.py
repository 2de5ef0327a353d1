"""`gemm` and `pack`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.kernels import PRECISIONS
from npu_ops.designs.gemm.products.variants import VARIANTS
from npu_ops.hardware.formats import FLOATS, I8, U8, Array
from npu_ops.hardware.views import Shape, View
from npu_ops.limits import MAX_INT8_SUM_LENGTH, MAX_SUM_LENGTH, check_limit
from npu_ops.operators.arguments import any_array, one_of, variant_name
from npu_ops.operators.lines import staged_matrix
from npu_ops.operators.operands import check_result
from npu_ops.operators.packed import PackedWeight, packed_weight, unpacked
from npu_ops.operators.post_ops import Fused, PostOp, Sums, fuse, listed, result_dtype, scalar
from npu_ops.operators.products.coded_weights import in_bits
from npu_ops.operators.products.fused import with_earlier_steps
from npu_ops.operators.products.lowering import ProductOperation
from npu_ops.operators.products.parts import cut_matrices
from npu_ops.operators.quantisation.products import quantised_product
from npu_ops.operators.quantisation.tensors import Quantised, values_of
from npu_ops.operators.quantisation.weights import GEMM, packed_integers
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Cut, Lowering, Made, Maker, Refusal

_DTYPES = (*FLOATS, I8, U8)
# A core takes a transposed A one matrix at a time, which does not pay for smaller ones.
_LEAST_TRANSPOSED_SIZE = 512


def gemm(
    a: ArrayLike | Quantised,
    b: ArrayLike | Quantised | PackedWeight,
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

    Parameters
    ----------
    a, b
        Both float32, float16, bfloat16 or int8. Batches and vectors behave as in `np.matmul`. `b`
        may come from `pack`. uint8 and `Quantised` factors have ONNX's meaning.
    c
        Broadcasts to the result. It is float32 or of the factors' type, or int32 with int8.
    alpha, beta
        The factors of the product and of `c`, which is not read if `beta` is 0.
    scale
        One float32 for each column of `b`, such as a batch norm's, which multiplies the sums.
    post_ops
        A step from `npu.post`, or a list of them.
    precision
        "highest", "high" (an error of about 1e-4) or "fast" (about 1e-2). int8 is exact at each.
    out_dtype
        Floats give their own type by default, or float32. int8 gives int32 by default, float32, or
        int8, which is rounded and saturated.
    out, device, variant
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An array of the shape of `a @ b`.

    Raises
    ------
    TypeError
        If a type is not one of those above, or the factors' types differ.
    ValueError
        If the shapes do not agree, or `b` was packed for another precision.

    Examples
    --------
    >>> a = np.array([[1, 2], [3, 4]], np.float32)
    >>> npu.gemm(a, a, c=-12.0, post_ops=npu.post.relu()).tolist()
    [[0.0, 0.0], [3.0, 10.0]]
    """
    given, post_ops = (a, b), listed("gemm", post_ops)
    a = values_of("gemm", "a", a, _DTYPES)
    b = b if isinstance(b, PackedWeight) else values_of("gemm", "b", b, _DTYPES)
    quantised = quantised_product(GEMM, given, a, b, post_ops)
    if a.dtype != b.dtype and not quantised:
        raise TypeError(f"gemm: a is {a.dtype} and b is {b.dtype}; convert one to the other's type")
    sums_shape, depth, shape = _shapes(a.shape, b.shape)
    precision = one_of("gemm", "precision", precision, PRECISIONS)
    variant = variant_name("gemm", variant, VARIANTS)
    if quantised:
        sums = quantised.sums(shape, out_dtype)
    else:
        sums = Sums("gemm", "a", a.dtype, result_dtype("gemm", a.dtype, out_dtype), shape)
    if a.dtype == I8 and not quantised:
        what = "K, for int8 sums, which must fit int32,"
        check_limit("gemm", what, depth, MAX_INT8_SUM_LENGTH)
    check_result("gemm", shape, sums.out_dtype, out)
    alpha, beta = scalar("gemm", "alpha", alpha), scalar("gemm", "beta", beta)
    bias = None if c is None else sums.operand("c", c)
    if scale is not None:
        scale = sums.scale(scale, sums_shape[-1], "column of b")
        scale = scale.reshape(()) if b.ndim == 1 else scale

    def multiply(sums: Sums, b: Array | PackedWeight, fused: Fused, out: Array | None) -> Array:
        weight, packing = unpacked("gemm", b, precision)
        operation = Multiply(sums, fused[0], precision, variant, packing, b.shape)
        return call(operation, (a, weight, *fused[1]), [(shape, sums.out_dtype)], out, device)[0]

    if quantised:
        return quantised.run(multiply, sums, scale, bias, out, alpha=alpha, beta=beta)
    return multiply(sums, b, fuse(sums, post_ops, scale, bias, alpha, beta), out)


def pack(
    b: ArrayLike | Quantised,
    precision: str = "highest",
    *,
    bits: int | None = None,
    device: str | None = None,
) -> PackedWeight:
    """A copy of `gemm`'s `b` that is prepared once, and not at each call.

    Parameters
    ----------
    b
        As for `gemm`. A vector may be packed too, and then also serves as `c` or `scale`.
    precision
        That of the calls. A weight that is packed at "highest" serves every precision.
    bits
        8 or 4 quantises a matrix of floats, with a scale for each 32 values along K.
        Such a weight serves every precision.
    device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    PackedWeight
        The weight to pass as `b`. Later changes to the array do not reach it.

    Raises
    ------
    TypeError
        If `gemm` does not take the type of `b`.
    ValueError
        If `b` is a single number or, with `bits`, not a finite matrix.

    Examples
    --------
    >>> weight = npu.pack(np.ones((3, 2), np.float32))
    >>> npu.gemm([1.0, 2.0, 3.0], weight)
    array([6., 6.], dtype=float32)
    """
    given, b = b, any_array("pack", "b", values_of("pack", "b", b, _DTYPES))
    if b.ndim == 0:
        raise ValueError("pack: b is a single number, not a vector or a matrix")
    precision = one_of("pack", "precision", precision, PRECISIONS)
    if bits is not None:
        return in_bits(b, bits, device)

    def packed(b: Array) -> PackedWeight:
        lines = None if b.ndim == 1 else b.mT[..., None, :]
        return packed_weight("pack", b, lines, precision, device)

    return packed(b) if b.dtype in FLOATS else packed_integers(GEMM, given, b, packed, device)


@dataclass(frozen=True)
class Multiply(ProductOperation):
    b_shape: Shape

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        a, b, *_ = inputs
        sums_shape, depth, shape = _shapes(a.shape, self.b_shape)
        if 0 in shape:
            return [lowering.empty(shape, self.sums.out_dtype)]
        # The axis that a 1-D operand lacks is put back for the run.
        ranks = a.ndim, len(self.b_shape)
        as_matrix = (..., None, *(None if rank == 1 else slice(None) for rank in ranks))
        as_given = (..., 0, *(0 if rank == 1 else slice(None) for rank in ranks))
        *batch, rows, columns = sums_shape
        if depth == 0:
            a, b = (lowering.zero(lowering.empty(s, a.dtype)) for s in ((rows, 1), (1, columns)))
        a = a[None] if a.ndim == 1 else a
        is_small = a.shape[-1] * rows < _LEAST_TRANSPOSED_SIZE < a.size
        # A short last step of a transposed uint8 matrix is padded with -128, so only B may be one.
        stays_in_rows = is_small or a.dtype == U8
        weight = self.packing.of(b) if self.packing else None
        factors = (
            staged_matrix(lowering, a, may_transpose=not stays_in_rows),
            weight or staged_matrix(lowering, b[None] if b.ndim == 1 else b.swapaxes(-1, -2)),
        )
        axes, image = (Axis.identity(1), Axis.identity(rows)), (*batch, 1, rows, columns)
        result = self._run(lowering, factors, axes, image, lambda x: x[as_matrix], inputs, out)
        return result if isinstance(result, Refusal) else [result[as_given]]

    def redoing(self, lowering: Lowering, inputs: Sequence[View], maker: Maker) -> Made | None:
        return with_earlier_steps(self, lowering, inputs, maker)

    def cut(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> Cut | None:
        return cut_matrices(self, lowering, inputs, out)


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
