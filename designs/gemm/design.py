"""The array program: a stream down each column, one along each row, and ways out of each column.

Every core of a column sees the column's stream, which also carries headers and the epilogue's
operands. Results are handed down a chain of cores, and each chain's leave as one stream.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CHUNK_BYTES,
    CORES_PER_COLUMN,
    RESULT_DEPTH,
    SLICE_BYTES,
    SLICES_PER_CHUNK,
    STACK_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.worker import core_program, declare_functions
from npu_ops.designs.lanes import words_type
from npu_ops.hardware.chips import CORE_ROWS, MEM_ROW, SHIM_ROW
from npu_ops.hardware.schedule import Port
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.toolchain.program import Wiring

if TYPE_CHECKING:
    from npu_ops.toolchain.iron import Iron, ObjectFifo, ObjectFifoHandle

# Enough chunks to keep DRAM busy while the cores send a tile's results.
_CHUNK_DEPTHS = (4, 6)
# A mem tile holds a tile's results, and a patch of an image, so that cores do not wait for DRAM.
_SQUARE_BATCHES, _FLEXIBLE_BATCHES = 3, 8
_COLUMN_OBJECTS = 8


class Ports(NamedTuple):
    columns: tuple[Port, ...]
    rows: tuple[Port, ...]
    results: tuple[tuple[Port, ...], ...]  # for each column, those of its chains


@cache
def ports(kernel: Kernel) -> Ports:
    chip, chains = kernel.chip, range(CORES_PER_COLUMN // kernel.chain_cores)
    columns, spacing = range(chip.columns), chip.columns // CORES_PER_COLUMN
    return Ports(
        tuple(Port(f"column{index}", index, 0, fills=True) for index in columns),
        tuple(Port(f"row{row}", row * spacing, 1, fills=True) for row in range(CORES_PER_COLUMN)),
        tuple(
            tuple(Port(f"result{index}_{chain}", index, chain, fills=False) for chain in chains)
            for index in columns
        ),
    )


def gemm_design(kernel: Kernel, iron: Iron) -> Wiring:
    shims = ports(kernel)
    handles: dict[Port, ObjectFifoHandle] = {}
    rows = [_feed(kernel, iron, port, handles, along_row=True) for port in shims.rows]
    functions = declare_functions(kernel, iron)
    result_type = words_type(kernel.result_bytes)
    column_depth, row_depth = kernel.feed_depths

    workers = []
    for feed_port, result_ports in zip(shims.columns, shims.results, strict=True):
        index = feed_port.column
        column = _feed(kernel, iron, feed_port, handles, along_row=False)
        results = [
            iron.ObjectFifo(result_type, depth=RESULT_DEPTH, name=f"down{index}_{core}")
            for core in range(CORES_PER_COLUMN)
        ]
        for port, lowest in zip(result_ports, results[:: kernel.chain_cores], strict=True):
            batches = lowest.cons().forward(
                tile=iron.Tile(index, MEM_ROW),
                obj_type=words_type(kernel.batch_bytes),
                depth=_SQUARE_BATCHES if kernel.square else _FLEXIBLE_BATCHES,
                name=port.fifo,
            )
            handles[port] = batches.cons(tile=iron.Tile(index, SHIM_ROW), channel=port.channel)
        for core, row in enumerate(rows):
            state = iron.Buffer(words_type(kernel.state_bytes), name=f"state{index}_{core}")
            above = [results[core + 1].cons()] if (core + 1) % kernel.chain_cores else []
            fifos = [column.cons(depth=column_depth), row.cons(depth=row_depth)]
            workers.append(
                iron.Worker(
                    core_program(kernel, iron, list(functions), core),
                    [*fifos, results[core].prod(), state, *functions.values(), *above],
                    tile=iron.Tile(index, CORE_ROWS[core]),
                    stack_size=STACK_BYTES,
                )
            )
    return Wiring(workers, handles)


def _feed(
    kernel: Kernel,
    iron: Iron,
    port: Port,
    handles: dict[Port, ObjectFifoHandle],
    *,
    along_row: bool,
) -> ObjectFifo:
    """The FIFO that cores read from a port. Only the flexible kernel's rows skip the mem tiles."""
    object_bytes = kernel.feed_bytes[along_row]
    if kernel.square:
        sent_bytes, depth = SLICES_PER_CHUNK * object_bytes, _CHUNK_DEPTHS[along_row]
    else:
        sent_bytes, depth = object_bytes, 1 if along_row else _COLUMN_OBJECTS
    sent = iron.ObjectFifo(words_type(sent_bytes), depth=depth, name=port.fifo)
    handles[port] = sent.prod(tile=iron.Tile(port.column, SHIM_ROW), channel=port.channel)
    if along_row and not kernel.square:
        return sent
    return sent.cons().forward(
        tile=iron.Tile(port.column, MEM_ROW),
        obj_type=words_type(object_bytes),
        depth=kernel.feed_depths[along_row] if kernel.square else 2,
        name=f"{port.fifo}_slices",
        dims_to_stream=_into_blocks(kernel, along_row=along_row) if kernel.square else None,
    )


def _into_blocks(kernel: Kernel, *, along_row: bool) -> list[tuple[int, int]]:
    """The order in which a mem tile sends a chunk's words: as `gemm/layout.h` says."""
    piece = BLOCK_SIDE * kernel.dtype.itemsize // WORD_BYTES
    lines = kernel.feed_bytes[along_row] // SLICE_BYTES
    if kernel.b_transposed or not along_row:
        chunk_words = CHUNK_BYTES // WORD_BYTES
        return [(chunk_words // piece, piece), (lines, chunk_words), (piece, 1)]
    panels, depth = lines // BLOCK_SIDE, kernel.slice_depth
    pitch = panels * piece
    return [(SLICES_PER_CHUNK, depth * pitch), (panels, piece), (depth, pitch), (piece, 1)]
