"""Fits a product's result and its epilogue's operands into the two buffers that a run has left."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from npu_ops.designs.gemm.spec import OPERAND_BUFFER, OUT_BUFFER, Grid, Result
from npu_ops.hardware.formats import F32, I8, I32, Array, DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.operators.arguments import dtype_option
from npu_ops.operators.lines import (
    Shape,
    empty_lines,
    empty_together,
    fill,
    lies_in_lines,
    padded,
    without_repeats,
    word_strides,
)
from npu_ops.operators.post_ops import Fusion, Product
from npu_ops.runtime.device import Device

# From an array that is indexed as the caller's result is, to one indexed as the sums are.
Arrange = Callable[[Array], Array]


class Placed(NamedTuple):
    result: Result
    buffers: list[Array]  # the result's, then the operands'
    sums: Array  # where the run writes
    in_out: bool  # whether that is the caller's `out`


class _Operand(NamedTuple):
    source: Array
    dtype: DType  # as the cores read it
    columns: int
    room: int  # columns that may be read
    one_column: bool

    @property
    def layout(self) -> tuple[Shape, DType]:
        return (*self.source.shape[:-1], self.room), self.dtype

    def lies_ready(self, device: Device) -> bool:
        source = self.source
        has_room = padded(source.shape, source.itemsize)[-1] >= self.room
        as_wanted = source.dtype == self.dtype and source.shape[-1] == self.columns
        return as_wanted and has_room and lies_in_lines(device, source)

    def grid(self, buffer: int, array: Array, offset: int = 0) -> Grid:
        return Grid(buffer, array.itemsize, word_strides(array), offset, self.one_column)

    def copied(self, buffer: int, offset: int, room: Array) -> Grid:
        return self.grid(buffer, fill(room[..., : self.columns], self.source), offset)


def result_dtype(operator: str, dtype: DType, asked: DTypeLike | None) -> DType:
    if asked is None:
        return I32 if dtype == I8 else dtype
    offered = (I32, I8, F32) if dtype == I8 else tuple(dict.fromkeys((dtype, F32)))
    return dtype_option(operator, "out_dtype", asked, offered)


def place(
    device: Device,
    product: Product,
    shape: Shape,
    fusion: Fusion,
    arrange: Arrange,
    out: Array | None,
    inputs: Sequence[Array],
) -> Placed:
    """`shape` is that of the sums, whose last axis is B's columns."""
    operator, out_dtype = product.operator, product.out_dtype
    given = {
        name: _operand(product, shape, arrange(array[(None,) * (len(product.shape) - array.ndim)]))
        for name, array in (("bias", fusion.bias), ("element_wise", fusion.element_wise))
        if array is not None
    }
    sums = None if out is None else arrange(out)
    read = [*inputs, *(operand.source for operand in given.values())]
    in_out = sums is not None and _may_write(device, sums, out_dtype, read)

    grids = {}
    if sums is not None and in_out:
        out_buffer = sums
    elif len(given) < 2:
        out_buffer = sums = empty_lines(operator, device, shape, out_dtype)
    else:
        # The smaller operand travels behind the result, so that the larger need not be copied.
        name = min(given, key=lambda name: given[name].source.size)
        smaller = given.pop(name)
        layouts = [(padded(shape, out_dtype.itemsize), out_dtype), smaller.layout]
        out_buffer, ((_, whole), behind) = empty_together(operator, device, layouts)
        sums, grids[name] = whole[..., : shape[-1]], smaller.copied(OUT_BUFFER, *behind)

    buffers = [out_buffer]
    if len(given) == 1 and all(operand.lies_ready(device) for operand in given.values()):
        ((name, operand),) = given.items()
        buffers.append(operand.source)
        grids[name] = operand.grid(OPERAND_BUFFER, operand.source)
    elif given:
        buffer, rooms = empty_together(operator, device, [each.layout for each in given.values()])
        buffers.append(buffer)
        for (name, operand), room in zip(given.items(), rooms, strict=True):
            grids[name] = operand.copied(OPERAND_BUFFER, *room)
    out_grid = Grid(OUT_BUFFER, sums.itemsize, word_strides(sums))
    return Placed(Result(out_grid, fusion.epilogue, **grids), buffers, sums, in_out)


def _operand(product: Product, shape: Shape, array: Array) -> _Operand:
    source = without_repeats(array)
    dtype = source.dtype
    if product.dtype == I8:
        dtype = I32 if product.out_dtype == I32 else F32
    if source.shape[-1] < shape[-1] and source.size > 1:
        return _Operand(source, I32 if dtype == I32 else F32, 1, 1, one_column=True)
    # The square kernel reads as many columns as B's whole words hold.
    room = padded(shape, min(product.dtype.itemsize, dtype.itemsize))[-1]
    return _Operand(source, dtype, shape[-1], room, one_column=False)


def _may_write(device: Device, out: Array, dtype: DType, read: Sequence[Array]) -> bool:
    """Whether a run that writes whole words of `out` changes nothing else."""
    return (
        out.dtype == dtype
        and out.shape[-1] * out.itemsize % WORD_BYTES == 0
        and lies_in_lines(device, out)
        and not any(np.may_share_memory(out, array) for array in read)
    )
