"""Convolutions and matrix products, with what fuses behind them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npu_ops import post
from npu_ops.designs.gemm.products.expansion import EXPANDED_DTYPES
from npu_ops.hardware.formats import F32, FLOATS, Array, DType
from npu_ops.networks.blocks import Blocks
from npu_ops.networks.graph import RUNNING_RESULT
from npu_ops.networks.transposed import Transposed
from npu_ops.networks.windows import Numbers, Window, in_two_dimensions
from npu_ops.operators.convolution.functions import conv2d, pack_conv2d
from npu_ops.operators.packed import PackedWeight
from npu_ops.operators.post_ops import Activation, ElementWise, scalar
from npu_ops.operators.products.coded_weights import packed_codes
from npu_ops.operators.products.matmul import gemm, pack
from npu_ops.pipeline.traced import Traced

Shape = tuple[int, ...]


class BatchNorm(NamedTuple):
    scale: Array | None
    shift: Array | None
    mean: Array
    variance: Array
    epsilon: float

    def scale_and_bias(self, bias: Array | None, beta: float) -> tuple[Array, Array]:
        """In f32, for sums with this bias. In 16-bit weights, the scale would lose too much."""

        def wide(array: Array | None, default: float = 0.0) -> Array:
            return np.asarray(default if array is None else array, np.float64)

        with np.errstate(all="ignore"):
            scale = (wide(self.scale, 1.0) / np.sqrt(wide(self.variance) + self.epsilon)).astype(
                F32
            )
            offset = beta * wide(bias if beta else None) - wide(self.mean)
            bias = (offset * scale + wide(self.shift)).astype(F32)
        if not (np.isfinite(scale).all() and np.isfinite(bias).all()):
            raise ValueError("its scale or shift would not be finite in float32")
        return scale, bias


class Product(NamedTuple):
    """One call of `conv2d` or `gemm`. Its methods raise ValueError for what cannot fuse."""

    x: Any  # an array, or a `Quantised` one
    weight: Any  # an array, or what `packed_weight` made of it
    bias: Any
    sums_shape: Shape
    shape: Shape  # PyTorch flattens the batch axes before a product, and restores them after it
    window: Window | None = None  # of a convolution
    alpha: float = 1.0
    beta: float = 1.0
    scale: Array | None = None
    post_ops: tuple[Any, ...] = ()
    groups: int = 1
    blocks: Blocks | None = None  # of a weight that is stored in 4 or 8 bits
    transposed: Transposed | None = None

    def with_activation(self, step: Activation) -> "Product":
        return self._replace(post_ops=(*self.post_ops, step))

    def with_element_wise(self, step: ElementWise) -> "Product":
        operand = self.as_the_sums_are(step.operand, self.x.dtype)
        if step.name == "add" and self.bias is None and not (self.window or self.post_ops):
            return self._replace(bias=operand, beta=1.0)
        if len(self.post_ops) > 1 or any(isinstance(each, ElementWise) for each in self.post_ops):
            raise ValueError("the product has an element-wise step already")
        return self._replace(post_ops=(*self.post_ops, dataclasses.replace(step, operand=operand)))

    def check_batch_norm(self) -> None:
        if not (self.window or self.x.ndim == self.weight.ndim == 2):
            raise ValueError("it normalises another axis than the product's columns")

    def with_scale_and_bias(self, scale: Array, bias: Array) -> "Product":
        return self._replace(scale=scale, bias=bias, beta=1.0)

    def packed_weight(self, precision: str, device: str | None, bits: int | None = None) -> Any:
        """`bits` applies to the matrices that can have them."""
        if self.blocks:
            return packed_codes(self.blocks.codes(self.weight), device)
        if self.window:
            weight = self.transposed.weight(self.weight) if self.transposed else self.weight
            return pack_conv2d(weight, precision, groups=self.groups, device=device)
        is_coded = bits and self.weight.ndim == 2 and self.weight.size
        bits = bits if is_coded and self.weight.dtype in EXPANDED_DTYPES else None
        return pack(self.weight, precision, bits=bits, device=device)

    def run(self, precision: str, out_dtype: DType | None = None) -> Array:
        x, weight, bias, sums_shape, shape, window, alpha, beta, scale, post_ops, groups, *_ = self
        options: dict[str, Any] = {
            "post_ops": post_ops,
            "precision": precision,
            "out_dtype": out_dtype,
        }
        if transposed := self.transposed:
            if not isinstance(weight, PackedWeight):
                raise ValueError("it is transposed, and its weight is not a constant")
            bias, scale = transposed.row(bias), transposed.row(scale)
        if window:
            geometry = window.stride, window.padding, window.dilation, groups
            sums = conv2d(x, weight, bias, *geometry, scale=scale, layout="NCHW", **options)
            sums = transposed.result(sums) if transposed else sums
        else:
            sums = gemm(x, weight, bias, alpha=alpha, beta=beta, scale=scale, **options)
        return sums if shape == sums_shape else sums.reshape(shape)

    def as_the_sums_are(self, operand: Any, dtype: DType) -> Any:
        if isinstance(operand, float):
            return scalar("post-op", "its operand", operand)
        if not hasattr(operand, "dtype"):
            raise ValueError(f"its operand is a {type(operand).__name__}")
        # A wider operand would change the type of the result.
        if operand.dtype != dtype:
            raise ValueError(f"its operand is {operand.dtype}, and the product {dtype}")
        if np.broadcast_shapes(operand.shape, self.shape) != self.shape:
            raise ValueError(f"its operand of shape {operand.shape} would broadcast the product")
        if self.transposed and operand.ndim:
            raise ValueError("its operand is not laid out as a transposed convolution's sums are")
        if self.shape == self.sums_shape or not operand.ndim:
            return operand
        if self.window:
            return _with_one_row(operand)
        if operand.shape == self.shape:
            return operand.reshape(self.sums_shape)
        if math.prod(operand.shape[:-1]) == 1 and self.shape[-1:] == self.sums_shape[-1:]:
            return operand.reshape(-1)
        raise ValueError(f"its operand of shape {operand.shape} broadcasts across a reshape")


def convolution(
    x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Product:
    check_is_float(x)
    return any_convolution(x, weight, bias, window, groups)


def transposed_convolution(
    x: Array, weight: Array, bias: Array | None, window: Window, extra: Numbers, groups: int
) -> Product:
    """`extra` is its output padding."""
    check_is_float(x)
    if groups != 1 or isinstance(bias, Traced):
        raise ValueError("it is transposed, and has groups or a bias that is not a constant")
    transposed, plain = Transposed.of(x, window, extra)
    shape = x.shape[0], weight.shape[1], *(each.stop - each.start for each in transposed.kept)
    return Product(x, weight, bias, shape, shape, plain, transposed=transposed)


def any_convolution(
    x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Product:
    if x.ndim not in (3, 4):
        raise ValueError(f"it is {x.ndim - 2}-D, and conv2d takes 1-D and 2-D")
    shape = (x.shape[0], weight.shape[0], *window.outputs(x.shape[2:]))
    if x.ndim == 4:
        return Product(x, weight, bias, shape, shape, window, groups=groups)
    x, weight, window = _with_one_row(x), _with_one_row(weight), in_two_dimensions(window)
    return Product(x, weight, bias, (*shape[:2], 1, shape[2]), shape, window, groups=groups)


def matmul(
    x: Array, weight: Array, bias: Array | None = None, alpha: float = 1, beta: float = 1
) -> Product:
    check_is_float(x)
    return any_matmul(x, weight, bias, alpha, beta)


def any_matmul(
    x: Array, weight: Array, bias: Array | None = None, alpha: float = 1, beta: float = 1
) -> Product:
    columns = weight.shape[-1:] if weight.ndim > 1 else ()
    shape = (*np.broadcast_shapes(x.shape[:-2], weight.shape[:-2]), *x.shape[-2:-1], *columns)
    return Product(x, weight, bias, shape, shape, None, alpha, beta)


def element_wise(post_op: Callable[..., ElementWise], left: Any, right: Any) -> ElementWise:
    return post_op(right) if left is RUNNING_RESULT else post_op(left, position=1)


def clip(x: object, min: Any = None, max: Any = None) -> Activation:
    """Both frameworks name the bounds so, and may leave either out."""
    return post.clip(-math.inf if min is None else min, math.inf if max is None else max)


def division(x: object, divisor: Any) -> Activation:
    """By a constant, as a product with its reciprocal."""
    if x is not RUNNING_RESULT or not isinstance(divisor, int | float | np.ndarray):
        raise ValueError("the array divides only by a constant")
    if np.ndim(divisor) or not 2**-100 < abs(float(divisor)) < 2**100:
        raise ValueError("its divisor is not one number of an ordinary size")
    return post.linear(1 / float(divisor), -0.0)


def gelu(x: object, approximate: str = "none") -> Activation:
    return post.gelu(approximate)


def check_is_float(x: Array) -> None:
    """The array's integer sums are wider than the frameworks', and its means round otherwise."""
    if x.dtype not in FLOATS:
        raise ValueError(f"{x.dtype} is not float32, float16 or bfloat16")


def _with_one_row(array: Array) -> Array:
    return array.reshape(*array.shape[:-1], 1, array.shape[-1])
