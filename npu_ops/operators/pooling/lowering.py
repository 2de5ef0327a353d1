"""From the views of a pooling step to its plans and host copies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from npu_ops.designs.gemm.kernels import Family
from npu_ops.designs.pool.header import INDEX
from npu_ops.designs.pool.levels import scratch_bytes, tilings
from npu_ops.designs.pool.plan import plan_level
from npu_ops.designs.pool.spec import Pool
from npu_ops.designs.pool.tiling import Tiling
from npu_ops.designs.pool.variants import VARIANTS
from npu_ops.designs.variants import choose
from npu_ops.hardware.rates import LINE_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.hardware.views import View
from npu_ops.limits import MAX_TENSOR_BYTES
from npu_ops.operators.families import MatrixOperation
from npu_ops.operators.pooling.windows import on_matrix_program
from npu_ops.pipeline.lowering import Lowering, Operation, Refusal
from npu_ops.runtime.plan import Choice

_TO_NHWC, _TO_NCHW, _AS_IS = (0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 2, 3)


@dataclass(frozen=True)
class Pooling(MatrixOperation):
    """Its results are the values, and then the indices if it is asked for them."""

    pool: Pool
    channels_first: bool
    variant: str | None

    @property
    def needs(self) -> Family:
        return Family.VISION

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

    def among(self, operations: Sequence[Operation]) -> Operation:
        if self.variant:
            return self
        return on_matrix_program(self, self.pool, self.channels_first, operations)

    def batched_inputs(self, inputs: Sequence[View]) -> Sequence[int]:
        return [0] if inputs[0].ndim == 4 and not self.pool.return_indices else []

    def _lower(
        self, lowering: Lowering, image: View, out: View | None, channels_first: bool
    ) -> list[View] | Refusal:
        (images, *sizes), rows, columns = image.shape, self.pool.rows, self.pool.columns
        outputs = rows.outputs, columns.outputs
        shape = (images, sizes[0], *outputs) if channels_first else (images, *outputs, sizes[2])
        planes, channels = (images * sizes[0], 1) if channels_first else (images, sizes[2])
        pool = self.pool._replace(channels=channels)
        results = [lowering.packed_target(shape, pool.out_dtype, out, [image])]
        results += [lowering.empty(shape, INDEX)] if pool.return_indices else []
        if not image.size:
            return results
        chosen = choose(pool.operator, VARIANTS, pool, lowering.chip, self.variant)
        if isinstance(chosen, str):
            return Refusal(chosen)
        row, choice = chosen

        packed = image if lowering.is_packed(image) else lowering.empty(image.shape, pool.dtype)
        source = packed.reshape((planes, rows.size, columns.size, channels))
        targets = [result.reshape((planes, *outputs, channels)) for result in results]
        needed_bytes = _needed_read_bytes(pool, planes), sum(result.nbytes for result in results)
        levels = tilings(pool, row.kernel, source, targets, lowering.chip, lowering.empty)
        if (most := scratch_bytes(levels)) > MAX_TENSOR_BYTES:
            sizes_text = f"{most:,}, and the limit is {MAX_TENSOR_BYTES:,}"
            return Refusal(f"{pool.operator}: the window's scratch in bytes is {sizes_text}")
        # An array that the host repacks needs no other copy into a device buffer.
        readers = [tiling for tiling in levels if tiling.level.source.buffer == packed.buffer]
        is_plain = image.is_contiguous and image.dtype == pool.dtype
        origin = image if is_plain and all(each.repacks_source for each in readers) else packed
        if packed is not image and origin is packed:
            lowering.copy(image, packed)
        for tiling in levels:
            source = tiling.level.source
            if source.buffer == packed.buffer:
                source = source.moved(origin.buffer, origin.offset - packed.offset)
            for part in _within_limit(tiling):
                _add_level(lowering, part, source, choice, needed_bytes)
                needed_bytes = 0, 0
        return results


def _within_limit(tiling: Tiling) -> list[Tiling]:
    """Strips overlap, so once they are repacked they may be too large for one buffer."""
    half, sources = len(tiling.groups) // 2, [group.source for group in tiling.groups]
    if not (half and tiling.repacks_source and _offsets(sources)[-1] > MAX_TENSOR_BYTES):
        return [tiling]
    parts = slice(half), slice(half, None)
    halves = (tiling._replace(groups=tiling.groups[p], layouts=tiling.layouts[p]) for p in parts)
    return [part for each in halves for part in _within_limit(each)]


def _add_level(
    lowering: Lowering, tiling: Tiling, origin: View, choice: Choice, needed_bytes: tuple[int, int]
) -> None:
    """`origin` has the source's bytes, and is where the host reads them if it repacks them."""
    level, groups = tiling.level, tiling.groups
    source, reads = level.source, [group.source for group in groups]
    target, writes = level.target, [group.target for group in groups]
    if tiling.repacks_source:
        source, reads = _repacked(lowering, reads)
        for group, copy in zip(groups, reads, strict=True):
            strips = group.source.moved(origin.buffer, origin.offset - level.source.offset)
            lowering.copy(strips, copy, plain=not lowering.on_device(strips))
    if tiling.repacks_target:
        target, writes = _repacked(lowering, writes)
    placed = [g._replace(source=r, target=w) for g, r, w in zip(groups, reads, writes, strict=True)]
    tiling = tiling._replace(level=level._replace(source=source, target=target), groups=placed)
    lowering.run(plan_level(tiling, lowering.chip, choice, needed_bytes), [source, target])
    if tiling.repacks_target:
        for group, copy in zip(groups, writes, strict=True):
            lowering.copy(copy, group.target, plain=False)


def _offsets(views: Sequence[View]) -> list[int]:
    return [*accumulate((round_up(view.nbytes, LINE_BYTES) for view in views), initial=0)]


def _repacked(lowering: Lowering, views: Sequence[View]) -> tuple[View, list[View]]:
    """A new buffer, and a contiguous place in it for each view."""
    *offsets, end = _offsets(views)
    whole = lowering.empty((end // views[0].itemsize,), views[0].dtype)
    places = zip(views, offsets, strict=True)
    return whole, [View.contiguous(whole.buffer, v.shape, v.dtype, at) for v, at in places]


def _needed_read_bytes(pool: Pool, planes: int) -> int:
    """Strides may leave rows, and whole words of a row, in no window."""
    rows, columns, pixel_bytes = pool.rows, pool.columns, pool.channels * pool.dtype.itemsize
    window_bytes = max(WORD_BYTES, columns.taps * pixel_bytes)
    row_bytes = min(columns.size * pixel_bytes, columns.outputs * window_bytes)
    return planes * min(rows.size, rows.outputs * rows.taps) * row_bytes


def _lies_channels_last(lowering: Lowering, nchw: View) -> bool:
    axes = zip(nchw.shape[2:], nchw.strides[2:], strict=True)
    least_step = min((abs(step) for size, step in axes if size > 1), default=0)
    return nchw.shape[1] > 1 and abs(nchw.strides[1]) < least_step and lowering.on_device(nchw)
