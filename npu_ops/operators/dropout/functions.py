"""Grid dropout: rectangles of each image are replaced by a fill."""

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.dropout.catalog import DTYPES, PIXEL_DTYPES, VARIANTS
from npu_ops.designs.dropout.holes import Holes
from npu_ops.designs.index_arrays import Indices
from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.views import Shape
from npu_ops.limits import MAX_FILL_CHANNELS, check_limit
from npu_ops.operators.arguments import (
    LAYOUTS,
    MAX_PICTURE_CHANNELS,
    Integers,
    any_array,
    one_of,
    shown,
    tensor,
    variant_name,
)
from npu_ops.operators.calls.repeats import remembered
from npu_ops.operators.dropout.boxes import (
    Boxes,
    Seed,
    cells_of,
    fraction,
    given_holes,
    grid_of,
    regions,
    whole_numbers,
)
from npu_ops.operators.dropout.lowering import OPERATOR, FillHoles
from npu_ops.operators.operands import check_result, convert
from npu_ops.pipeline.graph import call


def grid_dropout(
    images: ArrayLike,
    grid: Integers | None = None,
    ratio: float = 0.5,
    *,
    roi: ArrayLike | None = None,
    boxes: Boxes | None = None,
    fill: ArrayLike = 0,
    rng: Seed | None = None,
    p: float = 1.0,
    layout: str | None = None,
    out_layout: str | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """Fill a hole in each cell of a grid, or fill the given boxes.

    A box is (left, top, right, bottom) with the far ends excluded, as in Pillow.

    Parameters
    ----------
    images
        uint8, int8, float16, bfloat16 or float32, or int32 or int64 for labels. They may have any
        number of channels, and the batch axis may be left out.
    grid
        The number of cells in the `roi`: one number, or (rows, columns). Give this or `boxes`.
    ratio
        A hole's side over its cell's, from 0 to 1.
    roi
        One box, or one for each image, to which the holes are clipped.
    boxes
        A list of boxes for each image, or one list for all. They may overlap, differ in number, or
        stick out of the image.
    fill
        One value, or one for each channel. An integer type must hold it exactly. A float type may
        round it, but not to infinity.
    rng
        A seed, or a generator of NumPy or PyTorch, which moves each hole within its cell. Without
        it, each hole lies at the top left of its cell.
    p
        The chance that an image gets its grid of holes. It is drawn from `rng`, or else afresh.
    layout
        "NHWC" or "NCHW". The default is NHWC, and a last axis above 4 is then refused.
    out_layout
        The result's layout, if it differs.
    out, device, variant
        As for every operator: see `help(npu_ops)`. `out=images` works in place.

    Returns
    -------
    ndarray
        The images with their holes. Every other pixel is copied bit for bit.

    Raises
    ------
    TypeError
        If the type of `images` is not one of those above.
    ValueError
        If both or neither of `grid` and `boxes` are given, or the type cannot hold `fill`.

    Examples
    --------
    >>> npu.grid_dropout(np.ones((4, 4, 1), np.uint8), grid=2)[..., 0].tolist()
    [[0, 1, 0, 1], [1, 1, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]]
    """
    # Wide integers are for masks of labels, so lists and other types are not steered to them.
    is_signed = getattr(getattr(images, "dtype", None), "kind", None) == "i"
    x = tensor(OPERATOR, "images", images, DTYPES if is_signed else PIXEL_DTYPES)
    options = x.shape, x.dtype, grid, ratio, roi, boxes, fill, rng, p, layout, out_layout, variant
    is_unseeded = rng is None and not (type(p) is float and p == 1)
    operation = _operation(*options) if is_unseeded else remembered(_operation, *options)
    shape = operation.result_shape(x.shape)
    check_result(OPERATOR, shape, x.dtype, out)
    return call(operation, [x], [(shape, x.dtype)], out, device)[0]


def grid_boxes(
    sizes: ArrayLike,
    grid: Integers,
    ratio: float = 0.5,
    *,
    roi: ArrayLike | None = None,
    rng: Seed | None = None,
    p: float = 1.0,
) -> Indices:
    """The holes that `grid_dropout` makes from the same arguments, to pass as its `boxes`.

    Parameters
    ----------
    sizes
        A (height, width) for each image, or one bare (height, width).
    grid, ratio, roi, rng, p
        As for `grid_dropout`.

    Returns
    -------
    ndarray
        Boxes of shape `[images, holes, 4]`, or `[holes, 4]` for one bare size. An image that `p`
        passes over has empty boxes.

    Raises
    ------
    ValueError
        If a size is negative, or `ratio` or `p` is not from 0 to 1.

    Examples
    --------
    >>> npu.grid_boxes((8, 16), grid=(1, 2)).tolist()
    [[0, 0, 4, 4], [8, 0, 12, 4]]
    """
    extents = whole_numbers("grid_boxes", "sizes", sizes)
    if extents.shape == (0,):
        extents = extents.reshape(0, 2)
    if extents.ndim not in (1, 2) or extents.shape[-1] != 2 or (extents < 0).any():
        raise ValueError("grid_boxes: sizes is (height, width) or a list of them, none negative")
    each = extents.reshape(-1, 2)
    areas = regions("grid_boxes", roi, each, len(each))
    boxes = grid_of("grid_boxes", areas, cells_of("grid_boxes", grid), ratio, rng, p)
    return np.ascontiguousarray(boxes if extents.ndim == 2 else boxes.reshape(-1, 4))


def _operation(
    shape: Shape,
    dtype: DType,
    grid: Integers | None,
    ratio: float,
    roi: ArrayLike | None,
    boxes: Boxes | None,
    fill: ArrayLike,
    rng: Seed | None,
    p: float,
    layout: str | None,
    out_layout: str | None,
    variant: str | None,
) -> FillHoles:
    layout = _layout(shape, layout)
    out_layout = one_of(
        OPERATOR, "out_layout", layout if out_layout is None else out_layout, LAYOUTS
    )
    variant = variant_name(OPERATOR, variant, VARIANTS)
    count, channels, height, width = ((1, *shape)[-4:][layout.index(axis)] for axis in "NCHW")
    fill_bytes = _fill_values(fill, dtype, channels).tobytes()

    is_random = fraction(OPERATOR, "p", p) < 1 or rng is not None
    if (grid is None) == (boxes is None):
        raise ValueError(f"{OPERATOR}: give exactly one of grid and boxes")
    areas = regions(OPERATOR, roi, np.array([[height, width]], np.int64), count)
    if grid is not None:
        if is_random and all(shape):
            areas = np.broadcast_to(areas, (count, 4))
        rows, columns = cells_of(OPERATOR, grid)
        # A cell is at least a pixel, so any more lie outside the image.
        cells = min(rows, max(height, 1)), min(columns, max(width, 1))
        grids = grid_of(OPERATOR, areas, cells, ratio, rng, p)
        images = np.arange(len(grids)).repeat(grids.shape[1])
        holes = Holes.sorted(grids.reshape(-1, 4), images, shared=len(grids) == 1)
    elif is_random:
        raise ValueError(f"{OPERATOR}: rng and p are for a grid, and boxes are filled as given")
    else:
        holes = given_holes(OPERATOR, boxes, areas, count)
    return FillHoles(layout, out_layout, fill_bytes, holes, variant)


def _layout(shape: Shape, layout: str | None) -> str:
    if len(shape) not in (3, 4):
        hint = "; add a channel axis with images[..., None]" if len(shape) == 2 else ""
        raise ValueError(f"{OPERATOR}: images must have 3 or 4 axes, not shape {shape}{hint}")
    if layout is not None:
        return one_of(OPERATOR, "layout", layout, LAYOUTS)
    if shape[-1] > MAX_PICTURE_CHANNELS:
        raise ValueError(
            f"{OPERATOR}: shape {shape} would have {shape[-1]} channels as NHWC; "
            "say which layout it is with layout='NCHW' or layout='NHWC'"
        )
    return "NHWC"


def _fill_values(fill: ArrayLike, dtype: DType, channels: int) -> Array:
    """One value if all channels share it. A float may round, but not to infinity."""
    given = any_array(OPERATOR, "fill", fill)
    if given.dtype.kind not in "biuf" and given.dtype not in DTYPES:
        raise TypeError(
            f"{OPERATOR}: fill must be real numbers of at most 64 bits, not {shown(fill)}"
        )
    if given.ndim > 1 or given.size not in (1, channels):
        raise ValueError(
            f"{OPERATOR}: fill is one value, or one for each of {channels} channels, "
            f"not shape {given.shape}"
        )
    given, values = given.ravel(), np.empty(given.size, dtype)
    if (lost := convert(values, given)).any():
        raise ValueError(f"{OPERATOR}: {dtype} cannot hold the fill {given[lost][0]}")
    if values.tobytes() == values[:1].tobytes() * len(values):
        return values[:1]
    check_limit(OPERATOR, "the number of fill values", len(values), MAX_FILL_CHANNELS)
    return values
