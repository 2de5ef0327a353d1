"""From a design to what the engine runs: a netlist, and C++ for the cores' bodies."""

from typing import NamedTuple

from npu_ops.hardware.dma import MAX_LOCK_VALUE, QUEUE_DEPTH, SHIM_TILE
from npu_ops.hardware.errors import BuildError, HardwareRuleError
from npu_ops.simulator import netlist
from npu_ops.simulator.design import Core, Design, End, Place
from npu_ops.simulator.fifos import Fifos
from npu_ops.simulator.mlir import Op, Value, refusing_malformed, unsupported
from npu_ops.simulator.placement import place_tiles
from npu_ops.simulator.resources import Resources
from npu_ops.simulator.translate import Body, PortKey, library_source


class Declared(NamedTuple):
    """A buffer or a lock that the design declares itself."""

    symbol: str | None
    place: Place
    name: str
    number: int  # in the netlist


class Lowered(NamedTuple):
    netlist: netlist.Netlist
    source: str
    bodies: list[str]  # the symbol in the source that each core runs
    # What a runtime sequence can name:
    shim_channels: dict[End, netlist.ShimChannel]
    buffers: dict[Value, Declared]
    locks: dict[Value, Declared]


@refusing_malformed()
def lower(design: Design) -> Lowered:
    place_tiles(design)
    resources = Resources()
    buffers = {op.results[0]: _buffer(design, resources, op) for op in design.buffers}
    locks = {op.results[0]: _lock(design, resources, op) for op in design.locks}
    bodies = [Body(design, core) for core in design.cores]
    ports = [
        {_end(design, core, key): count for key, count in body.most_acquired.items()}
        for core, body in zip(design.cores, bodies, strict=True)
    ]
    fifos = Fifos(design, resources, {end: n for used in ports for end, n in used.items()})
    resources.settle({core.tile.place: core.stack_bytes for core in design.cores})
    cores = [
        netlist.Core(
            str(core.tile.place),
            [fifos.core_port(end) for end in used],
            [_within_reach(core, buffers, value) for value in body.buffers],
            [_within_reach(core, locks, value) for value in body.locks],
        )
        for core, body, used in zip(design.cores, bodies, ports, strict=True)
    ]
    wired = netlist.Netlist(
        resources.buffers,
        QUEUE_DEPTH,
        SHIM_TILE.descriptors,
        resources.locks,
        fifos.tile_channels,
        list(fifos.shim_channels.values()),
        fifos.streams,
        cores,
    )
    return Lowered(wired, *library_source(bodies), fifos.shim_channels, buffers, locks)


def _buffer(design: Design, resources: Resources, op: Op) -> Declared:
    place, memref = design.tile(op.operands[0]).place, op.results[0].memref
    owner = f"buffer {op.get('sym_name', len(resources.buffers))}"
    initial = op.get("initial_value", b"")
    if not isinstance(initial, bytes) or place.limits is SHIM_TILE:
        raise unsupported(f"{owner} on {place} as it is declared")
    if initial:
        initial *= memref.bytes // len(initial)  # one value may stand for all
    buffer = netlist.Buffer(f"{owner} on {place}", memref.bytes, False, 0, initial)
    return Declared(op.get("sym_name"), place, buffer.name, resources.buffer(place, owner, buffer))


def _lock(design: Design, resources: Resources, op: Op) -> Declared:
    place = design.tile(op.operands[0]).place
    owner = f"lock {op.get('sym_name', len(resources.locks))}"
    lock = netlist.Lock(f"{owner} on {place}", op.get("init", 0), MAX_LOCK_VALUE, False)
    return Declared(op.get("sym_name"), place, lock.name, resources.lock(place, owner, lock))


def _end(design: Design, core: Core, key: PortKey) -> End:
    name, produces = key
    for end in design.fifo(name).ends:
        if end.produces == produces and end.tile.place == core.tile.place:
            return end
    role = "the producer" if produces else "a consumer"
    raise HardwareRuleError(f"{core.tile.place} uses FIFO {name} and is not {role} of it")


def _within_reach(core: Core, declared: dict[Value, Declared], value: Value) -> int:
    if value not in declared:
        raise BuildError(f"{core.tile.place} uses as a lock something that is not one")
    if not core.tile.place.reaches(declared[value].place):
        raise HardwareRuleError(f"{core.tile.place} cannot reach {declared[value].name}")
    return declared[value].number
