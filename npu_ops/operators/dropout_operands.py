"""Runs a dropout on the caller's own views where the DMA rules allow, and on copies where not.

Axes here are always (images, channels, rows, columns). A layout is only a set of strides.
"""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from npu_ops.designs.dropout.holes import BOTTOM, LEFT, RIGHT, TOP, Holes
from npu_ops.designs.dropout.plan import Stage, plan_dropout
from npu_ops.designs.dropout.variants import IN_PLACE, Dropout, can_run, rewritable
from npu_ops.designs.dropout.views import View
from npu_ops.hardware.formats import U32, Array
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.device import Device
from npu_ops.runtime.profiling import count_copy, count_host_work

_IMAGES, _CHANNELS, _ROWS, _COLUMNS = range(4)
# For less, two more runs would take longer than the host takes to copy the whole result.
_MIN_STRIP_BYTES = 2**21
_MIN_STRIP_COLUMNS = 32


class _Operands(NamedTuple):
    source: Array
    result: Array
    fill: Array
    holes: Holes


def run_dropout(
    device: Device, source: Array, result: Array, fill: Array, holes: Holes, variant: str | None
) -> None:
    source, result, fill, holes = _upright(_Operands(source, result, fill, holes))
    fill_bytes = fill.tobytes()
    written = _view_in(device, result)
    if written and not rewritable(written, fill_bytes):
        written = None
    if written and _same_elements(source, result) and variant in (None, IN_PLACE.name):
        call = Dropout(written, written, fill_bytes, same_memory=True)
        _run(device, plan_dropout(call, holes, device.chip, variant), result, result)
        return

    apart = not (device.memory.locate(source) and np.may_share_memory(source, result))
    direct = written if apart and written and written.writing() else None
    if apart and written and not direct and (edges := _whole_word_strip(written)):
        # Only the few columns that share words with other arrays then go through the host.
        for start, stop in pairwise(sorted({0, *edges, result.shape[_COLUMNS]})):
            strips = source[..., start:stop], result[..., start:stop]
            run_dropout(device, *strips, fill, holes.in_columns(start, stop), variant)
        return

    target, written = (result, direct) if direct else _packed_like(device, result, result)
    read = _source_view(device, source)
    if not (read and can_run(read, written)):
        source, read = _staged(device, source, target, written)
    call = Dropout(read, written, fill_bytes)
    _run(device, plan_dropout(call, holes, device.chip, variant), source, target)
    if target is not result:
        _move(device, target, result)


def _run(device: Device, stages: list[Stage], source: Array, target: Array) -> None:
    for plan, own_buffer_words in stages:
        written = device.memory.empty((own_buffer_words,), U32) if own_buffer_words else target
        device.run(plan, [source, written])
        source = written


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


def _same_elements(source: Array, result: Array) -> bool:
    steps = zip(source.shape, source.strides, result.strides, strict=True)
    return source.ctypes.data == result.ctypes.data and all(n == 1 or a == b for n, a, b in steps)


def _source_view(device: Device, source: Array) -> View | None:
    if source.strides[_COLUMNS] >= 0 or source.shape[_COLUMNS] == 1:
        return _view_in(device, source)
    forwards = _view_in(device, source[..., ::-1])
    return forwards._replace(mirrored=True) if forwards else None


def _whole_word_strip(view: View) -> tuple[int, int] | None:
    """The widest range of columns that the DMA can write, if that is most of a large view."""
    width, step = view.columns
    if width < _MIN_STRIP_COLUMNS or view.nbytes < _MIN_STRIP_BYTES:
        return None
    for start, spare in product(range(WORD_BYTES), repeat=2):
        columns, origin = (width - spare - start, step), view.origin + start * step
        if view._replace(columns=columns, origin=origin, owns_end=False).writing():
            return start, width - spare
    return None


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
