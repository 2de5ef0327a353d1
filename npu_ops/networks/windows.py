"""Pooling as networks have it: 1-D or 2-D, indexed channels-first, in either order in memory."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npu_ops.hardware.formats import Array
from npu_ops.networks.graph import Standalone

Numbers = Sequence[int]


class Window(NamedTuple):
    kernel: Numbers
    stride: Numbers
    padding: Numbers  # before each axis, and then after each
    dilation: Numbers
    ceil_mode: bool


def in_two_dimensions(
    stride: Numbers, padding: Numbers, dilation: Numbers
) -> tuple[Numbers, Numbers, Numbers]:
    """A 1-D window slides along an image of one row. `padding` is befores, and then afters."""
    if len(stride) != 1:
        return stride, padding, dilation
    before, after = padding
    return (1, *stride), (0, before, 0, after), (1, *dilation)


def pool_windows(
    operator: Callable[..., Any], x: Array, window: Window, **options: bool
) -> Standalone:
    """`x` is a batch if the window is 1-D."""
    if len(window.kernel) > 2:
        raise ValueError(f"it is {len(window.kernel)}-D, and the array pools in 1-D and 2-D")
    is_1d = len(window.kernel) == 1
    image, kernel = (x[:, :, None], (1, *window.kernel)) if is_1d else (x, window.kernel)
    geometry = kernel, *in_two_dimensions(window.stride, window.padding, window.dilation)
    options["ceil_mode"] = window.ceil_mode

    def run(device: str | None) -> list[Array]:
        results = pool_image(operator, image, *geometry, device=device, **options)
        return [result[:, :, 0] for result in results] if is_1d else results

    return run


def pool_image(operator: Callable[..., Any], x: Array, *args: Any, **options: Any) -> list[Array]:
    """Pool `x` in the order in which it lies, so that a convolution's result is not copied."""
    steps = [abs(step) for size, step in zip(x.shape[2:], x.strides[2:], strict=True) if size > 1]
    channels_last = x.ndim == 4 and x.shape[1] > 1 and abs(x.strides[1]) < min(steps, default=0)
    x, layout = (x.transpose(0, 2, 3, 1), "NHWC") if channels_last else (x, "NCHW")
    pooled = operator(x, *args, layout=layout, **options)
    results = list(pooled) if isinstance(pooled, tuple) else [pooled]
    return [result.transpose(0, 3, 1, 2) for result in results] if channels_last else results
