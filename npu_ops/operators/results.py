"""What `gemm` and `conv2d` share: where their sums and their epilogue's operands lie."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from numpy.typing import DTypeLike

from npu_ops.designs.gemm.epilogue import HARD_ACTIVATIONS, Epilogue
from npu_ops.designs.gemm.spec import OPERAND_BUFFER, OUT_BUFFER, Grid, Result
from npu_ops.hardware.formats import F32, I8, I32, DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import Shape, View
from npu_ops.operators.arguments import dtype_option
from npu_ops.operators.lines import (
    empty_lines,
    fill,
    lies_in_lines,
    padded,
    without_repeats,
    word_strides,
)
from npu_ops.operators.post_ops import Product
from npu_ops.pipeline.lowering import Lowering, Operation

# From a view that is indexed as the caller's result is, to one indexed as the sums are.
Arrange = Callable[[View], View]


class Placed(NamedTuple):
    result: Result
    buffers: list[View]  # the sums, then the epilogue's operands


@dataclass(frozen=True)
class ProductOperation(Operation):
    """Its inputs are the two factors, and then the epilogue's operands that `operand_names` has."""

    product: Product
    epilogue: Epilogue
    operand_names: tuple[str, ...]
    precision: str
    variant: str | None

    def among(self, operations: Sequence[Operation]) -> Operation:
        """A program with an epilogue, or with an activation of its own, runs plainer steps too."""
        kinds = Counter(op.epilogue.kind for op in operations if isinstance(op, ProductOperation))
        if kinds.total() < 2 or self.product.dtype == I8 or self.epilogue.kind in HARD_ACTIVATIONS:
            return self
        hard = (kind for kind, _ in kinds.most_common() if kind in HARD_ACTIVATIONS)
        return replace(self, epilogue=self.epilogue._replace(program=next(hard, "fused")))

    def _with_batched_operands(self, inputs: Sequence[View]) -> list[int]:
        """The first factor, and those of the epilogue's operands that have its first axis."""
        shape = self.product.shape
        operands = enumerate(inputs[2:], start=2)
        return [0, *(n for n, x in operands if x.ndim == len(shape) and x.shape[0] == shape[0])]

    def _place(
        self,
        lowering: Lowering,
        shape: Shape,
        arrange: Arrange,
        inputs: Sequence[View],
        out: View | None,
    ) -> Placed:
        """`shape` is that of the sums, whose last axis is B's columns."""
        product, grids = self.product, {}
        buffers: list[View] = []
        for name, view in zip(self.operand_names, inputs[2:], strict=True):
            source = arrange(view[(None,) * (len(product.shape) - view.ndim)])
            operand, one_column = _operand(lowering, product, shape, without_repeats(source))
            strides = word_strides(operand)
            buffer = OPERAND_BUFFER + len(buffers)
            grids[name] = Grid(buffer, operand.itemsize, strides, 0, one_column)
            buffers.append(operand)
        sums = out and arrange(out)
        if not (sums and _may_write(lowering, sums, product.out_dtype, [*inputs[:2], *buffers])):
            sums = empty_lines(product.operator, lowering, shape, product.out_dtype)
        out_grid = Grid(OUT_BUFFER, sums.itemsize, word_strides(sums))
        return Placed(Result(out_grid, self.epilogue, **grids), [sums, *buffers])


def result_dtype(operator: str, dtype: DType, asked: DTypeLike | None) -> DType:
    if asked is None:
        return I32 if dtype == I8 else dtype
    offered = (I32, I8, F32) if dtype == I8 else tuple(dict.fromkeys((dtype, F32)))
    return dtype_option(operator, "out_dtype", asked, offered)


def _operand(lowering: Lowering, product: Product, shape: Shape, source: View) -> tuple[View, bool]:
    """Where the cores read it, and whether it is one column."""
    dtype = source.dtype
    if product.dtype == I8:
        dtype = I32 if product.out_dtype == I32 else F32
    one_column = source.shape[-1] < shape[-1] and source.size > 1
    if one_column:
        dtype, columns, room = I32 if dtype == I32 else F32, 1, 1
    else:
        # The square kernel reads as many columns as B's whole words hold.
        columns, room = shape[-1], padded(shape, min(product.dtype.itemsize, dtype.itemsize))[-1]
    as_wanted = source.dtype == dtype and source.shape[-1] == columns
    has_room = padded(source.shape, source.itemsize)[-1] >= room
    if as_wanted and has_room and lies_in_lines(lowering, source):
        return source, one_column
    copy = lowering.empty((*source.shape[:-1], room), dtype)
    fill(lowering, copy[..., :columns], source)
    return copy, one_column


def _may_write(lowering: Lowering, out: View, dtype: DType, read: Sequence[View]) -> bool:
    """Whether a run that writes whole words of `out` changes nothing else."""
    return (
        out.dtype == dtype
        and out.shape[-1] * out.itemsize % WORD_BYTES == 0
        and lies_in_lines(lowering, out)
        and not any(map(out.overlaps, read))
    )
