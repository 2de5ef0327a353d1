"""The commands of packed weights. `gemm/expand.h` and `gemm/few_rows.h` run them."""

from collections.abc import Sequence
from typing import NamedTuple


class Expand(NamedTuple):
    """Makes slivers of each panel's 4- or 8-bit codes, one for each entry. f16's hold f32."""

    target: int
    codes: int
    parameters: int  # a plane of zero points, and then one for each part of the scales
    depth: int  # moves. How far along the chunk of K the codes are
    panels: int
    panel_bytes: int  # of codes, and in each plane
    plane_bytes: int  # and from one entry of codes to the next
    nibbles: int
    slivers: int
    back: int  # from the last panel to the first

    @classmethod
    def of(
        cls,
        places: Sequence[int],
        panels: int,
        panel_bytes: int,
        plane_bytes: int,
        bits: int,
        entries: int = 1,
    ) -> "Expand":
        """The places are the first four fields."""
        sizes = panels, panel_bytes, plane_bytes, bits == 4, panels * entries
        return cls._make((*places, *sizes, (1 - panels) * panel_bytes))


class MultiplyRows(NamedTuple):
    """Adds the products of a few rows and the weight in the column's stream to rows of sums.

    It collects a unit of K at a time. The weight's slivers then lie at `expand.target`, where they
    are made first if it is in codes or in bfp16.
    """

    expand: Expand
    units: int
    unit_depth: int
    bytes: int
    planes: int  # where a unit lands if it starts a chunk, and so has scales ahead of its codes
    unit: int  # where any other does
    first: int  # one of those two
    unit_end: int
    chunk_mask: int  # a chunk's depth less 1, or 0 if the weight is not in codes
    is_converted: bool
    scale_parts: int
    passes: int  # one for each 32 columns, or in f32 for each group of its only 32
    blocks: int  # along K, in a pass
    sliver_stride: int
    a: int
    a_pitch: int
    rows: int
    sums: int  # moves
    sums_pitch: int
    # The core keeps its progress in these.
    units_left: int = 0
    depth: int = 0
    filled: int = 0
    sums_at: int = 0


class SplitRow(NamedTuple):
    """Makes three rows of bf16, which add up to a row of f32."""

    target: int
    source: int
    vectors: int
    pitch: int
    row: int  # its number among the rows of A


COMMANDS = Expand, MultiplyRows, SplitRow
