"""A program as the chip sees it: buffers, locks, DMA rings, streams and cores.

The engine reads these records field by field, in this order. They name each other by index.
"""

from array import array
from typing import NamedTuple

from npu_ops.hardware.dma import SHIM_TILE, Pattern


class Buffer(NamedTuple):
    name: str
    size_bytes: int
    is_object: bool  # of a FIFO
    line_offset: int  # its address on the chip, modulo 64
    initial: bytes


class Lock(NamedTuple):
    name: str
    value: int
    most: int
    counts_data: bool


class Descriptor(NamedTuple):
    buffer: int
    pattern: Pattern
    acquires: int
    releases: int
    tokens: int


class TileChannel(NamedTuple):
    name: str
    sends: bool
    descriptors_per_object: int
    ring: list[Descriptor]


class ShimChannel(NamedTuple):
    name: str
    sends: bool
    slot: int

    @property
    def column(self) -> int:
        return self.slot // (2 * SHIM_TILE.channels)


class CorePort(NamedTuple):
    name: str
    consumes: bool
    acquires: int
    releases: int
    tokens_per_object: int
    objects: list[int]


class Core(NamedTuple):
    name: str
    ports: list[CorePort]
    buffers: list[int]
    locks: list[int]


class Netlist(NamedTuple):
    buffers: list[Buffer]
    queue_depth: int
    shim_descriptors: int
    locks: list[Lock]
    tile_channels: list[TileChannel]
    shim_channels: list[ShimChannel]
    streams: list[list[int]]  # a source, then its sinks; shim channels count on from the tiles'
    cores: list[Core]


def shim_slot(column: int, channel: int, fills: bool) -> int:
    return (2 * column + fills) * SHIM_TILE.channels + channel


def pack(netlist: Netlist) -> bytes:
    numbers = array("q")

    def add(value: object) -> None:
        if isinstance(value, str):
            value = value.encode()
        if isinstance(value, list | bytes):
            numbers.append(len(value))
        if isinstance(value, list | bytes | tuple):
            for item in value:
                add(item)
        else:
            assert isinstance(value, int)
            numbers.append(value)

    add(netlist)
    return numbers.tobytes()
