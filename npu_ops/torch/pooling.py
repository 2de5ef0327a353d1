"""ATen's pooling operators, and the reductions that pool a whole image."""

from npu_ops.hardware.formats import Array
from npu_ops.networks.graph import Call
from npu_ops.networks.products import check_is_float
from npu_ops.networks.windows import Numbers, Window, pool_images, pool_windows
from npu_ops.operators.pooling import functions as pooling


def per_axis(numbers: Numbers, axes: int = 2) -> list[int]:
    """ATen lets one number serve every axis."""
    return list(numbers) * (axes if len(numbers) == 1 else 1)


def maximum(
    x: Array,
    kernel: Numbers,
    stride: Numbers = (),
    padding: Numbers = (0,),
    dilation: Numbers = (1,),
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Call:
    window = _window(kernel, stride, padding, dilation, ceil_mode)
    return pool_windows(pooling.max_pool2d, x, window, return_indices=return_indices)


def average(
    x: Array,
    kernel: Numbers,
    stride: Numbers = (),
    padding: Numbers = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Call:
    if divisor_override is not None:
        raise ValueError("it overrides the divisor")
    check_is_float(x)
    window = _window(kernel, stride, padding, (1,), ceil_mode)
    return pool_windows(pooling.avg_pool2d, x, window, count_include_pad=count_include_pad)


def adaptive_maximum(x: Array, sizes: Numbers, return_indices: bool = False) -> Call:
    return maximum(x, _equal_windows(x, sizes), return_indices=return_indices)


def adaptive_average(x: Array, sizes: Numbers) -> Call:
    return average(x, _equal_windows(x, sizes))


def amax(x: Array, dim: Numbers = (), keepdim: bool = False) -> Call:
    return pool_images(pooling.global_max_pool2d, x, dim, keepdim)


def mean(x: Array, dim: Numbers | None, keepdim: bool = False, dtype: object = None) -> Call:
    if dtype is not None:
        raise ValueError("it names a type for the result")
    check_is_float(x)
    return pool_images(pooling.global_avg_pool2d, x, dim or (), keepdim)


def _window(
    kernel: Numbers, stride: Numbers, padding: Numbers, dilation: Numbers, ceil_mode: bool
) -> Window:
    kernel, stride, padding, dilation = map(per_axis, (kernel, stride or kernel, padding, dilation))
    return Window(kernel, stride, [*padding, *padding], dilation, ceil_mode)


def _equal_windows(x: Array, sizes: Numbers) -> list[int]:
    pairs = list(zip(x.shape[-2:], sizes, strict=True))
    if any(not size or extent % size for extent, size in pairs):
        raise ValueError("its windows differ in size")
    return [extent // size for extent, size in pairs]
