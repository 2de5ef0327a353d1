"""A transformer's layers on the array, and the pieces in which models spell them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from npu_ops import post
from npu_ops.hardware.formats import F32, Array, DType
from npu_ops.networks.graph import Role
from npu_ops.networks.patterns import Layer, Pattern
from npu_ops.networks.products import check_is_float
from npu_ops.operators.language import norms
from npu_ops.operators.language.attention import attend

# From the precision to the node's outputs.
LayerCall: TypeAlias = Callable[[str], Sequence[Array]]


def softmax(x: Array, axis: int = -1) -> LayerCall:
    check_is_float(x)
    if not x.ndim or axis not in (-1, x.ndim - 1):
        raise ValueError("it is not along the last axis")
    return lambda _: [norms.softmax(x)]


def layer_norm(x: Array, weight: Any, bias: Any, eps: float, axes: int = 1) -> LayerCall:
    """Over the last few axes."""
    rows, vectors = _as_rows(x, axes, weight, bias)
    return lambda _: [_reshaped(norms.layer_norm(rows, vectors[0], vectors[1], eps), x.shape)]


def rms_norm(x: Array, weight: Any, eps: float, axes: int = 1) -> LayerCall:
    rows, vectors = _as_rows(x, axes, weight)
    return lambda _: [_reshaped(norms.rms_norm(rows, vectors[0], eps), x.shape)]


def attention(q: Array, k: Array, v: Array, mask: Array | None = None, **options: Any) -> LayerCall:
    check_is_float(q)
    return lambda precision: [attend(q, k, v, mask, precision=precision, **options)]


def _as_rows(x: Array, axes: int, *vectors: Any) -> tuple[Array, list[Array | None]]:
    check_is_float(x)
    if not 0 < axes <= x.ndim:
        raise ValueError(f"it normalises {axes} axes of {x.ndim}")
    own = x.shape[-axes:]
    shapes = [(1,) * extra + own for extra in range(x.ndim - axes + 1)]
    if any(each is not None and getattr(each, "shape", None) not in shapes for each in vectors):
        raise ValueError("its weight or bias has not one value for each that it normalises")
    flat = [each if each is None else each.reshape(math.prod(own)) for each in vectors]
    return _reshaped(x, (*x.shape[:-axes], math.prod(own))), flat


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    """Even a reshape that changes nothing would be a step to plan."""
    return x if x.shape == shape else x.reshape(shape)


def _norm_from_pieces(
    x: Array,
    eps: float,
    axis: int,
    weight: Any = None,
    bias: Any = None,
    dtype: DType | None = None,
    *,
    centred: bool,
) -> LayerCall:
    if axis not in (-1, x.ndim - 1):
        raise ValueError("it is not along the last axis")
    # Another type among the pieces would change the type of the result.
    types = [dtype, *(getattr(each, "dtype", None) for each in (weight, bias))]
    if any(each is not None and each != x.dtype for each in types):
        raise ValueError(f"its input is {x.dtype}, and its result is not")
    return layer_norm(x, weight, bias, eps) if centred else rms_norm(x, weight, eps)


def _over_root_mean_square(x: Pattern, wide: Pattern = None) -> Pattern:
    wide = wide or x
    mean = "add", ("mean", [("pow", wide, 2.0), ("mul", wide, wide)], "axis"), "eps"
    root = "sqrt", mean
    inverse = [("rsqrt", mean), ("pow", mean, -0.5), ("reciprocal", root), ("div", 1.0, root)]
    return [("mul", x, inverse), ("div", x, root)]


def _in_any_type(normalised: Callable[[Pattern], Pattern]) -> Pattern:
    """A 16-bit model often widens x first, and narrows it again before the weight."""
    return [("cast", normalised(("cast", "x", F32)), "dtype"), normalised("x")]


def _product(a: Pattern, b: Pattern, c: Pattern) -> Pattern:
    return [("mul", ("mul", *pair), last) for *pair, last in ((a, b, c), (b, c, a), (c, a, b))]


# T5 widens only what it squares.
_RMS = [
    ("cast", _over_root_mean_square("x", ("cast", "x", F32)), "dtype"),
    _in_any_type(_over_root_mean_square),
]
_STANDARD = _in_any_type(lambda x: _over_root_mean_square(("sub", x, ("mean", x, "axis"))))
_WEIGHTED = "mul", _STANDARD, "weight"
_ERF = "erf", [("div", "x", math.sqrt(2)), ("mul", "x", math.sqrt(0.5))]
_CUBE = [("pow", "x", 3.0), ("mul", ("mul", "x", "x"), "x")]
_TANH = "tanh", ("mul", ("add", "x", ("mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi))
_NORM_CONSTANTS = "eps", "weight", "bias"

# Where several fit, the first is taken.
LAYERS = (
    Layer(
        "layer_norm",
        Role.LAYER,
        [("add", _WEIGHTED, "bias"), _WEIGHTED, _STANDARD],
        lambda **given: _norm_from_pieces(**given, centred=True),
        _NORM_CONSTANTS,
    ),
    Layer(
        "rms_norm",
        Role.LAYER,
        [("mul", _RMS, "weight"), _RMS],
        lambda **given: _norm_from_pieces(**given, centred=False),
        _NORM_CONSTANTS,
    ),
    Layer("gelu", Role.ACTIVATION, _product("x", 0.5, ("add", _ERF, 1.0)), lambda x: post.gelu()),
    Layer(
        "gelu",
        Role.ACTIVATION,
        _product("x", 0.5, ("add", _TANH, 1.0)),
        lambda x: post.gelu("tanh"),
    ),
    Layer("silu", Role.ACTIVATION, ("mul", "x", ("sigmoid", "x")), lambda x: post.silu()),
)
