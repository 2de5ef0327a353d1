"""Object FIFOs, their two kinds of handle, and the links that join them in a mem tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from npu_ops.hardware.dma import MEM_TILE, SHIM_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.toolchain.iron.arrays import TensorAccessPattern, parse
from npu_ops.toolchain.iron.tiles import Endpoint, Tile
from npu_ops.toolchain.iron.tracing import Value, writer

Dims: TypeAlias = Sequence[Sequence[int]]  # (size, stride) in elements, outermost first
_Item = TypeVar("_Item")


class ObjectFifo:
    def __init__(
        self,
        obj_type: Any,
        *,
        depth: int = 2,
        name: str | None = None,
        dims_to_stream: Dims | None = None,
        dims_from_stream_per_cons: Dims | None = None,
        repeat_count: int | None = None,
    ) -> None:
        if not name:
            # IRON would number it per process, so the same design would emit different MLIR.
            raise HardwareRuleError("a FIFO has no name; give it one as name= or names=")
        self.name = name
        self.obj_type = obj_type
        self.array = parse(obj_type)
        self.depth = depth
        self.dims_to_stream = dims_to_stream or ()
        self.dims_from_stream_per_cons = dims_from_stream_per_cons or ()
        self.repeat_count = repeat_count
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
            self.producer = ObjectFifoHandle(self, depth, self.dims_to_stream, channel, tile)
        elif (depth, channel, tile) != (None, None, None):
            # IRON would ignore the new depth.
            raise HardwareRuleError(f"{self} already has a producer")
        return self.producer

    def cons(
        self,
        depth: int | None = None,
        *,
        dims_from_stream: Dims | None = None,
        channel: int | None = None,
        tile: Tile | None = None,
    ) -> ObjectFifoHandle:
        """Each call adds a consumer, and every consumer sees every object."""
        dims = dims_from_stream or self.dims_from_stream_per_cons
        self.consumers.append(ObjectFifoHandle(self, depth, dims, channel, tile))
        return self.consumers[-1]


class ObjectFifoHandle:
    def __init__(
        self,
        fifo: ObjectFifo,
        depth: int | None,
        dims: Dims,
        channel: int | None,
        shim: Tile | None,
    ) -> None:
        self.fifo = fifo
        self.depth = fifo.depth if depth is None else depth
        self.dims = dims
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

    def acquire(self, num_elem: int) -> Value | list[Value]:
        """Hold this many objects, counting those already held. One comes bare, not in a list."""
        objects = writer.get().acquire(self, self._checked(num_elem))
        return objects if num_elem > 1 else objects[0]

    def release(self, num_elem: int) -> None:
        writer.get().release(self, self._checked(num_elem))

    def _checked(self, count: int) -> int:
        if not 1 <= count <= self.depth:
            raise HardwareRuleError(f"{self.fifo} is {self.depth} deep, and a core holds {count}")
        return count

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
        dims_from_stream: Dims | None = None,
        repeat_count: int | None = None,
    ) -> ObjectFifo:
        onward = ObjectFifo(
            obj_type or self.fifo.obj_type,
            depth=depth or self.depth,
            name=name or f"{self.fifo.name}_fwd",
            dims_to_stream=dims_to_stream,
            dims_from_stream_per_cons=dims_from_stream,
            repeat_count=repeat_count,
        )
        Link([self], [onward.prod()], tile, [], [0])
        return onward

    def split(
        self,
        offsets: Sequence[int],
        tile: Tile | None = None,
        depths: Sequence[int] | None = None,
        obj_types: Sequence[Any] | None = None,
        names: Sequence[str] | None = None,
        *,
        dims_to_stream: Sequence[Dims] | None = None,
        dims_from_stream: Sequence[Dims] | None = None,
        repeat_counts: Sequence[int | None] | None = None,
    ) -> list[ObjectFifo]:
        pieces = self._pieces(
            offsets, depths, obj_types, names, dims_to_stream, dims_from_stream, repeat_counts
        )
        Link([self], [piece.prod() for piece in pieces], tile, [], offsets)
        return pieces

    def join(
        self,
        offsets: Sequence[int],
        tile: Tile | None = None,
        depths: Sequence[int] | None = None,
        obj_types: Sequence[Any] | None = None,
        names: Sequence[str] | None = None,
        *,
        dims_to_stream: Sequence[Dims] | None = None,
        dims_from_stream: Sequence[Dims] | None = None,
    ) -> list[ObjectFifo]:
        pieces = self._pieces(
            offsets, depths, obj_types, names, dims_to_stream, dims_from_stream, None
        )
        Link([piece.cons() for piece in pieces], [self], tile, offsets, [])
        return pieces

    def _pieces(
        self,
        offsets: Sequence[int],
        depths: Sequence[int] | None,
        obj_types: Sequence[Any] | None,
        names: Sequence[str] | None,
        dims_to_stream: Sequence[Dims] | None,
        dims_from_stream: Sequence[Dims] | None,
        repeat_counts: Sequence[int | None] | None,
    ) -> list[ObjectFifo]:
        def each(given: Sequence[_Item] | None, default: _Item) -> Sequence[_Item]:
            if given is not None and len(given) != len(offsets):
                raise HardwareRuleError(f"{self.fifo} has {len(offsets)} pieces, not {len(given)}")
            return given or [default] * len(offsets)

        return [
            ObjectFifo(
                each(obj_types, self.fifo.obj_type)[index],
                depth=each(depths, self.depth)[index],
                name=each(names, "")[index],
                dims_to_stream=each(dims_to_stream, ())[index],
                dims_from_stream_per_cons=each(dims_from_stream, ())[index],
                repeat_count=each(repeat_counts, None)[index],
            )
            for index in range(len(offsets))
        ]


class Link(Endpoint):
    """FIFOs that share their objects in a mem tile: one to one, a split or a join."""

    def __init__(
        self,
        sources: Sequence[ObjectFifoHandle],
        targets: Sequence[ObjectFifoHandle],
        tile: Tile | None,
        source_offsets: Sequence[int],
        target_offsets: Sequence[int],
    ) -> None:
        (self.whole,), self.pieces = (targets, sources) if source_offsets else (sources, targets)
        super().__init__(f"the link of {self.whole.fifo}", tile, MEM_TILE)
        self.sources, self.source_offsets = sources, source_offsets
        self.targets, self.target_offsets = targets, target_offsets
        if any(source.produces for source in sources) or not targets[0].produces:
            raise HardwareRuleError(f"{self.whole.fifo}: split or forward cons(), and join prod()")
        self._check_tiling(source_offsets or target_offsets)
        for handle in (*sources, *targets):
            handle.attach(self)

    def _check_tiling(self, offsets: Sequence[int]) -> None:
        """IRON takes a piece's length from the offsets, and loses data if its type disagrees."""
        whole = self.whole.fifo.array
        starts = [offset * whole.dtype.itemsize for offset in offsets]
        lengths = [piece.fifo.array.nbytes for piece in self.pieces]
        if len(lengths) == 1:
            tiled = max(whole.nbytes, *lengths) % min(whole.nbytes, *lengths) == 0
            lengths = [whole.nbytes]
        else:
            tiled = sum(lengths) == whole.nbytes
        if not tiled or starts != [sum(lengths[:index]) for index in range(len(lengths))]:
            sizes = [piece.fifo.array.size for piece in self.pieces]
            raise HardwareRuleError(
                f"pieces of {sizes} elements at {list(offsets)} do not tile {self.whole.fifo}, "
                f"whose objects have {whole.size}"
            )
