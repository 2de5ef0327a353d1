"""Object FIFOs, their two kinds of handle, and the links that join them in a mem tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from npu_ops.hardware.dma import MEM_TILE, SHIM_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.toolchain.iron.arrays import TensorAccessPattern, parse
from npu_ops.toolchain.iron.tiles import Endpoint, Tile
from npu_ops.toolchain.iron.tracing import Value, writer

Dims: TypeAlias = Sequence[Sequence[int]]  # (size, stride) in elements, outermost first


class ObjectFifo:
    def __init__(
        self,
        obj_type: Any,
        *,
        depth: int = 2,
        name: str | None = None,
        dims_to_stream: Dims | None = None,
    ) -> None:
        if not name:
            # IRON would number it per process, so the same design would emit different MLIR.
            raise HardwareRuleError("a FIFO has no name; give it one as name=")
        self.name = name
        self.obj_type = obj_type
        self.array = parse(obj_type)
        self.depth = depth
        self.dims_to_stream = dims_to_stream or ()
        self.producer: ObjectFifoHandle | None = None
        self.consumers: list[ObjectFifoHandle] = []
        if self.array.nbytes % WORD_BYTES:
            raise HardwareRuleError(f"{self} has objects of {self.array.nbytes} B, not whole words")

    def __str__(self) -> str:
        return f"FIFO {self.name}"

    @property
    def handles(self) -> list[ObjectFifoHandle]:
        """The producer, then the consumers."""
        if self.producer is None or not self.consumers:
            raise HardwareRuleError(f"{self} needs a producer and a consumer")
        return [self.producer, *self.consumers]

    def prod(
        self, depth: int | None = None, channel: int | None = None, tile: Tile | None = None
    ) -> ObjectFifoHandle:
        if self.producer is None:
            self.producer = ObjectFifoHandle(self, depth, channel, tile)
        elif (depth, channel, tile) != (None, None, None):
            # IRON would ignore the new depth.
            raise HardwareRuleError(f"{self} already has a producer")
        return self.producer

    def cons(
        self, depth: int | None = None, *, channel: int | None = None, tile: Tile | None = None
    ) -> ObjectFifoHandle:
        """Each call adds a consumer, and every consumer sees every object."""
        self.consumers.append(ObjectFifoHandle(self, depth, channel, tile))
        return self.consumers[-1]


class ObjectFifoHandle:
    def __init__(
        self, fifo: ObjectFifo, depth: int | None, channel: int | None, shim: Tile | None
    ) -> None:
        self.fifo = fifo
        self.depth = fifo.depth if depth is None else depth
        self.channel = channel
        self.shim = shim
        self._endpoint: Endpoint | None = None
        if self.depth < 1:
            raise HardwareRuleError(f"{fifo} has a depth of {self.depth}")

    @property
    def produces(self) -> bool:
        return self is self.fifo.producer

    @property
    def endpoint(self) -> Endpoint:
        if self._endpoint is None:
            raise HardwareRuleError(f"{self.fifo} has an end that no worker, link or port holds")
        return self._endpoint

    def attach(self, endpoint: Endpoint) -> None:
        if self._endpoint not in (None, endpoint):
            raise HardwareRuleError(f"one end of {self.fifo} is used in two places")
        self._endpoint = endpoint

    def attach_to_shim(self) -> None:
        self.attach(Endpoint(f"the host's end of {self.fifo}", self.shim, SHIM_TILE))

    def acquire(self, num_elem: int) -> Value:
        self._check_count(num_elem)
        return writer.get().acquire(self)

    def release(self, num_elem: int) -> None:
        self._check_count(num_elem)
        writer.get().release(self)

    def _check_count(self, count: int) -> None:
        if count != 1:
            raise HardwareRuleError(
                f"a core takes {count} objects of {self.fifo}; take one at a time"
            )

    def fill(self, data: Value, tap: TensorAccessPattern, wait: bool, *, group: Any) -> None:
        group.add(writer.get().start_task(self, data, tap, wait), wait)

    # The handle's side gives the direction, and a port that disagrees with it is refused.
    drain = fill

    def forward(
        self,
        tile: Tile | None = None,
        obj_type: Any = None,
        depth: int | None = None,
        name: str | None = None,
        *,
        dims_to_stream: Dims | None = None,
    ) -> ObjectFifo:
        onward = ObjectFifo(
            obj_type or self.fifo.obj_type,
            depth=depth or self.depth,
            name=name or f"{self.fifo.name}_fwd",
            dims_to_stream=dims_to_stream,
        )
        Link(self, onward.prod(), tile)
        return onward


class Link(Endpoint):
    """Two FIFOs that share their objects in a mem tile."""

    def __init__(
        self, source: ObjectFifoHandle, target: ObjectFifoHandle, tile: Tile | None
    ) -> None:
        super().__init__(f"the link of {source.fifo}", tile, MEM_TILE)
        self.source = source
        self.target = target
        # The larger objects are the ones that exist, and the source's in a tie.
        self.owner, piece = sorted((source, target), key=lambda end: -end.fifo.array.size)
        if source.produces:
            raise HardwareRuleError(f"{source.fifo} is forwarded from its producer's end")
        if self.owner.fifo.array.nbytes % piece.fifo.array.nbytes:
            raise HardwareRuleError(
                f"objects of {piece.fifo} do not tile those of {self.owner.fifo}"
            )
        source.attach(self)
        target.attach(self)
