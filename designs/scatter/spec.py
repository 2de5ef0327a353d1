"""What a scatter is asked to do, and what its plan and its cores agree on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from npu_ops.designs.lanes import LaneSizes
from npu_ops.designs.scatter.destinations import Destinations, grouped
from npu_ops.designs.scatter.reductions import Reduction, reduction_for
from npu_ops.hardware.chips import KIB, VECTOR_BYTES
from npu_ops.hardware.formats import DType

# The host buffers. DATA is there only when the old values are not in TABLE already.
TABLE, STAGING, UPDATES, DATA = 1, 2, 3, 4

# Objects are small so that the window can be large: each window costs a transfer of updates.
OBJECT_BYTES = 2 * KIB
HELD_BYTES = 52 * KIB
SIZES = LaneSizes(OBJECT_BYTES, OBJECT_BYTES, state_bytes=HELD_BYTES + VECTOR_BYTES)


class Table(NamedTuple):
    """A row is the slice that one index tuple addresses, so a table is a matrix of rows."""

    dtype: DType
    rows: int
    row_bytes: int

    @property
    def byte_count(self) -> int:
        return self.rows * self.row_bytes


@dataclass(frozen=True)
class Scatter:
    """All that a plan depends on, the indices included."""

    table: Table
    addresses: bytes  # from `destinations.addresses`
    reduction_name: str
    in_place: bool  # the old values are in the buffer that takes the result
    variant: str | None = None  # the one that the caller insists on

    @cached_property
    def destinations(self) -> Destinations:
        """In the order of their rows."""
        destinations = grouped(self.addresses)
        return destinations.last_updates() if self.reduction_name == "update" else destinations

    @property
    def addressed_bytes(self) -> int:
        return len(self.destinations.rows) * self.table.row_bytes

    @property
    def reduction(self) -> Reduction:
        return reduction_for(self.reduction_name, self.table.dtype)
