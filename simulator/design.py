"""What an `aie.device` declares: tiles, FIFOs, links, buffers, locks and cores."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from npu_ops.hardware.chips import MEM_ROW, NPU1, NPU2, SHIM_ROW, Chip
from npu_ops.hardware.dma import CORE_TILE, MAX_LOCK_VALUE, MEM_TILE, SHIM_TILE, TileLimits
from npu_ops.hardware.errors import BuildError, HardwareRuleError
from npu_ops.simulator.mlir import (
    Dimensions,
    MemRef,
    Op,
    Value,
    parse,
    refusing_malformed,
    unsupported,
)

# mlir-aie's AIEDevice: each chip's number is followed by those of its narrower partitions.
_FIRST_DEVICE = {NPU1: 4, NPU2: 8}
_TILE_TYPES = (CORE_TILE, MEM_TILE, SHIM_TILE)
_DEFAULT_STACK_BYTES = 1024
_FIFO_FEATURES = (
    "aie_stream_port",
    "disable_synchronization",
    "initValues",
    "iter_count",
    "padDimensions",
    "plio",
)


class Place(NamedTuple):
    column: int
    row: int

    @property
    def limits(self) -> TileLimits:
        return {SHIM_ROW: SHIM_TILE, MEM_ROW: MEM_TILE}.get(self.row, CORE_TILE)

    def reaches(self, other: Place) -> bool:
        """A core sees its own memory and that of its north, south and west neighbours."""
        step = other.column - self.column, other.row - self.row
        are_cores = self.limits is other.limits is CORE_TILE
        return are_cores and step in ((0, 0), (0, 1), (0, -1), (-1, 0))

    def __str__(self) -> str:
        return f"{self.limits.kind} ({self.column}, {self.row})"


@dataclass(eq=False)
class Tile:
    """A logical tile. Several may stand for one place, and placement fills in what is open."""

    limits: TileLimits
    column: int | None
    row: int | None

    @property
    def place(self) -> Place:
        assert self.column is not None and self.row is not None, "placement comes first"
        return Place(self.column, self.row)


@dataclass(eq=False)
class End:
    """A FIFO's producer, or one of its consumers."""

    fifo: str
    tile: Tile
    produces: bool
    type: MemRef
    dimensions: Dimensions
    depth: int | None  # if the design gives each end its own
    channel: int | None  # if the design pins it

    def __str__(self) -> str:
        return f"FIFO {self.fifo} on {self.tile.place}"


@dataclass(eq=False)
class Fifo:
    name: str
    ends: list[End]  # the producer first
    depth: int
    repeats: int
    insists_on_dma: bool


class Link(NamedTuple):
    inputs: list[Fifo]
    outputs: list[Fifo]
    offsets: list[int]  # of the pieces of a split or a join, in elements


class Core(NamedTuple):
    tile: Tile
    op: Op

    @property
    def stack_bytes(self) -> int:
        return int(self.op.get("stack_size", _DEFAULT_STACK_BYTES))


@dataclass
class Design:
    chip: Chip
    columns: int
    tiles: dict[Value, Tile] = field(default_factory=dict)
    fifos: dict[str, Fifo] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    buffers: list[Op] = field(default_factory=list)
    locks: list[Op] = field(default_factory=list)
    cores: list[Core] = field(default_factory=list)
    functions: dict[str, Op] = field(default_factory=dict)
    constants: list[Op] = field(default_factory=list)
    sequences: list[Op] = field(default_factory=list)

    def fifo(self, name: str) -> Fifo:
        if name not in self.fifos:
            raise BuildError(f"the design uses a FIFO {name} that it does not declare")
        return self.fifos[name]

    def tile(self, value: Value) -> Tile:
        if value not in self.tiles:
            raise BuildError("the design uses as a tile something that is not one")
        return self.tiles[value]


