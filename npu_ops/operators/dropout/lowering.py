"""Lowers a dropout onto the caller's own views where the DMA rules allow, and onto copies if not.

Axes here are always (images, channels, rows, columns). A layout is only a set of strides.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npu_ops.designs.dropout.catalog import IN_PLACE, SHUFFLE, VARIANTS, Dropout, dropout_program
from npu_ops.designs.dropout.holes import BOTTOM, LEFT, RIGHT, TOP, Holes
from npu_ops.designs.dropout.images import Images
from npu_ops.designs.dropout.in_place import can_rewrite, in_place
from npu_ops.designs.dropout.jobs import pass_schedules
from npu_ops.designs.dropout.passes import Pass, copy_passes, keeps_order
from npu_ops.designs.variants import choose
from npu_ops.hardware.formats import U32
from npu_ops.hardware.sizes import WORD_BYTES, fewest_in_whole_words
from npu_ops.hardware.views import Shape, View
from npu_ops.operators.calls.repeats import DataDependent
from npu_ops.pipeline.lowering import Lowering, Refusal
from npu_ops.runtime.plan import Plan

OPERATOR = "grid_dropout"

_IMAGES, _CHANNELS, _ROWS, _COLUMNS = range(4)
# A batch that takes several passes goes this much at a time, so that its temporaries stay small.
_MAX_TEMPORARY_BYTES = 2**25


@dataclass(frozen=True)
class FillHoles(DataDependent):
    layout: str
    out_layout: str
    fill: bytes  # one element, or one for each channel
    holes: Holes
    variant: str | None

    @property
    def entries(self) -> int:
        return len(self.holes)

    def result_shape(self, shape: Shape) -> Shape:
        axes = self.layout[-len(shape) :]
        return tuple([shape[axes.index(axis)] for axis in self.out_layout[-len(shape) :]])

    def batched_inputs(self, inputs: Sequence[View]) -> Sequence[int]:
        return [0] if self.holes.shared and inputs[0].ndim == 4 else []

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> Sequence[View] | Refusal:
        (x,) = inputs
        shape = self.result_shape(x.shape)
        result = out if out and out.dtype.isnative else lowering.empty(shape, x.dtype)
        if not x.size:
            return [result]
        views = _as_nchw(x, self.layout), _as_nchw(result, self.out_layout)
        work = _upright(_Work(lowering, *views, self.fill, self.holes, self.variant))
        return _lower_each(_in_halves(work) if x.itemsize > WORD_BYTES else [work]) or [result]


class _Work(NamedTuple):
    lowering: Lowering
    x: View
    result: View
    fill: bytes
    holes: Holes
    variant: str | None

    def lower(self) -> Refusal | None:
        x, result, target = self.x, self.result, self._images(self.result)
        may_rewrite = x.same_elements(result) and self.variant in (None, IN_PLACE.name)
        if target and may_rewrite and can_rewrite(target, self.fill):
            passes = [in_place(target, self.fill, self.holes)] if self.holes else []
            return self._run(Dropout(target, target, in_place=True), passes)
        # If they overlap, all of the source must be read before any of the result is written.
        if target and target.writing() and not x.overlaps(result):
            return self._lower_copy(target)
        temporary = self.packed_like(result)
        refusal = self._replace(result=temporary).lower()
        self._move(temporary, result)
        return refusal

    def _lower_copy(self, target: Images) -> Refusal | None:
        x, source = self.x, self._images(self.x)
        if not (source and (passes := self._passes(source, target))):
            # The host's copy keeps the order of the source, unless a core could not then change it.
            for order_of in (x, self.result):
                source = Images.of(staged := self.packed_like(order_of))
                if passes := self._passes(source, target):
                    break
            self._move(x, x := staged)
        assert source
        count = x.shape[_IMAGES]
        # A group of images starts on a word if the batch does.
        step = fewest_in_whole_words(x.nbytes // count)
        size = max(step, _MAX_TEMPORARY_BYTES * count // x.nbytes // step * step)
        if len(passes) > 1 and count > size:
            whole = self._replace(x=x)
            return _lower_each([whole._batch(at, at + size) for at in range(0, count, size)])
        return self._run(Dropout(source, target), passes)

    def _passes(self, source: Images, target: Images) -> list[Pass]:
        shuffles = self.variant == SHUFFLE.name or not keeps_order(source, target)
        allocate = self.lowering.empty
        return copy_passes(source, target, self.fill, self.holes, allocate, shuffles=shuffles)

    def _run(self, call: Dropout, passes: Sequence[Pass]) -> Refusal | None:
        chip = self.lowering.chip
        if isinstance(chosen := choose(OPERATOR, VARIANTS, call, chip, self.variant), str):
            return Refusal(chosen)
        assert passes or call.in_place, "a packed copy in the result's order can always be run"
        for work in passes:
            text = f"{work.out_bytes:,} bytes" + ("" if work.holes else ", only moved")
            if tile_bytes := work.tiling.plane_bytes:
                text += f", shuffled in tiles of {tile_bytes // self.x.itemsize} pixels"
            needed = min(work.out_bytes, self.result.nbytes) if work.holes else 0
            schedules = pass_schedules(work, chip)
            plan = Plan(dropout_program(chip), schedules, chosen[1], text, needed, needed)
            self.lowering.run(plan, [work.source, work.target])
        return None

    def _batch(self, start: int, stop: int) -> "_Work":
        x, result = self.x[start:stop], self.result[start:stop]
        return self._replace(x=x, result=result, holes=self.holes.in_images(start, stop))

    def _images(self, view: View) -> Images | None:
        """None unless it is on the device and aligned."""
        steps = (stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1)
        if math.gcd(view.offset, *steps) % view.itemsize or not self.lowering.on_device(view):
            return None
        return Images.of(view, owns_end=self.lowering.owns_end(view))

    def packed_like(self, view: View) -> View:
        (count, channels, height, width), dtype = view.shape, view.dtype
        if _channels_are_inner(view):
            return _as_nchw(self.lowering.empty((count, height, width, channels), dtype), "NHWC")
        return self.lowering.empty(view.shape, dtype)

    def _move(self, source: View, target: View) -> None:
        """Crossing into or out of device memory is a plain copy. More is the host's work."""
        has_order = min(source.shape[_CHANNELS], source.shape[_COLUMNS]) > 1
        reorders = has_order and _channels_are_inner(source) != _channels_are_inner(target)
        crosses = self.lowering.on_device(source) != self.lowering.on_device(target)
        self.lowering.copy(source, target, plain=crosses and not reorders)


