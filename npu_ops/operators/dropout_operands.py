"""Runs a dropout on the caller's own views where the DMA rules allow, and on copies where not.

Axes here are always (images, channels, rows, columns). A layout is only a set of strides.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from npu_ops.designs.dropout.holes import BOTTOM, LEFT, RIGHT, TOP, Holes
from npu_ops.designs.dropout.plan import DropoutPlan, plan_dropout, takes_one_pass
from npu_ops.designs.dropout.strips import strip_edges
from npu_ops.designs.dropout.variants import IN_PLACE, Dropout, can_run, rewritable
from npu_ops.designs.dropout.views import View
from npu_ops.hardware.formats import U32, Array
from npu_ops.hardware.sizes import fewest_in_whole_words
from npu_ops.operators.operands import same_elements
from npu_ops.runtime.device import Device
from npu_ops.runtime.profiling import count_copy, count_host_work

_IMAGES, _CHANNELS, _ROWS, _COLUMNS = range(4)
# Moving this much takes ten times as long as starting a run.
_MAX_TEMPORARY_BYTES = 2**25


class _Operands(NamedTuple):
    source: Array
    result: Array
    fill: Array
    holes: Holes


def run_dropout(
    device: Device, source: Array, result: Array, fill: Array, holes: Holes, variant: str | None
) -> None:
    given = source, result, fill, holes = _upright(_Operands(source, result, fill, holes))
    fill_bytes = fill.tobytes()
    written = _view_in(device, result)
    if written and not rewritable(written, fill_bytes):
        written = None
    if written and same_elements(source, result) and variant in (None, IN_PLACE.name):
        call = Dropout(written, written, fill_bytes, same_memory=True)
        _run(device, plan_dropout(call, holes, device.chip, variant), result, result)
        return

    read = _source_view(device, source)
    if np.may_share_memory(source, result):
        # All of the source must be read before any of the result is written.
        written = None
    elif parts := _strips(given, read, written) or _groups(device, given, read, written, variant):
        for part in parts:
            run_dropout(device, *part, variant)
        return

    target = result
    if not (written and written.writing()):
        target, written = _packed_like(device, result, result)
    if not (read and can_run(read, written)):
        source, read = _staged(device, source, target, written)
    call = Dropout(read, written, fill_bytes)
    _run(device, plan_dropout(call, holes, device.chip, variant), source, target)
    if target is not result:
        _move(device, target, result)


def _strips(given: _Operands, read: View | None, written: View | None) -> list[_Operands]:
    """The work in strips of columns, where that keeps most of it from the host."""
    source, result, fill, holes = given
    edges = strip_edges(read, written) if written else []
    return [
        _Operands(source[..., a:b], result[..., a:b], fill, holes.in_columns(a, b))
        for a, b in pairwise(edges)
    ]


def _groups(
    device: Device, given: _Operands, read: View | None, written: View | None, variant: str | None
) -> list[_Operands]:
    """The work in groups of images, where all at once would need a large temporary buffer."""
    source, result, fill, holes = given
    image_bytes = result.nbytes // len(result)
    # A group starts on a word if the batch does.
    step = fewest_in_whole_words(image_bytes)
    size = max(step, _MAX_TEMPORARY_BYTES // image_bytes // step * step)
    if len(result) <= size:
        return []
    if written and written.writing():
        read = read if device.memory.locate(source) else written.packed(_channels_are_inner(source))
        call = Dropout(read, written, fill.tobytes()) if read and can_run(read, written) else None
        if call and takes_one_pass(call, device.chip, variant):
            return []
    return [
        _Operands(source[a : a + size], result[a : a + size], fill, holes.in_images(a, a + size))
        for a in range(0, len(result), size)
    ]


def _run(device: Device, planned: DropoutPlan | None, source: Array, target: Array) -> None:
    if planned:
        temporaries = [device.memory.empty((words,), U32) for words in planned.temporary_words]
        device.run(planned.plan, [source, target, *temporaries])


def _upright(given: _Operands) -> _Operands:
    """The same work, seen so that the result's addresses rise along rows and then down them."""
    source, result, fill, holes = given
    backwards = tuple(axis for axis in range(4) if result.strides[axis] < 0)
    height, width = result.shape[_ROWS:]
    row_step, column_step = map(abs, result.strides[_ROWS:])
    turned = height > 1 and (width == 1 or row_step < column_step)
    if not (backwards or turned):
        return given

    source, result = np.flip(source, backwards), np.flip(result, backwards)
    boxes, images = holes.boxes.copy(), holes.images
    if _IMAGES in backwards and not holes.shared:
        images = len(result) - 1 - images
    if _CHANNELS in backwards:
        fill = fill[::-1]
    if _ROWS in backwards:
        boxes[:, [TOP, BOTTOM]] = height - boxes[:, [BOTTOM, TOP]]
    if _COLUMNS in backwards:
        boxes[:, [LEFT, RIGHT]] = width - boxes[:, [RIGHT, LEFT]]
    if turned:
        source, result = source.swapaxes(_ROWS, _COLUMNS), result.swapaxes(_ROWS, _COLUMNS)
        boxes = boxes[:, [TOP, LEFT, BOTTOM, RIGHT]]
    return _Operands(source, result, fill, Holes.sorted(boxes, images, holes.shared))


def _view_in(device: Device, array: Array) -> View | None:
    region = device.memory.locate(array)
    if region is None or not (array.flags.aligned and array.dtype.isnative):
        return None
    images, channels, rows, columns = axes = [
        (count, stride if count > 1 else 0)
        for count, stride in zip(array.shape, array.strides, strict=True)
    ]
    origin = region.lead_bytes - sum((count - 1) * min(stride, 0) for count, stride in axes)
    owns_end = not region.foreign_tail_bytes
    return View(images, channels, rows, columns, array.itemsize, origin, owns_end)


def _source_view(device: Device, source: Array) -> View | None:
    if source.strides[_COLUMNS] >= 0 or source.shape[_COLUMNS] == 1:
        return _view_in(device, source)
    forwards = _view_in(device, source[..., ::-1])
    return forwards._replace(mirrored=True) if forwards else None


def _channels_are_inner(array: Array) -> bool:
    return abs(array.strides[_CHANNELS]) <= abs(array.strides[_COLUMNS])


def _packed_like(device: Device, array: Array, order_of: Array) -> tuple[Array, View]:
    n, c, h, w = array.shape
    dtype = array.dtype.newbyteorder("=")
    if _channels_are_inner(order_of):
        packed = device.memory.empty((n, h, w, c), dtype).transpose(0, 3, 1, 2)
    else:
        packed = device.memory.empty((n, c, h, w), dtype)
    view = _view_in(device, packed)
    assert view
    return packed, view


def _staged(device: Device, source: Array, target: Array, written: View) -> tuple[Array, View]:
    """A packed copy. It keeps the source's order, unless a core could not then change that."""
    changeable = can_run(written.packed(_channels_are_inner(source)), written)
    staged, view = _packed_like(device, source, source if changeable else target)
    _move(device, source, staged)
    return staged, view


def _move(device: Device, source: Array, target: Array) -> None:
    """Crossing into or out of device memory is a plain copy. Anything more is the host's work."""
    np.copyto(target, source, casting="equiv")
    within_device = device.memory.locate(source) and device.memory.locate(target)
    reordered = min(source.shape[_CHANNELS], source.shape[_COLUMNS]) > 1 and (
        _channels_are_inner(source) != _channels_are_inner(target)
    )
    (count_host_work if within_device or reordered else count_copy)(target.nbytes)
