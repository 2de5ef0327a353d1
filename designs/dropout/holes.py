"""The boxes of a batch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npu_ops.designs.index_arrays import Indices

LEFT, TOP, RIGHT, BOTTOM = range(4)


@dataclass(frozen=True, eq=False)
class Holes:
    """Boxes inside their images, none empty, sorted by image and top. Equal if their values are."""

    boxes: Indices
    images: Indices
    shared: bool  # the boxes of image 0 stand for those of every image

    @staticmethod
    def sorted(boxes: Indices, images: Indices, shared: bool) -> "Holes":
        # Tops are below 2**32. One key sorts several times as fast as two.
        order = np.argsort((images << 32) + boxes[:, TOP], kind="stable")
        has_area = (boxes[:, RIGHT] > boxes[:, LEFT]) & (boxes[:, BOTTOM] > boxes[:, TOP])
        kept = order[has_area[order]]
        # They lie edge by edge in memory, which is how a plan reads them.
        return Holes(boxes.T.take(kept, axis=1).T, images[kept], shared)

    def in_images(self, start: int, stop: int) -> "Holes":
        """The holes of part of the batch, counted from its first image."""
        if self.shared:
            return self
        part = slice(*self.images.searchsorted([start, stop]))
        return Holes(self.boxes[part], self.images[part] - start, shared=False)

    def __len__(self) -> int:
        return len(self.boxes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Holes) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> tuple[bytes, bytes, bool]:
        return self.boxes.tobytes(), self.images.tobytes(), self.shared
