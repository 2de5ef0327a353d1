"""How much of each memory an array program takes."""

from typing import NamedTuple

from npu_ops.hardware.chips import CORE_ROWS, KIB, MEM_ROW
from npu_ops.toolchain.emit import trace
from npu_ops.toolchain.iron.storage import buffers_by_tile
from npu_ops.toolchain.program import ArrayProgram

# As mlir-aie's allocator counts them.
_L1_BANK_BYTES, _MEM_TILE_BANK_BYTES = 16 * KIB, 64 * KIB


class MemoryUse(NamedTuple):
    """In the fullest tile of each kind."""

    l1_bytes: int
    mem_tile_bytes: int
    program_bytes: int | None  # known once the cores are linked


def memory_use(program: ArrayProgram, program_bytes: int | None = None) -> MemoryUse:
    held = _held(program)
    return MemoryUse(
        max((sum(sizes) for row, sizes in held if row in CORE_ROWS), default=0),
        max((sum(sizes) for row, sizes in held if row == MEM_ROW), default=0),
        program_bytes,
    )


def spans_banks(program: ArrayProgram) -> bool:
    """Whether one of its buffers is larger than a bank of the memory that holds it."""
    return any(
        max(sizes) > (_MEM_TILE_BANK_BYTES if row == MEM_ROW else _L1_BANK_BYTES)
        for row, sizes in _held(program)
    )


def _held(program: ArrayProgram) -> list[tuple[int, list[int]]]:
    graph = trace(program)
    by_tile = buffers_by_tile(graph.workers, graph.dataflow)
    return [(tile.row, sizes) for tile, sizes in by_tile.items()]
