"""What the steps in which channels never meet share: their program, their axes and their plans."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from npu_ops.designs.gemm.commands.taps import Combine
from npu_ops.designs.gemm.epilogue.quantised import quantised_epilogue
from npu_ops.designs.gemm.epilogue.stages import OperandType, Stage, epilogue_for
from npu_ops.designs.gemm.kernels import PRECISIONS, Kernel, kernel_for
from npu_ops.designs.gemm.maps.spec import Map, Window, repeats_a_row
from npu_ops.designs.gemm.maps.tiles import MapTiles
from npu_ops.designs.gemm.maps.tiling import best_tile
from npu_ops.designs.gemm.products.plan import plan_of
from npu_ops.hardware.formats import F32, I8, I32, U8, DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import Shape, View, as_operands
from npu_ops.operators.families import MatrixOperation
from npu_ops.operators.language.attention import Attend
from npu_ops.operators.lines import (
    empty_lines,
    fill,
    lies_in_lines,
    may_share_words,
    with_last_stride,
    without_repeats,
)
from npu_ops.operators.products.lowering import ProductOperation
from npu_ops.pipeline.lowering import Lowering, Operation, Refusal
from npu_ops.runtime.plan import Choice

# A run's cycles are estimated on the safe side of the driver's time-out.
_MARGIN = 2
_PIXEL_AXES = 3


@dataclass(frozen=True)
class MapOperation(MatrixOperation):
    """It runs on the matrix program of the graph's products, so that no switch parts them."""

    dtype: DType  # of the program. A step with only 32-bit tensors can run on any
    precision: str = field(default=PRECISIONS[0], kw_only=True)

    def among(self, operations: Sequence[Operation]) -> Self:
        shared = self._in_family_of(operations)
        for dtype, precision in programs_of(operations):
            if self.dtype in (dtype, F32):
                return replace(shared, dtype=dtype, precision=precision)
        own = (each.dtype for each in (self, *operations) if isinstance(each, MapOperation))
        return replace(shared, dtype=narrow_type(own))

    def kernel(self, lowering: Lowering) -> Kernel:
        return kernel_for(lowering.chip, self.dtype, self.precision, self.family)


def programs_of(operations: Iterable[Operation]) -> Iterable[tuple[DType, str]]:
    """The type and precision of each product."""
    for each in operations:
        if isinstance(each, ProductOperation):
            yield narrow_type([each.sums.dtype]), each.precision
        elif isinstance(each, Attend):
            yield each.dtype, each.precision


def narrow_type(dtypes: Iterable[DType]) -> DType:
    """Of the program that reads the first of them that is narrower than a word, and else f32."""
    dtype = next((each for each in dtypes if each.itemsize < WORD_BYTES), F32)
    return I8 if dtype.itemsize == 1 else dtype


def run_map(
    operator: str,
    lowering: Lowering,
    kernel: Kernel,
    inputs: Sequence[View],
    stages: tuple[Stage, ...],
    dtype: DType,
    out: View | None = None,
    is_quantised: bool = False,
) -> View | Refusal:
    """The stages on the first input. All inputs have the result's shape, by broadcasting."""
    job, result = element_job(operator, lowering, inputs, stages, dtype, out, is_quantised)
    return run_jobs(operator, lowering, kernel, [job] if result.size else []) or result


