"""Max, average, rms and l2 pooling."""

from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from npu_ops.hardware.formats import Array
from npu_ops.operators.arguments import Integers
from npu_ops.operators.pooling.checks import Window, pool2d


def max_pool2d(
    x: ArrayLike,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
    layout: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Any:
    """The greatest value in each window, exactly. A NaN wins, and padding never does.

    Parameters
    ----------
    x, kernel_size, stride, padding, dilation, ceil_mode, layout, out_dtype
        As for `avg_pool2d`.
    return_indices
        Whether to return also where each maximum lies. As in PyTorch, that is the first of equal
        values or the last NaN. A window that lies wholly in padding gives -1.
    out, device, variant
        As for every operator: see `help(npu_ops)`. `out` takes the values.

    Returns
    -------
    ndarray
        The maxima, in the layout of `x`. With `return_indices`, a tuple of the maxima and of
        `row * width + column` for each, in int64.

    Raises
    ------
    TypeError, ValueError
        As for `avg_pool2d`.

    Examples
    --------
    >>> x = np.arange(16, dtype=np.float32).reshape(1, 4, 4)
    >>> npu.max_pool2d(x, 2).tolist()
    [[[5.0, 7.0], [13.0, 15.0]]]
    """
    window = Window(kernel_size, stride, padding, dilation, ceil_mode, True, return_indices)
    values, *indices = pool2d("max", x, window, layout, out_dtype, out, device, variant)
    return (values, indices[0]) if indices else values


def avg_pool2d(
    x: ArrayLike,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """The mean of each window. Floats are summed in float32, and means of integers are exact.

    Parameters
    ----------
    x
        Images in float32, float16, bfloat16, int8 or uint8, with or without a batch axis.
    kernel_size
        The window's size: one number, or (rows, columns).
    stride
        The step from one window to the next, in the same form. The default is `kernel_size`.
    padding
        One number, (rows, columns) or (top, left, bottom, right), of any size.
    dilation
        The step between the pixels of a window: one number, or (rows, columns).
    ceil_mode
        Whether to keep a last window that overhangs, unless it starts past the image. The overhang
        never counts in a divisor.
    count_include_pad
        Whether padding counts in the divisor. If not, a window wholly in padding is refused.
    layout
        "NCHW" or "NHWC". The default is NCHW for an array, and NHWC for a Pillow image.
    out_dtype
        The type of `x`, which is the default, or float32.
    out, device, variant
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        The means, in the layout of `x`. Integers are rounded half to even.

    Raises
    ------
    TypeError
        If a type is not one of those above.
    ValueError
        If the window does not fit the padded image, or `x` is a picture without a `layout`.

    Examples
    --------
    >>> x = np.arange(16, dtype=np.float32).reshape(1, 4, 4)
    >>> npu.avg_pool2d(x, 2).tolist()
    [[[2.5, 4.5], [10.5, 12.5]]]
    """
    window = Window(kernel_size, stride, padding, dilation, ceil_mode, count_include_pad)
    return pool2d("avg", x, window, layout, out_dtype, out, device, variant)[0]


def rms_pool2d(
    x: ArrayLike,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """The root of the mean square of each window, which Arm Compute Library calls L2.

    Parameters
    ----------
    x, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, layout
        As for `avg_pool2d`.
    out_dtype, out, device, variant
        As for `avg_pool2d`, except that an `x` of integers needs an `out_dtype` of float32.

    Returns
    -------
    ndarray
        The roots, in the layout of `x`.

    Raises
    ------
    TypeError, ValueError
        As for `avg_pool2d`.

    Examples
    --------
    >>> npu.rms_pool2d([[[1.0, 7.0]]], (1, 2))
    array([[[5.]]], dtype=float32)
    """
    window = Window(kernel_size, stride, padding, dilation, ceil_mode, count_include_pad)
    return pool2d("rms", x, window, layout, out_dtype, out, device, variant)[0]


def l2_pool2d(
    x: ArrayLike,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    *,
    ceil_mode: bool = False,
    layout: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """The root of the sum of squares of each window, as PyTorch's and ONNX's Lp pool with p = 2.

    Parameters
    ----------
    x, kernel_size, stride, padding, dilation, ceil_mode, layout
        As for `avg_pool2d`.
    out_dtype, out, device, variant
        As for `avg_pool2d`, except that an `x` of integers needs an `out_dtype` of float32.

    Returns
    -------
    ndarray
        The roots, in the layout of `x`.

    Raises
    ------
    TypeError, ValueError
        As for `avg_pool2d`.

    Examples
    --------
    >>> npu.l2_pool2d([[[3.0, 4.0]]], (1, 2))
    array([[[5.]]], dtype=float32)
    """
    window = Window(kernel_size, stride, padding, dilation, ceil_mode)
    return pool2d("l2", x, window, layout, out_dtype, out, device, variant)[0]


def global_max_pool2d(
    x: ArrayLike,
    *,
    layout: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """The greatest value of each channel of each image.

    Parameters
    ----------
    x, layout, out_dtype, out, device, variant
        As for `avg_pool2d`.

    Returns
    -------
    ndarray
        The maxima, in the layout of `x`, with one row and one column.

    Raises
    ------
    TypeError, ValueError
        As for `avg_pool2d`.

    Examples
    --------
    >>> npu.global_max_pool2d([[[1.0, 2.0], [3.0, 6.0]]])
    array([[[6.]]], dtype=float32)
    """
    return pool2d("max", x, None, layout, out_dtype, out, device, variant)[0]


def global_avg_pool2d(
    x: ArrayLike,
    *,
    layout: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """The mean of each channel of each image.

    Parameters
    ----------
    x, layout, out_dtype, out, device, variant
        As for `avg_pool2d`.

    Returns
    -------
    ndarray
        The means, in the layout of `x`, with one row and one column.

    Raises
    ------
    TypeError, ValueError
        As for `avg_pool2d`.

    Examples
    --------
    >>> npu.global_avg_pool2d([[[1.0, 2.0], [3.0, 6.0]]])
    array([[[3.]]], dtype=float32)
    """
    return pool2d("avg", x, None, layout, out_dtype, out, device, variant)[0]
