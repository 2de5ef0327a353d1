"""The host's drawing of boxes, for jobs that have more of them than a core's table holds."""

import numpy as np

from npu_ops.designs.dropout.holes import BOTTOM, LEFT, TOP
from npu_ops.designs.index_arrays import Flags, Indices
from npu_ops.hardware.sizes import ceildiv

# A piece serves several jobs, and all the planes that share its boxes.
_PIECE_BYTES, _KEPT_PIECES = 2**17, 512


class Mask:
    """Which bytes are in a box. Boxes count bytes and rows, and are sorted by their tops."""

    def __init__(self, boxes: Indices, pitch_bytes: int, pixel_bytes: int) -> None:
        self._boxes, self._pitch_bytes, self._pixel_bytes = boxes, pitch_bytes, pixel_bytes
        self._lowest_so_far = np.maximum.accumulate(boxes[:, BOTTOM])
        self._tops = np.ascontiguousarray(boxes[:, TOP])
        pixels = ceildiv(_PIECE_BYTES, pixel_bytes)
        self._width = min(ceildiv(pitch_bytes, pixel_bytes), pixels)
        self._height = pixels // self._width
        self._pieces: dict[tuple[int, int], Flags] = {}

    def boxes_near(self, top: int, bottom: int) -> slice:
        """No others reach these rows."""
        return slice(
            self._lowest_so_far.searchsorted(top, "right"), self._tops.searchsorted(bottom)
        )

    def starting_at(self, row: int, column: int) -> Flags:
        """That byte's flag and some that follow it, row after row."""
        (down, row), piece_bytes = divmod(row, self._height), self._width * self._pixel_bytes
        across, column = divmod(column, piece_bytes)
        if (corner := (down * self._height, across * piece_bytes)) not in self._pieces:
            if len(self._pieces) == _KEPT_PIECES:
                self._pieces.clear()
            self._pieces[corner] = self._drawn(*corner)
        return self._pieces[corner][row:].ravel()[column:]

    def _drawn(self, top: int, left: int) -> Flags:
        """Summing marks at the boxes' corners takes no longer however they overlap."""
        height, width, size = self._height, self._width, self._pixel_bytes
        edges = self._boxes[self.boxes_near(top, top + height)].T
        lefts, rights = (-((left - edges[LEFT::2]) // size)).clip(0, width)
        tops, bottoms = (edges[TOP::2] - top).clip(0, height) * (width + 1)
        marks = np.zeros((height + 1, width + 1), np.int32)
        np.add.at(marks.ravel(), np.concatenate([tops + lefts, bottoms + rights]), np.int32(1))
        np.add.at(marks.ravel(), np.concatenate([tops + rights, bottoms + lefts]), np.int32(-1))
        covered = marks[:-1, :-1].cumsum(0, np.int32).cumsum(1, np.int32) > 0
        return np.ascontiguousarray(covered.repeat(size, axis=1)[:, : self._pitch_bytes - left])
