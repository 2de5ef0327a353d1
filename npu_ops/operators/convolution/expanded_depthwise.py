"""A 1x1 convolution and the depthwise one behind it, as one step. MobileNets are made of these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.epilogue.quantised import quantised_epilogue
from npu_ops.designs.gemm.epilogue.stages import OperandType
from npu_ops.designs.gemm.kernels import kernel_for
from npu_ops.designs.gemm.maps.spec import Producer
from npu_ops.hardware.formats import I8
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import View
from npu_ops.operators.lines import lies_in_lines
from npu_ops.operators.maps.lowering import fits
from npu_ops.pipeline.lowering import Lowering, Operation, Refusal

if TYPE_CHECKING:
    from npu_ops.operators.convolution.lowering import Convolve

# A core holds the weights of all these channels, and has commands for each step of them.
_MOST_CHANNELS = 256


def can_fuse(first: "Convolve", second: "Convolve") -> bool:
    """For a packed 1x1 convolution of bytes, and a window that skips no pixel."""
    is_pointwise = all(axis == Axis.identity(axis.size) for axis in (first.down, first.across))
    return (
        is_pointwise
        and (first.groups, first.variant, first.channels_first) == (1, None, second.channels_first)
        and first.packing is not None
        and first.sums.is_quantised
        and first.sums.out_dtype.itemsize == 1
        and 0 not in (*first.sums.shape, *second.sums.shape)
        and all(axis.spacing(axis.taps) == 1 for axis in (second.down, second.across))
    )


@dataclass(frozen=True)
class ExpandedDepthwise(Operation):
    """Its inputs are the `count` of the first, and then the second's from its weight on."""

    first: "Convolve"
    second: "Convolve"
    count: int

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> Sequence[View] | Refusal:
        own, others = inputs[: self.count], inputs[self.count :]
        if (producer := self._producer(lowering, own)) and self.second.is_depthwise(others[0]):
            trial = Lowering(lowering.chip, lowering.buffers)
            job, _ = self.second.depthwise_job(trial, [own[0], *others], out, producer)
            if fits(kernel_for(lowering.chip, I8, self.first.precision), job):
                return self.second.depthwise(lowering, [own[0], *others], out, producer)
        between = self.first.lower(lowering, own, None)
        if isinstance(between, Refusal):
            return between
        return self.second.lower(lowering, [*between, *others], out)

    def _producer(self, lowering: Lowering, inputs: Sequence[View]) -> Producer | None:
        first, (x, weight, *given) = self.first, inputs
        filters = first.sums.shape[first.channel_axis]
        rows = [first.as_nhwc(view[(None,) * (x.ndim - view.ndim)]) for view in given]
        are_rows = all(
            (row.shape, row.itemsize) == ((1, 1, 1, filters), WORD_BYTES)
            and lies_in_lines(lowering, row)
            for row in rows
        )
        # With as many channels as filters, the two steps apart move little more.
        widens = 0 < x.shape[first.channel_axis] <= min(_MOST_CHANNELS, filters // 2)
        if not (first.packing and are_rows and widens and lowering.is_packed(weight)):
            return None
        types = tuple(OperandType(row.dtype, is_row=True) for row in rows)
        epilogue = quantised_epilogue(first.stages, types, first.sums.out_dtype)
        weights = first.packing.of(weight.reshape((1, *weight.shape[-4:])))
        producer = Producer(weights, tuple(rows), epilogue, first.sums.out_dtype)
        return producer if epilogue.reads_blocks else None
