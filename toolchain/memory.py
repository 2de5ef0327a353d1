"""How much of each memory an array program takes."""

import struct
from pathlib import Path
from typing import NamedTuple

from npu_ops.hardware.chips import CORE_ROWS, MEM_ROW
from npu_ops.toolchain.emit import trace
from npu_ops.toolchain.iron.storage import bytes_by_tile
from npu_ops.toolchain.program import ArrayProgram

# Of a little-endian ELF32 file: where its segment table is, the entry size and the entry count,
# and then a segment's type, load address, size in memory and flags.
_ELF_HEADER = struct.Struct("<28xI10xHH")
_SEGMENT = struct.Struct("<I8xI4xII")
_PT_LOAD = 1
_PF_X = 1


class MemoryUse(NamedTuple):
    """In the fullest tile of each kind."""

    l1_bytes: int
    mem_tile_bytes: int
    program_bytes: int | None  # known once the cores are linked


def memory_use(program: ArrayProgram, program_bytes: int | None = None) -> MemoryUse:
    graph = trace(program)
    used = bytes_by_tile(graph.workers, graph.dataflow).items()
    return MemoryUse(
        max((size for tile, size in used if tile.row in CORE_ROWS), default=0),
        max((size for tile, size in used if tile.row == MEM_ROW), default=0),
        program_bytes,
    )


def code_bytes(elf: Path) -> int:
    """How far a linked core's code reaches into program memory."""
    data = elf.read_bytes()
    table, entry_bytes, count = _ELF_HEADER.unpack_from(data)
    segments = (_SEGMENT.unpack_from(data, table + index * entry_bytes) for index in range(count))
    ends = (at + size for kind, at, size, flags in segments if kind == _PT_LOAD and flags & _PF_X)
    return max(ends, default=0)
