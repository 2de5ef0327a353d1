"""The array program: a stream down each column, one along each row, and a way out of each column.

Every core of a column sees the column's stream, which also carries headers and the epilogue's
operands. Results are handed down from core to core, so each column's leave as one stream.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npu_ops.designs.gemm.kernels import (
    CHUNK_BYTES,
    CORES_PER_COLUMN,
    RESULT_DEPTH,
    SLICE_BYTES,
    SLICES_PER_CHUNK,
    Kernel,
)
from npu_ops.designs.lanes import words_type
from npu_ops.hardware.chips import CORE_ROWS, MEM_ROW, SHIM_ROW, Chip
from npu_ops.hardware.schedule import Port
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.toolchain.program import KERNEL_OBJECT, Wiring

if TYPE_CHECKING:
    from npu_ops.toolchain.iron import Iron, ObjectFifo, ObjectFifoHandle

# The first words of a core's state, as `gemm::Control` lays them out.
_TILES, _STEPS, _COLUMN_OBJECTS, _ROW_OBJECTS, _OWN_PIECES, _RELAYED_PIECES, _READY = range(7)
# Enough chunks to keep DRAM busy while the cores send a tile's results.
_MEM_DEPTHS = (4, 6)


class Ports(NamedTuple):
    columns: tuple[Port, ...]
    rows: tuple[Port, ...]
    results: tuple[Port, ...]


@cache
def ports(chip: Chip) -> Ports:
    columns, spacing = range(chip.columns), chip.columns // CORES_PER_COLUMN
    return Ports(
        tuple(Port(f"column{index}", index, 0, fills=True) for index in columns),
        tuple(Port(f"row{row}", row * spacing, 1, fills=True) for row in range(CORES_PER_COLUMN)),
        tuple(Port(f"result{index}", index, 0, fills=False) for index in columns),
    )


class _Functions(NamedTuple):
    start: Any
    take_column: Any
    take_row: Any
    step: Any
    pack: Any
    relay: Any
    end_tile: Any
    emit: Any


def gemm_design(kernel: Kernel, iron: Iron) -> Wiring:
    shims = ports(kernel.chip)
    handles: dict[Port, ObjectFifoHandle] = {}
    rows = [_feed(kernel, iron, port, handles, along_row=True) for port in shims.rows]
    functions = _functions(kernel, iron)
    result_type = words_type(kernel.result_bytes)
    column_depth, row_depth = kernel.feed_depths

    workers = []
    for feed_port, result_port in zip(shims.columns, shims.results, strict=True):
        index = feed_port.column
        column = _feed(kernel, iron, feed_port, handles, along_row=False)
        names = [result_port.fifo, *(f"down{index}_{core}" for core in range(1, CORES_PER_COLUMN))]
        results = [iron.ObjectFifo(result_type, depth=RESULT_DEPTH, name=name) for name in names]
        shim = iron.Tile(index, SHIM_ROW)
        handles[result_port] = results[0].cons(tile=shim, channel=result_port.channel)
        for core, row in enumerate(rows):
            state = iron.Buffer(words_type(kernel.state_bytes), name=f"state{index}_{core}")
            above = [fifo.cons() for fifo in results[core + 1 : core + 2]]
            fifos = [column.cons(depth=column_depth), row.cons(depth=row_depth)]
            workers.append(
                iron.Worker(
                    _core_program(kernel, iron, core),
                    [*fifos, results[core].prod(), state, *functions, *above],
                    tile=iron.Tile(index, CORE_ROWS[core]),
                    stack_size=kernel.stack_bytes,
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
    """The FIFO that cores read from a port. The square kernel's passes through a mem tile."""
    object_bytes = kernel.feed_bytes[along_row]
    shim = iron.Tile(port.column, SHIM_ROW)
    if not kernel.square:
        fifo = iron.ObjectFifo(words_type(object_bytes), depth=1, name=port.fifo)
        handles[port] = fifo.prod(tile=shim, channel=port.channel)
        return fifo

    chunk_type = words_type(SLICES_PER_CHUNK * object_bytes)
    chunks = iron.ObjectFifo(chunk_type, depth=_MEM_DEPTHS[along_row], name=port.fifo)
    handles[port] = chunks.prod(tile=shim, channel=port.channel)
    slice_words, lines = SLICE_BYTES // WORD_BYTES, object_bytes // SLICE_BYTES
    slicing = [
        (SLICES_PER_CHUNK, slice_words),
        (lines, CHUNK_BYTES // WORD_BYTES),
        (slice_words, 1),
    ]
    return chunks.cons().forward(
        tile=iron.Tile(port.column, MEM_ROW),
        obj_type=words_type(object_bytes),
        depth=1,
        name=f"{port.fifo}_slices",
        dims_to_stream=slicing if kernel.b_transposed or not along_row else None,
    )


def _functions(kernel: Kernel, iron: Iron) -> _Functions:
    column, row = map(words_type, kernel.feed_bytes)
    result, state = words_type(kernel.result_bytes), words_type(kernel.state_bytes)
    arguments = _Functions(
        start=[column, state, np.int32],
        take_column=[column, state],
        take_row=[row, state],
        step=[state],
        pack=[state],
        relay=[result, state],
        end_tile=[state],
        emit=[result, state],
    )
    return _Functions._make(
        iron.Kernel(f"gemm_{name}", KERNEL_OBJECT, types)
        for name, types in arguments._asdict().items()
    )


def _core_program(kernel: Kernel, iron: Iron, core: int) -> Any:
    def run_job(column: Any, row: Any, result: Any, state: Any, *rest: Any) -> None:
        call = _Functions._make(rest[: len(_Functions._fields)])

        def repeat(count: int, function: Any, fifo: Any) -> None:
            for _ in iron.range_(state[count]):
                function(fifo.acquire(1), state)
                fifo.release(1)

        call.start(column.acquire(1), state, core)
        column.release(1)
        if kernel.square:
            # The header is the first slice of a whole chunk.
            for _ in iron.range_(SLICES_PER_CHUNK - 1):
                column.acquire(1)
                column.release(1)
        for _ in iron.range_(state[_TILES]):
            for _ in iron.range_(state[_STEPS]):
                repeat(_COLUMN_OBJECTS, call.take_column, column)
                repeat(_ROW_OBJECTS, call.take_row, row)
                call.step(state)
            for _ in iron.range_(state[_OWN_PIECES]):
                call.pack(state)
                repeat(_READY, call.emit, result)
            for above in rest[len(call) :]:
                for _ in iron.range_(state[_RELAYED_PIECES]):
                    call.relay(above.acquire(1), state)
                    above.release(1)
                    repeat(_READY, call.emit, result)
            call.end_tile(state)
            repeat(_READY, call.emit, result)

    return run_job