@refusing_malformed()
def read_design(mlir: str) -> Design:
    devices = [op for op in parse(mlir).walk() if op.name == "aie.device"]
    if len(devices) != 1:
        raise unsupported(f"a module with {len(devices)} aie.device ops")
    design = Design(*_chip_and_columns(devices[0]["device"]))
    ops = devices[0].regions[0].ops
    # A link may come before the FIFOs that it names.
    for op in sorted(ops, key=lambda op: op.name == "aie.objectfifo.link"):
        _declare(design, op)
    return design


def _chip_and_columns(device: int) -> tuple[Chip, int]:
    for chip, first in _FIRST_DEVICE.items():
        if 0 <= device - first < chip.columns:
            return chip, device - first or chip.columns
    raise unsupported(f"device {device}, which is neither npu1 nor npu2")


def _declare(design: Design, op: Op) -> None:
    match op.name:
        case "aie.tile":
            place = Place(op["col"], op["row"])
            design.tiles[op.results[0]] = Tile(place.limits, *place)
        case "aie.logical_tile" if op["tile_type"] < len(_TILE_TYPES):
            limits = _TILE_TYPES[op["tile_type"]]
            design.tiles[op.results[0]] = Tile(limits, op.get("col"), op.get("row"))
        case "aie.objectfifo":
            design.fifos[op["sym_name"]] = _fifo(design, op)
        case "aie.objectfifo.link":
            inputs, outputs = (list(map(design.fifo, op[side])) for side in ("fifoIns", "fifoOuts"))
            offsets = op["src_offsets" if len(inputs) > 1 else "dst_offsets"]
            design.links.append(Link(inputs, outputs, offsets))
        case "aie.buffer":
            design.buffers.append(op)
        case "aie.lock":
            design.locks.append(op)
        case "aie.core":
            op.refuse("elf_file")
            _check_counts(op)
            design.cores.append(Core(design.tile(op.operands[0]), op))
        case "func.func":
            design.functions[op["sym_name"]] = op
        case "arith.constant":
            design.constants.append(op)
        case "aie.runtime_sequence":
            design.sequences.append(op)
        case "aie.end":
            pass
        case _:
            raise unsupported(f"the op {op.name}")


def _check_counts(core: Op) -> None:
    for op in core.walk():
        is_counted = op.name in ("aie.objectfifo.acquire", "aie.objectfifo.release")
        if is_counted and not 0 <= op["size"] <= MAX_LOCK_VALUE:
            raise HardwareRuleError(
                f"{op.name} takes {op['size']} objects, and a lock counts to {MAX_LOCK_VALUE}"
            )


def _fifo(design: Design, op: Op) -> Fifo:
    op.refuse(*_FIFO_FEATURES)
    if "aie_stream" in op.attributes:
        raise unsupported(f"aie_stream on {op.name}")
    name, depths = op["sym_name"], op["elemNumber"]
    consumers = len(op.operands) - 1
    types = [op["elemType"], *[op.get("consumerElemType", op["elemType"])] * consumers]
    if not all(isinstance(each, MemRef) for each in types):
        raise unsupported(f"the type of FIFO {name}, {op['elemType']}")
    dimensions = [op["dimensionsToStream"], *op["dimensionsFromStreamPerConsumer"]]
    channels = [op.get("prod_dma_channel", -1), *op.get("cons_dma_channels", [-1] * consumers)]
    ends = [
        End(
            name,
            design.tile(tile),
            produces=index == 0,
            type=types[index],
            dimensions=dimensions[index] if index < len(dimensions) else (),
            depth=depths[index] if isinstance(depths, list) else None,
            channel=channels[index] if channels[index] >= 0 else None,
        )
        for index, tile in enumerate(op.operands)
    ]
    insists = op.get("via_DMA") or {"repeat_count", "consumerElemType"} & op.attributes.keys()
    depth = depths[0] if isinstance(depths, list) else depths
    return Fifo(name, ends, depth, op.get("repeat_count", 1), bool(insists))
