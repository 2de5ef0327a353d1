"""From a graph's steps and its inputs' layouts to an executable. Nothing here touches a device."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import U8
from npu_ops.hardware.views import View
from npu_ops.limits import MAX_TENSOR_BYTES
from npu_ops.pipeline.arenas import assign_arenas, share_by_lifetime
from npu_ops.pipeline.executable import Executable
from npu_ops.pipeline.fusion import Fusion, Makers
from npu_ops.pipeline.linking import link
from npu_ops.pipeline.lowering import ArrayTask, Lowering, Made, Refusal
from npu_ops.pipeline.parts import add_in_parts
from npu_ops.pipeline.signatures import Inputs, Signature, inputs_of
from npu_ops.pipeline.stages import can_repeat, lifetimes, order_in_stages
from npu_ops.pipeline.steps import Step, add_step, cached_lower, united

# It holds the place of a result that never leaves the cores.
_UNMADE = View.contiguous(-1, (0,), U8)


def compile_graph(
    steps: tuple[Step, ...],
    outputs: tuple[int, ...] | None,
    signature: Signature,
    chip: Chip,
    overlap: bool = False,
    unite: bool = False,
) -> Executable | Refusal:
    """`outputs` are values, and None stands for all of them.

    With `overlap`, a graph of one large step is cut into parts whose copies overlap its runs.
    With `unite`, the steps first move to array programs that they can share.
    """
    for step in steps:
        if not step.operation.cached:
            return _compile(steps, outputs, signature, chip, overlap, unite)
    return _compile_cached(steps, outputs, signature, chip, overlap, unite)


def forget_compiled() -> None:
    _compile_cached.cache_clear()
    cached_lower.cache_clear()


@contextmanager
def _without_collections() -> Iterator[None]:
    """A model's transfers are so many objects that they would set off a full garbage collection.

    They hold no cycles, and with PyTorch loaded a collection takes longer than all the planning.
    """
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def _compile(
    steps: tuple[Step, ...],
    outputs: tuple[int, ...] | None,
    signature: Signature,
    chip: Chip,
    overlap: bool,
    unite: bool,
    fuses: bool = True,
) -> Executable | Refusal:
    fusion = Fusion(united(steps) if unite else steps, outputs if fuses else None)
    inputs = inputs_of(signature)
    graph = Lowering(chip, inputs.buffers)
    results: list[View] = []

    def view_of(value: int) -> View:
        return results[value] if value >= 0 else inputs.views[~value]

    in_parts, makers = None, Makers(graph)
    for number in range(len(fusion.steps)):
        if fusion.joins_its_reader(number, len(results)):
            results.append(_UNMADE)
            continue
        place = fusion.place(graph, number, len(results))
        operation, arguments, out = fusion.steps[number]
        step = Made(operation, [*map(view_of, arguments)])
        target, first_task = place if out is None else view_of(out), len(graph.tasks)
        step = step if target or outputs is None else makers.redone(*step)
        if overlap and len(steps) == 1:
            in_parts = add_in_parts(graph, *step, target)
            graph = graph if in_parts else Lowering(chip, inputs.buffers)
        lowered = in_parts or add_step(graph, *step, target)
        if isinstance(lowered, Refusal):
            return lowered._replace(step=number)
        results += lowered
        if not target:
            makers.note(step, lowered, first_task)
    kept = results if outputs is None else [*map(view_of, outputs)]
    if fusion.aliases(kept):
        return _compile(steps, outputs, signature, chip, overlap, unite, fuses=False)
    makers.drop_unread(kept)
    return _assembled(graph, inputs, kept, overlap=bool(in_parts))


def _assembled(
    graph: Lowering, inputs: Inputs, outputs: Sequence[View], *, overlap: bool
) -> Executable | Refusal:
    results = {view.buffer for view in outputs} - inputs.places.keys()
    used = {*results, *inputs.places, *(view.buffer for task in graph.tasks for view in task.reads)}
    # A copy that nothing reads would still make the host sync its source.
    graph.tasks = [
        task
        for task in graph.tasks
        if isinstance(task, ArrayTask) or any(view.buffer in used for view in task.writes)
    ]
    arenas = assign_arenas(graph, inputs.places, results)
    stages = order_in_stages(graph.tasks, arenas, overlap=overlap)
    spans = lifetimes(stages, arenas)
    # A result comes first in its arena, and nothing takes its place.
    spans |= dict.fromkeys(results, (-1, len(graph.tasks) + len(stages)))
    own = {buffer: span for buffer, span in spans.items() if buffer not in inputs.places}
    places, sizes = share_by_lifetime(graph, arenas, own)
    if (largest := max(sizes.values(), default=0)) > MAX_TENSOR_BYTES:
        return Refusal(
            f"the tensors between the steps take {largest:,} bytes at once, "
            f"and the limit is {MAX_TENSOR_BYTES:,}"
        )
    places |= inputs.places

    plans, filled = [], set(inputs.places)
    for stage in stages:
        filled |= {view.buffer for task in stage.before for view in task.writes}
        written = {view.buffer for task in stage.on_array for view in task.writes}
        repeatable = can_repeat(stage, written - filled)
        plans.append(link(stage, places, repeatable=repeatable) if stage.on_array else None)
        filled |= written | {view.buffer for task in stage.meanwhile for view in task.writes}
    return Executable(inputs, stages, plans, places, sizes, outputs)


_compile_cached = lru_cache(maxsize=256)(_compile)
