"""Convolutions and matrix products, with what folds into their weights or fuses behind them."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npu_ops import post
from npu_ops.hardware.formats import F32, FLOATS, Array
from npu_ops.networks.graph import RUNNING_RESULT
from npu_ops.networks.windows import in_two_dimensions
from npu_ops.operators.convolution import conv2d, pack_conv2d
from npu_ops.operators.matmul import gemm, pack
from npu_ops.operators.post_ops import Activation, ElementWise, PostOp
from npu_ops.runtime.profiling import count_host_work


class Convolution(NamedTuple):
    x: Array
    weight: Array
    bias: Array | None
    stride: Sequence[int]
    padding: Sequence[int]  # before each axis, and then after each
    dilation: Sequence[int]
    groups: int = 1


class MatrixProduct(NamedTuple):
    x: Array
    weight: Array
    bias: Array | None = None
    alpha: float = 1.0
    beta: float = 1.0


class BatchNorm(NamedTuple):
    scale: Array | None
    shift: Array | None
    mean: Array
    variance: Array
    epsilon: float


class Reshape(NamedTuple):
    shape: Sequence[int]


Product: TypeAlias = Convolution | MatrixProduct


class Prepared(NamedTuple):
    weight: Array
    folded_bias: Array | None


def element_wise(post_op: Callable[..., ElementWise], left: Any, right: Any) -> ElementWise:
    return post_op(right) if left is RUNNING_RESULT else post_op(left, position=1)


def clip(x: object, min: Any = None, max: Any = None) -> Activation:
    """Both frameworks name the bounds so, and may leave either out."""
    return post.clip(-math.inf if min is None else min, math.inf if max is None else max)


def gelu(x: object, approximate: str = "none") -> Activation:
    if approximate != "none":
        raise ValueError("it is the tanh form, and the array's gelu is the erf form")
    return post.gelu()


def check_is_float(x: Array) -> None:
    """The array's integer sums are wider than the frameworks', and its means round otherwise."""
    if x.dtype not in FLOATS:
        raise ValueError(f"{x.dtype} is not float32, float16 or bfloat16")


def check_product(product: Product) -> None:
    check_is_float(product.x)
    if isinstance(product, Convolution):
        if product.groups != 1:
            raise ValueError(f"it has {product.groups} groups, and conv2d takes one")
        if product.x.ndim not in (3, 4):
            raise ValueError(f"it is {product.x.ndim - 2}-D, and conv2d takes 1-D and 2-D")


def weight_sources(product: Product, norm: BatchNorm | None) -> list[Array]:
    """All that `prepare` reads."""
    folded = () if norm is None else (product.bias, *norm[:-1])
    return [array for array in (product.weight, *folded) if array is not None]


def prepare(product: Product, norm: BatchNorm | None, device: str | None) -> Prepared:
    weight, bias = (product.weight, None) if norm is None else _folded(product, norm)
    if isinstance(product, MatrixProduct):
        return Prepared(pack(weight, device=device), bias)
    return Prepared(pack_conv2d(_with_rows(weight), device=device), bias)


def run_product(
    product: Product,
    prepared: Prepared | None,
    steps: Sequence[Reshape | PostOp],
    precision: str,
    device: str | None,
) -> Array:
    for step in steps:
        operand = getattr(step, "operand", None)
        # A wider operand would change the type of the result.
        if isinstance(operand, np.ndarray) and operand.dtype != product.x.dtype:
            raise ValueError(f"its operand is {operand.dtype}, and the product {product.x.dtype}")
    if prepared is not None:
        product = product._replace(weight=prepared.weight)
        if prepared.folded_bias is not None:
            product = product._replace(bias=prepared.folded_bias)
            product = product._replace(beta=1.0) if isinstance(product, MatrixProduct) else product
    post_ops = [step for step in steps if not isinstance(step, Reshape)]
    if isinstance(product, Convolution):
        return _convolve(product, post_ops, precision, device)
    if steps and isinstance(steps[0], Reshape):
        return _multiply_reshaped(product, steps[0], post_ops, precision, device)
    return _multiply(product, post_ops, precision, device)


def _folded(product: Product, norm: BatchNorm) -> tuple[Array, Array]:
    """The weight and the f32 bias of one product that gives the normalised result."""
    weight, bias, beta = product.weight, product.bias, 1.0
    if isinstance(product, Convolution):
        channel_axis = 0
    elif product.x.ndim == weight.ndim == 2:
        channel_axis, beta = 1, product.beta
    else:
        raise ValueError("it normalises another axis than the product's columns")
    if any(each is not None and each.shape != (weight.shape[channel_axis],) for each in norm[:-1]):
        raise ValueError("its statistics are not one for each channel")

    def wide(array: Array | None, default: float = 0.0) -> Array:
        return np.asarray(default if array is None else array, np.float64)

    with np.errstate(all="ignore"):
        factor = wide(norm.scale, 1.0) / np.sqrt(wide(norm.variance) + norm.epsilon)
        offset = beta * wide(bias if beta else None) - wide(norm.mean)
        bias = (offset * factor + wide(norm.shift)).astype(F32)
        per_channel = factor.astype(F32).reshape(-1, *[1] * (weight.ndim - channel_axis - 1))
        weight = (weight.astype(F32, copy=False) * per_channel).astype(weight.dtype, copy=False)
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        raise ValueError(f"the folded weights would not be finite in {weight.dtype}")
    count_host_work(weight.nbytes)
    return weight, bias


def _with_rows(array: Array) -> Array:
    return array[:, :, None] if array.ndim == 3 else array


def _with_operands(post_ops: Sequence[PostOp], change: Callable[[Array], Array]) -> list[PostOp]:
    return [
        dataclasses.replace(step, operand=change(step.operand))
        if isinstance(step, ElementWise)
        and isinstance(step.operand, np.ndarray)
        and step.operand.ndim
        else step
        for step in post_ops
    ]


def _convolve(
    layer: Convolution, post_ops: Sequence[PostOp], precision: str, device: str | None
) -> Array:
    stride, padding, dilation = in_two_dimensions(layer.stride, layer.padding, layer.dilation)
    if layer.x.ndim == 3:
        post_ops = _with_operands(post_ops, lambda operand: operand[..., None, :])
    result = conv2d(
        *(_with_rows(layer.x), _with_rows(layer.weight), layer.bias, stride, padding, dilation),
        post_ops=post_ops,
        precision=precision,
        layout="NCHW",
        device=device,
    )
    return result[:, :, 0] if layer.x.ndim == 3 else result


def _multiply(
    layer: MatrixProduct, post_ops: Sequence[PostOp], precision: str, device: str | None
) -> Array:
    x, weight, bias, alpha, beta = layer
    added: Any = bias
    match post_ops:
        case [ElementWise(name="add", operand=operand), *others] if bias is None:
            added, beta, post_ops = operand, 1.0, others
    return gemm(
        *(x, weight, added),
        alpha=alpha,
        beta=beta,
        post_ops=post_ops,
        precision=precision,
        device=device,
    )


def _multiply_reshaped(
    layer: MatrixProduct,
    reshape: Reshape,
    post_ops: Sequence[PostOp],
    precision: str,
    device: str | None,
) -> Array:
    """PyTorch flattens the batch axes before a product, and restores them before the post-ops."""
    flat = layer.x.shape[:-1] + layer.weight.shape[1:][-1:]
    shape = np.broadcast_to(0, flat).reshape(reshape.shape).shape

    def flattened(operand: Array) -> Array:
        if operand.shape == shape:
            return operand.reshape(flat)
        is_row = operand.ndim <= len(shape) and math.prod(operand.shape[:-1]) == 1
        if is_row and shape[-1] == flat[-1]:
            return operand.reshape(-1)
        raise ValueError(f"its operand of shape {operand.shape} broadcasts across a reshape")

    return _multiply(layer, _with_operands(post_ops, flattened), precision, device).reshape(shape)
