"""From the views of a pooling step to its plans and host copies."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_ops.designs.pool.plan import INDEX, plan_pool
from npu_ops.designs.pool.spec import Pool
from npu_ops.hardware.formats import U8
from npu_ops.hardware.views import View
from npu_ops.pipeline.lowering import Lowering, Operation, Refusal

_TO_NHWC, _TO_NCHW, _AS_IS = (0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 2, 3)


@dataclass(frozen=True)
class Pooling(Operation):
    """Its results are the values, and then the indices if it is asked for them."""

    pool: Pool
    channels_first: bool
    variant: str | None

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        (x,) = inputs
        add_batch = () if x.ndim == 4 else None
        image, out = x[add_batch], out and out[add_batch]
        # A convolution's result is pooled as it lies, and the next one reads ours as it lies.
        turned = self.channels_first and not self.variant and _lies_channels_last(lowering, image)
        if turned:
            image, out = image.transpose(*_TO_NHWC), out and out.transpose(*_TO_NHWC)
        results = self._lower(lowering, image, out, self.channels_first and not turned)
        if isinstance(results, Refusal):
            return results
        results = [result.transpose(*_TO_NCHW if turned else _AS_IS) for result in results]
        return results if x.ndim == 4 else [result[0] for result in results]

    def batched_inputs(self, inputs: Sequence[View]) -> Sequence[int]:
        return [0] if inputs[0].ndim == 4 and not self.pool.return_indices else []

    def _lower(
        self, lowering: Lowering, image: View, out: View | None, channels_first: bool
    ) -> list[View] | Refusal:
        pool, (images, *sizes) = self.pool, image.shape
        outputs = pool.rows.outputs, pool.columns.outputs
        shape = (images, sizes[0], *outputs) if channels_first else (images, *outputs, sizes[2])
        dtypes = [pool.out_dtype, INDEX][: 1 + pool.return_indices]
        if not image.size:
            return [lowering.empty(shape, dtype) for dtype in dtypes]
        planes, channels = (images * sizes[0], 1) if channels_first else (images, sizes[2])
        pool = pool._replace(planes=planes, channels=channels)
        planned = plan_pool(pool, lowering.chip, self.variant)

        def unpadded(rows: View, width: int, shape: Sequence[int]) -> View:
            pixels = rows[:, : width * planned.channels]
            pixels = pixels.reshape((rows.shape[0], width, planned.channels))
            return pixels[..., :channels].reshape(shape)

        if planned.source_row_elements is None:
            source = lowering.packed(image)
        else:
            rows = planes * pool.rows.size
            source = lowering.empty((rows, planned.source_row_elements), pool.dtype)
            target = unpadded(source, pool.columns.size, image.shape)
            lowering.copy(image, target, plain=not lowering.on_device(image))
        outs = list(zip(dtypes, planned.result_row_elements, (out, None), strict=False))
        written = [
            lowering.packed_target(shape, dtype, wanted, [source])
            if row_elements == outputs[1] * channels
            else lowering.empty((planes * outputs[0], row_elements), dtype)
            for dtype, row_elements, wanted in outs
        ]
        partials = [lowering.empty((planned.partial_bytes,), U8)] if planned.partial_bytes else []
        lowering.run(planned.plan, [source, *written, *partials])
        return [
            rows
            if rows.ndim == 4
            else lowering.copy(
                unpadded(rows, outputs[1], shape),
                wanted or lowering.empty(shape, dtype),
                plain=False,
            )
            for rows, (dtype, _, wanted) in zip(written, outs, strict=True)
        ]


def _lies_channels_last(lowering: Lowering, nchw: View) -> bool:
    steps = [
        abs(step) for size, step in zip(nchw.shape[2:], nchw.strides[2:], strict=True) if size > 1
    ]
    is_last = nchw.shape[1] > 1 and abs(nchw.strides[1]) < min(steps, default=0)
    return is_last and lowering.on_device(nchw)