def _in_halves(work: _Work) -> list[_Work]:
    """A core's elements have at most 32 bits, so one of 64 bits is a pixel of two channels."""
    lowering, x, result = work[:3]
    if x.overlaps(result) and not x.same_elements(result):
        x = lowering.copy(x, work.packed_like(x))
    fills = np.broadcast_to(np.frombuffer(work.fill, x.dtype), x.shape[_CHANNELS])

    def halves(view: View) -> View:
        (count, *sizes), (image_step, *steps) = view.shape, view.strides
        shape, strides = (count, 2, *sizes), (image_step, WORD_BYTES, *steps)
        return View(view.buffer, view.offset, shape, strides, U32)

    return [
        work._replace(x=halves(x[:, n]), result=halves(result[:, n]), fill=fill.tobytes())
        for n, fill in enumerate(fills)
    ]


def _lower_each(parts: Sequence[_Work]) -> Refusal | None:
    return next(filter(None, map(_Work.lower, parts)), None)


def _as_nchw(view: View, layout: str) -> View:
    return (view if view.ndim == 4 else view[None]).transpose(*map(layout.index, "NCHW"))


def _channels_are_inner(view: View) -> bool:
    return abs(view.strides[_CHANNELS]) <= abs(view.strides[_COLUMNS])


def _upright(work: _Work) -> _Work:
    """The same work, seen so that the result's addresses rise along rows and then down them."""
    _, x, result, fill, holes, _ = work
    count, _, height, width = result.shape
    backwards = [stride < 0 for stride in result.strides]
    row_step, column_step = map(abs, result.strides[_ROWS:])
    transposed = height > 1 and (width == 1 or row_step < column_step)
    if not (any(backwards) or transposed):
        return work

    flips = tuple(slice(None, None, -1 if flipped else 1) for flipped in backwards)
    x, result, boxes, images = x[flips], result[flips], holes.boxes.copy(), holes.images
    if backwards[_IMAGES] and not holes.shared:
        images = count - 1 - images
    if backwards[_CHANNELS]:
        fill = np.frombuffer(fill, x.dtype)[::-1].tobytes()
    if backwards[_ROWS]:
        boxes[:, [TOP, BOTTOM]] = height - boxes[:, [BOTTOM, TOP]]
    if backwards[_COLUMNS]:
        boxes[:, [LEFT, RIGHT]] = width - boxes[:, [RIGHT, LEFT]]
    if transposed:
        x, result = x.swapaxes(_ROWS, _COLUMNS), result.swapaxes(_ROWS, _COLUMNS)
        boxes = boxes[:, [TOP, LEFT, BOTTOM, RIGHT]]
    holes = Holes.sorted(boxes, images, holes.shared)
    return work._replace(x=x, result=result, fill=fill, holes=holes)
