"""A graph that is traced once and called many times, as a part of a model is."""

from collections.abc import Sequence

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.pipeline.compiler import compile_graph
from npu_ops.pipeline.executable import Executable
from npu_ops.pipeline.graph import Graph, accepted, run_step
from npu_ops.pipeline.lowering import Operation, Refusal
from npu_ops.pipeline.signatures import Signature, aliases_of, layout_of, shares_arenas, weights_of
from npu_ops.pipeline.traced import Traced
from npu_ops.runtime.profiling import Profile, profile

_MOST_LAYOUTS = 16


class GraphFunction:
    """Calls give new arrays for `inputs`, of the traced shapes and types, laid out in any way.

    It keeps the graph's other arrays, such as packed weights, and describes them only once.
    `beside` has the operations of the model's other parts, so that all share their programs.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Traced],
        outputs: Sequence[Traced],
        beside: Sequence[Operation] = (),
    ) -> None:
        self._outputs = graph.values_of(outputs)
        self.device, self.steps = graph.device, graph.steps_among(beside)
        self._written, self._indices = graph.written, [~each.value for each in inputs]
        memory = self.device.memory
        self._layouts = [layout_of(memory, array) for array in graph.arrays]
        self._arrays = [None if n in self._indices else a for n, a in enumerate(graph.arrays)]
        self._writeable = [a for a in self._arrays if a is not None and a.flags.writeable]
        shared = shares_arenas(len(self.steps), len(self._arrays))
        self._weights = weights_of(memory, self._arrays) if shared else ()
        self._compiled: dict[object, Executable | Refusal] = {}

    def __call__(self, *inputs: Array) -> list[Array]:
        return accepted(self.compile(*inputs)).run(self.device, self._with(inputs))

    def compile(self, *inputs: Array) -> Executable | Refusal:
        device = self.device
        given = tuple([layout_of(device.memory, array) for array in inputs])
        aliases = self._aliases(inputs) if self._written else ()
        if (compiled := self._compiled.get((given, aliases))) is None:
            layouts = dict(enumerate(self._layouts)) | dict(zip(self._indices, given, strict=True))
            signature = Signature(tuple(layouts.values()), aliases, self._weights)
            compiled = compile_graph(
                self.steps, self._outputs, signature, device.chip, device.asynchronous
            )
            if len(self._compiled) == _MOST_LAYOUTS:
                self._compiled.clear()
            self._compiled[given, aliases] = compiled
        return compiled

    def profile_steps(self, *inputs: Array, timed: bool) -> list[Profile]:
        """Run each step by itself, unlinked, to see what it takes."""
        arrays, profiles = self._with(inputs), []
        results: list[Array] = []

        def array_of(value: int) -> Array:
            return results[value] if value >= 0 else arrays[~value]

        for operation, values, out in self.steps:
            with profile(timed=timed) as counts:
                target = None if out is None else array_of(out)
                results += run_step(operation, [*map(array_of, values)], target, self.device)
            profiles.append(counts)
        return profiles

    def _aliases(self, inputs: Sequence[Array]) -> tuple[tuple[int, int, int], ...]:
        """Hundreds of frozen weights cannot overlap what is written, so they are spared a look."""
        arrays, others = self._with(inputs), [*inputs, *self._writeable]
        pairs = ((arrays[index], other) for index in self._written for other in others)
        overlaps = sum(np.may_share_memory(*pair) for pair in pairs) > len(self._written)
        return aliases_of(arrays, self._written) if overlaps else ()

    def _with(self, inputs: Sequence[Array]) -> list[Array]:
        arrays = self._arrays.copy()
        for index, array in zip(self._indices, inputs, strict=True):
            arrays[index] = array
        return arrays  # type: ignore[return-value]
