"""Element-wise steps, means and concatenation of quantised tensors, with ONNX's meaning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.taps import Combine
from npu_ops.designs.gemm.epilogue.stages import Stage
from npu_ops.designs.gemm.maps.spec import Window
from npu_ops.designs.gemm.maps.windows import word_of
from npu_ops.hardware.formats import I8, Array, DType
from npu_ops.hardware.views import Shape, View
from npu_ops.limits import MAX_SUM_LENGTH, check_limit
from npu_ops.operators.maps.arranging import joined_shape
from npu_ops.operators.maps.concatenation import concatenated
from npu_ops.operators.maps.element_wise import ElementSteps
from npu_ops.operators.maps.lowering import MapOperation, run_jobs
from npu_ops.operators.maps.window_steps import as_nhwc, from_nhwc
from npu_ops.operators.operands import check_result
from npu_ops.operators.pooling.windows import pool_jobs
from npu_ops.operators.post_ops import ElementWise, Fused, PostOp, Quantise, Sums
from npu_ops.operators.quantisation.requantising import Requantiser
from npu_ops.operators.quantisation.tensors import (
    BYTES,
    Quantised,
    as_signed,
    reach,
    scales,
    values_of,
    zero_points,
)
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering, Refusal


def quantised_steps(x: Quantised, steps: Sequence[PostOp], dtype: DType) -> Array:
    """The steps' operands broadcast to `x`."""
    values = values_of("element_wise", "x", x, BYTES)
    stages, operands = _fused("element_wise", x, values.shape, steps, dtype)
    operation = ElementSteps(I8, values.shape, stages, dtype, is_quantised=True)
    return call(operation, (values, *operands), [(values.shape, dtype)], None, None)[0]


def quantised_mean(
    x: Quantised, down: Axis, across: Axis, steps: Sequence[PostOp], dtype: DType
) -> Array:
    """Of each window of an NCHW batch. Padding counts."""
    values, taps = values_of("avg_pool2d", "x", x, BYTES), down.taps * across.taps
    check_limit("avg_pool2d", "the size of a quantised window", taps, MAX_SUM_LENGTH // 256)
    if min(down.outputs, across.outputs, values.size) < 1:
        raise ValueError(f"avg_pool2d: x has shape {values.shape}, which holds no window")
    shape = (*values.shape[:2], down.outputs, across.outputs)
    stages, operands = _fused("avg_pool2d", x, shape, steps, dtype, taps)
    padding = word_of(np.asarray(x.zero_point).item(), values.dtype)
    operation = _Mean(I8, Window(Combine.MULTIPLY_ADD, down, across, padding), stages, dtype)
    return call(operation, (values, *operands), [(shape, dtype)], None, None)[0]


def quantised_cat(
    tensors: Sequence[Quantised], dim: int, steps: Sequence[PostOp], dtype: DType
) -> Array:
    """Each tensor goes through the steps, from its own scale."""
    if any(isinstance(step, ElementWise) for step in steps):
        raise ValueError("cat: no step with an operand can follow a quantised concatenation")
    values = [values_of("cat", "a tensor", each, BYTES) for each in tensors]
    shape, axis = joined_shape(values, dim)
    stages = tuple(_fused("cat", each, shape, steps, dtype)[0] for each in tensors)
    return concatenated(values, stages, shape, axis, dtype)


def _fused(
    operator: str, x: Quantised, shape: Shape, steps: Sequence[PostOp], dtype: DType, taps: int = 0
) -> Fused:
    """For the values themselves, or for the mean of so many, which the multiplier has summed."""
    check_result(operator, shape, dtype, None)
    kind = values_of(operator, "x", x, BYTES).dtype
    zero, count = zero_points(operator, "x", x.zero_point, kind), max(taps, 1)
    sums = Sums(operator, "x", I8, dtype, shape, is_quantised=True)
    unit = scales(operator, "x", x.scale) / count
    requantiser = Requantiser(sums, unit, reach(kind, zero) * count, np.asarray)
    if not taps:
        requantiser.codes = Quantise(unit.item(), zero.item(), kind)
    elif offset := (as_signed(kind, zero) * taps).item():
        requantiser.add("subtract", offset)
    requantiser.finish(steps)
    return tuple(requantiser.stages), requantiser.operands


@dataclass(frozen=True)
class _Mean(MapOperation):
    window: Window
    stages: tuple[Stage, ...]
    out_dtype: DType

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        x, *operands = (as_nhwc(view[(None,) * (4 - view.ndim)], True) for view in inputs)
        epilogue = self.stages, operands, self.out_dtype
        jobs = pool_jobs("avg_pool2d", lowering, x, self.window, *epilogue, is_quantised=True)
        for job, _ in jobs:
            if refusal := run_jobs("avg_pool2d", lowering, self.kernel(lowering), [job]):
                return refusal
        return from_nhwc(jobs[-1][1], True, 4)
