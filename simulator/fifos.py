"""Turns object FIFOs and their links into buffers, locks and DMA rings, as mlir-aie 1.4 does."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.simulator import netlist
from npu_ops.simulator.design import Design, End, Fifo, Link, Place
from npu_ops.simulator.mlir import MemRef, unsupported
from npu_ops.simulator.patterns import IllegalPatternError, tile_pattern
from npu_ops.simulator.resources import Resources, assign_channels


class _Piece(NamedTuple):
    """The part of every object that one pair of locks guards."""

    offset: int  # in elements
    length: int
    free: int
    full: int


class _Pool(NamedTuple):
    """A FIFO's objects on one tile. The two sides of a link share one pool."""

    type: MemRef
    objects: list[int]
    pieces: list[_Piece]
    repeats: int  # how often each object is read for every time that it is written


class Fifos:
    """`most_acquired` is the largest acquire of each end that a core uses."""

    def __init__(
        self, design: Design, resources: Resources, most_acquired: Mapping[End, int]
    ) -> None:
        self._design = design
        self._resources = resources
        self._most_acquired = most_acquired
        self._pools: dict[End, _Pool] = {}
        for link in design.links:
            self._add_link(link)
        self._linked = set(self._pools)
        streamed = [fifo for fifo in design.fifos.values() if not self._add_shared(fifo)]
        channels = assign_channels(end for fifo in streamed for end in fifo.ends)

        on_shims = [end for end in channels if end.tile.limits is SHIM_TILE]
        on_tiles = [end for end in channels if end.tile.limits is not SHIM_TILE]
        self.tile_channels = [self._tile_channel(end, channels[end]) for end in on_tiles]
        self.shim_channels = {end: _shim_channel(end, channels[end]) for end in on_shims}
        index = {end: index for index, end in enumerate(on_tiles + on_shims)}
        self.streams = [[index[end] for end in fifo.ends] for fifo in streamed]

    def core_port(self, end: End) -> netlist.CorePort:
        if end in self._linked:
            raise HardwareRuleError(f"{end} is part of a link, so a core cannot use it")
        pool = self._pools[end]
        if self._most_acquired[end] > len(pool.objects):
            raise HardwareRuleError(
                f"{end} has {len(pool.objects)} object(s), "
                f"and the core acquires {self._most_acquired[end]}"
            )
        (piece,) = pool.pieces
        locks = (piece.free, piece.full) if end.produces else (piece.full, piece.free)
        name = f"FIFO {end.fifo}"
        return netlist.CorePort(name, not end.produces, *locks, pool.repeats, pool.objects)

    def _add_shared(self, fifo: Fifo) -> bool:
        """Neighbouring cores pass objects in place, unless something needs a DMA."""
        needs_dma = any(end.dimensions or end in self._linked for end in fifo.ends)
        if needs_dma or fifo.insists_on_dma or len(fifo.ends) != 2:
            return False
        producer, consumer = fifo.ends
        for owner, visitor in ((producer, consumer), (consumer, producer)):
            if visitor.tile.place.reaches(owner.tile.place):
                self._pools[producer] = self._pools[consumer] = self._pool(owner, fifo.depth)
                return True
        return False

    def _add_link(self, link: Link) -> None:
        outputs = [fifo.ends[0] for fifo in link.outputs]
        place = outputs[0].tile.place
        inputs = [_consumer_at(fifo, place) for fifo in link.inputs]
        repeats = link.outputs[0].repeats
        if len(inputs) > 1 and (len(outputs) > 1 or repeats > 1):
            raise unsupported(f"the link of FIFO {inputs[0].fifo}, a join that splits or repeats")
        if any(end.tile.place != place for end in outputs) or place.limits is SHIM_TILE:
            raise HardwareRuleError(f"the link of {inputs[0]} does not lie on one tile with memory")
        if any(fifo.repeats != repeats for fifo in link.outputs):
            raise unsupported(f"unequal repeat_count among the pieces of FIFO {inputs[0].fifo}")
        if twice := [end for end in (*inputs, *outputs) if end in self._pools]:
            raise HardwareRuleError(f"{twice[0]} is in two links")

        if len(inputs) == len(outputs):
            whole = max(*inputs, *outputs, key=lambda end: end.type.bytes)
            pool = self._pool(whole, self._depth(whole), repeats)
            self._pools[inputs[0]] = self._pools[outputs[0]] = pool
            return
        (whole,), parts = sorted((inputs, outputs), key=len)
        _check_tiling(whole, parts, link.offsets)
        pool = self._pools[whole] = self._pool(whole, self._depth(whole), repeats, link.offsets)
        for part, piece in zip(parts, pool.pieces, strict=True):
            self._pools[part] = pool._replace(pieces=[piece])

    def _depth(self, end: End) -> int:
        """mlir-aie gives a core one object more than it ever acquires, whatever was asked for.

        Only a depth of the end's own escapes that, and only if it takes in no layout transform.
        """
        depth, acquired = end.depth, self._most_acquired.get(end, 0)
        if depth is None:
            depth = _resized(self._design.fifos[end.fifo].depth, acquired)
        return _resized(depth, acquired) if end.dimensions and not end.produces else depth

    def _pool(self, end: End, depth: int, repeats: int = 1, offsets: Sequence[int] = (0,)) -> _Pool:
        if depth < 1:
            raise HardwareRuleError(f"{end} has no objects")
        place, owner, tokens = end.tile.place, f"FIFO {end.fifo}", depth * repeats
        pieces = []
        for offset, stop in pairwise([*offsets, end.type.bytes // end.type.dtype.itemsize]):
            free = self._resources.lock(place, owner, netlist.Lock(str(end), tokens, tokens, False))
            full = self._resources.lock(place, owner, netlist.Lock(str(end), 0, tokens, True))
            pieces.append(_Piece(offset, stop - offset, free, full))
        objects = [
            self._resources.buffer(
                place, owner, netlist.Buffer(f"object {n} of {end}", end.type.bytes, True, 0, b"")
            )
            for n in range(depth)
        ]
        return _Pool(end.type, objects, pieces, repeats)

    def _tile_channel(self, end: End, channel: int) -> netlist.TileChannel:
        if end not in self._pools:
            repeats = self._design.fifos[end.fifo].repeats if end.produces else 1
            self._pools[end] = self._pool(end, self._depth(end), repeats)
        pool = self._pools[end]
        passes, tokens = (pool.repeats, 1) if end.produces else (1, pool.repeats)
        one_object = [_descriptor(end, pool.type, piece, tokens) for piece in pool.pieces] * passes
        ring = [each._replace(buffer=buffer) for buffer in pool.objects for each in one_object]
        # A lone descriptor is repeated by its task, and needs no copies.
        is_lone = len(pool.objects) == len(pool.pieces) == 1
        self._resources.descriptors(end, channel, 1 if is_lone else len(ring))
        return netlist.TileChannel(str(end), end.produces, len(one_object), ring)


def _resized(depth: int, acquired: int) -> int:
    return depth if acquired == 0 or acquired == depth == 1 else acquired + 1


def _descriptor(end: End, objects: MemRef, piece: _Piece, tokens: int) -> netlist.Descriptor:
    try:
        pattern = tile_pattern(
            end.tile.limits, piece.offset, piece.length, end.dimensions, objects.dtype.itemsize
        )
        if WORD_BYTES * pattern.end > objects.bytes:
            raise IllegalPatternError(f"it reaches word {pattern.end} of {objects.bytes} bytes")
    except IllegalPatternError as error:
        raise error.of(end) from None
    locks = (piece.full, piece.free) if end.produces else (piece.free, piece.full)
    return netlist.Descriptor(0, pattern, *locks, tokens)


def _shim_channel(end: End, channel: int) -> netlist.ShimChannel:
    if end.dimensions:
        raise unsupported(f"a layout transform of {end}, where the runtime sequence sets patterns")
    slot = netlist.shim_slot(end.tile.place.column, channel, end.produces)
    return netlist.ShimChannel(str(end), end.produces, slot)


def _consumer_at(fifo: Fifo, place: Place) -> End:
    for end in fifo.ends[1:]:
        if end.tile.place == place:
            return end
    raise HardwareRuleError(f"FIFO {fifo.name} is linked on {place}, which it does not reach")


def _check_tiling(whole: End, parts: Sequence[End], offsets: Sequence[int]) -> None:
    """A piece ends where the next starts, whatever its type says, and mlir-aie checks nothing."""
    starts = [offset * whole.type.dtype.itemsize for offset in offsets]
    lengths = [stop - start for start, stop in pairwise([*starts, whole.type.bytes])]
    fit = len(lengths) == len(parts) and all(
        length > 0 and length % part.type.bytes == 0
        for length, part in zip(lengths, parts, strict=True)
    )
    if not fit or starts[0] != 0:
        sizes = ", ".join(f"{part.fifo} ({part.type.bytes})" for part in parts)
        raise HardwareRuleError(
            f"the pieces of {whole} do not tile its {whole.type.bytes} bytes: "
            f"{sizes} start at bytes {starts}"
        )
