"""The checks that all pooling operators share."""

from functools import partial
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.axis import Axis
from npu_ops.designs.pool.divisors import tap_counts
from npu_ops.designs.pool.header import DTYPES, INDEX
from npu_ops.designs.pool.spec import Kind, Pool
from npu_ops.designs.pool.variants import VARIANTS
from npu_ops.hardware.formats import F32, Array, DType
from npu_ops.hardware.views import Shape
from npu_ops.limits import MAX_WINDOW, check_limit
from npu_ops.operators import arguments, operands
from npu_ops.operators.pooling.lowering import Pooling
from npu_ops.pipeline.graph import call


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
    image = arguments.tensor(operator, "x", x, DTYPES)
    window = window and _checked(operator, window)
    window_columns = window.kernel_size[1] if window else 1
    layout = arguments.image_layout(operator, layout, x, image, window_columns=window_columns)
    dtype = _result_dtype(operator, kind, image.dtype, out_dtype)
    outer, (height, width), inner = _split(operator, image.shape, layout)
    pool = Pool(operator, kind, image.dtype, dtype, Axis(height, 1, height), Axis(width, 1, width))
    if window:
        pool = pool._replace(
            rows=_axis(operator, "rows", height, window, 0),
            columns=_axis(operator, "columns", width, window, 1),
            count_include_pad=window.count_include_pad,
            return_indices=window.return_indices,
        )
    shape = (*outer, pool.rows.outputs, pool.columns.outputs, *inner)
    operands.check_result(operator, shape, dtype, out)
    results = [(shape, dtype)]
    if pool.return_indices:
        arguments.check_size(operator, "the indices", shape, INDEX)
        results.append((shape, INDEX))
    variant = arguments.variant_name(operator, variant, VARIANTS)
    return call(Pooling(pool, layout == "NCHW", variant), [image], results, out, device)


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


def _split(operator: str, shape: Shape, layout: str) -> tuple[Shape, Shape, Shape]:
    """The axes before the image's rows and columns, those two, and any after them."""
    if len(shape) not in (3, 4):
        raise ValueError(
            f"{operator}: x has shape {shape}, and must be {layout} or {layout[1:]}; "
            "add an axis of size 1 to a single plane"
        )
    row_axis = len(shape) - (2 if layout == "NCHW" else 3)
    outer, (height, width), inner = shape[:row_axis], shape[row_axis:][:2], shape[row_axis + 2 :]
    if not (height and width):
        raise ValueError(f"{operator}: the image is {height}x{width}, which has nothing to pool")
    return outer, (height, width), inner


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
