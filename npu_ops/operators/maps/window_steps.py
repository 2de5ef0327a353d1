"""Windows on the matrix program: what depthwise convolution, padding and pooling share."""

from collections.abc import Sequence

from npu_ops.designs.gemm.epilogue.stages import Stage
from npu_ops.designs.gemm.maps.spec import Map, Producer, Window
from npu_ops.hardware.formats import DType
from npu_ops.hardware.views import View
from npu_ops.operators.lines import empty_lines, in_lines, may_write, with_last_stride
from npu_ops.operators.maps.lowering import in_image_lines, job_of
from npu_ops.pipeline.lowering import Lowering, Refusal


def as_nhwc(view: View, channels_first: bool) -> View:
    batched = view if view.ndim == 4 else view[None]
    return batched.transpose(0, 2, 3, 1) if channels_first else batched


def from_nhwc(result: View | Refusal, channels_first: bool, rank: int) -> list[View] | Refusal:
    """As `Operation.lower` returns it."""
    if isinstance(result, Refusal):
        return result
    result = result.transpose(0, 3, 1, 2) if channels_first else result
    return [result if rank == 4 else result[0]]


def window_job(
    operator: str,
    lowering: Lowering,
    x: View,
    window: Window,
    stages: tuple[Stage, ...],
    operands: Sequence[View],
    dtype: DType,
    *,
    is_quantised: bool = False,
    out: View | None = None,
    producer: Producer | None = None,
) -> tuple[Map, View]:
    """And its result. All views are NHWC, and the operands broadcast to the result."""
    channels = window.weights.shape[-1] if window.weights else x.shape[-1]
    shape = x.shape[0], window.down.outputs, window.across.outputs, channels
    if window.weights:
        window = window._replace(
            weights=in_lines(operator, lowering, window.weights).made(lowering)
        )
    x = in_lines(operator, lowering, x).made(lowering)
    read = [in_image_lines(operator, lowering, view, shape) for view in operands]
    inputs = [x, *read, *filter(None, [window.weights])]
    if not (out and out.size and may_write(lowering, out, dtype, inputs)):
        out = empty_lines(operator, lowering, shape, dtype)
    job = job_of(x, with_last_stride(out), stages, read, window, is_quantised=is_quantised)
    return job._replace(producer=producer), out
