"""What all pooling operators do: check the arguments, place the operands and run the plan."""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.pool.header import FORMATS
from npu_ops.designs.pool.plan import INDEX, PoolPlan, plan_pool
from npu_ops.designs.pool.spec import Axis, Kind, Pool, tap_counts
from npu_ops.devices import get_device
from npu_ops.hardware.formats import F32, U8, Array, DType
from npu_ops.limits import MAX_WINDOW, check_limit
from npu_ops.operators import arguments, operands
from npu_ops.runtime.device import Device
from npu_ops.runtime.profiling import count_copy, count_host_work
from npu_ops.runtime.recording import note_copy

_DTYPES = tuple(FORMATS)
Shape = tuple[int, ...]


class Window(NamedTuple):
    """As the caller gave it, or with a number for each axis or side once it has been checked."""

    kernel_size: Any
    stride: Any
    padding: Any
    dilation: Any
    ceil_mode: bool
    count_include_pad: bool = True
    return_indices: bool = False


def pool2d(
    kind: Kind,
    x: ArrayLike,
    window: Window | None,
    layout: str | None,
    out_dtype: DTypeLike | None,
    out: Array | None,
    device: str | None,
    variant: str | None,
) -> list[Array]:
    """The values, and the indices if the window asks for them. No window means global pooling."""
    operator = f"{kind}_pool2d" if window else f"global_{kind}_pool2d"
    image = arguments.tensor(operator, "x", x, _DTYPES)
    layout = arguments.image_layout(operator, layout, x, image)
    dtype = _result_dtype(operator, kind, image.dtype, out_dtype)
    window = window and _checked(operator, window)
    pool, shape = _specify(operator, kind, image.shape, image.dtype, dtype, layout, window)
    operands.check_result(operator, shape, dtype, out)
    dtypes = [dtype]
    if pool.return_indices:
        arguments.check_size(operator, "the indices", shape, INDEX)
        dtypes.append(INDEX)

    target = get_device(device)
    if image.size == 0:
        results = [target.memory.empty(shape, dtype) for dtype in dtypes]
    else:
        planned = plan_pool(pool, target.chip, variant)
        results = _run(target, pool, planned, image, shape, dtypes, out)
    return [operands.deliver(results[0], out), *results[1:]]


def _result_dtype(operator: str, kind: Kind, dtype: DType, asked: DTypeLike | None) -> DType:
    if asked is not None:
        dtype = arguments.dtype_option(operator, "out_dtype", asked, [*dict.fromkeys([dtype, F32])])
    if kind in ("rms", "l2") and dtype.itemsize == 1:
        raise TypeError(f"{operator}: {dtype} cannot hold a root; pass out_dtype='float32'")
    return dtype


def _checked(operator: str, window: Window) -> Window:
    kernel_size, stride, padding, dilation, *flags = window
    kernel_size = arguments.per_axis(operator, "kernel_size", kernel_size)
    return Window(
        kernel_size,
        kernel_size if stride is None else arguments.per_axis(operator, "stride", stride),
        arguments.per_side(operator, "padding", padding),
        arguments.per_axis(operator, "dilation", dilation),
        *map(partial(arguments.flag, operator), Window._fields[4:], flags),
    )


@lru_cache(maxsize=256)
def _specify(
    operator: str,
    kind: Kind,
    shape: Shape,
    dtype: DType,
    out_dtype: DType,
    layout: str,
    window: Window | None,
) -> tuple[Pool, Shape]:
    """The call, and the shape of its result."""
    if len(shape) not in (3, 4):
        raise ValueError(
            f"{operator}: x has shape {shape}, and must be {layout} or {layout[1:]}; "
            "add an axis of size 1 to a single plane"
        )
    row_axis = len(shape) - (2 if layout == "NCHW" else 3)
    outer, (height, width), inner = shape[:row_axis], shape[row_axis:][:2], shape[row_axis + 2 :]
    if not (height and width):
        raise ValueError(f"{operator}: the image is {height}x{width}, which has nothing to pool")
    rows, columns = Axis(height, taps=height), Axis(width, taps=width)
    pool = Pool(operator, kind, dtype, out_dtype, math.prod(outer), math.prod(inner), rows, columns)
    if window:
        pool = pool._replace(
            rows=_axis(operator, "rows", height, window, 0),
            columns=_axis(operator, "columns", width, window, 1),
            count_include_pad=window.count_include_pad,
            return_indices=window.return_indices,
        )
    return pool, (*outer, pool.rows.outputs, pool.columns.outputs, *inner)


def _axis(operator: str, name: str, size: int, window: Window, number: int) -> Axis:
    before, after = window.padding[number::2]
    taps, stride, dilation = (pair[number] for pair in window[:2] + window[3:4])
    axis = Axis(size, 1, taps, stride, dilation, before, after).with_outputs(window.ceil_mode)
    check_limit(operator, f"the window's span in {name}", axis.span, MAX_WINDOW)
    if axis.outputs < 1:
        raise ValueError(
            f"{operator}: the window spans {axis.span} {name} and the padded image has "
            f"{before + size + after}; use a smaller kernel_size or more padding"
        )
    if not (window.count_include_pad or tap_counts(axis, False).taps.all()):
        raise ValueError(
            f"{operator}: some windows lie wholly in the padding of the {name}, and have no mean "
            "with count_include_pad=False; use less padding, or let it count"
        )
    return axis


def _run(
    device: Device,
    pool: Pool,
    planned: PoolPlan,
    image: Array,
    shape: Shape,
    dtypes: list[DType],
    out: Array | None,
) -> list[Array]:
    source = _source(device, pool, planned, image)
    packed_row = pool.columns.outputs * pool.channels
    outs = (out, None)
    written = [
        operands.packed_target(device, shape, dtype, wanted, [source])
        if row_elements == packed_row
        else device.memory.empty((pool.planes * pool.rows.outputs, row_elements), dtype)
        for dtype, row_elements, wanted in zip(
            dtypes, planned.result_row_elements, outs, strict=False
        )
    ]
    partials = [device.memory.empty((planned.partial_bytes,), U8)] if planned.partial_bytes else []
    device.run(planned.plan, [source, *written, *partials])

    return [
        result
        if row_elements == packed_row
        else _compacted(device, result, shape, pool, planned, to)
        for result, row_elements, to in zip(
            written, planned.result_row_elements, outs, strict=False
        )
    ]


def _compacted(
    device: Device, rows: Array, shape: Shape, pool: Pool, planned: PoolPlan, out: Array | None
) -> Array:
    result = device.memory.empty(shape, rows.dtype) if out is None else out
    view = _unpadded(rows, shape, pool.columns.outputs, pool, planned)
    np.copyto(result, view)
    count_host_work(result.nbytes)
    return result


def _source(device: Device, pool: Pool, planned: PoolPlan, image: Array) -> Array:
    row_elements = planned.source_row_elements
    if row_elements is None:
        return operands.packed(device, image)
    padded = device.memory.empty((pool.planes * pool.rows.size, row_elements), image.dtype)
    view = _unpadded(padded, image.shape, pool.columns.size, pool, planned)
    np.copyto(view, image)
    note_copy(image, view)
    # An array that is not in a device buffer needs this one copy in any case.
    (count_host_work if device.memory.locate(image) else count_copy)(image.nbytes)
    return padded


def _unpadded(rows: Array, shape: Shape, width: int, pool: Pool, planned: PoolPlan) -> Array:
    """A view of padded rows in the caller's shape. Splitting an axis never copies."""
    pixels = rows[:, : width * planned.channels].reshape(len(rows), width, planned.channels)
    return pixels[..., : pool.channels].reshape(shape)
