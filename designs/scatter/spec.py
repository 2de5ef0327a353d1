"""What a scatter is asked to do, and what its plan and its cores agree on."""

import math
from dataclasses import dataclass
from functools import cached_property

from npu_ops.designs.lanes import LaneSizes, lanes
from npu_ops.designs.scatter.destinations import Destinations
from npu_ops.designs.scatter.reductions import Reduction, reduction_for, vector_cycles
from npu_ops.designs.scatter.spans import run_bounds
from npu_ops.hardware.chips import KIB, VECTOR_BYTES, Chip
from npu_ops.hardware.formats import DType
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv

# The host buffers. DATA is there only when the old values are not in TABLE already.
TABLE, STAGING, UPDATES, DATA = 1, 2, 3, 4

# Objects are small so that the window can be large: each window costs a few transfers.
OBJECT_BYTES = 2 * KIB
OBJECT_WORDS = OBJECT_BYTES // WORD_BYTES
HELD_BYTES = 50 * KIB
SIZES = LaneSizes(OBJECT_BYTES, OBJECT_BYTES, state_bytes=HELD_BYTES + 128)

# Issuing the transfers that any job has takes about this long, and the lanes do not share it.
_LANE_START_CYCLES = 4500


@dataclass(frozen=True, eq=False)
class Scatter:
    """A plan depends on the indices, so neither this nor its plan is ever cached."""

    dtype: DType
    reduction_name: str
    table_rows: int
    row_bytes: int
    destinations: Destinations  # in the order of their rows
    in_place: bool  # the old values are in the buffer that takes the result
    variant: str | None = None  # the one that the caller insists on

    @property
    def table_bytes(self) -> int:
        return self.table_rows * self.row_bytes

    @property
    def addressed_bytes(self) -> int:
        return len(self.destinations.rows) * self.row_bytes

    @cached_property
    def runs(self) -> int:
        """How many runs of adjacent rows the indices address."""
        return len(run_bounds(self.destinations.rows, self.row_bytes)) - 1

    @cached_property
    def reduction(self) -> Reduction:
        return reduction_for(self.reduction_name, self.dtype)

    def update_cycles(self, byte_count: int) -> int:
        """An upper estimate for one update of so many bytes."""
        return ceildiv(byte_count, VECTOR_BYTES) * vector_cycles(self.reduction_name, self.dtype)


def lanes_worth_starting(cycles: int, chip: Chip) -> int:
    """The count that makes `cycles / lanes + lanes * start` least."""
    return max(1, min(len(lanes(chip)), math.isqrt(cycles // _LANE_START_CYCLES)))
