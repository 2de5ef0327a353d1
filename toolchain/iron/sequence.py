"""The runtime sequence: what the host has the shims do in one run."""

from collections.abc import Callable, Sequence
from typing import Any, get_args

from npu_ops.toolchain.iron.arrays import parse
from npu_ops.toolchain.iron.fifos import ObjectFifoHandle
from npu_ops.toolchain.iron.tracing import Value, writer
from npu_ops.toolchain.iron.workers import flattened


class Runtime:
    """`fn_args` holds the types of the host buffers and the shim ends of the FIFOs."""

    def __init__(self, seq_fn: Callable[..., None], fn_args: Sequence[Any]) -> None:
        self._seq_fn = seq_fn
        self._fn_args = fn_args
        self.host_buffers = [parse(argument) for argument in fn_args if get_args(argument)]
        self.handles = [item for item in flattened(fn_args) if isinstance(item, ObjectFifoHandle)]
        for handle in self.handles:
            handle.attach_to_shim()

    def trace(self, host_buffers: Sequence[Value]) -> None:
        buffers = iter(host_buffers)
        self._seq_fn(*(next(buffers) if get_args(item) else item for item in self._fn_args))


class TaskGroup:
    def __init__(self) -> None:
        self._tasks: list[Value] = []
        self._awaited: list[Value] = []

    def add(self, task: Value, wait: bool) -> None:
        self._tasks.append(task)
        if wait:
            self._awaited.append(task)

    def finish(self) -> None:
        """Await the tasks that were started with `wait=True`, then free them all."""
        writer.get().finish_tasks(self._awaited, self._tasks)
        self._tasks, self._awaited = [], []
