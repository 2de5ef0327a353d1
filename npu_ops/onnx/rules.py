"""The ONNX operators that run on the array. Each function has its operator's inputs and attributes.

An attribute that a function does not name keeps the node on the CPU.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from npu_ops import post
from npu_ops.hardware.formats import Array
from npu_ops.networks.blocks import Blocks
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
from npu_ops.networks.windows import Numbers, Window
from npu_ops.onnx import arranging, transformers
from npu_ops.onnx.pooling import POOLS, window_of
from npu_ops.onnx.scattering import scatter
from npu_ops.operators.post_ops import Activation, ElementWise


def _conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    group: int = 1,
    **attributes: Any,
) -> Product:
    return convolution(x, weight, bias, conv_window(x, weight, **attributes), group)


def _conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    group: int = 1,
    output_padding: Numbers = (0, 0),
    auto_pad: str = "NOTSET",
    **attributes: Any,
) -> Product:
    if auto_pad != "NOTSET" or "output_shape" in attributes:
        raise ValueError("it is transposed, and works out its own padding")
    window = conv_window(x, weight, **attributes)
    return transposed_convolution(x, weight, bias, window, output_padding, group)


def conv_window(
    x: Array, weight: Array, kernel_shape: Numbers | None = None, **attributes: Any
) -> Window:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"its kernel_shape is not that of its weight, {weight.shape}")
    return window_of(x, weight.shape[2:], **attributes)


def _gemm(
    a: Array, b: Array, c: Array | None = None, alpha: float = 1, beta: float = 1, **flags: int
) -> Product:
    return matmul(*gemm_factors(a, b, **flags), c, alpha, beta)


def gemm_factors(a: Array, b: Array, **flags: int) -> tuple[Array, Array]:
    if b.ndim != 2:
        raise ValueError("its B is not a matrix")
    if flags.get("transA") and a.ndim > 1:
        a = a.transpose(*range(a.ndim - 2), -1, -2)
    return a, b.T if flags.get("transB") else b


def _matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    group_indices: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Product:
    """`accuracy_level` only allows less accuracy."""
    if group_indices is not None:
        raise ValueError("it reorders K with g_idx")
    blocks = Blocks(bits, block_size, K, N, scales, zero_points)
    blocks.check(b)
    return matmul(a, np.broadcast_to(0, (K, N)), bias)._replace(weight=b, blocks=blocks)


def _flatten(x: Array, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([size if size or allowzero else x.shape[at] for at, size in enumerate(shape)])


def _reshaping(function: Callable[..., Array]) -> Callable[..., Array]:
    """NumPy works out the new shape, on an array with no data."""

    def reshaped(x: Array, axes: Numbers | None = None) -> Array:
        # ONNX Runtime takes an empty list for one that is left out.
        given = None if axes is None else tuple(map(int, axes)) or None
        return x.reshape(function(np.broadcast_to(0, x.shape), given).shape)

    return reshaped


def _batch_norm(
    x: object,
    scale: Array,
    shift: Array,
    mean: Array,
    variance: Array,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> BatchNorm:
    if training_mode:
        raise ValueError("it is in training mode")
    if not spatial:
        raise ValueError("it has statistics for each pixel")
    return BatchNorm(scale, shift, mean, variance, epsilon)


def _leaky_relu(x: object, alpha: float = 0.01) -> Activation:
    return post.leaky_relu(alpha)


def _combine(post_op: Callable[..., ElementWise], *operands: Any) -> ElementWise:
    if len(operands) != 2:
        raise ValueError(f"it has {len(operands)} inputs, and a post-op has two")
    return element_wise(post_op, *operands)


_ACTIVATIONS: dict[str, Callable[..., Activation]] = {
    "Abs": lambda x: post.abs(),
    "Clip": clip,
    "Div": division,
    "Elu": lambda x, **attributes: post.elu(**attributes),
    "Gelu": gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: post.hard_sigmoid(alpha, beta),
    "HardSwish": lambda x: post.hard_swish(),
    "LeakyRelu": _leaky_relu,
    "Neg": lambda x: post.linear(-1, -0.0),
    "Relu": lambda x: post.relu(),
    "Sigmoid": lambda x: post.logistic(),
    "Softplus": lambda x: post.soft_relu(),
    "Sqrt": lambda x: post.sqrt(),
    "Tanh": lambda x: post.tanh(),
}
_ELEMENT_WISE = {
    "Add": post.add,
    "Max": post.max,
    "Min": post.min,
    "Mul": post.mul,
    "PRelu": post.prelu,
    "Sub": post.sub,
    "Sum": post.add,
}

RULES = {
    "Conv": Rule(Role.CONVOLUTION, _conv, (1, 2)),
    "ConvTranspose": Rule(Role.CONVOLUTION, _conv_transpose, (1, 2)),
    "Gemm": Rule(Role.MATMUL, _gemm, (1, 2)),
    "MatMul": Rule(Role.MATMUL, matmul, (1,)),
    "com.microsoft.MatMulNBits": Rule(Role.MATMUL, _matmul_n_bits, (1, 5), (2, 3)),
    "BatchNormalization": Rule(Role.BATCH_NORM, _batch_norm, (1, 2, 3, 4)),
    "ScatterND": Rule(Role.INDEXING, scatter),
    "Flatten": Rule(Role.RESHAPE, _flatten),
    "Reshape": Rule(Role.RESHAPE, _reshape),
    "Squeeze": Rule(Role.RESHAPE, _reshaping(np.squeeze)),
    "Unsqueeze": Rule(Role.RESHAPE, _reshaping(np.expand_dims)),
    "Identity": Rule(Role.TRANSPOSE, lambda x: x),
    "Transpose": Rule(Role.TRANSPOSE, lambda x, perm=None: x.transpose(perm)),
    **arranging.RULES,
    **transformers.RULES,
    **{op: Rule(Role.POOL, make) for op, make in POOLS.items()},
    **{op: Rule(Role.ACTIVATION, make) for op, make in _ACTIVATIONS.items()},
    **{op: Rule(Role.ELEMENT_WISE, partial(_combine, make)) for op, make in _ELEMENT_WISE.items()},
}
