"""Lowers the steps of a graph, each by itself, and joins their tasks in one list."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv
from npu_ops.hardware.views import View
from npu_ops.pipeline.lowering import ArrayTask, Buffer, Lowering, Operation, Refusal, Task

# Copying this much takes three times as long as the dispatch that a further part costs.
_LEAST_PART_BYTES = 2**21
_MOST_PARTS = 8


class Step(NamedTuple):
    """Values are numbered in a graph: its inputs from -1 down, and steps' results from 0 up."""

    operation: Operation
    inputs: tuple[int, ...]
    out: int | None = None  # the value that takes the first result


class _Lowered(NamedTuple):
    """One step, in its own numbering of buffers, so that layers that repeat are lowered once."""

    buffers: Sequence[Buffer]
    tasks: Sequence[Task]
    results: Sequence[View]


def add_step(
    graph: Lowering,
    operation: Operation,
    inputs: Sequence[View],
    out: View | None,
    result_at: View | None = None,
) -> Sequence[View] | Refusal:
    """Add the step's tasks to the graph's. Its result's buffer lies at `result_at`, if given."""
    given = [*inputs, out] if out else inputs
    used = list(dict.fromkeys(view.buffer for view in given))
    own = tuple(view.moved(used.index(view.buffer)) for view in given)
    buffers = tuple(graph.buffers[buffer] for buffer in used)
    lower = cached_lower if operation.cached else _lower
    lowered = lower(operation, graph.chip, buffers, own[: len(inputs)], own[-1] if out else None)
    if isinstance(lowered, Refusal):
        return lowered

    places = [(buffer, 0) for buffer in used]
    for number, buffer in enumerate(lowered.buffers[len(used) :], start=len(used)):
        if result_at and number == lowered.results[0].buffer:
            places.append((result_at.buffer, result_at.offset))
        else:
            places.append((len(graph.buffers), 0))
            graph.buffers.append(buffer)

    def placed(view: View) -> View:
        return view.moved(*places[view.buffer])

    graph.tasks += (_with_views(task, placed) for task in lowered.tasks)
    return [*map(placed, lowered.results)]


def add_in_parts(
    graph: Lowering, operation: Operation, inputs: Sequence[View], out: View | None
) -> Sequence[View] | None:
    """Add a large step a part of its batch at a time, so that its copies can overlap its runs.

    It returns None, and leaves the graph unfit for use, if the step cannot be cut so.
    """
    batched = operation.batched_inputs(inputs)
    copied = [inputs[index] for index in batched] + ([out] if out and batched else [])
    part_count = sum(v.nbytes for v in copied if not graph.on_device(v)) // _LEAST_PART_BYTES
    if part_count < 2 or (count := copied[0].shape[0]) < 2:
        return None
    if out and any(map(out.overlaps, inputs)):
        return None
    inputs = [view if n in batched else _staged(graph, view) for n, view in enumerate(inputs)]
    size = ceildiv(count, min(part_count, _MOST_PARTS))
    # Parts of whole words, in any type, can be written where they belong.
    size -= size % WORD_BYTES if size > 2 * WORD_BYTES else 0

    whole = out
    for first in range(0, count, size):
        part = slice(first, first + size)
        views = [view[part] if n in batched else view for n, view in enumerate(inputs)]
        if out:
            results = add_step(graph, operation, views, out[part])
        else:
            results = add_step(graph, operation, views, None, whole and whole[part])
        if isinstance(results, Refusal):
            return None
        if whole is None:
            (result,) = results
            buffer = graph.buffers[result.buffer]
            if result.offset or result.strides[0] % WORD_BYTES:
                return None
            if buffer.nbytes != result.shape[0] * result.strides[0]:
                return None
            whole = result.restrided((count, *result.shape[1:]), result.strides)
            graph.buffers[result.buffer] = buffer._replace(nbytes=count * result.strides[0])
        if not results[0].same_elements(whole[part]):
            return None
    return [whole] if whole else None


def _staged(graph: Lowering, view: View) -> View:
    """On the device, with its axes in the same order in memory, so that all parts share a copy."""
    if graph.on_device(view) or 0 in view.strides:
        return view
    order = sorted(range(view.ndim), key=lambda axis: -abs(view.strides[axis]))
    return graph.packed(view.transpose(*order)).transpose(*map(order.index, range(view.ndim)))


def _lower(
    operation: Operation,
    chip: Chip,
    buffers: tuple[Buffer, ...],
    inputs: tuple[View, ...],
    out: View | None,
) -> _Lowered | Refusal:
    lowering = Lowering(chip, buffers)
    results = operation.lower(lowering, inputs, out)
    if isinstance(results, Refusal):
        return results
    first, *others = results
    if out and not out.same_elements(first):
        lowering.copy(first, out)
    return _Lowered(lowering.buffers, lowering.tasks, [out or first, *others])


cached_lower = lru_cache(maxsize=256)(_lower)


def _with_views(task: Task, change: Callable[[View], View]) -> Task:
    if isinstance(task, ArrayTask):
        return task._replace(operands=tuple(map(change, task.operands)))
    reads, writes = (tuple(map(change, views)) for views in (task.reads, task.writes))
    return task._replace(reads=reads, writes=writes)
