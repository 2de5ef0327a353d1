"""Spares a step's result a trip through DRAM, where a step that reads it knows how."""

from collections import defaultdict
from collections.abc import Sequence

from npu_ops.hardware.views import View
from npu_ops.pipeline.lowering import Lowering, Made, Operation
from npu_ops.pipeline.steps import Step

# A step is done again only by one that follows within so many tasks.
_RECENT_TASKS = 8


class Fusion:
    """It rewrites `steps` just ahead of their lowering, which numbers their results."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[int] | None) -> None:
        self.steps, self._outputs = [*steps], set(outputs or ())
        self._readers: defaultdict[int, list[int]] = defaultdict(list)
        # A write in place could come between a step and its reader, or reach a shared result.
        if outputs is not None and all(step.out is None for step in steps):
            for number, step in enumerate(steps):
                for value in step.inputs:
                    self._readers[value].append(number)
        # For each step in whose result its producers write, that result.
        self.wholes: dict[int, View] = {}

    def joins_its_reader(self, number: int, value: int) -> bool:
        """If so the step is not to be lowered, and its reader now does the work of both."""
        if not self._has_one_reader(value):
            return False
        (later,), producer = self._readers[value], self.steps[number]
        reader, (first, *others), _ = self.steps[later]
        if first != value or not (both := reader.after(producer.operation, len(producer.inputs))):
            return False
        self.steps[later] = Step(both, (*producer.inputs, *others))
        return True

    def place(self, graph: Lowering, number: int, value: int) -> View | None:
        """Where the step is to write: in a reader's result, or in its own if that exists."""
        if number in self.wholes or value in self._outputs:
            return self.wholes.get(number)
        producer, readers = self.steps[number], self._readers[value]
        others = [self.steps[later].operation for later in readers]
        for later in readers:
            reader = self.steps[later]
            if home := reader.operation.home_for(
                producer.operation, reader.inputs.index(value), others
            ):
                self.steps[number] = producer._replace(operation=home.producer)
                self.steps[later] = reader._replace(operation=home.reader)
                if later not in self.wholes:
                    self.wholes[later] = home.allocate(graph)
                return self.wholes[later][home.part]
        return None

    def aliases(self, results: Sequence[View]) -> bool:
        """Whether it has put two of the graph's results in the same memory."""
        buffers = [view.buffer for view in results]
        return any(buffers.count(whole.buffer) > 1 for whole in self.wholes.values())

    def _has_one_reader(self, value: int) -> bool:
        return len(self._readers[value]) == 1 and value not in self._outputs


class Makers:
    """Lets steps redo those before them, and then drops the ones whose results nothing reads.

    It goes by views, so it sees through reshapes, and several readers can each redo one step.
    """

    def __init__(self, graph: Lowering) -> None:
        self._graph = graph
        # By the buffer of its result, each step with that result and the number of its one task.
        self._made: dict[int, tuple[Made, View, int]] = {}
        self._asked: set[int] = set()

    def redone(self, operation: Operation, inputs: Sequence[View]) -> Made:
        return operation.redoing(self._graph, inputs, self._maker) or Made(operation, inputs)

    def note(self, step: Made, results: Sequence[View], first_task: int) -> None:
        """For a step that wrote to a buffer of its own."""
        if len(results) == 1 == len(self._graph.tasks) - first_task:
            self._made[results[0].buffer] = step, results[0], first_task

    def drop_unread(self, outputs: Sequence[View]) -> None:
        if not self._asked:
            return
        read, kept = {view.buffer for view in outputs}, []
        for number, task in reversed([*enumerate(self._graph.tasks)]):
            if number not in self._asked or any(view.buffer in read for view in task.writes):
                read.update(view.buffer for view in task.reads)
                kept.append(task)
        self._graph.tasks = kept[::-1]

    def _maker(self, view: View) -> Made | None:
        if view.buffer not in self._made:
            return None
        (step, result, number), tasks = self._made[view.buffer], self._graph.tasks
        is_whole = view.size == result.size and view.is_contiguous and result.is_contiguous
        if not is_whole or len(tasks) - number > _RECENT_TASKS:
            return None
        written = {each.buffer for task in tasks[number + 1 :] for each in task.writes}
        if any(each.buffer in written for each in (result, *step.inputs)):
            return None
        self._asked.add(number)
        return step
