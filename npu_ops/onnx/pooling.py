"""ONNX's pooling operators. Each function has its operator's inputs and attributes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import ceildiv
from npu_ops.networks.graph import Call, Indexing
from npu_ops.networks.products import check_is_float
from npu_ops.networks.windows import Numbers, Window, pool_images, pool_windows
from npu_ops.operators.pooling import functions as pooling
from npu_ops.runtime.profiling import count_host_work


def window_of(
    x: Array,
    kernel_shape: Numbers | None = None,
    strides: Numbers = (),
    pads: Numbers = (),
    dilations: Numbers = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """With no `kernel_shape`, the window is the whole image."""
    sizes = x.shape[2:]
    if not sizes:
        raise ValueError(f"the input has shape {x.shape}, which is not a batch of images")
    kernel = sizes if kernel_shape is None else kernel_shape
    if len(kernel) != len(sizes):
        raise ValueError(f"the window has {len(kernel)} axes, and the input has shape {x.shape}")
    strides, dilations = strides or [1] * len(sizes), dilations or [1] * len(sizes)
    pads = pads or [0, 0] * len(sizes)
    if not len(strides) == len(dilations) == len(pads) / 2 == len(sizes):
        raise ValueError(f"its strides, dilations or pads are not those of {len(sizes)} axes")
    if min(*strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("a stride or a dilation is below 1, or a pad below 0")
    if auto_pad == "NOTSET":
        return Window(kernel, strides, pads, dilations, bool(ceil_mode))
    if auto_pad not in ("VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"there is no auto_pad {auto_pad!r}")
    totals = [
        max(0, (ceildiv(size, stride) - 1) * stride + (taps - 1) * dilation + 1 - size)
        for size, taps, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    ]
    lesser, greater = [total // 2 for total in totals], [ceildiv(total, 2) for total in totals]
    same = {"SAME_UPPER": lesser + greater, "SAME_LOWER": greater + lesser}
    # With auto_pad, the two formulas that ONNX gives for ceil_mode come to the same size.
    return Window(kernel, strides, same.get(auto_pad, [0, 0] * len(sizes)), dilations, False)


def _maximum(x: Array, storage_order: int = 0, **attributes: Any) -> Call:
    return pool_windows(pooling.max_pool2d, x, window_of(x, **attributes))


def maximum_with_indices(x: Array, storage_order: int = 0, **attributes: Any) -> Indexing:
    pool = pool_windows(pooling.max_pool2d, x, window_of(x, **attributes), return_indices=True)

    def with_flat_indices(results: Sequence[Array]) -> Sequence[Array]:
        values, indices = results
        saw_only_padding = indices < 0
        if storage_order and x.ndim == 4:
            rows, columns = np.divmod(indices, x.shape[3])
            indices = columns * x.shape[2] + rows
        planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
        count_host_work(indices.nbytes)
        return values, np.where(saw_only_padding, -1, indices + planes * math.prod(x.shape[2:]))

    return Indexing(pool(), with_flat_indices)


def _average(x: Array, count_include_pad: int = 0, **attributes: Any) -> Call:
    window = window_of(x, **attributes)
    return pool_windows(pooling.avg_pool2d, x, window, count_include_pad=bool(count_include_pad))


def _l2(x: Array, p: float = 2, **attributes: Any) -> Call:
    if p != 2:
        raise ValueError(f"p is {p}, and the array pools with p = 2")
    return pool_windows(pooling.l2_pool2d, x, window_of(x, **attributes))


def _mean(x: Array, axes: Numbers, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Call:
    check_is_float(x)
    return pool_images(pooling.global_avg_pool2d, x, axes, bool(keepdims))


POOLS: dict[str, Callable[..., Call]] = {"ReduceMean": _mean} | {
    f"{scope}{kind}Pool": describe
    for scope in ("", "Global")
    for kind, describe in (("Max", _maximum), ("Average", _average), ("Lp", _l2))
}