def element_job(
    operator: str,
    lowering: Lowering,
    inputs: Sequence[View],
    stages: tuple[Stage, ...],
    dtype: DType,
    out: View | None,
    is_quantised: bool = False,
) -> tuple[Map, View]:
    """And where its result will lie: in `out` if it can, and otherwise as its inputs do."""
    if out and (not lowering.on_device(out) or any(may_share_words(out, view) for view in inputs)):
        out = None
    order = axis_order(lowering, [out] if out else inputs)
    sources = [view.transpose(*order) for view in inputs]
    shape = sources[0].shape
    # An input that must be copied will be contiguous.
    views = [view if _has_lines(lowering, view) else _as_if_copied(view) for view in sources]
    views += [out.transpose(*order)] if out else []
    merged, views = _merged(views)
    if out and not _may_write(lowering, views[-1], dtype):
        return element_job(operator, lowering, inputs, stages, dtype, None, is_quantised)
    written = views.pop() if out else empty_lines(operator, lowering, merged, dtype)
    for number, (view, source) in enumerate(zip(views, sources, strict=True)):
        held = without_repeats(view)
        if not (_has_lines(lowering, source) and lies_in_lines(lowering, held)):
            copy, source = (
                empty_lines(operator, lowering, held.shape, view.dtype),
                without_repeats(source),
            )
            lowering.copy(source, copy.reshape(source.shape), plain=_keeps_order(source))
            views[number] = copy.broadcast_to(merged)
    *read, target = _as_images([*views, written])
    x, *operands = (view if view.shape[-1] > 1 else with_last_stride(view) for view in read)
    result = out or written.reshape(shape).transpose(*map(order.index, range(len(order))))
    return job_of(x, with_last_stride(target), stages, operands, is_quantised=is_quantised), result


def job_of(
    x: View,
    out: View,
    stages: tuple[Stage, ...],
    operands: Sequence[View] = (),
    window: Window | None = None,
    *,
    is_quantised: bool = False,
) -> Map:
    types = tuple(OperandType(view.dtype, repeats_a_row(view)) for view in operands)
    dtype = I8 if x.dtype in (I8, U8, I32) else F32
    if is_quantised:
        is_summed = window is not None and window.combine is Combine.MULTIPLY_ADD
        reads_bytes = x.itemsize == 1 and not is_summed and (bool(window) or not repeats_a_row(x))
        epilogue = quantised_epilogue(stages, types, out.dtype, reads_bytes)
    else:
        epilogue = epilogue_for(stages, types, dtype, out.dtype)
    if not stages and x.dtype == out.dtype == U8:
        # Bytes that are only moved keep their bits as int8.
        epilogue = epilogue_for((), (), I8, I8)
        x, out = (view if window else replace(view, dtype=I8) for view in (x, out))
    return Map(x, out, epilogue, tuple(operands), window)


def fits(kernel: Kernel, job: Map) -> bool:
    return math.isfinite(best_tile(kernel, _on(kernel, job))[1])


def _on(kernel: Kernel, job: Map) -> Map:
    return job._replace(epilogue=job.epilogue.on(kernel))


def run_jobs(
    operator: str, lowering: Lowering, kernel: Kernel, jobs: Sequence[Map]
) -> Refusal | None:
    """As one plan, so none may read what another writes."""
    views: list[View] = []

    def numbered(view: View) -> View:
        views.append(view)
        return as_operands(view, first=len(views))[0]

    jobs = [_on(kernel, job) for job in jobs]
    tiles = [best_tile(kernel, job) for job in jobs]
    if any(math.isinf(cycles) for _, cycles in tiles):
        return Refusal(f"{operator}: a core has no room for this window and these post-ops")
    if not jobs:
        return None
    rounds = [
        MapTiles(kernel, job.with_views(numbered), tile).rounds(_MARGIN * cycles)
        for job, (tile, cycles) in zip(jobs, tiles, strict=True)
    ]
    described = f"{'x'.join(map(str, tiles[0][0].sizes))} elements in each core"
    plan = plan_of(kernel, itertools.chain(*rounds), Choice("map", {}), described)
    written = sum(job.out.nbytes for job in jobs)
    plan = replace(
        plan,
        needed_read_bytes=sum(without_repeats(view).nbytes for view in views) - written,
        needed_write_bytes=written,
        multiply_adds=sum(job.multiply_adds for job in jobs),
    )
    lowering.run(plan, views)
    return None


