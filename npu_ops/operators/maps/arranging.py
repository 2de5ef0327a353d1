"""`cat`, `pad` and `interpolate`, which only move elements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.taps import Combine
from npu_ops.designs.gemm.epilogue.stages import Stage
from npu_ops.designs.gemm.kernels import Family
from npu_ops.designs.gemm.maps.spec import Window
from npu_ops.designs.gemm.maps.windows import word_of
from npu_ops.hardware.formats import FLOATS, I8, U8, Array, DType
from npu_ops.hardware.views import Shape, View
from npu_ops.limits import MAX_WINDOW, check_limit
from npu_ops.operators.arguments import Integers, image_layout, integers, per_axis, shown, tensor
from npu_ops.operators.lines import empty_lines, may_write
from npu_ops.operators.maps.concatenation import concatenated
from npu_ops.operators.maps.lowering import (
    MapOperation,
    narrow_type,
    run_jobs,
    run_map,
)
from npu_ops.operators.maps.window_steps import as_nhwc, from_nhwc, window_job
from npu_ops.operators.operands import check_result
from npu_ops.operators.post_ops import scalar
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering, Refusal

_DTYPES = (*FLOATS, I8, U8)


def cat(
    tensors: Sequence[ArrayLike],
    dim: int = 0,
    *,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """PyTorch's `cat`, which joins arrays along an axis.

    Parameters
    ----------
    tensors
        A list of one or more arrays of one type.
    dim
        The axis along which they are joined.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        The joined array, whose axes lie in memory as those of the largest input do.

    Raises
    ------
    TypeError
        If the types differ.
    ValueError
        If the shapes differ outside `dim`.

    Examples
    --------
    >>> npu.cat([[1.0, 2.0], [3.0]])
    array([1., 2., 3.], dtype=float32)
    """
    if not isinstance(tensors, list | tuple) or not tensors:
        raise TypeError(f"cat: tensors must be a list of one or more, not {shown(tensors)}")
    first, *_ = arrays = [tensor("cat", f"tensor {n}", x, _DTYPES) for n, x in enumerate(tensors)]
    if others := {each.dtype for each in arrays} - {first.dtype}:
        raise TypeError(f"cat: the tensors are {first.dtype} and {others.pop()}; convert one")
    shape, axis = joined_shape(arrays, dim)
    check_result("cat", shape, first.dtype, out)
    return concatenated(arrays, [()] * len(arrays), shape, axis, first.dtype, out, device)


def joined_shape(arrays: Sequence[Array], dim: int) -> tuple[Shape, int]:
    """And the axis, counted from the front."""
    first, axes = arrays[0], integers("cat", "dim", dim)
    if len(axes) != 1 or not -first.ndim <= axes[0] < first.ndim:
        raise ValueError(f"cat: dim is {shown(dim)}, and the first tensor has shape {first.shape}")
    axis = axes[0] % first.ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for each in arrays:
        if (each.ndim, each.shape[:axis], each.shape[axis + 1 :]) != (first.ndim, before, after):
            raise ValueError(f"cat: shapes {first.shape} and {each.shape} differ outside dim {dim}")
    return (*before, sum(each.shape[axis] for each in arrays), *after), axis


def pad(
    x: ArrayLike,
    pad: Integers,
    value: float = 0,
    *,
    layout: str | None = None,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """Surround each image with a value.

    Parameters
    ----------
    x, layout
        As for `avg_pool2d`.
    pad
        (left, right) or (left, right, top, bottom), as in PyTorch.
    value
        The value of the new pixels.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        The larger images, in the layout of `x`.

    Raises
    ------
    ValueError
        If a side's padding is negative, or an integer type cannot hold `value`.

    Examples
    --------
    >>> npu.pad([[[1.0, 2.0]]], (1, 0), value=9).tolist()
    [[[9.0, 1.0, 2.0]]]
    """
    x, row_axis = _images("pad", x, layout)
    sides = integers("pad", "pad", pad)
    if len(sides) not in (2, 4) or min(sides) < 0:
        raise ValueError(f"pad: pad is {shown(pad)}; give two or four numbers that are 0 or more")
    check_limit("pad", "pad", max(sides), MAX_WINDOW)
    value = scalar("pad", "value", value)
    if x.dtype.kind in "iu" and value not in range(
        np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1
    ):
        raise ValueError(f"pad: value is {value}, which {x.dtype} cannot hold")
    left, right, top, bottom = (*sides, 0, 0)[:4]
    down, across = (
        Axis(size, before + size + after, before=before)
        for size, before, after in zip(
            x.shape[row_axis:], (top, left), (bottom, right), strict=False
        )
    )
    shape = _resized(x.shape, row_axis, down.outputs, across.outputs)
    check_result("pad", shape, x.dtype, out)
    window = Window(Combine.LARGER, down, across, word_of(value, x.dtype))
    operation = Pad(narrow_type([x.dtype]), window, row_axis == x.ndim - 2)
    return call(operation, [x], [(shape, x.dtype)], out, device)[0]


def interpolate(
    x: ArrayLike,
    *,
    scale_factor: Integers,
    layout: str | None = None,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """PyTorch's `interpolate` in its default mode, "nearest", by whole factors.

    Parameters
    ----------
    x, layout
        As for `avg_pool2d`.
    scale_factor
        One whole number, or (rows, columns).
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        The larger images, in the layout of `x`.

    Raises
    ------
    ValueError
        If a factor is below 1.

    Examples
    --------
    >>> npu.interpolate([[[1.0, 2.0]]], scale_factor=(1, 2)).tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """
    x, row_axis = _images("interpolate", x, layout)
    down, across = factors = per_axis("interpolate", "scale_factor", scale_factor)
    shape = _resized(x.shape, row_axis, x.shape[row_axis] * down, x.shape[row_axis + 1] * across)
    check_result("interpolate", shape, x.dtype, out)
    operation = Upsample(narrow_type([x.dtype]), factors, row_axis == x.ndim - 2)
    return call(operation, [x], [(shape, x.dtype)], out, device)[0]


def depth_to_space(x: Array, factors: tuple[int, int]) -> Array:
    """As ONNX's, for a batch in NCHW: a pixel's channels are those of a block of pixels in turn."""
    (images, channels, height, width), (down, across) = x.shape, factors
    shape = images, channels // (down * across), height * down, width * across
    check_result("conv2d", shape, x.dtype, None)
    operation = Upsample(narrow_type([x.dtype]), factors, True, repeats=False)
    return call(operation, [x], [(shape, x.dtype)], None, None)[0]


@dataclass(frozen=True)
class Pad(MapOperation):
    window: Window
    channels_first: bool

    @property
    def line_axis(self) -> int:
        return -3 if self.channels_first else -1

    @property
    def needs(self) -> Family:
        return Family.VISION

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        x = as_nhwc(inputs[0], self.channels_first)
        out = out and as_nhwc(out, self.channels_first)
        job, result = window_job("pad", lowering, x, self.window, (), (), x.dtype, out=out)
        if refusal := run_jobs(
            "pad", lowering, self.kernel(lowering), [job] if result.size else []
        ):
            return refusal
        return from_nhwc(result, self.channels_first, inputs[0].ndim)


@dataclass(frozen=True)
class Upsample(MapOperation):
    factors: tuple[int, int]
    channels_first: bool
    stages: tuple[Stage, ...] = ()  # that requantise it
    out_dtype: DType | None = None
    repeats: bool = True  # or else it shares out each pixel's channels

    @property
    def line_axis(self) -> int:
        return -3 if self.channels_first else -1

    def followed_by(self, stages: tuple[Stage, ...], dtype: DType) -> "Upsample":
        return replace(self, stages=stages, out_dtype=dtype)

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        x, (down, across) = as_nhwc(inputs[0], self.channels_first), self.factors
        images, height, width, channels = x.shape
        channels //= 1 if self.repeats else down * across
        shape = images, height * down, width * across, channels
        dtype = self.out_dtype or x.dtype.newbyteorder("=")
        whole = out and as_nhwc(out, self.channels_first)
        if not (whole and may_write(lowering, whole, dtype, [x])):
            whole = empty_lines("interpolate", lowering, shape, dtype)
        if whole.size:
            target = whole.reshape((images, height, down, width, across, channels))
            if self.repeats:
                source = x[:, :, None, :, None].broadcast_to(target.shape)
            else:
                source = x.reshape((images, height, width, down, across, channels)).swapaxes(2, 3)
            epilogue = self.stages, dtype, target, bool(self.stages)
            result = run_map("interpolate", lowering, self.kernel(lowering), [source], *epilogue)
            if isinstance(result, Refusal):
                return result
            if result != target:
                lowering.copy(result, target, plain=False)
        return from_nhwc(whole, self.channels_first, inputs[0].ndim)


def _images(operator: str, given: ArrayLike, layout: str | None) -> tuple[Array, int]:
    """And the axis of their rows."""
    x = tensor(operator, "x", given, _DTYPES)
    layout = image_layout(operator, layout, given, x)
    if x.ndim not in (3, 4):
        raise ValueError(
            f"{operator}: x has shape {x.shape}; it must be {layout}, with or without N"
        )
    return x, x.ndim - (2 if layout == "NCHW" else 3)


def _resized(shape: Shape, row_axis: int, height: int, width: int) -> Shape:
    return (*shape[:row_axis], height, width, *shape[row_axis + 2 :])
