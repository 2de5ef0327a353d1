"""Small runs that take every path through the kernel, checked against NumPy's slicing."""

import numpy as np

from npu_ops.designs.dropout.capacities import OBJECT_BYTES
from npu_ops.designs.dropout.holes import Holes
from npu_ops.designs.dropout.jobs import schedule_pass
from npu_ops.designs.dropout.passes import shuffled, streamed
from npu_ops.designs.dropout.views import View
from npu_ops.designs.lanes import lanes
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import U8, U16, U32, Array, DType
from npu_ops.toolchain.program import KnownAnswer

_CHANNELS, _HEIGHT, _WIDTH = 3, 13, 19


def known_answers(chip: Chip) -> list[KnownAnswer]:
    unchanged = [
        _known_answer(chip, U8, pixels, pixels, mirrored=False) for pixels in (True, False)
    ]
    switched = [
        _known_answer(chip, dtype, pixels, not pixels, mirrored=pixels)
        for dtype in (U8, U16, U32)
        for pixels in (True, False)
    ]
    return unchanged + switched


def _known_answer(
    chip: Chip, dtype: DType, from_pixels: bool, to_pixels: bool, mirrored: bool
) -> KnownAnswer:
    # Enough images to give every lane a job.
    count = 2 * OBJECT_BYTES * len(lanes(chip)) // (_CHANNELS * _HEIGHT * _WIDTH * dtype.itemsize)
    shape = (count, _CHANNELS, _HEIGHT, _WIDTH)
    images = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape).astype(dtype)
    fill = np.array([1, 2, 3], dtype)
    boxes = np.array([[1, 2, 6, 5], [4, 3, _WIDTH, _HEIGHT]], np.int64)
    expected = (images[..., ::-1] if mirrored else images).copy()
    for left, top, right, bottom in boxes:
        expected[:, :, top:bottom, left:right] = fill[:, None, None]

    def stored(array: Array, as_pixels: bool) -> Array:
        return np.ascontiguousarray(np.moveaxis(array, 1, -1) if as_pixels else array)

    view = View((count, 0), (_CHANNELS, 0), (_HEIGHT, 0), (_WIDTH, 0), dtype.itemsize)
    holes = Holes.sorted(boxes, np.zeros(len(boxes), np.int64), shared=True)
    passes = streamed if from_pixels == to_pixels else shuffled
    source = view.packed(from_pixels)._replace(mirrored=mirrored)
    (work,) = passes(source, view.packed(to_pixels), fill.tobytes(), holes)
    (schedule,), _ = schedule_pass(chip, work)
    expected = stored(expected, to_pixels)
    operands = [stored(images, from_pixels), np.zeros_like(expected)]
    return KnownAnswer(schedule, operands, lambda after: np.array_equal(after[1], expected))