def axis_order(lowering: Lowering, views: Sequence[View]) -> list[int]:
    """Outermost first, as they lie in the largest view. One on the device need not be copied."""

    def weight(view: View) -> tuple[int, bool]:
        return without_repeats(view).size, lowering.on_device(view)

    lead = max(views, key=weight)
    steps = [abs(step) * (size > 1) for size, step in zip(lead.shape, lead.strides, strict=True)]
    order = sorted(range(lead.ndim), key=lambda axis: -steps[axis] or -math.inf)
    # Where each element has a word to itself, an axis of one makes the lines.
    if order and steps[order[-1]] != lead.itemsize and lead.shape.count(1) and weight(lead)[1]:
        order.append(order.pop(order.index(lead.shape.index(1))))
    return order


def _has_lines(lowering: Lowering, view: View) -> bool:
    is_dense = not view.ndim or view.shape[-1] == 1 or view.strides[-1] in (0, view.itemsize)
    return is_dense and lowering.on_device(view)


def _as_if_copied(view: View) -> View:
    held = without_repeats(view)
    return View.contiguous(view.buffer, held.shape, view.dtype).broadcast_to(view.shape)


def _keeps_order(view: View) -> bool:
    steps = [abs(step) for size, step in zip(view.shape, view.strides, strict=True) if size > 1]
    return not steps or steps[-1] == min(steps)


def _may_write(lowering: Lowering, out: View, dtype: DType) -> bool:
    is_whole = out.shape[-1] * out.itemsize % WORD_BYTES == 0
    is_whole |= out.ndim == 1 and lowering.owns_end(out)
    return out.dtype == dtype and is_whole and lies_in_lines(lowering, out)


def _merged(views: Sequence[View]) -> tuple[Shape, list[View]]:
    """With as few axes as can be, but for a last axis of one that parts lines."""
    axes = [(1, tuple(view.itemsize for view in views))]
    for axis in reversed(range(views[0].ndim)):
        size, strides = views[0].shape[axis], tuple(view.strides[axis] for view in views)
        count, inner = axes[-1]
        if size == 1:
            continue
        if count == 1 and all(step in (0, own) for step, own in zip(strides, inner, strict=True)):
            axes[-1] = size, strides
        elif strides == tuple(count * step for step in inner):
            axes[-1] = size * count, inner
        else:
            axes.append((size, strides))
    shape, steps = zip(*reversed(axes), strict=True)
    return shape, [view.restrided(shape, [s[n] for s in steps]) for n, view in enumerate(views)]


def _as_images(views: Sequence[View]) -> list[View]:
    """A tile spans only axes along which the same views repeat. The others become leading axes."""
    shape, alike = views[0].shape, defaultdict(list)
    for axis in range(len(shape) - 1):
        alike[tuple(not view.strides[axis] for view in views)].append(axis)
    groups = (sorted(sorted(each, key=shape.__getitem__)[-_PIXEL_AXES:]) for each in alike.values())
    pixels = max(groups, key=lambda axes: math.prod(shape[axis] for axis in axes), default=[])
    leading = [axis for axis in range(len(shape) - 1) if axis not in pixels]
    index = (slice(None),) * len(leading) + (None,) * (_PIXEL_AXES - len(pixels))
    return [view.transpose(*leading, *pixels, len(shape) - 1)[index] for view in views]


def in_image_lines(operator: str, lowering: Lowering, view: View, shape: Shape) -> View:
    """An operand of a window's epilogue: one row, or a line for each pixel."""
    view = without_repeats(view)
    pixels = view.shape[:-1] if math.prod(view.shape[:-1]) == 1 else (view.shape[0], *shape[1:-1])
    if view.shape[:-1] != pixels or not lies_in_lines(lowering, view):
        copy = empty_lines(operator, lowering, (*pixels, view.shape[-1]), view.dtype)
        view = fill(lowering, view, copy)
    return view.broadcast_to(shape) if shape[-1] > 1 else with_last_stride(view.broadcast_to(shape))
