"""All the steps of a chunk as one command, for a B that is multiplied where it lies."""

from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.matrix import Convert, GatherMultiply, Multiply
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, SLIVER_BYTES
from npu_ops.designs.gemm.products.layout import sliver_room
from npu_ops.designs.gemm.products.lesser_terms import REMAINDER, TERMS
from npu_ops.designs.gemm.products.readers import RowReader
from npu_ops.hardware.sizes import ceildiv, pieces


class Weights(NamedTuple):
    """The last fields of a `GatherMultiply`."""

    step_bytes: int
    address: int
    chunk: int
    zeros: int


class _Tap(NamedTuple):
    source: int
    gathers: bool
    panels: int  # where its panels of A start


class ListingReader(RowReader):
    def multiply_chunk(
        self, multiply: Multiply, depth: int, weights: Weights, shares: bool
    ) -> None:
        kernel, columns = self.kernel, range(len(self.feed.chunks.taps_across))
        table, column = self._column_of_taps(multiply.a, shares)
        taps = [
            (*(self._rows_of(table, x, tap.source) if tap.gathers else (0, 0)), tap)
            for x in columns
            for tap in column
        ]
        steps = [
            (step.start + source, tap.gathers * len(step), tap.panels, rows)
            for step in pieces(depth * kernel.dtype.itemsize, self.steps.along)
            for source, rows, tap in taps
        ]
        if len(columns) == TERMS and not self.steps.across:
            steps = [
                (at, n, a, rows)
                for at, size, a, rows in steps[::TERMS]
                for n in (size, 0, size + REMAINDER)
            ]
        panels = ceildiv(table.size, BLOCK_SIDE)
        slivers = self.feed.buffers.slivers if kernel.converts else multiply.a
        convert = Convert(multiply.a, slivers, panels, sliver_room(kernel, panels) * SLIVER_BYTES)
        listed = self.commands.table(np.array(steps))
        gather = self._gather(slivers, 0, 0, table)
        self.commands.add(GatherMultiply(gather, convert, multiply, listed, len(steps), *weights))

    def _column_of_taps(self, panels: int, shares: bool) -> tuple[np.ndarray, list[_Tap]]:
        """With the table of the rows that one gather takes.

        If the taps share their panels, the first gathers those of every row of the patch, and each
        starts a whole number of panels into them.
        """
        table, lines = self._table, len(self.feed.own.rows)
        sources = [y * self.steps.down for y in range(len(self.feed.chunks.taps_down))]
        if not shares or lines == 1 or (width := table.size // lines) % BLOCK_SIDE:
            return table, [_Tap(source, True, panels) for source in sources]
        pitch = int(table[0, width] - table[0, 0])
        reached = {line * pitch + source for line in range(lines) for source in sources}
        # The rows that one tap reads are a stride apart, and must follow each other.
        starts = sorted(reached, key=lambda start: (start % pitch, start))
        line_bytes = width // BLOCK_SIDE * self.kernel.panel_bytes
        taps = [_Tap(0, not at, panels + starts.index(at) * line_bytes) for at in sources]
        return np.add.outer(starts, table[0, :width]), taps

    def _rows_of(self, table: np.ndarray, x: int, source: int) -> tuple[int, int]:
        """The source and the table's address, for a tap in this column of the window."""
        width, kept = len(self.feed.own.columns), self._columns
        stride = self._operand.axes[1].stride
        source += (x - kept.start) * self.steps.across
        if self.feed.lists_padding and not (x in kept and x + (width - 1) * stride in kept):
            columns = x + np.arange(width) * stride
            is_inside = (columns >= kept.start) & (columns < kept.stop)
            source, table = 0, np.where(is_inside, table.reshape(-1, width) + source, self._end)
        return source, self._listed(table)
