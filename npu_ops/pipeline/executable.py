"""A compiled graph. Each call binds arrays to its arenas, does its host tasks and submits runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.hardware.views import View
from npu_ops.pipeline.arenas import Arena, Holds, Place
from npu_ops.pipeline.lowering import HostTask
from npu_ops.pipeline.signatures import Inputs
from npu_ops.pipeline.stages import Stage
from npu_ops.runtime.buffers import Memory, bytes_at
from npu_ops.runtime.device import Device
from npu_ops.runtime.plan import Plan
from npu_ops.runtime.profiling import count_copy, count_host_work, open_profiles
from npu_ops.runtime.weights import arena_bytes
from npu_ops.toolchain.program import ArrayProgram

# A call's arrays: its inputs, the bytes of each arena that it allocates, and last its `Memory`.
Bound: TypeAlias = list[Any]
Binding: TypeAlias = Callable[[Bound], Array]

_dry_run: ContextVar[list[ArrayProgram] | None] = ContextVar("dry_run", default=None)


@contextmanager
def dry_run() -> Iterator[list[ArrayProgram]]:
    """Calls inside the block run nothing: they list their programs, and their results are zeros."""
    programs: list[ArrayProgram] = []
    token = _dry_run.set(programs)
    try:
        yield programs
    finally:
        _dry_run.reset(token)


@contextmanager
def real_run() -> Iterator[None]:
    """Calls inside the block run even in a dry run, as their results will outlast it."""
    token = _dry_run.set(None)
    try:
        yield
    finally:
        _dry_run.reset(token)


class _BoundTask(NamedTuple):
    task: HostTask
    arguments: Sequence[Binding]


class _BoundStage(NamedTuple):
    allocates: Sequence[tuple[int, Holds, int]]  # each arena's index, kind and size
    before: Sequence[_BoundTask]
    plan: Plan | None
    operands: Sequence[Binding]
    meanwhile: Sequence[_BoundTask]
    frees: Sequence[int]


class Executable:
    """`plans` has each stage's linked plan, or None where the stage is only the host's."""

    def __init__(
        self,
        inputs: Inputs,
        stages: Sequence[Stage],
        plans: Sequence[Plan | None],
        places: Mapping[int, Place],
        sizes: Mapping[Arena, int],
        outputs: Sequence[View],
    ) -> None:
        self.inputs, self.stages, self.places, self.sizes = inputs, stages, places, sizes
        self.plans = [plan for plan in plans if plan]
        self._programs = [*dict.fromkeys(plan.program for plan in self.plans)]
        self.outputs = outputs
        self._inputs_with: dict[View, list[int]] = {}
        for index, view in enumerate(inputs.views):
            self._inputs_with.setdefault(view, []).append(index)
        self._indices = {arena: n for n, arena in enumerate(sizes, start=len(inputs.views))}
        self._outputs = [*map(self._binding, outputs)]

        last_uses = {
            arena: number for number, stage in enumerate(stages) for arena in self._arenas(stage)
        }
        pending = dict(sizes)
        self._stages = []
        for number, (stage, plan) in enumerate(zip(stages, plans, strict=True)):
            used = self._arenas(stage)
            new = [arena for arena in pending if arena in used or arena not in last_uses]
            ending = [a for a in used if last_uses[a] == number and a.holds is not Holds.RESULT]
            self._stages.append(
                _BoundStage(
                    [(self._indices[arena], arena.holds, pending.pop(arena)) for arena in new],
                    [*map(self._bound_task, stage.before)],
                    plan,
                    [*map(self._operand, stage.arenas)],
                    [*map(self._bound_task, stage.meanwhile)],
                    [self._indices[arena] for arena in ending],
                )
            )

    def run(self, device: Device, arrays: Sequence[Array]) -> list[Array]:
        """The arrays have the layouts that it was compiled for."""
        if (needed := _dry_run.get()) is not None:
            needed += self._programs
            return self._zeros(device.memory, arrays)
        if len(self._programs) > 1:
            device.build_all(self._programs)
        memory = device.memory
        bound = [*arrays, *[None] * len(self.sizes), memory]
        for allocates, before, plan, operands, meanwhile, frees in self._stages:
            _allocate(memory, allocates, bound)
            if before:
                _do(before, bound)
            if plan and meanwhile:
                arenas = [operand(bound) for operand in operands]
                device.run_beside(plan, arenas, partial(_do, meanwhile, bound))
            elif plan:
                device.run(plan, [operand(bound) for operand in operands])
            for index in frees:
                bound[index] = None
        return [output(bound) for output in self._outputs]

    def prepared(self, memory: Memory, arrays: Sequence[Array]) -> dict[Arena, Array]:
        """Every run's operands, as they are when the first run starts."""
        bound: Bound = [*arrays, *[None] * len(self.sizes), memory]
        for stage in self._stages:
            _allocate(memory, stage.allocates, bound)
        _do(self._stages[0].before, bound)
        arenas = (arena for stage in self.stages for arena in stage.arenas)
        return {arena: self._operand(arena)(bound) for arena in arenas}

    def _zeros(self, memory: Memory, arrays: Sequence[Array]) -> list[Array]:
        """The outputs, laid out as a run would leave them."""
        bound: Bound = [*arrays, *[None] * len(self.sizes), memory]
        results = [a for stage in self._stages for a in stage.allocates if a[1] is Holds.RESULT]
        _allocate(memory, results, bound)
        for index, _, _ in results:
            bound[index].fill(0)
        return [output(bound) for output in self._outputs]

    def _arenas(self, stage: Stage) -> set[Arena]:
        """Those that a call allocates."""
        views = (v for task in stage.before + stage.meanwhile for v in task.reads + task.writes)
        return {*stage.arenas, *(self.places[v.buffer].arena for v in views)} & self.sizes.keys()

    def _bound_task(self, task: HostTask) -> _BoundTask:
        return _BoundTask(task, [*map(self._binding, task.writes + task.reads)])

    def _binding(self, view: View) -> Binding:
        match self._inputs_with.get(view):
            case [index]:
                return itemgetter(index)
            case [first, *others]:
                # These are one array under several names, some of which may be read-only.
                return lambda bound: next(
                    (bound[index] for index in others if bound[index].flags.writeable), bound[first]
                )
        shape, dtype, strides = view.shape, view.dtype, view.strides
        arena, start = self.places[view.buffer]
        if arena not in self._indices:
            whole, offset = self._input_bytes(view.buffer), view.offset * bool(view.size)
            return lambda bound: np.ndarray(shape, dtype, whole(bound).data, offset, strides)
        at, offset = self._indices[arena], (start + view.offset) * bool(view.size)
        return lambda bound: np.ndarray(shape, dtype, bound[at], offset, strides)

    def _input_bytes(self, buffer: int) -> Binding:
        """All of the buffer that holds a caller's array, and any others that overlap it."""
        members = [index for index, view in enumerate(self.inputs.views) if view.buffer == buffer]
        offset, nbytes = self.inputs.views[buffer].offset, self.inputs.buffers[buffer].nbytes

        def whole(bound: Bound) -> Array:
            arrays = [bound[index] for index in members]
            writeable = any(array.flags.writeable for array in arrays)
            return bytes_at(bound[buffer].ctypes.data - offset, nbytes, arrays, writeable=writeable)

        return whole

    def _operand(self, arena: Arena) -> Binding:
        if arena.holds is Holds.WEIGHTS:
            return lambda bound: arena_bytes(bound[-1], bound[arena.number])
        if arena.holds is Holds.INPUT:
            views = {view for view in self.inputs.views if view.buffer == arena.number}
            return (
                self._binding(views.pop()) if len(views) == 1 else self._input_bytes(arena.number)
            )
        return itemgetter(self._indices[arena])


def _allocate(memory: Memory, arenas: Sequence[tuple[int, Holds, int]], bound: Bound) -> None:
    for index, holds, nbytes in arenas:
        block = memory.unsynced(nbytes) if holds is Holds.ACTIVATIONS else memory.block(nbytes)
        if holds is Holds.RESULT:
            memory.remember(block)
        bound[index] = np.asarray(block)


def _do(tasks: Sequence[_BoundTask], bound: Bound) -> None:
    for task, arguments in tasks:
        task.function(*[argument(bound) for argument in arguments])
        if open_profiles():
            count_copy(task.copied_bytes)
            count_host_work(task.host_bytes)
