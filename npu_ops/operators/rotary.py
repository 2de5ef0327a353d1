"""Rotary positions as one step, for the backends, which find them in pieces."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_ops.designs.gemm.epilogue import Stage
from npu_ops.hardware.formats import Array
from npu_ops.hardware.views import View
from npu_ops.operators.concatenation import Share, fill_places
from npu_ops.operators.lines import empty_lines, in_lines, without_repeats
from npu_ops.operators.maps import MapOperation
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering, Refusal

_NAME = "rotary positions"


def rotated(x: Array, cos: Array, sin: Array) -> Array:
    """`x * cos + concatenate((-b, a), -1) * sin`, where a and b are the halves of x's last axis."""
    return call(Rotate(x.dtype), (x, cos, sin), [(x.shape, x.dtype)], None, None)[0]


@dataclass(frozen=True)
class Rotate(MapOperation):
    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        x, cos, sin = inputs
        result = empty_lines(_NAME, lowering, x.shape, x.dtype)
        shares = rotary_shares(lowering, x, cos, sin, result)
        return fill_places(_NAME, lowering, self.kernel(lowering), shares) or [result]


def rotary_shares(lowering: Lowering, x: View, cos: View, sin: View, result: View) -> list[Share]:
    shape = x.shape
    x, cos, sin = (
        in_lines(_NAME, lowering, without_repeats(view, 1)).made(lowering).broadcast_to(shape)
        for view in (x, cos, sin)
    )
    first, second = (..., slice(shape[-1] // 2)), (..., slice(shape[-1] // 2, None))
    return [
        Share([x[own], cos[own], x[other], sin[own]], result[own], (_TIMES, Stage(name, (), 1)))
        for own, other, name in ((first, second, "sub_product"), (second, first, "add_product"))
    ]


_TIMES = Stage("mul", operand=0)
