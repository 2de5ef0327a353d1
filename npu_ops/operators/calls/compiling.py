"""`npu.compile`."""

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from npu_ops.devices import get_device
from npu_ops.hardware.formats import DType
from npu_ops.hardware.views import Shape
from npu_ops.operators.arguments import any_array, shown
from npu_ops.operators.calls.containers import Containers, refill, replace_within
from npu_ops.operators.calls.tensors import checked_array_view, mark_written, tensor_view
from npu_ops.pipeline.graph import Graph, TensorType, accepted, traced_graph
from npu_ops.pipeline.lowering import Operation
from npu_ops.pipeline.traced import Traced
from npu_ops.runtime.profiling import count_copy
from npu_ops.runtime.weights import is_frozen

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def compile(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The same function, with its npu-ops calls linked into as few runs as can be.

    The function is traced at every call, so it sees every change to the arrays and numbers that it
    closes over, while plans are made only for new shapes. An array that it closes over is copied at
    each call, unless it is a packed weight.

    Parameters
    ----------
    function
        A function of arrays. Inside it, array arguments and operators' results have no values.
        They can be passed to operators, reshaped, transposed and sliced.

    Returns
    -------
    callable
        A function that takes and gives what `function` does.

    Raises
    ------
    TypeError
        If `function` is not callable or, in a call, it reads the values of a traced array.
    AttributeError
        If, in a call, it uses a method such as `sum` on a traced array.

    Examples
    --------
    >>> @npu.compile
    ... def cube(x):
    ...     return npu.gemm(npu.gemm(x, x), x)
    >>> cube(2 * np.eye(2, dtype=np.float32)).tolist()
    [[8.0, 0.0], [0.0, 8.0]]
    """
    if not callable(function):
        raise TypeError(f"compile: it takes a function, not {shown(function)}")

    @functools.wraps(function)
    def compiled(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if traced_graph():
            return function(*args, **kwargs)
        graph = _CallGraph()
        try:
            traced_args: Any = [graph.containers.copied(graph.argument, each) for each in args]
            traced_kwargs = kwargs and graph.containers.copied(graph.argument, kwargs)
            with graph.tracing():
                result = function(*traced_args, **traced_kwargs)
            finished: Result = graph.finish(result, [*traced_args, *traced_kwargs.values()])
            return finished
        finally:
            graph.release()

    return compiled


class _CallGraph(Graph):
    """Steps run later than the function calls them. This keeps the function from noticing."""

    def __init__(self) -> None:
        super().__init__()
        self._made: list[weakref.ref[Traced]] = []
        self._arguments: dict[int, tuple[Traced, Any]] = {}  # by the stand-in's id
        self.containers = Containers()

    def argument(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            array = checked_array_view("compile: an argument", value)
        elif isinstance(value, np.ndarray):
            array = any_array("compile", "an argument", value)
        else:
            return value
        traced = self.input(array)
        traced.is_tensor = not isinstance(value, np.ndarray)
        self._arguments[id(traced)] = traced, value
        return traced

    def add(
        self,
        operation: Operation,
        inputs: Sequence[Any],
        results: Sequence[TensorType],
        out: Any = None,
    ) -> list[Traced]:
        # The function can read an `out` that is not traced at any time, so it is written at once.
        runs_now = out is not None and not isinstance(out, Traced)
        kept = inputs if runs_now else [*map(self._as_it_is_now, inputs)]
        traced = super().add(operation, kept, results, out)
        if any(isinstance(array, Traced) and array.is_tensor for array in (*inputs, out)):
            for result in traced[out is not None :]:
                result.is_tensor = True
        if runs_now:
            alive = [each for made in self._made if (each := made()) is not None]
            self._made = [*map(weakref.ref, alive)]
            self._run(alive)
        return traced

    def finish(self, result: Any, arguments: Sequence[Any]) -> Any:
        """Run the steps, and put arrays where the function has returned or stored stand-ins."""
        changed, wanted = self.containers.changed(), []

        def note(leaf: Any) -> Any:
            if isinstance(leaf, Traced) and id(leaf) not in self._arguments:
                wanted.append(leaf)
            return leaf

        stores = [each for each in arguments if not isinstance(each, Traced)]
        reachable = result, *stores, *self.containers.copies()
        replace_within(note, reachable, set())
        self._run(wanted)
        result, *_ = replace_within(self._returned, reachable, set())
        for container, contents in changed:
            refill(container, contents)
        return result

    def release(self) -> None:
        """The stand-ins refer back to the graph, so its arrays would wait for the collector."""
        self.arrays, self._arguments, self.containers = [], {}, Containers()

    def _as_it_is_now(self, array: Any) -> Any:
        """The function may change an array that it closes over before the step runs."""
        if isinstance(array, Traced) or self.may_have_changed(array):
            return array
        if is_frozen((self._device or get_device()).memory, array):
            return array
        distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        count_copy(distinct.nbytes)
        return np.broadcast_to(distinct.copy("K"), array.shape)

    def _run(self, wanted: Sequence[Traced]) -> None:
        """Run the steps so far. The wanted arrays are then the inputs of any further steps."""
        executable = accepted(self.compile(wanted))
        written = [
            given for traced, given in self._arguments.values() if ~traced.base in self.written
        ]
        try:
            arrays = executable.run(self.device, self.arrays)
        except BaseException as error:
            if self.written:
                error.add_note(
                    "Each array that the compiled function passes as `out` is undefined."
                )
            else:
                error.add_note("The compiled function's arguments are as they were.")
            raise
        finally:
            for given in written:
                mark_written(given)
        self.steps, self.arrays, self.written, self._value_count = [], arrays, set(), 0
        for index, (traced, array) in enumerate(zip(wanted, arrays, strict=True)):
            traced.value = traced.base = ~index
            traced.known = array

    def _returned(self, leaf: Any) -> Any:
        if not isinstance(leaf, Traced):
            return self.containers.original(leaf)
        if id(leaf) in self._arguments:
            return self._arguments[id(leaf)][1]
        assert leaf.known is not None
        return tensor_view(leaf.known) if leaf.is_tensor else leaf.known

    def _new(self, value: int, shape: Shape, dtype: DType) -> Traced:
        traced = super()._new(value, shape, dtype)
        self._made.append(weakref.ref(traced))
        return traced
