"""Element-wise nodes that fuse behind no product, and those that only move elements."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_ops import post
from npu_ops.hardware.formats import Array, DType
from npu_ops.networks.graph import RUNNING_RESULT, Call
from npu_ops.networks.products import check_is_float
from npu_ops.networks.windows import Numbers
from npu_ops.operators.maps import arranging
from npu_ops.operators.maps.element_wise import element_wise
from npu_ops.operators.post_ops import Activation, ElementWise, PostOp


class Steps(NamedTuple):
    """One call of `element_wise`. Its methods raise ValueError for what cannot join it."""

    x: Array
    shape: tuple[int, ...]
    post_ops: tuple[PostOp, ...] = ()

    def with_activation(self, step: Activation) -> "Steps":
        return self._replace(post_ops=(*self.post_ops, step))

    def with_element_wise(self, step: ElementWise) -> "Steps":
        operand: Any = self.x if step.operand is RUNNING_RESULT else step.operand
        # A wider operand would change the type of the result.
        if not isinstance(operand, float) and getattr(operand, "dtype", None) != self.x.dtype:
            kind = getattr(operand, "dtype", type(operand).__name__)
            raise ValueError(f"its operands are {self.x.dtype} and {kind}")
        shape = np.broadcast_shapes(self.shape, getattr(operand, "shape", ()))
        return Steps(self.x, shape, (*self.post_ops, dataclasses.replace(step, operand=operand)))

    def with_scale_and_bias(self, scale: Array, bias: Array) -> "Steps":
        channels = (-1, *[1] * (len(self.shape) - 2))
        added = post.mul(scale.reshape(channels)), post.add(bias.reshape(channels))
        return self._replace(post_ops=(*self.post_ops, *added))

    def run(self) -> Array:
        return element_wise(self.x, self.post_ops)


def cast(x: Array, dtype: DType) -> Call:
    check_is_float(x)
    check_is_float(np.empty(0, dtype))
    return lambda: [element_wise(x, out_dtype=dtype)]


def concatenation(tensors: Sequence[Array], axis: int = 0) -> Call:
    return lambda: [arranging.cat([*tensors], axis)]


def padding(x: Array, before: Numbers, after: Numbers, value: float) -> Call:
    """With an amount for every axis."""
    if x.ndim != 4 or any(before[:2]) or any(after[:2]):
        raise ValueError("it pads other axes than an image's rows and columns")
    sides = before[3], after[3], before[2], after[2]
    return lambda: [arranging.pad(x, sides, value, layout="NCHW")]


def upsampling(x: Array, factors: Sequence[float]) -> Call:
    """With a factor for every axis."""
    if x.ndim != 4 or [*factors[:2]] != [1, 1] or any(each != int(each) for each in factors):
        raise ValueError("it does not repeat an image's rows and columns a whole number of times")
    whole = [int(each) for each in factors[2:]]
    return lambda: [arranging.interpolate(x, scale_factor=whole, layout="NCHW")]


def sliced(x: Array, axis: int, index: slice | int) -> Array:
    return x[(slice(None),) * range(x.ndim)[axis] + (index,)]


def split(x: Array, sizes: Numbers, axis: int = 0) -> list[Array]:
    if min(sizes) < 0 or sum(sizes) != x.shape[axis]:
        raise ValueError(f"its parts do not add up to {x.shape[axis]}")
    ends = np.cumsum(sizes).tolist()
    return [sliced(x, axis, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def split_evenly(x: Array, size: int, axis: int = 0) -> list[Array]:
    """The last part may be shorter."""
    return [sliced(x, axis, slice(at, at + size)) for at in range(0, x.shape[axis] or 1, size)]
