"""What the flexible kernel's two inboxes need of the memory that a tile's sums leave."""

import math
from typing import NamedTuple

from npu_ops.designs.gemm.headers import Broadcast, broadcast_of
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, FEED_BYTES, SLICE_BYTES, Kernel
from npu_ops.designs.gemm.spec import Result
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, round_up


class OperandSteps(NamedTuple):
    """The epilogue's operands follow the products down the column."""

    bytes_per_row: int
    bytes_per_column: int

    def most_bytes(self, rows: int, columns: int) -> int:
        """Of one step, for the tile that a whole column makes."""
        return max(rows * self.bytes_per_row, columns * self.bytes_per_column)


def operand_steps(result: Result, row_axes: int) -> OperandSteps:
    rows = {Broadcast.NONE: BLOCK_SIDE, Broadcast.ONE_ROW: 1, Broadcast.ONE_COLUMN: 0}
    per_column = [rows[broadcast_of(g, row_axes)] * g.element_bytes for g in result.operands]
    return OperandSteps(WORD_BYTES * (0 in per_column), max(per_column, default=0))


def row_room(held_bytes: int) -> int:
    """For these bytes to wait for one more object."""
    return round_up(held_bytes, VECTOR_BYTES) + VECTOR_BYTES + FEED_BYTES


def sliced_row_room(lines: int, *, whole_slices: bool = False) -> int:
    """For a row that brings one k after another, of which a step leaves the rest of an object."""
    slice_bytes = lines * SLICE_BYTES
    least_taken = math.gcd(slice_bytes, FEED_BYTES) if whole_slices else 0
    return row_room(max(slice_bytes, FEED_BYTES - least_taken))


def needs_no_row_room(kernel: Kernel, filters: int, channels: int, chunk: int, taps: int) -> bool:
    """Whether each object of weights is whole slices of one step, to be read where it lands."""
    slice_bytes = filters * SLICE_BYTES
    return (
        kernel.has_direct_paths
        and filters * kernel.dtype.itemsize >= 2 * SLICE_BYTES
        and FEED_BYTES % slice_bytes == 0
        and all(
            places % kernel.slice_depth == 0
            and taps * places // kernel.slice_depth * slice_bytes % FEED_BYTES == 0
            for places in (min(chunk, channels), channels % chunk)
        )
    )
