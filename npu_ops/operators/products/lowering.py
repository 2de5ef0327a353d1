"""What `gemm` and `conv2d` share: placing the result and the epilogue's operands, and the axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.epilogue.quantised import quantised_epilogue
from npu_ops.designs.gemm.epilogue.stages import Epilogue, OperandType, Stage, epilogue_for
from npu_ops.designs.gemm.kernels import Family, Kernel, kernel_for
from npu_ops.designs.gemm.products.lesser_terms import with_terms
from npu_ops.designs.gemm.products.long_sums import hidden_roundings
from npu_ops.designs.gemm.products.packing import Packing
from npu_ops.designs.gemm.products.spec import Packed, Product, is_row
from npu_ops.hardware.formats import I32, Array, DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import Shape, View
from npu_ops.limits import check_limit
from npu_ops.operators.families import MatrixOperation
from npu_ops.operators.lines import (
    Staged,
    empty_lines,
    fill,
    lies_in_lines,
    may_write,
    with_last_stride,
    without_repeats,
)
from npu_ops.operators.post_ops import Sums
from npu_ops.operators.products.steps import ProductSteps
from npu_ops.pipeline.lowering import HostTask, Lowering, Refusal

# From a view that is indexed as the caller's result is, to one indexed (..., row, column, filter).
Arrange = Callable[[View], View]


@dataclass(frozen=True)
class ProductOperation(MatrixOperation):
    """Its inputs are the two factors, and then the operands of the stages."""

    sums: Sums
    stages: tuple[Stage, ...]
    precision: str
    variant: str | None
    packing: Packing | None

    @property
    def dtype(self) -> DType:
        return self.sums.dtype

    @property
    def needs(self) -> Family | None:
        return Family.DECODING if self.packing and self.packing.expansion else None

    @property
    def rows(self) -> int:
        return math.prod(self.sums.shape[:-1]) if self.packing else 0

    def epilogue(self, kernel: Kernel, types: tuple[OperandType, ...]) -> Epilogue:
        sums = self.sums
        if sums.is_quantised:
            return quantised_epilogue(self.stages, types, sums.out_dtype)
        return epilogue_for(self.stages, types, sums.dtype, sums.out_dtype).on(kernel)

    def _run(
        self,
        lowering: Lowering,
        factors: tuple[Staged, Staged | Packed],
        axes: tuple[Axis, Axis],
        shape: Shape,
        arrange: Arrange,
        inputs: Sequence[View],
        out: View | None,
        joins_taps: bool = False,
        has_groups: bool = False,
    ) -> View | Refusal:
        """It returns the result, which has that shape and is indexed as `arrange` makes it."""
        (a, b), sums, has_terms = factors, self.sums, False
        kernel = kernel_for(lowering.chip, sums.dtype, self.precision, self.family)
        if isinstance(b, Packed) and self.packing:
            if self.packing.kernel not in (None, kernel.in_family(Family.LANGUAGE)):
                return Refusal(
                    f"{sums.operator}: the weight was packed for npu2's {self.precision!r} format; "
                    f"pack it again with device={lowering.chip.name!r}, or at 'highest'"
                )
            b = b._replace(view=lowering.packed(b.view))
            has_terms = self.packing.has_terms and kernel.family is Family.VISION
            if self.packing.has_terms and not has_terms:
                b = b._replace(view=b.view[..., :1, :, :])
        given = (arrange(view[(None,) * (len(sums.shape) - view.ndim)]) for view in inputs[2:])
        operands = [
            self._operand(lowering, without_repeats(view), shape, has_groups, a.view.shape[-1])
            for view in given
        ]
        result = out and arrange(out)
        read = [a.view, b.view, *operands]
        if not (result and may_write(lowering, result, sums.out_dtype, read)):
            # Rows that are not whole words are padded anyway, so they may as well suit DRAM.
            is_padded = shape[-1] * sums.out_dtype.itemsize % WORD_BYTES > 0
            result = empty_lines(sums.operator, lowering, shape, sums.out_dtype, spaced=is_padded)

        b_source = b.source if isinstance(b, Staged) else b.view
        weights = [
            _for_each_pixel(view, shape, isinstance(b, Packed)) for view in (b.view, b_source)
        ]
        images = [_for_each(view, shape[:-3], 3) for view in (a.view, a.source)]
        views = [*images, *weights, with_last_stride(result), *operands]
        if axes == (Axis.identity(shape[-3]), Axis.identity(shape[-2])) and not has_groups:
            views = _as_matrices(views, len(shape) - 1)
            axes = Axis.identity(1), Axis.identity(views[0].shape[-2])
        if has_terms:
            axes = axes[0], with_terms(axes[1])
        a_view, a_source, b_view, b_source, written, *operands = views
        rank = written.ndim - 3
        b_view, b_source = (view[(slice(None),) * rank + (0, 0)] for view in (b_view, b_source))

        types = tuple(OperandType(view.dtype, is_row(view)) for view in operands)
        product = Product(
            a_view,
            b._replace(view=b_view) if isinstance(b, Packed) else b_view,
            *(*axes, a_view.shape[-1], written),
            self.epilogue(kernel, types),
            tuple(operands),
            drift=hidden_roundings(kernel, sums.out_dtype),
            joins_taps=joins_taps,
            zero_point=sums.zero_point,
        )
        staged = (
            Staged(a_view, a_source, a.pending),
            Staged(b_view, b_source, getattr(b, "pending", None)),
        )
        steps = ProductSteps(sums.operator, lowering, kernel, product, staged)
        return steps.add(self.variant) or result

    def _operand(
        self, lowering: Lowering, source: View, shape: Shape, has_groups: bool, depth: int
    ) -> View:
        """The cores read one row for each group, or all rows, so the host repeats any other."""
        is_one_row = math.prod(source.shape[has_groups:-1]) == 1
        wanted = (
            (*source.shape[:-1], shape[-1]) if is_one_row else (*source.shape[:-3], *shape[-3:])
        )
        # A quantised product has checked its own bias, against its weights.
        may_wrap = source.dtype == self.sums.out_dtype == I32 and not self.sums.is_quantised
        if may_wrap or source.shape != wanted or not lies_in_lines(lowering, source):
            copy = empty_lines(self.sums.operator, lowering, wanted, source.dtype, spaced=True)
            source = fill(lowering, source, copy)
        if may_wrap:
            # As a writer of the copy, the check comes before the run that reads it.
            check = partial(_check_no_wrap, self.sums.operator, depth)
            lowering.tasks.append(HostTask(check, (source,), ()))
        return with_last_stride(source.broadcast_to(shape))


def _check_no_wrap(operator: str, depth: int, c: Array) -> None:
    reach = depth * 128**2 + max(int(c.max()), -1 - int(c.min()))
    what = "the most that a sum and c could reach, which must fit int32,"
    check_limit(operator, what, reach, 2**31 - 1)


def _for_each_pixel(view: View, shape: Shape, is_packed: bool) -> View:
    """B with the result's axes before its own, so that they can be merged with the others'."""
    own = 4 if is_packed else 3
    return _for_each(view[(..., None, None) + (slice(None),) * own], shape[:-1], own)


def _for_each(view: View, leading: Shape, own: int) -> View:
    """Broadcast, but its last few axes keep their strides, which say how it lies."""
    whole = view.broadcast_to((*leading, *view.shape[-own:]))
    return view.restrided(whole.shape, (*whole.strides[:-own], *view.strides[-own:]))


def _as_matrices(views: Sequence[View], rank: int) -> list[View]:
    """Merges the first axes of A, its source, B and the rest, into (..., image, 1, row).

    Matrices that share one B and follow each other evenly thus become rows of one.
    """
    axes: list[tuple[int, tuple[int, ...]]] = []
    for axis, size in enumerate(views[0].shape[:rank]):
        strides = tuple(view.strides[axis] for view in views)
        if size > 1 and axes and axes[-1][1] == tuple(size * stride for stride in strides):
            axes[-1] = axes[-1][0] * size, strides
        elif size > 1:
            axes.append((size, strides))
    one = 1, (0,) * len(views)
    has_rows = axes and axes[-1][1][0] and not axes[-1][1][2]
    rows = axes.pop() if has_rows else one
    axes = [*(sorted(axes, key=lambda axis: axis[0]) or [one]), one, rows]
    sizes = [size for size, _ in axes]
    return [
        view.restrided(
            (*sizes, *view.shape[rank:]), (*(s[n] for _, s in axes), *view.strides[rank:])
        )
        for n, view in enumerate(views)
    ]
