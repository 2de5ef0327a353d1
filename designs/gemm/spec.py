"""What a plan needs to know of a call. Strides and offsets count words."""

import math
from typing import NamedTuple

from npu_ops.designs.gemm.epilogue import Epilogue
from npu_ops.hardware.formats import DType

PRECISIONS = ("highest", "high", "fast")

A_BUFFER, B_BUFFER, OUT_BUFFER, OPERAND_BUFFER = 1, 2, 3, 4


class Matrix(NamedTuple):
    """A or B. Its lines are contiguous: its rows, or its columns if it is transposed."""

    transposed: bool
    pitch: int
    batch_strides: tuple[int, ...] = ()


class Grid(NamedTuple):
    """The result, or an operand of the epilogue, which is indexed like it."""

    buffer: int
    element_bytes: int
    strides: tuple[int, ...]  # for each axis but the last, and 0 where it broadcasts
    offset: int = 0
    one_column: bool = False  # it broadcasts along the last axis, and is f32


class Result(NamedTuple):
    """What becomes of the sums."""

    out: Grid
    epilogue: Epilogue = Epilogue()
    bias: Grid | None = None
    element_wise: Grid | None = None
    scale: Grid | None = None

    @property
    def stage_operands(self) -> tuple[Grid | None, ...]:
        """In the order in which the cores take them."""
        return self.scale, self.bias, self.element_wise

    @property
    def operands(self) -> list[Grid]:
        return [grid for grid in self.stage_operands if grid]

    def operand_bytes(self, shape: tuple[int, ...]) -> int:
        *leading, columns = shape
        return sum(
            stored(tuple(leading), grid.strides)
            * (1 if grid.one_column else columns)
            * grid.element_bytes
            for grid in self.operands
        )


def stored(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many distinct places some axes reach."""
    return math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)


class Gemm(NamedTuple):
    dtype: DType
    precision: str
    batch: tuple[int, ...]
    rows: int
    columns: int
    depth: int
    a: Matrix
    b: Matrix
    result: Result


class Axis(NamedTuple):
    """The rows or the columns of a convolution's image."""

    size: int
    taps: int
    stride: int
    dilation: int
    padding_before: int
    outputs: int


class Convolution(NamedTuple):
    """The image is indexed (N, H, W, C), the weight (H, W, C, O) and the result (N, H, W, O)."""

    dtype: DType
    precision: str
    images: int
    down: Axis
    across: Axis
    channels: int
    filters: int
    image_strides: tuple[int, ...]
    weight_strides: tuple[int, ...]
    result: Result
