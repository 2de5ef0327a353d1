"""`element_wise`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.gemm.epilogue.stages import Stage
from npu_ops.hardware.formats import F32, FLOATS, I8, Array, DType
from npu_ops.hardware.views import Shape, View
from npu_ops.operators.arguments import check_size, dtype_option, shape_of, tensor
from npu_ops.operators.maps.lowering import MapOperation, narrow_type, run_map
from npu_ops.operators.operands import check_result
from npu_ops.operators.packed import as_vector
from npu_ops.operators.post_ops import ElementWise, PostOp, Sums, fuse, listed
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering, Refusal

_NAME = "element_wise"


def element_wise(
    x: ArrayLike,
    post_ops: Iterable[PostOp] | PostOp = (),
    *,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """Any number of post-ops on `x`, computed in f32 and rounded once.

    Parameters
    ----------
    x
        An array of float32, float16, bfloat16 or int8.
    post_ops
        A step from `npu.post`, or a list of them. Their operands broadcast with `x`.
    out_dtype
        One of the same types, and by default that of `x`. int8 is rounded to even and saturated.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An array of the shape to which `x` and the operands broadcast.

    Raises
    ------
    TypeError
        If the arrays and the result have more than one type other than float32.
    ValueError
        If the shapes do not broadcast.

    Examples
    --------
    >>> npu.element_wise([-3.0, 2.0], [npu.post.add(1.0), npu.post.relu()])
    array([0., 3.], dtype=float32)
    """
    x = tensor(_NAME, "x", x, (*FLOATS, I8))
    dtype = (
        x.dtype if out_dtype is None else dtype_option(_NAME, "out_dtype", out_dtype, (*FLOATS, I8))
    )
    steps = listed(_NAME, post_ops)
    given = [as_vector(step.operand) for step in steps if isinstance(step, ElementWise)]
    shapes = [x.shape, *(shape_of(_NAME, "an operand", each) for each in given)]
    for each in shapes[1:]:
        check_size(_NAME, "an operand", each, x.dtype)
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        listing = ", ".join(map(str, shapes))
        raise ValueError(f"{_NAME}: the shapes {listing} do not broadcast together") from None
    types = [each.dtype for each in given if getattr(each, "dtype", None) in (*FLOATS, I8)]
    narrow = narrow_type([x.dtype, dtype, *types])
    if dtype not in (narrow, F32):
        raise TypeError(f"{_NAME}: {x.dtype} becomes {dtype} only by way of float32, in two calls")
    check_result(_NAME, shape, dtype, out)
    sums = Sums(_NAME, "x or the result", narrow, dtype, shape)
    stages, operands = _with_constants(*fuse(sums, steps, None, None, any_order=True), given)
    operation = ElementSteps(narrow, shape, stages, dtype)
    return call(operation, (x, *operands), [(shape, dtype)], out, device)[0]


def _with_constants(
    stages: Sequence[Stage], operands: Sequence[Array], given: Sequence[object]
) -> tuple[tuple[Stage, ...], list[Array]]:
    """A Python float travels in the header, and not as a tensor that each call must copy."""
    kept: list[Array] = []

    def renumbered(stage: Stage) -> Stage:
        if stage.operand is None:
            return stage
        operand = operands[stage.operand]
        if isinstance(given[stage.operand], float) and stage.name != "prelu" and not stage.position:
            return Stage(stage.name, (int(operand.view(np.int32)),))
        kept.append(operand)
        return stage._replace(operand=len(kept) - 1)

    return tuple(map(renumbered, stages)), kept


@dataclass(frozen=True)
class ElementSteps(MapOperation):
    """Its inputs are x, and then the operands of the stages."""

    shape: Shape
    stages: tuple[Stage, ...]
    out_dtype: DType
    is_quantised: bool = False

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        if 0 in self.shape:
            return [lowering.empty(self.shape, self.out_dtype)]
        views = [view.broadcast_to(self.shape) for view in inputs]
        kernel = self.kernel(lowering)
        result = run_map(
            _NAME, lowering, kernel, views, self.stages, self.out_dtype, out, self.is_quantised
        )
        return result if isinstance(result, Refusal) else [result]
