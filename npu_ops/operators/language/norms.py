"""`softmax`, `layer_norm` and `rms_norm`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.products.plan import plan_of
from npu_ops.designs.gemm.products.variants import DIRECT
from npu_ops.designs.gemm.rows.fused_norms import norm_tiles
from npu_ops.designs.gemm.rows.norms import Kind, Norm
from npu_ops.hardware.formats import F32, FLOATS, Array
from npu_ops.hardware.views import View, as_operands
from npu_ops.limits import MAX_ROW_LENGTH, check_limit
from npu_ops.operators.arguments import integers, shown, tensor
from npu_ops.operators.lines import empty_lines, in_lines, may_write
from npu_ops.operators.maps.lowering import MapOperation
from npu_ops.operators.operands import check_result
from npu_ops.operators.packed import as_vector
from npu_ops.operators.post_ops import scalar
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering, Operation
from npu_ops.runtime.plan import Choice


def softmax(
    x: ArrayLike, axis: SupportsIndex = -1, *, out: Array | None = None, device: str | None = None
) -> Array:
    """`exp(x) / exp(x).sum(axis)`, worked out in float32 and rounded once. It cannot overflow.

    Parameters
    ----------
    x
        An array of float32, float16 or bfloat16.
    axis
        The axis that sums to 1. Along any but the last, the host first transposes `x`.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An array of the shape and type of `x`.

    Raises
    ------
    TypeError
        If an array has another type.
    ValueError
        If `x` has no such axis.

    Examples
    --------
    >>> npu.softmax(np.zeros(4, np.float16))
    array([0.25, 0.25, 0.25, 0.25], dtype=float16)
    """
    x = _rows("softmax", x)
    match integers("softmax", "axis", axis):
        case (index,) if -x.ndim <= index < x.ndim:
            return _call(Normalize(x.dtype, Kind.SOFTMAX, index), [x], out, device)
    raise ValueError(f"softmax: axis is {shown(axis)}, which is not one of x's {x.ndim} axes")


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis.

    Parameters
    ----------
    x
        An array of float32, float16 or bfloat16.
    weight, bias
        One value for each entry of that axis, in the type of `x` or in float32.
        Either may be packed.
    eps
        It keeps a row without variance finite.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An array of the shape and type of `x`.

    Raises
    ------
    TypeError
        If an array has another type.
    ValueError
        If `weight` or `bias` has another shape.

    Examples
    --------
    >>> npu.layer_norm(np.float16([1, 5]))
    array([-1.,  1.], dtype=float16)
    """
    return _norm(Kind.LAYER_NORM, x, weight, bias, eps, out, device)


def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    eps: float | None = None,
    *,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis.

    Parameters
    ----------
    x
        An array of float32, float16 or bfloat16.
    weight
        One value for each entry of that axis, in the type of `x` or in float32. It may be packed.
    eps
        As in PyTorch, it is float32's machine epsilon unless it is given.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An array of the shape and type of `x`.

    Raises
    ------
    TypeError
        If an array has another type.
    ValueError
        If `weight` has another shape.

    Examples
    --------
    >>> npu.rms_norm(np.float16([1, 7]))
    array([0.2, 1.4], dtype=float16)
    """
    eps = float(np.finfo(F32).eps) if eps is None else eps
    return _norm(Kind.RMS_NORM, x, weight, None, eps, out, device)


@dataclass(frozen=True)
class Normalize(MapOperation):
    """Its inputs are x, and then a vector for each of `affine`."""

    kind: Kind
    axis: int = -1
    eps: float = 0
    affine: tuple[Op, ...] = ()

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        name, (x, *vectors) = self.kind.value, inputs
        if not x.size:
            return [lowering.empty(x.shape, x.dtype)]
        x, *vectors = (
            in_lines(name, lowering, view).made(lowering)
            for view in (x.swapaxes(self.axis, -1), *vectors)
        )
        result = out and out.swapaxes(self.axis, -1)
        if not (result and may_write(lowering, result, x.dtype, [x, *vectors])):
            result = empty_lines(name, lowering, x.shape, x.dtype)

        views = [*_with_most_rows(x, result), *vectors]
        source, target, *named = as_operands(*views)
        kernel = self.kernel(lowering)
        affine = tuple(zip(self.affine, named, strict=True))
        tiles = norm_tiles(kernel, Norm(self.kind, source, target, self.eps, affine))
        plan = plan_of(kernel, tiles.rounds(), Choice(DIRECT.name, {}), f"{name}, {tiles}")
        read = sum(view.nbytes for view in inputs)
        lowering.run(replace(plan, needed_read_bytes=read, needed_write_bytes=x.nbytes), views)
        return [result.swapaxes(self.axis, -1)]

    def batched_inputs(self, inputs: Sequence[View]) -> Sequence[int]:
        return [0] if self.axis % inputs[0].ndim else []

    def among(self, operations: Sequence[Operation]) -> Self:
        """The int8 program cannot reduce rows."""
        shared = super().among(operations)
        return shared if shared.dtype in FLOATS else self._in_family_of(operations)


def _rows(operator: str, x: ArrayLike) -> Array:
    x = tensor(operator, "x", x, FLOATS)
    if not x.ndim:
        raise ValueError(f"{operator}: x is a single number, and needs at least one axis")
    return x


def _norm(
    kind: Kind,
    x: ArrayLike,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    eps: float,
    out: Array | None,
    device: str | None,
) -> Array:
    operator, x, vectors = kind.value, _rows(kind.value, x), {}
    for op, name, given in ((Op.MUL, "weight", weight), (Op.ADD, "bias", bias)):
        if given is not None:
            dtypes = tuple(dict.fromkeys((F32, x.dtype)))
            vectors[op] = vector = tensor(operator, name, as_vector(given), dtypes)
            if vector.shape != x.shape[-1:]:
                raise ValueError(
                    f"{operator}: {name} has shape {vector.shape}; it must be {x.shape[-1:]}, with "
                    "one value for each entry of x's last axis"
                )
    operation = Normalize(x.dtype, kind, -1, scalar(operator, "eps", eps), tuple(vectors))
    return _call(operation, [x, *vectors.values()], out, device)


def _call(
    operation: Normalize, inputs: list[Array], out: Array | None, device: str | None
) -> Array:
    operator, shape = operation.kind.value, inputs[0].shape
    check_limit(operator, "the length of the axis", shape[operation.axis], MAX_ROW_LENGTH)
    check_result(operator, shape, operation.dtype, out)
    return call(operation, inputs, [(shape, operation.dtype)], out, device)[0]


def _with_most_rows(*views: View) -> list[View]:
    """As (..., row, column): axes merge where all the views allow, and the longest is the rows."""
    *leading, length = views[0].shape
    shapes = ((*leading[:n], math.prod(leading[n:]), length) for n in range(len(leading) + 1))
    shape = next(each for each in shapes if all(view.can_reshape(each) for view in views))
    longest = shape.index(max(shape[:-1]))
    return [view.reshape(shape).swapaxes(longest, -2) for view in views]
