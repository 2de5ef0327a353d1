"""`gemm` and `conv2d` with ONNX's quantised meaning, on the int8 multiplier.

The sum of (a - za) * (b - zb) is that of a * b, less that of a * zb, less za times that of b - zb.
The last term and the bias make one offset for each channel. The second is a product of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from npu_ops.designs.gemm.epilogue.stages import factors
from npu_ops.hardware.formats import F32, I8, I32, U8, Array
from npu_ops.hardware.views import Shape, View
from npu_ops.limits import MAX_QUANTISED_POST_OPS, check_limit
from npu_ops.operators.arguments import any_array, dtype_option
from npu_ops.operators.packed import PackedWeight
from npu_ops.operators.post_ops import ElementWise, Fused, PostOp, Quantise, Sums
from npu_ops.operators.quantisation.requantising import Requantiser
from npu_ops.operators.quantisation.tensors import (
    BYTES,
    Quantised,
    as_quantised,
    as_signed,
    reach,
    scales,
    zero_points,
)
from npu_ops.operators.quantisation.weights import Parameters, QuantisedWeight, Signature
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import HostTask, Lowering, Operation
from npu_ops.pipeline.traced import Traced

_INT32_MAX = 2**31 - 1
_F32_BITS, _HUGE_BIAS = 24, 2**26

# Calls the operator with a weight, an epilogue and `out`.
Run: TypeAlias = Callable[[Sums, Array | PackedWeight, Fused, Array | None], Array]


def quantised_product(
    signature: Signature,
    given: tuple[Any, Any],
    x: Array,
    weight: Array | PackedWeight,
    steps: Sequence[PostOp],
) -> "QuantisedProduct | None":
    """None for floats, and for a matrix product of plain int8."""
    if x.dtype not in BYTES or weight.dtype not in BYTES:
        return None
    described = [*given, *(step.operand for step in steps if isinstance(step, ElementWise))]
    is_plain = x.dtype == weight.dtype == I8 and not signature.has_filters
    is_plain &= not any(isinstance(each, Quantised | Quantise) for each in (*described, *steps))
    if isinstance(weight, QuantisedWeight):
        is_plain &= weight.parameters.scale is None and weight.zero_points is None
    return None if is_plain else QuantisedProduct(signature, given, x, weight, steps)


class QuantisedProduct:
    def __init__(
        self,
        signature: Signature,
        given: tuple[Any, Any],
        x: Array,
        weight: Array | PackedWeight,
        steps: Sequence[PostOp],
    ) -> None:
        operator, name, weight_name, has_filters = self._signature = signature
        check_limit(operator, "the number of post-ops", len(steps), MAX_QUANTISED_POST_OPS)
        self._x, self._weight, self._steps = x, weight, list(steps)
        self._channels, self._depth = signature.channels_and_depth(weight.shape)
        if not self._depth:
            raise ValueError(
                f"{operator}: {weight_name} has shape {weight.shape}, so nothing to sum"
            )
        if isinstance(weight, PackedWeight):
            assert isinstance(weight, QuantisedWeight)
            self._parameters = weight.parameters
        else:
            self._parameters = Parameters.of(signature, given[1], weight)
        source = as_quantised(given[0])
        self._is_scaled = source.scale is not None or self._parameters.scale is not None
        self._scale = scales(operator, name, source.scale)
        zero: Any = source.zero_point
        # Dynamic quantisation has a new zero point in each call, which a matrix's plan can serve.
        self._is_dynamic = (
            isinstance(zero, Traced) and (zero.dtype, zero.size) == (x.dtype, 1) and not has_filters
        )
        if not self._is_dynamic:
            # An image with no pixels is replaced by zeros, which must read as padding.
            zero = np.asarray(zero_points(operator, name, zero, x.dtype)[0] * bool(x.size))
        self._zero_point = zero

    def sums(self, shape: Shape, asked: DTypeLike | None) -> Sums:
        operator, name, _, has_filters = self._signature
        last = self._steps[-1] if self._steps else None
        offered = [last.dtype, F32] if isinstance(last, Quantise) else [F32, I8, U8]
        if not (self._is_scaled or isinstance(last, Quantise)):
            offered.insert(0, I32)
        dtype = offered[0] if asked is None else dtype_option(operator, "out_dtype", asked, offered)
        if dtype in BYTES and not isinstance(last, Quantise):
            self._steps.append(Quantise(1.0, 0, dtype))
        padding = int(self._zero_point) if has_filters else 0
        return Sums(operator, name, I8, dtype, shape, is_quantised=True, zero_point=padding)

    def run(
        self,
        run: Run,
        sums: Sums,
        scale: Array | None,
        bias: Array | None,
        out: Array | None,
        *,
        alpha: float = 1,
        beta: float = 1,
        channels_first: bool = False,
    ) -> Array:
        """An integer bias is added to the sums, and a float one after they are scaled."""
        operator, weight = sums.operator, self._weight
        is_float_bias = bias is not None and bias.dtype == F32
        if bias is not None and not is_float_bias and beta != 1:
            raise ValueError(f"{operator}: beta must be 1 for the integer c of a quantised product")
        if sums.out_dtype == I32 and (
            self._steps or alpha != 1 or scale is not None or is_float_bias
        ):
            raise ValueError(
                f"{operator}: an int32 result is the exact sum, plus an integer bias if there is "
                "one; for anything more, ask for out_dtype float32 or end with post.quantise"
            )
        if not 0 < alpha < np.inf:
            raise ValueError(f"{operator}: alpha is {alpha}; a quantised product's is positive")
        if 0 in sums.shape:
            return run(sums, weight, ((), []), out)
        row_shape: Shape = (self._channels, 1, 1) if channels_first else (self._channels,)
        row_shape = row_shape if weight.ndim > 1 else ()
        integers = np.zeros((), I32) if bias is None or is_float_bias else bias
        integers = any_array(operator, "the bias", integers)
        bound, added = self._bound(), np.abs(integers, dtype=np.int64)
        is_row = integers.shape == row_shape
        added = added.reshape(-1) if is_row else added.max(initial=0)
        shifts = _coarsening(bound, added) * (is_row and sums.out_dtype != I32)
        bound = bound + added >> shifts
        what = "the most that a sum and its bias could reach, which must fit int32,"
        check_limit(operator, what, int(bound.max()), _INT32_MAX)
        if shifts.any():
            late_bias = np.rint(np.ldexp(integers.reshape(-1), -shifts)).astype(I32)
            integers = np.zeros((), I32)

        def as_row(vector: Array) -> Array:
            return self._kept(vector.reshape(row_shape))

        unit = (
            alpha * self._scale * (1 if self._parameters.scale is None else self._parameters.scale)
        )
        requantiser = Requantiser(
            sums, np.ldexp(unit, shifts) if shifts.any() else unit, bound, as_row
        )
        if (offsets := self._offsets(integers, row_shape)) is not None:
            requantiser.add("subtract", operand=offsets)
        if isinstance(weight, PackedWeight):
            zeros: Any = self._packed and self._packed.zero_points
        else:
            zeros = self._parameters.as_weight(self._signature, weight)
        taken_off = len(requantiser.operands)
        if zeros is not None:
            requantiser.add("subtract", operand=zeros)
        if most := int(shifts.max()):
            requantiser.add("rescale", 0, most, 0, operand=as_row((1 << most - shifts).astype(I32)))
            requantiser.add("subtract", operand=as_row(-late_bias))
        if scale is not None:
            requantiser.to_float()
            requantiser.add("mul", operand=scale)
        if is_float_bias and beta:
            requantiser.to_float()
            requantiser.add("add", *factors(beta), operand=bias)
        requantiser.finish(self._steps)
        if zeros is not None:
            # It runs only now that every argument has been checked.
            plain = sums._replace(out_dtype=I32)
            requantiser.operands[taken_off] = run(plain, zeros, ((), []), None)
        return run(sums, weight, (tuple(requantiser.stages), requantiser.operands), out)

    @property
    def _packed(self) -> QuantisedWeight | None:
        return self._weight if isinstance(self._weight, QuantisedWeight) else None

    def _kept(self, row: Array) -> Array:
        is_row = row.size == self._channels > 0
        return self._packed.on_device(row) if self._packed and is_row else row

    def _bound(self) -> Array:
        """Of each channel's sums. Parts of a sum may wrap, so long as the whole fits int32."""
        weight, parameters = self._weight, self._parameters
        x_reach = 255 if self._is_dynamic else reach(self._x.dtype, self._zero_point)
        magnitudes = self._depth * reach(weight.dtype, parameters.zero_point)
        if self._packed:
            magnitudes = self._packed.magnitudes
        elif type(weight) is np.ndarray and x_reach * magnitudes.max(initial=0) > _INT32_MAX // 4:
            magnitudes = parameters.magnitudes(self._signature, weight)
        bound: Array = x_reach * magnitudes.max(tuple(range(magnitudes.ndim - 1)), initial=0)
        return bound

    def _offsets(self, bias: Array, row_shape: Shape) -> Array | None:
        """What to take off the sums. If an input is traced, the host works it out in each call."""
        weight, zero = self._weight, self._zero_point
        if not self._is_dynamic and not as_signed(self._x.dtype, zero):
            return self._kept(np.asarray(-bias.astype(I32))) if bias.any() else None
        if not self._signature.has_filters and weight.ndim > 2:
            row_shape = (*weight.shape[:-2], *[1] * (self._x.ndim > 1), *row_shape)
        signature = None if self._packed else self._signature
        shape = np.broadcast_shapes(row_shape, bias.shape)
        operation = _Offsets(signature, self._x.dtype == U8, row_shape, shape)
        summed: Any = self._packed.channel_sums if self._packed else weight
        inputs = summed, self._depth * self._parameters.zero_point, zero, bias
        if any(isinstance(each, Traced) for each in inputs):
            return call(
                operation,
                inputs,
                [(shape, I32)],
                None,
                None,
            )[0]
        operation.compute(offsets := np.empty(shape, I32), *inputs)
        return self._kept(offsets)


def _coarsening(bound: Array, bias: Array) -> Array:
    """By how many bits to shift each channel's sums down, before its bias is added.

    Quantisers give a channel with next to no weights a bias near int32's limit. It keeps as many
    bits as f32 would, so that it neither wraps nor needs a finer multiplier than the rest.
    """
    is_huge = bias > np.maximum(2 * bound, _HUGE_BIAS)
    return np.where(is_huge, np.frexp(bias)[1].astype(np.int64) - _F32_BITS, 0)


@dataclass(frozen=True)
class _Offsets(Operation):
    signature: Signature | None  # of the weight, unless its channels are summed already
    is_unsigned: bool
    row_shape: Shape
    shape: Shape

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        target = lowering.empty(self.shape, I32)
        task = HostTask(self.compute, (target,), tuple(inputs), host_bytes=inputs[0].nbytes)
        lowering.tasks.append(task)
        return [target]

    def compute(
        self, target: Array, weight: Array, zero_sums: Array, zero_point: Array, bias: Array
    ) -> None:
        sums = (self.signature.channel_sums(weight) if self.signature else weight) - zero_sums
        signed = zero_point.item() - 128 * self.is_unsigned
        np.copyto(target, signed * sums.reshape(self.row_shape) - bias, casting="unsafe")
