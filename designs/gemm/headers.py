"""A job's header for one column of the array, as `gemm/job.h` lays it out."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple

from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN
from npu_ops.designs.gemm.spec import Grid, Result
from npu_ops.hardware.sizes import ceildiv

PerCore = Sequence[int]
NONE_PER_CORE = (0,) * CORES_PER_COLUMN


class Window(NamedTuple):
    tile_width: int = 0
    taps_down: int = 1
    taps_across: int = 1
    patch_height: int = 0
    patch_width: int = 0
    top: int = 0
    left: int = 0
    stride_down: int = 0
    stride_across: int = 0
    dilation_down: int = 0
    dilation_across: int = 0
    pixel_step: int = 0


class Broadcast(IntEnum):
    ABSENT = 0
    NONE = 1
    ONE_ROW = 2
    ONE_COLUMN = 3


def broadcast_of(grid: Grid | None, row_axes: int) -> Broadcast:
    """How an operand repeats within a tile, which spans the last few axes."""
    if grid is None:
        return Broadcast.ABSENT
    if grid.one_column:
        return Broadcast.ONE_COLUMN
    return Broadcast.NONE if any(grid.strides[-row_axes:]) else Broadcast.ONE_ROW


class Header(NamedTuple):
    rows: int
    columns: PerCore
    a_extent: PerCore
    b_extent: PerCore
    depth: int
    chunk: int
    product_steps: int
    a_transposed: bool = False
    b_transposed: bool = False
    b_by_column: bool = False
    skipped_rows: int = 0
    skipped_columns: PerCore = NONE_PER_CORE
    cores_in_turn: int = 0
    window: Window = Window()
    begins: bool = True
    ends: bool = True
    rows_per_core: int = 0
    row_room: int = 0
    row_steps: int = 1  # that each of the row's pieces lasts
    partial_slices: int = 0

    @property
    def busy_cores(self) -> int:
        if self.rows_per_core:
            return ceildiv(self.rows, self.rows_per_core)
        return sum(bool(self.rows and count) for count in self.columns)

    def words(self, tiles: int) -> list[int]:
        """All but the epilogue's, which follow."""
        return [
            *(tiles, self.begins, self.ends),
            *(self.rows, *self.columns, self.rows_per_core),
            *(self.skipped_rows, *self.skipped_columns, self.cores_in_turn),
            *(*self.a_extent, *self.b_extent, self.depth, self.chunk, self.product_steps),
            *(self.partial_slices, self.a_transposed, self.b_transposed, self.b_by_column),
            *(self.row_room, self.row_steps * self.chunk, *self.window),
        ]


def epilogue_words(result: Result, row_axes: int) -> list[int]:
    epilogue = result.epilogue
    words = [result.out.element_bytes, epilogue.multiplier, epilogue.shift]
    for grid in result.stage_operands:
        words += broadcast_of(grid, row_axes), grid.element_bytes if grid else 0
    words += accumulate(map(len, epilogue.stages), initial=0)
    return words + [word for stage in epilogue.stages for each in stage for word in each.words]
