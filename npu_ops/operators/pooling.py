"""Max, average, rms and l2 pooling."""

from typing import Literal, overload

from numpy.typing import ArrayLike, DTypeLike

from npu_ops.hardware.formats import Array
from npu_ops.operators.arguments import Integers
from npu_ops.operators.pooling_call import Window, pool2d


@overload
def max_pool2d(
    x: ArrayLike,
    kernel_size: Integers,
    stride: Integers | None = ...,
    padding: Integers = ...,
    dilation: Integers = ...,
    *,
    return_indices: Literal[False] = ...,
    ceil_mode: bool = ...,
    layout: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    out: Array | None = ...,
    device: str | None = ...,
    variant: str | None = ...,
) -> Array: ...


@overload
def max_pool2d(
    x: ArrayLike,
    kernel_size: Integers,
    stride: Integers | None = ...,
    padding: Integers = ...,
    dilation: Integers = ...,
    *,
    return_indices: Literal[True],
    ceil_mode: bool = ...,
    layout: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    out: Array | None = ...,
    device: str | None = ...,
    variant: str | None = ...,
) -> tuple[Array, Array]: ...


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
) -> Array | tuple[Array, Array]:
    """The greatest value in each window, exactly. A NaN wins, and padding never does.

    With `return_indices`, also the int64 `row * width + column` of each, as PyTorch gives it.
    `out` takes the values.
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
    """The mean of each window. Floats are summed in f32; integers exactly, rounded half to even."""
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
    """The root of the mean square of each window, which Arm Compute Library calls L2."""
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
    """The root of the sum of squares of each window, as PyTorch's and ONNX's Lp pool with p = 2."""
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
    """The greatest value of each channel of each image. Both axes are kept, with size 1."""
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
    """The mean of each channel of each image. Both axes are kept, with size 1."""
    return pool2d("avg", x, None, layout, out_dtype, out, device, variant)[0]
