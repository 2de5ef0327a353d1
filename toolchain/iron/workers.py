"""What a core runs and holds: a worker, its buffers and its kernels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from npu_ops.hardware.dma import CORE_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.toolchain.iron.arrays import parse
from npu_ops.toolchain.iron.fifos import ObjectFifoHandle
from npu_ops.toolchain.iron.tiles import Endpoint, Tile
from npu_ops.toolchain.iron.tracing import Value, writer


class Buffer:
    """Memory of the one worker that is given it."""

    def __init__(self, type: Any, *, name: str | None = None) -> None:
        if not name:
            raise HardwareRuleError("a buffer has no name; give it one as name=")
        self.name = name
        self.array = parse(type)

    def __getitem__(self, index: int) -> Value:
        if len(self.array.shape) != 1 or not 0 <= index < self.array.size:
            raise HardwareRuleError(
                f"a worker reads element {index} of buffer {self.name}, of shape {self.array.shape}"
            )
        return writer.get().load(self, index)


class Kernel:
    """An external C++ function."""

    def __init__(self, name: str, object_file_name: str, arg_types: Sequence[Any]) -> None:
        self.name = name
        self.object_file_name = object_file_name
        self.parameters = [parse(arg_type) for arg_type in arg_types]

    def __call__(self, *arguments: int | Value | Buffer) -> None:
        module = writer.get()
        module.call(self, [module.declared(a) if isinstance(a, Buffer) else a for a in arguments])


class Worker(Endpoint):
    """A core that calls `core_fn(*fn_args)` for ever."""

    def __init__(
        self,
        core_fn: Callable[..., None],
        fn_args: Sequence[Any],
        tile: Tile | None = None,
        *,
        stack_size: int | None = None,
    ) -> None:
        super().__init__("a worker", tile, CORE_TILE)
        if not stack_size:
            # The default is 1 KiB, and an overflow silently overwrites the first buffer.
            raise HardwareRuleError(f"the worker on {tile} has no stack_size")
        self.core_fn = core_fn
        self.fn_args = fn_args
        self.stack_size = stack_size
        self.arguments = list(flattened(fn_args))
        self.handles = [item for item in self.arguments if isinstance(item, ObjectFifoHandle)]
        self.buffers = [item for item in self.arguments if isinstance(item, Buffer)]
        self.kernels = [item for item in self.arguments if isinstance(item, Kernel)]
        for handle in self.handles:
            handle.attach(self)


def flattened(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield from flattened(argument) if isinstance(argument, list | tuple) else [argument]
