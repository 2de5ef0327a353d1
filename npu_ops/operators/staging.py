"""Copies an input to the device once, for all the steps that read it."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_ops.hardware.formats import Array
from npu_ops.hardware.views import View
from npu_ops.operators.lines import in_lines, without_repeats
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering, Operation


def staged(x: Array) -> Array:
    return call(Staging(), [x], [(x.shape, x.dtype)], None, None)[0]


@dataclass(frozen=True)
class Staging(Operation):
    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        (x,) = inputs
        lines = in_lines("an input", lowering, without_repeats(x, kept_axes=1))
        return [lines.made(lowering).broadcast_to(x.shape)]
