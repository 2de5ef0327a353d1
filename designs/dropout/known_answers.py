"""Small runs that take each of the kernel's vector loops, checked against NumPy's slicing."""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from npu_ops.designs.dropout.headers import OBJECT_BYTES
from npu_ops.designs.dropout.holes import Holes
from npu_ops.designs.dropout.images import Images
from npu_ops.designs.dropout.jobs import pass_schedules
from npu_ops.designs.dropout.passes import copy_passes, keeps_order
from npu_ops.designs.lanes import lanes
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import U8, U16, U32, Array, DType
from npu_ops.hardware.views import View
from npu_ops.toolchain.program import KnownAnswer

_HEIGHT, _WIDTH = 7, 16
_UNLIKE_BOXES = ((1, 2, 6, 5), (4, 3, _WIDTH, _HEIGHT))
_SPRITE_BOXES = ((1, 0, 3, 2), (9, 1, 11, 3))


class _Case(NamedTuple):
    dtype: DType
    channels: int
    from_pixels: bool
    to_pixels: bool
    mirrored: bool = False
    boxes: tuple[tuple[int, ...], ...] = _UNLIKE_BOXES


def known_answers(chip: Chip) -> list[KnownAnswer]:
    cases = [
        _Case(U8, 3, from_pixels=True, to_pixels=True, boxes=_SPRITE_BOXES),
        _Case(U8, 3, from_pixels=False, to_pixels=False),
        _Case(U32, 8, from_pixels=True, to_pixels=True),
    ]
    for dtype in (U8, U16, U32):
        cases.append(_Case(dtype, 3, from_pixels=True, to_pixels=True, mirrored=True))
        for channels, pixels in product((3, 5), (True, False)):
            cases.append(_Case(dtype, channels, from_pixels=pixels, to_pixels=not pixels))
    return [_known_answer(chip, case) for case in cases]


def _known_answer(chip: Chip, case: _Case) -> KnownAnswer:
    dtype, channels, from_pixels, to_pixels, mirrored, _ = case
    # Enough images to give every lane a job.
    count = 2 * OBJECT_BYTES * len(lanes(chip)) // (channels * _HEIGHT * _WIDTH * dtype.itemsize)
    shape = (count, channels, _HEIGHT, _WIDTH)
    images = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape).astype(dtype)
    fill = np.arange(1, channels + 1, dtype=dtype)
    boxes = np.array(case.boxes, np.int64)
    expected = (images[..., ::-1] if mirrored else images).copy()
    for left, top, right, bottom in boxes:
        expected[:, :, top:bottom, left:right] = fill[:, None, None]

    def stored(array: Array, as_pixels: bool) -> tuple[Array, View]:
        array = np.ascontiguousarray(np.moveaxis(array, 1, -1) if as_pixels else array)
        view = View.contiguous(0, array.shape, dtype)
        return array, view.transpose(0, 3, 1, 2) if as_pixels else view

    (before, read), (expected, written) = stored(images, from_pixels), stored(expected, to_pixels)
    source, target = Images.of(read[..., ::-1] if mirrored else read), Images.of(written)
    holes = Holes.sorted(boxes, np.zeros(len(boxes), np.int64), shared=True)
    allocate, shuffles = partial(View.contiguous, 0), not keeps_order(source, target)
    (work,) = copy_passes(source, target, fill.tobytes(), holes, allocate, shuffles=shuffles)
    (schedule,) = pass_schedules(work, chip)
    operands = [before, np.zeros_like(expected)]
    return KnownAnswer(schedule, operands, lambda after: np.array_equal(after[1], expected))
