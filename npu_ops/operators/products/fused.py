"""A product of few rows that does the work of the steps before it, as a token's layers allow.

Those steps are so small that the wait between two of them costs more than either. The product may
normalise its own rows, and may make one operand of its post-ops from a second weight, as a gated
feed-forward layer does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.coded import MultiplyRows
from npu_ops.designs.gemm.epilogue.stages import OperandType
from npu_ops.designs.gemm.few_rows.layout import MOST_ROWS, Extras, best_row_tiling, can_normalise
from npu_ops.designs.gemm.few_rows.plan import FewRows
from npu_ops.designs.gemm.kernels import Family, Kernel, kernel_for
from npu_ops.designs.gemm.products.expansion import GROUP_DEPTH
from npu_ops.designs.gemm.products.long_sums import hidden_roundings
from npu_ops.designs.gemm.products.plan import plan_of
from npu_ops.designs.gemm.products.spec import Product, is_row
from npu_ops.designs.gemm.products.variants import FEW_ROWS
from npu_ops.designs.gemm.rows.norms import Kind, Norm
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.views import Shape, View, as_operands
from npu_ops.operators.language.norms import Normalize
from npu_ops.operators.lines import empty_lines, lies_in_lines, with_last_stride, without_repeats
from npu_ops.operators.products.lowering import ProductOperation
from npu_ops.pipeline.lowering import Lowering, Made, Maker, Operation
from npu_ops.runtime.plan import Choice

# A weight that is narrower than this share of its K is quicker with K split among the cores.
_LEAST_WIDTH = 1 / 4


@dataclass(frozen=True)
class FusedProduct(Operation):
    """Its inputs are the product's, then the norm's vectors, and then any second weight."""

    product: ProductOperation
    norm: Normalize | None = None
    made_operand: int | None = None  # the one that the second weight makes

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        product, packing, made = self.product, self.product.packing, self.made_operand
        assert packing
        kernel, shape = _kernel(product, lowering), product.sums.shape
        result = empty_lines(product.sums.operator, lowering, shape, BF16)
        views = [result, *inputs]
        out, x, weight, *others = as_operands(*views)
        partner = packing.of(others.pop()[None]) if made is not None else None
        vectors = [others.pop() for _ in (self.norm.affine if self.norm else ())][::-1]
        if made is not None:
            others.insert(made, out)
        a, out = _as_matrix(x), _as_matrix(out)
        operands = [_as_matrix(each.broadcast_to(shape)) for each in others]
        types = tuple(OperandType(view.dtype, is_row(view)) for view in operands)
        job = Product(
            *(
                a,
                packing.of(weight[None]),
                Axis.identity(1),
                Axis.identity(a.shape[-2]),
                a.shape[-1],
            ),
            *(out, product.epilogue(kernel, types), tuple(operands)),
            drift=hidden_roundings(kernel, BF16),
        )
        norm = None
        if self.norm:
            affine = tuple(zip(self.norm.affine, vectors, strict=True))
            norm = Norm(self.norm.kind, a, a, self.norm.eps, affine)
        extras = Extras(norm, partner, made)
        tiling = best_row_tiling(kernel, job, extras)
        assert tiling
        rounds = FewRows(kernel, job, tiling, extras).rounds()
        plan = replace(
            plan_of(kernel, rounds, Choice(FEW_ROWS.name, {}), str(tiling)),
            needed_read_bytes=job.needed_read_bytes + (partner.view.nbytes if partner else 0),
            needed_write_bytes=result.nbytes,
            multiply_adds=result.size * job.depth * extras.weights,
        )
        lowering.run(plan, [without_repeats(view) for view in views])
        return [result]


def with_earlier_steps(
    product: ProductOperation, lowering: Lowering, inputs: Sequence[View], maker: Maker
) -> Made | None:
    if not _is_simple(product, lowering, inputs):
        return None
    x, weight, *operands = inputs
    fused, vectors = FusedProduct(product), []
    if (made := maker(x)) and _can_take_norm(_kernel(product, lowering), lowering, made, x):
        assert isinstance(made.operation, Normalize)
        fused, (x, *vectors) = FusedProduct(product, made.operation), made.inputs
    plain = replace(product, stages=())
    sibling = replace(fused, product=plain) if fused.norm else plain
    for number, operand in enumerate(operands):
        made = maker(operand) if operand.size == math.prod(product.sums.shape) else None
        if made and made.operation == sibling:
            own_x, partner, *own_vectors = made.inputs
            is_alike = partner.shape == weight.shape and own_vectors == vectors
            if is_alike and own_x == x and lowering.is_packed(partner):
                del operands[number]
                both = replace(fused, made_operand=number)
                return Made(both, (x, weight, *operands, *vectors, partner))
    return Made(fused, (x, weight, *operands, *vectors)) if fused.norm else None


def _kernel(product: ProductOperation, lowering: Lowering) -> Kernel:
    return kernel_for(lowering.chip, product.sums.dtype, product.precision, product.family)


def _matrix_shape(view: View) -> Shape:
    return 1, 1, math.prod(view.shape[:-1]), view.shape[-1]


def _as_matrix(view: View) -> View:
    return with_last_stride(view.reshape(_matrix_shape(view)))


def _is_in_rows(lowering: Lowering, view: View) -> bool:
    return view.can_reshape(_matrix_shape(view)) and lies_in_lines(lowering, view)


def _is_simple(product: ProductOperation, lowering: Lowering, inputs: Sequence[View]) -> bool:
    """Whether it takes the variant for few rows, and the host has nothing to prepare for it."""
    (x, weight, *operands), sums, packing = inputs, product.sums, product.packing
    if not (packing and 0 < product.rows <= MOST_ROWS and sums.dtype == sums.out_dtype == BF16):
        return False
    kernel, depth, columns = _kernel(product, lowering), x.shape[-1], sums.shape[-1]
    return (
        product.variant is None
        and kernel.runs(MultiplyRows)
        and packing.kernel in (None, kernel.in_family(Family.LANGUAGE))
        and (weight.ndim, depth % GROUP_DEPTH) == (4, 0)
        and columns >= _LEAST_WIDTH * depth
        and lowering.is_packed(weight)
        and all(view.shape[-1:] == (columns,) for view in operands)
        and all(_is_in_rows(lowering, view.broadcast_to(sums.shape)) for view in operands)
        and _is_in_rows(lowering, x)
    )


def _can_take_norm(kernel: Kernel, lowering: Lowering, made: Made, result: View) -> bool:
    norm, (x, *_) = made
    return (
        isinstance(norm, Normalize)
        and norm.kind is not Kind.SOFTMAX
        and x.shape[-1] == result.shape[-1]
        and all(view.dtype == BF16 and _is_in_rows(lowering, view) for view in made.inputs)
        and can_normalise(kernel, x.size // x.shape[-1], x.shape[-1])
    )
