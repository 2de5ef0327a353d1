"""Cuts a large step into parts, so that each part is copied while the one before it runs."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.hardware.views import View
from npu_ops.pipeline.lowering import Lowering, Operation, Refusal
from npu_ops.pipeline.steps import add_step, lower_step

# Copying this much takes three times as long as the dispatch that a further part costs.
_LEAST_PART_BYTES = 2**21
_MOST_PARTS = 8


def add_in_parts(
    graph: Lowering, operation: Operation, inputs: Sequence[View], out: View | None
) -> Sequence[View] | None:
    """It returns None, and leaves the graph unfit for use, if the step cannot be cut so."""
    given = [*inputs, out] if out else inputs
    if _copied_bytes(graph, given) < 2 * _LEAST_PART_BYTES:
        return None
    if len({view.buffer for view in given}) < len(given):
        return None
    if not (cut := operation.cut(graph, inputs, out)):
        return None
    if not cut.axes:
        results = add_step(graph, cut.operation_for(0), cut.inputs, out)
        return None if isinstance(results, Refusal) else results
    inputs = [view if n in cut.axes else _staged(graph, view) for n, view in enumerate(cut.inputs)]
    moving = [(inputs[n], axis) for n, axis in cut.axes.items()]
    count, whole = moving[0][0].shape[moving[0][1]], cut.result or out
    copied_bytes = _copied_bytes(graph, [view for view, _ in moving] + ([out] if out else []))
    first, *_ = parts = [*parts_of(count, cut.copy_cost * copied_bytes, cut.least, cut.growth)]
    lower, target = cache(lower_step), cut.result or out
    moving += [(target, cut.result_axis)] if target else []
    steps = {view.buffer: view.strides[axis] for view, axis in moving}
    for part in parts:
        # A part like the first is not planned again: its views are the first one's, moved on.
        in_words = not math.gcd(part.start, len(part)) * math.gcd(*steps.values()) % WORD_BYTES
        like = first if in_words and len(part) == len(first) and part.stop < count else part
        views = [_slice(v, cut.axes[n], like) if n in cut.axes else v for n, v in enumerate(inputs)]
        shifts = {buffer: (part.start - like.start) * step for buffer, step in steps.items()}
        place = whole and _slice(whole, cut.result_axis, part)
        results = add_step(
            graph,
            cut.operation_for(len(part)),
            views,
            target and _slice(target, cut.result_axis, like),
            None if target else place,
            shifts,
            lower,
        )
        if isinstance(results, Refusal):
            return None
        if place and not results[0].same_elements(place):
            return None
        if not (whole := whole or _extended(graph, results[0], count)):
            return None
    return [whole] if whole else None


def parts_of(count: int, copied_bytes: int, least: int = 1, growth: float = 1) -> Iterator[range]:
    """Of an axis. They start on multiples of `least`, and each is `growth` times the last."""
    most = max(1, copied_bytes // _LEAST_PART_BYTES)
    # More parts leave less of the copying exposed, and cost more dispatches. The root evens them.
    shares = sum(growth**n for n in range(min(math.ceil(math.sqrt(2 * most)), _MOST_PARTS)))
    start, size = 0, round_up(math.ceil(count / min(shares, most)), least)
    while start < count:
        # Parts of whole words, in any type, can be written where they belong.
        size -= size % WORD_BYTES if size > 2 * WORD_BYTES else 0
        # A short rest would cost a dispatch and hide next to nothing.
        stop = start + size if count - start - size > size // 2 else count
        yield range(start, stop)
        start, size = stop, int(size * growth) // least * least


def _copied_bytes(graph: Lowering, views: Sequence[View]) -> int:
    return sum(view.nbytes for view in views if not graph.on_device(view))


def _slice(view: View, axis: int, part: range) -> View:
    return view[(slice(None),) * (axis % view.ndim) + (slice(part.start, part.stop),)]


def _extended(graph: Lowering, result: View, count: int) -> View | None:
    """The first part's result, with room behind it for the others', if they can lie alike."""
    buffer, pitch = graph.buffers[result.buffer], result.strides[0]
    if result.offset or pitch % WORD_BYTES or buffer.nbytes != result.shape[0] * pitch:
        return None
    graph.buffers[result.buffer] = buffer._replace(nbytes=count * pitch)
    return result.restrided((count, *result.shape[1:]), result.strides)


def _staged(graph: Lowering, view: View) -> View:
    """On the device, with its axes in the same order in memory, so that all parts share a copy."""
    if graph.on_device(view) or 0 in view.strides:
        return view
    order = sorted(range(view.ndim), key=lambda axis: -abs(view.strides[axis]))
    return graph.packed(view.transpose(*order)).transpose(*map(order.index, range(view.ndim)))
