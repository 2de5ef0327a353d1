"""A quantised convolution or matrix product, with what fuses behind it."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_ops import post
from npu_ops.hardware.formats import F32, Array, DType
from npu_ops.limits import MAX_QUANTISED_POST_OPS
from npu_ops.operators.post_ops import ElementWise, Lookup, PostOp
from npu_ops.operators.quantisation.tensors import (
    BYTES,
    Quantised,
    result_parameters,
    scales,
    zero_points,
)


class Start(NamedTuple):
    """What a layer has in place of a product. `operator` takes post-ops and the result's type."""

    operator: Callable[[Sequence[PostOp], DType], Array]
    shape: tuple[int, ...]
    post_ops: tuple[PostOp, ...] = ()

    def run(self, precision: str, dtype: DType) -> Array:
        return self.operator(self.post_ops, dtype)

    def as_the_sums_are(self, operand: Any, dtype: DType) -> Any:
        if getattr(operand, "dtype", None) != dtype:
            raise ValueError(f"its operand is not {dtype}")
        if np.broadcast_shapes(operand.shape, self.shape) != self.shape:
            raise ValueError(f"its operand of shape {operand.shape} would broadcast the result")
        return operand


class Layer(NamedTuple):
    """Its methods raise ValueError for what cannot fuse."""

    product: Any  # a Start, or a Product whose factors are `Quantised`, until the weight is packed
    dtype: DType  # of its result so far

    @property
    def weight_parameters(self) -> Hashable:
        weight = self.product.weight
        given = [np.asarray(each) for each in (weight.scale, weight.zero_point) if each is not None]
        return bool(self.product.window), *((x.dtype, x.shape, x.tobytes()) for x in given)

    def quantised(self, scale: Any, zero_point: Any) -> "Layer":
        step = post.quantise(scale, zero_point)
        return self.then(step)._replace(dtype=step.dtype)

    def dequantised(self, scale: Any, zero_point: Any) -> "Layer":
        if self.dtype not in BYTES:
            raise ValueError(f"it dequantises {self.dtype}, and the array only 8 bits")
        zero_point = self.dtype.type(0) if zero_point is None else zero_point
        last = self.product.post_ops[-1]
        if (last.scale, last.zero_point, last.dtype) != result_parameters(scale, zero_point):
            raise ValueError("it reads its input with another scale or zero point than it has")
        return self._replace(dtype=F32)

    def looked_up(self, table: Lookup) -> "Layer":
        return self._replace(dtype=F32).then(table)._replace(dtype=table.dtype)

    def cast(self) -> "Layer":
        if self.dtype in BYTES:
            raise ValueError("it casts a quantised result")
        return self._replace(dtype=F32)

    def then(self, step: PostOp) -> "Layer":
        product = self.product
        if self.dtype != F32:
            raise ValueError(f"it works on {self.dtype}, and a post-op on real values")
        if len(product.post_ops) == MAX_QUANTISED_POST_OPS:
            raise ValueError(f"the product has {MAX_QUANTISED_POST_OPS} post-ops already")
        if isinstance(step, ElementWise):
            step = dataclasses.replace(step, operand=self._fitted(step.operand))
        return self._replace(product=product._replace(post_ops=(*product.post_ops, step)))

    def run(self, precision: str) -> Array:
        result: Array = self.product.run(precision, self.dtype)
        return result

    def _fitted(self, operand: Any) -> Any:
        if not isinstance(operand, Quantised):
            return self.product.as_the_sums_are(operand, F32)
        values: Any = operand.values
        if values.dtype not in BYTES:
            raise ValueError(f"its operand is {values.dtype}, and the array takes int8 and uint8")
        scales("post-op", "its operand", operand.scale)
        zero_points("post-op", "its operand", operand.zero_point, values.dtype)
        values = self.product.as_the_sums_are(values, values.dtype)
        return dataclasses.replace(operand, values=values)
