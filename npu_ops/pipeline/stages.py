"""Orders a graph's tasks in stages, each of which is some host tasks and then one linked plan."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from npu_ops.hardware.views import View
from npu_ops.pipeline.arenas import MOST_ARENAS, Arena, Holds, arenas_of
from npu_ops.pipeline.lowering import ArrayTask, HostTask, Task

_Bounds = tuple[int, int]


class Footprint:
    """The memory that some tasks read and write."""

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self._reads: defaultdict[int, set[_Bounds]] = defaultdict(set)
        self._writes: defaultdict[int, set[_Bounds]] = defaultdict(set)
        for task in tasks:
            self.add(task)

    def add(self, task: Task) -> None:
        for views, noted in ((task.reads, self._reads), (task.writes, self._writes)):
            for view in views:
                noted[view.buffer].add(view.bounds)

    def reads(self, view: View) -> bool:
        return _overlaps(view, self._reads)

    def writes(self, view: View) -> bool:
        return _overlaps(view, self._writes)

    def must_precede(self, task: Task) -> bool:
        return any(map(self.writes, task.reads + task.writes)) or any(map(self.reads, task.writes))


def _overlaps(view: View, noted: Mapping[int, Iterable[_Bounds]]) -> bool:
    if view.buffer not in noted:
        return False
    low, high = view.bounds
    return low < high and any(low < end > start < high for start, end in noted[view.buffer])


@dataclass
class Stage:
    before: list[HostTask] = field(default_factory=list)
    on_array: list[ArrayTask] = field(default_factory=list)
    meanwhile: list[HostTask] = field(default_factory=list)  # while the array runs
    arenas: list[Arena] = field(default_factory=list)  # the run's buffers 1 and up


def order_in_stages(
    tasks: Iterable[Task], arenas: Mapping[int, Arena], *, overlap: bool
) -> list[Stage]:
    """Host tasks move ahead of a run or behind it where they can, so that they do not cut it.

    With `overlap`, they move beside it instead.
    """
    stages = [stage := Stage()]
    postponed: list[HostTask] = []
    running, beside, behind = Footprint(), Footprint(), Footprint()
    for task in tasks:
        if isinstance(task, HostTask):
            if running.must_precede(task) or behind.must_precede(task):
                postponed.append(task)
                behind.add(task)
            elif overlap and stage.on_array:
                stage.meanwhile.append(task)
                beside.add(task)
            else:
                stage.before.append(task)
            continue
        waits = behind.must_precede(task)
        if waits or beside.must_precede(task) or not _fits(stage, task, arenas):
            moved_beside = overlap and not waits
            stage = Stage(meanwhile=postponed) if moved_beside else Stage(before=postponed)
            stages.append(stage)
            postponed = []
            running, beside, behind = Footprint(), Footprint(stage.meanwhile), Footprint()
        stage.on_array.append(task)
        stage.arenas = list(dict.fromkeys([*stage.arenas, *arenas_of(task, arenas)]))
        running.add(task)
    for stage in stages:
        if _written_buffers(stage.meanwhile) & _written_buffers(stage.on_array):
            # The two could share a cache line, which the CPU would write back over the result.
            stage.before, stage.meanwhile = stage.before + stage.meanwhile, []
    return [*stages, Stage(before=postponed)] if postponed else stages


def lifetimes(stages: Sequence[Stage], arenas: Mapping[int, Arena]) -> dict[int, tuple[int, int]]:
    """The first and last moment at which each buffer is in use. Each plan is one moment."""
    spans: dict[int, tuple[int, int]] = {}
    start = 0
    for stage in stages:
        end = start + len(stage.on_array)
        for task in stage.before + stage.meanwhile:
            for view in task.reads + task.writes:
                spans[view.buffer] = spans.get(view.buffer, (start,))[0], end
        for moment, run in enumerate(stage.on_array, start=start + 1):
            for view in run.reads + run.writes:
                is_hidden = arenas[view.buffer].holds is Holds.ACTIVATIONS
                first = spans.get(view.buffer, (moment if is_hidden else start,))[0]
                # What a stage starts from outlasts it, so that a failed run can be repeated.
                spans[view.buffer] = first, moment if first > start else end
        start = end + 1
    return spans


def can_repeat(stage: Stage, first_written_here: set[int]) -> bool:
    """Whether its run overwrites nothing that it started from."""
    earlier = Footprint()
    for task in stage.on_array:
        own = Footprint([] if task.plan.starts_afresh else [task])
        kept = (view for view in task.writes if view.buffer not in first_written_here)
        if any(earlier.reads(view) or own.reads(view) for view in kept):
            return False
        earlier.add(task)
    return True


def _written_buffers(tasks: Iterable[Task]) -> set[int]:
    return {view.buffer for task in tasks for view in task.writes}


def _fits(stage: Stage, task: ArrayTask, arenas: Mapping[int, Arena]) -> bool:
    return not stage.on_array or (
        stage.on_array[0].plan.program == task.plan.program
        and len({*stage.arenas, *arenas_of(task, arenas)}) <= MOST_ARENAS
    )
