"""How a large product goes in parts, so that the copies of both factors overlap its runs.

The host copies fastest along an array's own rows, so each factor is cut across its outer axis.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from npu_ops.designs.gemm.epilogue.stages import Stage
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, GROUP_PANELS, Family, Kernel, kernel_for
from npu_ops.designs.gemm.products.packing import Packing
from npu_ops.hardware.formats import I32, U8
from npu_ops.hardware.sizes import ceildiv
from npu_ops.hardware.views import Shape, View
from npu_ops.operators.lines import empty_lines, staged_matrix
from npu_ops.operators.packed import add_packing
from npu_ops.pipeline.lowering import Cut, Lowering, Operation, Refusal
from npu_ops.pipeline.parts import parts_of
from npu_ops.pipeline.steps import add_step

if TYPE_CHECKING:
    from npu_ops.operators.products.matmul import Multiply

GROUP_COLUMNS = GROUP_PANELS * BLOCK_SIDE
# With fewer rows in a part, reading a large weight again takes longer than multiplying by it.
_LEAST_ROWS = 512
# With fewer rows or columns, a pass that packs B costs more than it saves.
_LEAST_PACKED_FOR = 128
# The quickest kernel does about this many multiply-adds while the host blocks one element.
_MULTIPLY_ADDS_PER_COPY = 1400
# A part of K is whole steps of every kernel, and long beside the sums that it passes on.
_DEPTH_MULTIPLE, _LEAST_DEPTH_PER_ROW = 128, 64


def cut_matrices(
    whole: "Multiply", lowering: Lowering, inputs: Sequence[View], out: View | None
) -> Cut | None:
    (a, b, *operands), shape, b_shape = inputs, whole.sums.shape, whole.b_shape
    if a.ndim < 2 or len(b_shape) < 2 or 0 in (*a.shape, *b_shape):
        return None
    rows, depth, columns = sizes = math.prod(shape[:-1]), *b_shape[-2:]

    def with_b_axis(axis: int) -> Callable[[int], Operation]:
        return lambda size: replace(whole, b_shape=(*b_shape[:axis], size, *b_shape[axis + 1 :]))

    if len(b_shape) > 2:
        are_alike = not whole.packing and a.ndim == b.ndim and a.shape[0] == b.shape[0]
        return by_rows(with_b_axis(0), shape, inputs, sizes, (0, 1)) if are_alike else None
    if whole.packing:
        return by_rows(lambda _: whole, shape, inputs, sizes)

    kernel = kernel_for(lowering.chip, whole.sums.dtype, whole.precision, whole.family)
    is_plain = a.dtype == b.dtype == kernel.dtype and not whole.variant
    if is_plain and kernel.multiplies_streams and min(rows, columns) >= _LEAST_PACKED_FOR:
        b, packing = _packed_in_bands(lowering, kernel, b)
        return by_rows(lambda _: replace(whole, packing=packing), shape, [a, b, *operands], sizes)
    if not lowering.on_device(b):
        if _lies_in_columns(b) and b.size >= 4 * rows * (depth + columns):
            result = out or empty_lines("gemm", lowering, shape, whole.sums.out_dtype)
            return by_columns(with_b_axis(1), shape, inputs, (1, -1), result)
        is_thin = depth >= _LEAST_DEPTH_PER_ROW * rows and columns >= rows
        # Integer sums take only one exact addition.
        adds_exactly = not (whole.sums.is_quantised or (whole.stages and kernel.sum_dtype == I32))
        if is_plain and is_thin and adds_exactly and not _lies_in_columns(b):
            return _after_most_of_k(whole, lowering, kernel, inputs)
    return by_rows(lambda _: whole, shape, inputs, sizes)


def by_rows(
    operation_for: Callable[[int], Operation],
    shape: Shape,
    inputs: Sequence[View],
    sizes: Shape,
    factors: Sequence[int] = (0,),
) -> Cut:
    """Along the first axis of a result of that shape, which these factors have too.

    `sizes` are M, K and N. Parts grow as fast as their copies can still hide behind the last run.
    """
    (a, b, *_), rows = inputs, sizes[0]
    axes = dict.fromkeys(factors, 0) | _operand_axes(shape, inputs, -len(shape))
    reads_again = 1 not in factors and 8 * b.nbytes > a.nbytes
    least = ceildiv(_LEAST_ROWS * shape[0], rows) if reads_again else 1
    copied = sum(inputs[index].size for index in axes)
    growth = max(1, math.prod(sizes) / copied / _MULTIPLY_ADDS_PER_COPY)
    return Cut(operation_for, inputs, axes, least=least, growth=growth)


def by_columns(
    operation_for: Callable[[int], Operation],
    shape: Shape,
    inputs: Sequence[View],
    axes: tuple[int, int],
    result: View,
) -> Cut:
    """`axes` are where the weight and the result have their columns, the second from the end."""
    cut = {1: axes[0]} | _operand_axes(shape, inputs, axes[1])
    return Cut(operation_for, inputs, cut, result, axes[1], GROUP_COLUMNS)


def _after_most_of_k(
    whole: "Multiply", lowering: Lowering, kernel: Kernel, inputs: Sequence[View]
) -> Cut | None:
    """Each part of K adds the unrounded sums of those before, and the last has the epilogue."""
    a, b, *operands = inputs
    first, *_ = parts = [*parts_of(b.shape[0], b.nbytes, _DEPTH_MULTIPLE)]
    unrounded = replace(whole, sums=whole.sums._replace(out_dtype=kernel.sum_dtype), stages=())
    sums: Sequence[View] = ()

    def adding(operation: "Multiply", part: range, operand: int) -> "Multiply":
        stages = (Stage("add", operand=operand),) * (part is not first) + operation.stages
        return replace(operation, b_shape=(len(part), b.shape[1]), stages=stages)

    for part in parts[:-1]:
        shifts = {a.buffer: part.start * a.strides[-1], b.buffer: part.start * b.strides[0]}
        views = [a[..., : len(part)], b[: len(part)], *sums]
        added = add_step(lowering, adding(unrounded, part, 0), views, None, shifts=shifts)
        if isinstance(added, Refusal):
            return None
        sums = added
    rest, last = slice(parts[-1].start, None), adding(whole, parts[-1], len(operands))
    return Cut(lambda _: last, [a[..., rest], b[rest], *operands, *sums], {})


def _packed_in_bands(lowering: Lowering, kernel: Kernel, b: View) -> tuple[View, Packing]:
    """The array packs B once for all parts, one band while the host copies the next."""
    depth, columns = b.shape
    converter = kernel.in_family(Family.LANGUAGE) if kernel.converts else None
    packing = Packing.of_b(columns)._replace(kernel=converter)
    packed = lowering.empty(packing.shape((1, columns, 1, depth), kernel.dtype), U8)
    copied_bytes = 0 if lowering.on_device(b) else b.nbytes
    if _lies_in_columns(b):
        bands = [(band, range(depth)) for band in parts_of(columns, copied_bytes, packing.size)]
    else:
        bands = [(range(columns), band) for band in parts_of(depth, copied_bytes, _DEPTH_MULTIPLE)]
    for across, down in bands:
        band = b[down.start : down.stop, across.start : across.stop].swapaxes(0, 1)
        source = staged_matrix(lowering, band).made(lowering)[None]
        groups = slice(across.start // packing.size, ceildiv(across.stop, packing.size))
        target = packed[:, groups, :, down.start // kernel.step :]
        add_packing(lowering, kernel, source, target, packing, band.shape)
    return packed[0], packing


def _lies_in_columns(b: View) -> bool:
    return abs(b.strides[0]) < abs(b.strides[1])


def _operand_axes(shape: Shape, inputs: Sequence[View], axis: int) -> dict[int, int]:
    """Those of the epilogue's operands that have this axis of the result, counted from the end."""
    operands = enumerate(inputs[2:], start=2)
    return {n: axis for n, x in operands if x.ndim >= -axis and x.shape[axis] == shape[axis]}
