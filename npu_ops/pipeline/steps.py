"""Lowers the steps of a graph, each by itself, and joins their tasks in one list."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.rates import LINE_BYTES
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import View
from npu_ops.pipeline.lowering import ArrayTask, Buffer, Lowering, Operation, Refusal, Task
from npu_ops.pipeline.traced import Addressing


class Step(NamedTuple):
    """Values are numbered in a graph: its inputs from -1 down, and steps' results from 0 up."""

    operation: Operation
    inputs: tuple[int, ...]
    out: int | None = None  # the value that takes the first result


class Lowered(NamedTuple):
    """One step, in its own numbering of buffers, so that layers that repeat are lowered once."""

    buffers: Sequence[Buffer]
    tasks: Sequence[Task]
    results: Sequence[View]


def united(steps: Sequence[Step], others: Sequence[Operation] = ()) -> tuple[Step, ...]:
    """The steps, on programs that they share with each other and with these operations."""
    distinct = [*dict.fromkeys([*others, *(step.operation for step in steps)])]
    shared = {each: each.among(distinct) for each in {step.operation for step in steps}}
    return tuple(Step(shared[operation], inputs, out) for operation, inputs, out in steps)


def add_step(
    graph: Lowering,
    operation: Operation,
    inputs: Sequence[View],
    out: View | None,
    result_at: View | None = None,
    shifts: Mapping[int, int] = {},
    lower: Callable[..., Lowered | Refusal] | None = None,
) -> Sequence[View] | Refusal:
    """Add the step's tasks to the graph's. Its result's buffer lies at `result_at`, if given.

    `shifts` moves its views of some buffers on by that many bytes, once it has been planned.
    `lower` is `lower_step`, behind a cache of the caller's.
    """
    if isinstance(operation, Addressing) and not out:
        return operation.lower(graph, inputs, None)
    given = [*inputs, out] if out else inputs
    used = list(dict.fromkeys(view.buffer for view in given))
    starts, buffers = zip(*(_reached(graph, buffer, given) for buffer in used), strict=True)
    own = tuple(view.moved(n := used.index(view.buffer), -starts[n]) for view in given)
    lower = cached_lower if operation.cached else lower or lower_step
    lowered = lower(operation, graph.chip, buffers, own[: len(inputs)], own[-1] if out else None)
    if isinstance(lowered, Refusal):
        return lowered

    places = [(buffer, shifts.get(buffer, 0) + starts[n]) for n, buffer in enumerate(used)]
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


def _reached(graph: Lowering, number: int, views: Sequence[View]) -> tuple[int, Buffer]:
    """Where a small part of a buffer starts, and that part as a buffer. Otherwise the whole.

    The layers of a model then share a plan, though each has its own part of a KV cache.
    """
    buffer = graph.buffers[number]
    lows, highs = zip(*(view.bounds for view in views if view.buffer == number), strict=True)
    start, end = min(lows) // LINE_BYTES * LINE_BYTES, max(highs)
    if not buffer.on_device or 2 * (end - start) > buffer.nbytes or end % WORD_BYTES:
        return 0, buffer
    return start, Buffer(end - start)


def lower_step(
    operation: Operation,
    chip: Chip,
    buffers: tuple[Buffer, ...],
    inputs: tuple[View, ...],
    out: View | None,
) -> Lowered | Refusal:
    lowering = Lowering(chip, buffers)
    results = operation.lower(lowering, inputs, out)
    if isinstance(results, Refusal):
        return results
    first, *others = results
    if out and not out.same_elements(first):
        lowering.copy(first, out)
    return Lowered(lowering.buffers, lowering.tasks, [out or first, *others])


cached_lower = lru_cache(maxsize=256)(lower_step)


def _with_views(task: Task, change: Callable[[View], View]) -> Task:
    if isinstance(task, ArrayTask):
        return task._replace(operands=tuple(map(change, task.operands)))
    reads, writes = (tuple(map(change, views)) for views in (task.reads, task.writes))
    return task._replace(reads=reads, writes=writes)
