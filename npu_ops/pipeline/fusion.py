"""Spares a step's result a trip through DRAM, where a step that reads it knows how."""

from collections import defaultdict
from collections.abc import Sequence

from npu_ops.hardware.views import View
from npu_ops.pipeline.lowering import Lowering
from npu_ops.pipeline.steps import Step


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
