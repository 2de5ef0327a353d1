"""The ATen operators that run on the array. Each function has its operator's arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from npu_ops import post
from npu_ops.hardware.formats import Array
from npu_ops.networks.graph import Role, Rule
from npu_ops.networks.products import (
    BatchNorm,
    Product,
    clip,
    convolution,
    division,
    element_wise,
    gelu,
    matmul,
    transposed_convolution,
)
from npu_ops.networks.windows import Window
from npu_ops.operators.post_ops import Activation, ElementWise
from npu_ops.torch import arranging, pooling, scattering, transformers

aten = torch.ops.aten

# Above its threshold PyTorch's softplus is x. From here on, that is the same in float32.
_EXACT_SOFTPLUS_THRESHOLD = 20


def _convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Product:
    if not x.shape[1]:
        raise ValueError("it has no input channels, for which PyTorch gives no output channels")
    stride, padding, dilation = (
        pooling.per_axis(numbers, x.ndim - 2) for numbers in (stride, padding, dilation)
    )
    window = Window(weight.shape[2:], stride, [*padding, *padding], dilation)
    if transposed:
        extra = pooling.per_axis(output_padding, x.ndim - 2)
        return transposed_convolution(x, weight, bias, window, extra, groups)
    return convolution(x, weight, bias, window, groups)


def _addmm(bias: Array, x: Array, weight: Array, beta: float = 1, alpha: float = 1) -> Product:
    if alpha == 0:
        raise ValueError("alpha is 0, with which PyTorch may skip the product and its NaNs")
    return matmul(x, weight, bias, alpha, beta)


def _batch_norm(
    x: object,
    scale: Array | None,
    shift: Array | None,
    mean: Array,
    variance: Array,
    momentum: float,
    epsilon: float,
) -> BatchNorm:
    return BatchNorm(scale, shift, mean, variance, epsilon)


def _elu(x: object, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Activation:
    if (scale, input_scale) != (1, 1):
        raise ValueError("it is a scaled elu")
    return post.elu(alpha)


def _softplus(x: object, beta: float = 1, threshold: float = 20) -> Activation:
    if beta != 1 or threshold < _EXACT_SOFTPLUS_THRESHOLD:
        raise ValueError("its beta or threshold is not the default")
    return post.soft_relu()


def _power(x: object, exponent: float) -> Activation:
    if exponent != 2:
        raise ValueError(f"the exponent is {exponent}, and only squares fuse")
    return post.square()


def _combine(
    post_op: Callable[..., ElementWise], left: Any, right: Any, alpha: float = 1
) -> ElementWise:
    if alpha != 1:
        raise ValueError("its alpha is not 1")
    return element_wise(post_op, left, float(right) if isinstance(right, int) else right)


_ACTIVATIONS: dict[object, Callable[..., Activation]] = {
    aten.abs.default: lambda x: post.abs(),
    aten.clamp.default: clip,
    aten.clamp_max.default: lambda x, max: clip(x, None, max),
    aten.clamp_min.default: clip,
    aten.div.Tensor: division,
    aten.elu.default: _elu,
    aten.gelu.default: gelu,
    aten.hardsigmoid.default: lambda x: post.hard_sigmoid(),
    aten.hardswish.default: lambda x: post.hard_swish(),
    aten.hardtanh.default: lambda x, lo=-1, hi=1: post.clip(lo, hi),
    aten.leaky_relu.default: lambda x, slope=0.01: post.leaky_relu(slope),
    aten.neg.default: lambda x: post.linear(-1, -0.0),
    aten.pow.Tensor_Scalar: _power,
    aten.relu.default: lambda x: post.relu(),
    aten.sigmoid.default: lambda x: post.logistic(),
    aten.silu.default: lambda x: post.silu(),
    aten.softplus.default: _softplus,
    aten.sqrt.default: lambda x: post.sqrt(),
    aten.tanh.default: lambda x: post.tanh(),
}
_ELEMENT_WISE = {
    aten._prelu_kernel.default: post.prelu,
    aten.add.Tensor: post.add,
    aten.maximum.default: post.max,
    aten.minimum.default: post.min,
    aten.mul.Tensor: post.mul,
    aten.sub.Tensor: post.sub,
}
_POOLS: dict[object, Callable[..., Any]] = {
    aten._adaptive_avg_pool2d.default: pooling.adaptive_average,
    aten.adaptive_max_pool2d.default: pooling.adaptive_maximum,
    aten.amax.default: pooling.amax,
    aten.avg_pool2d.default: pooling.average,
    aten.max_pool2d_with_indices.default: pooling.maximum,
    aten.mean.dim: pooling.mean,
}
_SCATTERS: dict[object, Callable[..., Any]] = {
    aten.index_add.default: scattering.index_add,
    aten.index_copy.default: scattering.index_copy,
    aten.index_put.default: scattering.index_put,
}


def _transpose(x: Array, first: int = 0, second: int = -1) -> Array:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return x.transpose(axes)


def _reshaping(method: Callable[..., torch.Tensor]) -> Callable[..., Array]:
    """PyTorch works out the new shape, on a tensor with no data."""
    return lambda x, *args: x.reshape(method(torch.empty(x.shape, device="meta"), *args).shape)


def _expand(x: Array, sizes: Sequence[int], implicit: bool = False) -> Array:
    """`matmul` expands its operands even if they have the shape already."""
    if tuple(sizes) != x.shape:
        raise ValueError("a view that repeats its input")
    return x


_RESHAPES: dict[object, Callable[..., Array]] = {
    aten.alias.default: lambda x: x,
    # Dropout in inference is a clone, and so is a reshape that cannot be a view. Between array
    # steps, strides are ours to choose.
    aten.clone.default: lambda x, memory_format=None: x,
    aten._unsafe_view.default: lambda x, shape: x.reshape(shape),
    aten.view.default: lambda x, shape: x.reshape(shape),
    **{
        op: _reshaping(op)
        for op in (
            aten.squeeze.default,
            aten.squeeze.dim,
            aten.squeeze.dims,
            aten.unsqueeze.default,
        )
    },
}
_TRANSPOSES: dict[object, Callable[..., Array]] = {
    aten.expand.default: _expand,
    aten.permute.default: lambda x, axes: x.transpose(axes),
    aten.t.default: _transpose,
    aten.transpose.int: _transpose,
}

RULES: dict[object, Rule] = {
    aten.convolution.default: Rule(Role.CONVOLUTION, _convolution, (1, 2)),
    aten.mm.default: Rule(Role.MATMUL, matmul, (1,)),
    aten.bmm.default: Rule(Role.MATMUL, matmul, (1,)),
    aten.mv.default: Rule(Role.MATMUL, matmul, (1,)),
    aten.dot.default: Rule(Role.MATMUL, matmul, (1,)),
    aten.addmm.default: Rule(Role.MATMUL, _addmm, (2, 0)),
    aten.baddbmm.default: Rule(Role.MATMUL, _addmm, (2, 0)),
    aten._native_batch_norm_legit_no_training.default: Rule(
        Role.BATCH_NORM, _batch_norm, (1, 2, 3, 4)
    ),
    **arranging.RULES,
    **transformers.RULES,
    **{op: Rule(Role.RESHAPE, make) for op, make in _RESHAPES.items()},
    **{op: Rule(Role.TRANSPOSE, make) for op, make in _TRANSPOSES.items()},
    **{op: Rule(Role.ACTIVATION, make) for op, make in _ACTIVATIONS.items()},
    **{op: Rule(Role.ELEMENT_WISE, partial(_combine, make)) for op, make in _ELEMENT_WISE.items()},
    **{op: Rule(Role.POOL, make) for op, make in _POOLS.items()},
    **{op: Rule(Role.INDEXING, make) for op, make in _SCATTERS.items()},
}
