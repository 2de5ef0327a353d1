"""Windows as networks have them: 1-D or 2-D, indexed channels-first."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npu_ops.hardware.formats import Array
from npu_ops.networks.graph import Call

Numbers = Sequence[int]
OTHER_AXES = "it reduces other axes than an image's rows and columns"


class Window(NamedTuple):
    kernel: Numbers
    stride: Numbers
    padding: Numbers  # before each axis, and then after each
    dilation: Numbers
    ceil_mode: bool = False

    def outputs(self, sizes: Numbers) -> list[int]:
        """Of a convolution, which has no ceil mode."""
        axes = zip(sizes, self.kernel, self.stride, self.dilation, strict=True)
        return [
            (size + sum(self.padding[axis :: len(sizes)]) - (taps - 1) * dilation - 1) // stride + 1
            for axis, (size, taps, stride, dilation) in enumerate(axes)
        ]


def in_two_dimensions(window: Window) -> Window:
    """A 1-D window slides along an image of one row."""
    kernel, stride, (before, after), dilation, ceil_mode = window
    return Window((1, *kernel), (1, *stride), (0, before, 0, after), (1, *dilation), ceil_mode)


def pool_windows(operator: Callable[..., Any], x: Array, window: Window, **options: bool) -> Call:
    """`x` is a batch if the window is 1-D."""
    if len(window.kernel) > 2:
        raise ValueError(f"it is {len(window.kernel)}-D, and the array pools in 1-D and 2-D")
    is_1d = len(window.kernel) == 1
    image = x.reshape(*x.shape[:2], 1, x.shape[2]) if is_1d else x
    *geometry, options["ceil_mode"] = in_two_dimensions(window) if is_1d else window

    def run() -> Sequence[Array]:
        pooled = operator(image, *geometry, layout="NCHW", **options)
        results = pooled if isinstance(pooled, tuple) else [pooled]
        return [y.reshape(*y.shape[:2], y.shape[3]) for y in results] if is_1d else results

    return run


def pool_images(operator: Callable[..., Any], x: Array, axes: Numbers, keeps_axes: bool) -> Call:
    """A reduction along these axes, as a global pool."""
    check_image_axes(x, axes)
    shape = (*x.shape[:-2], 1, 1) if keeps_axes else x.shape[:-2]
    return lambda: [operator(x, layout="NCHW").reshape(shape)]


def check_image_axes(x: Array, axes: Numbers) -> None:
    if x.ndim not in (3, 4) or sorted(range(-x.ndim, 0)[axis] for axis in axes) != [-2, -1]:
        raise ValueError(OTHER_AXES)
