"""Graphs of operator calls. A call on its own is a graph of one step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from npu_ops.devices import get_device
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.views import Shape
from npu_ops.pipeline.compiler import compile_graph
from npu_ops.pipeline.executable import Executable
from npu_ops.pipeline.lowering import Operation, Refusal
from npu_ops.pipeline.signatures import Signature, aliases_of, layout_of, shares_arenas, weights_of
from npu_ops.pipeline.steps import Step, united
from npu_ops.pipeline.traced import Traced
from npu_ops.runtime.device import Device

TensorType = tuple[Shape, DType]

_LEAKED = (
    "a traced array was kept past the end of its function, or passed to another thread, so it has "
    "no values; return it from the function instead"
)

_tracing: ContextVar["Graph | None"] = ContextVar("traced_graph", default=None)
traced_graph = _tracing.get


def call(
    operation: Operation,
    inputs: Sequence[Array],
    results: Sequence[TensorType],
    out: Array | None,
    device: str | None,
) -> list[Array]:
    """How every operator ends: it runs now, or joins the graph that is being traced.

    `results` has the shape and type of each result. While tracing, any array may be a `Traced`.
    """
    if graph := _tracing.get():
        if device is not None:
            graph.claim(get_device(device))
        traced: list[Any] = graph.add(operation, inputs, results, out)
        return traced
    return run_step(operation, inputs, out, get_device(device))


def run_step(
    operation: Operation, inputs: Sequence[Array], out: Array | None, device: Device
) -> list[Array]:
    if type(out) is Traced or Traced in map(type, inputs):  # type: ignore[comparison-overlap]
        raise TypeError(_LEAKED)
    values = tuple(range(-1, -1 - len(inputs), -1))
    arrays = inputs if out is None else [*inputs, np.asarray(out)]
    layouts = tuple([layout_of(device.memory, array) for array in arrays])
    weights = weights_of(device.memory, inputs) if shares_arenas(1, len(inputs)) else ()
    if out is None:
        step, signature = Step(operation, values), Signature(layouts, (), weights)
    else:
        step = Step(operation, values, ~len(values))
        signature = Signature(layouts, aliases_of(arrays, [len(values)]), weights)
    compiled = compile_graph((step,), None, signature, device.chip, device.asynchronous)
    outputs = accepted(compiled).run(device, arrays)
    return outputs if out is None else [out, *outputs[1:]]


def accepted(compiled: Executable | Refusal) -> Executable:
    if isinstance(compiled, Refusal):
        raise ValueError(compiled.reason)
    return compiled


class Graph:
    """Records the operator calls made inside `tracing()`, on any mix of traced and real arrays.

    Real arrays become inputs too. Tracing only checks arguments and works out shapes. It plans
    nothing, and an operator that refuses its arguments leaves the graph as it was.
    """

    def __init__(self, device: Device | None = None) -> None:
        self._device = device
        self.steps: list[Step] = []
        self.arrays: list[Any] = []  # one for each input
        self.written: set[int] = set()  # the inputs that a step writes to
        self._value_count = 0

    @property
    def device(self) -> Device:
        return self._device or get_device()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = _tracing.set(self)
        try:
            yield
        finally:
            _tracing.reset(token)

    def claim(self, device: Device) -> None:
        if self._device not in (None, device):
            names = f"{self.device.name} and {device.name}"
            raise ValueError(f"a compiled function runs on one device, and its calls name {names}")
        self._device = device

    def input(self, array: Array) -> Traced:
        self.arrays.append(array := np.asarray(array))
        traced = self._new(~(len(self.arrays) - 1), array.shape, array.dtype)
        traced.known = array
        return traced

    def add(
        self,
        operation: Operation,
        inputs: Sequence[Any],
        results: Sequence[TensorType],
        out: Any = None,
    ) -> list[Traced]:
        values = tuple(self._traced(array).value for array in inputs)
        target = None if out is None else self._traced(out)
        if target is not None and target.base < 0:
            self.written.add(~target.base)
        self.steps.append(Step(operation, values, None if target is None else target.value))
        first, self._value_count = self._value_count, self._value_count + len(results)
        traced = [self._new(value, *kind) for value, kind in enumerate(results, start=first)]
        return traced if out is None else [out, *traced[1:]]

    def may_have_changed(self, array: Any) -> bool:
        """Whether a step so far writes to that memory, or to the input that it was taken from."""
        if isinstance(array, Traced):
            if ~array.base >= len(self.arrays):
                raise TypeError(_LEAKED)
            array = self.arrays[~array.base]
        return any(np.may_share_memory(array, self.arrays[index]) for index in self.written)

    def compile(
        self, outputs: Sequence[Any] | None = None, chip: Chip | None = None
    ) -> Executable | Refusal:
        """For `run(graph.device, graph.arrays)`. No `outputs` means every step's results."""
        values = None if outputs is None else self.values_of(outputs)
        device, steps = self.device, tuple(self.steps)
        shared = shares_arenas(len(steps), len(self.arrays))
        signature = Signature(
            tuple([layout_of(device.memory, array) for array in self.arrays]),
            aliases_of(self.arrays, self.written),
            weights_of(device.memory, self.arrays) if shared else (),
        )
        chip = chip or device.chip
        return compile_graph(steps, values, signature, chip, device.asynchronous, unite=True)

    def values_of(self, arrays: Sequence[Any]) -> tuple[int, ...]:
        return tuple(self._traced(array).value for array in arrays)

    def steps_among(self, others: Sequence[Operation]) -> tuple[Step, ...]:
        return united(self.steps, others)

    def _traced(self, array: Any) -> Traced:
        if not isinstance(array, Traced):
            return self.input(array)
        if array.graph is not self:
            raise TypeError(_LEAKED)
        return array

    def _new(self, value: int, shape: Shape, dtype: DType) -> Traced:
        return Traced(self, value, shape, dtype)
