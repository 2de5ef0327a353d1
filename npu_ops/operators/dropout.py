"""Grid dropout: rectangles of each image are replaced by a fill."""

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.dropout.catalog import DTYPES
from npu_ops.designs.dropout.holes import Holes, Indices
from npu_ops.devices import get_device
from npu_ops.hardware.formats import Array, DType
from npu_ops.limits import MAX_FILL_CHANNELS, check_limit
from npu_ops.operators.arguments import LAYOUTS, Integers, any_array, one_of, shown, tensor
from npu_ops.operators.dropout_boxes import (
    Boxes,
    Seed,
    cells_of,
    given_holes,
    grid_of,
    regions,
    whole_numbers,
)
from npu_ops.operators.dropout_operands import run_dropout
from npu_ops.operators.operands import check_result

_NAME = "grid_dropout"
_MOST_CHANNELS_GUESSED = 4


def grid_dropout(
    images: ArrayLike,
    grid: Integers | None = None,
    ratio: float = 0.5,
    *,
    roi: ArrayLike | None = None,
    boxes: Boxes | None = None,
    fill: ArrayLike = 0,
    rng: Seed | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """Fill a hole in each cell of a `grid` of (rows, columns), or fill the given `boxes`.

    A hole's sides are `ratio` of its cell's. It lies at the cell's top left, or anywhere in the
    cell if `rng`, a seed or a generator, is given. `roi` and boxes are (left, top, right, bottom)
    with the far ends excluded; holes are clipped to the `roi`. `fill` is one value or one for each
    channel. Every other pixel is copied bit for bit, into `out_layout` if that is given.
    """
    array = tensor(_NAME, "images", images, DTYPES)
    layout = _layout(array, layout)
    out_layout = layout if out_layout is None else one_of(_NAME, "out_layout", out_layout, LAYOUTS)
    source = _as_nchw(array, layout)
    count, channels, height, width = source.shape
    shape = tuple(source.shape["NCHW".index(axis)] for axis in out_layout)[-array.ndim :]
    check_result(_NAME, shape, array.dtype, out)
    fill_values = _fill_values(fill, array.dtype, channels)

    if (grid is None) == (boxes is None):
        raise ValueError(f"{_NAME}: give exactly one of grid and boxes")
    areas = regions(_NAME, roi, np.array([[height, width]], np.int64), count)
    if grid is not None:
        if rng is not None and array.size:
            areas = np.broadcast_to(areas, (count, 4))
        rows, columns = cells_of(_NAME, grid)
        # A cell is at least a pixel, so any more lie outside the image.
        cells = min(rows, max(height, 1)), min(columns, max(width, 1))
        holes = _holes_of(grid_of(_NAME, areas, cells, ratio, rng))
    elif rng is not None:
        raise ValueError(f"{_NAME}: rng moves the holes of a grid, and boxes stay where they are")
    else:
        holes = given_holes(_NAME, boxes, areas, count)

    target = get_device(device)
    result = target.memory.empty(shape, array.dtype) if out is None else out
    if result.size:
        run_dropout(target, source, _as_nchw(result, out_layout), fill_values, holes, variant)
    return result


def grid_boxes(
    sizes: ArrayLike,
    grid: Integers,
    ratio: float = 0.5,
    *,
    roi: ArrayLike | None = None,
    rng: Seed | None = None,
) -> Indices:
    """The holes that `grid_dropout` makes from the same arguments, to pass as its `boxes`.

    `sizes` is a (height, width) for each image, and the result is [images, holes, 4]. One bare
    (height, width) gives [holes, 4].
    """
    extents = whole_numbers("grid_boxes", "sizes", sizes)
    if extents.shape == (0,):
        extents = extents.reshape(0, 2)
    if extents.ndim not in (1, 2) or extents.shape[-1] != 2 or (extents < 0).any():
        raise ValueError("grid_boxes: sizes is (height, width) or a list of them, none negative")
    each = extents.reshape(-1, 2)
    areas = regions("grid_boxes", roi, each, len(each))
    boxes = grid_of("grid_boxes", areas, cells_of("grid_boxes", grid), ratio, rng)
    return np.ascontiguousarray(boxes if extents.ndim == 2 else boxes.reshape(-1, 4))


def _layout(array: Array, layout: str | None) -> str:
    if array.ndim not in (3, 4):
        hint = "; add a channel axis with images[..., None]" if array.ndim == 2 else ""
        raise ValueError(f"{_NAME}: images must have 3 or 4 axes, not shape {array.shape}{hint}")
    if layout is not None:
        return one_of(_NAME, "layout", layout, LAYOUTS)
    if array.shape[-1] > _MOST_CHANNELS_GUESSED:
        raise ValueError(
            f"{_NAME}: shape {array.shape} would have {array.shape[-1]} channels as NHWC; "
            "say which layout it is with layout='NCHW' or layout='NHWC'"
        )
    return "NHWC"


def _as_nchw(array: Array, layout: str) -> Array:
    batch = np.asarray(array)[None] if array.ndim == 3 else np.asarray(array)
    return batch.transpose([layout.index(axis) for axis in "NCHW"])


def _holes_of(grids: Indices) -> Holes:
    images = np.repeat(np.arange(len(grids)), grids.shape[1])
    return Holes.sorted(grids.reshape(-1, 4), images, shared=len(grids) == 1)


def _fill_values(fill: ArrayLike, dtype: DType, channels: int) -> Array:
    """One value if all channels share it. A float may round, but not to infinity."""
    given = any_array(_NAME, "fill", fill)
    if given.dtype.kind not in "biuf" and given.dtype not in DTYPES:
        raise TypeError(f"{_NAME}: fill must be real numbers of at most 64 bits, not {shown(fill)}")
    if given.ndim > 1 or given.size not in (1, channels):
        raise ValueError(
            f"{_NAME}: fill is one value, or one for each of {channels} channels, "
            f"not shape {given.shape}"
        )
    given = given.ravel()
    with np.errstate(all="ignore"):
        values = given.astype(dtype)
        wanted, held = given.astype(np.float64), values.astype(np.float64)
    lost = held != wanted if dtype.kind in "iu" else np.isinf(held) != np.isinf(wanted)
    if lost.any():
        raise ValueError(f"{_NAME}: {dtype} cannot hold the fill {given[lost][0]}")
    if values.tobytes() == values[:1].tobytes() * len(values):
        return values[:1]
    check_limit(_NAME, "the number of fill values", len(values), MAX_FILL_CHANNELS)
    return values
