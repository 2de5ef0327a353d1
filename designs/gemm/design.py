"""The array program: a stream down each column, one along each row, and two ways out of a column.

Every stream passes through a mem tile, which keeps DRAM busy while the cores are not listening.
Of each two cores, the upper hands its results to the lower, which sends both on as one stream.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import Requests, Stream
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, FIFO_DEPTH, STACK_BYTES, Family, Kernel
from npu_ops.designs.headers import word_count
from npu_ops.designs.lanes import words_type
from npu_ops.hardware.chips import CORE_ROWS, KIB, MEM_ROW, SHIM_ROW, Chip
from npu_ops.hardware.formats import I8
from npu_ops.hardware.schedule import Port
from npu_ops.toolchain.program import KERNEL_OBJECT, Wiring

if TYPE_CHECKING:
    from npu_ops.toolchain.iron import Iron, ObjectFifo, ObjectFifoHandle

PAIRS = CORES_PER_COLUMN // 2
# Four FIFOs this deep take all 48 descriptors of a mem tile.
MEM_TILE_DEPTH = 6
_RELEASE, _OBJECTS, _STEPS, _FORWARDS, _SENDS = range(len(Stream), word_count(Requests))


class Ports(NamedTuple):
    columns: tuple[Port, ...]
    rows: tuple[Port, ...]
    results: tuple[tuple[Port, ...], ...]  # for each column, those of its pairs of cores


@cache
def ports(chip: Chip) -> Ports:
    columns, spacing = range(chip.columns), chip.columns // CORES_PER_COLUMN
    return Ports(
        tuple(Port(f"column{index}", index, 0, fills=True) for index in columns),
        tuple(Port(f"row{row}", row * spacing, 1, fills=True) for row in range(CORES_PER_COLUMN)),
        tuple(
            tuple(Port(f"result{index}_{pair}", index, pair, fills=False) for pair in range(PAIRS))
            for index in columns
        ),
    )


def batch_bytes(kernel: Kernel, stream: Stream) -> int:
    """Of a mem tile's objects. It passes on only whole ones, so a job is padded to them."""
    if stream is Stream.RESULT:
        # Less would pad less, but a mem tile needs room for a pair's tiles in the kernel's type.
        return 5 * KIB if kernel.dtype == I8 else 8 * KIB
    if stream is Stream.COLUMN:
        return 4 * kernel.column_bytes
    # In decoding, the rows bring a token's few values, and the cores wait for their padding too.
    return (1 if kernel.family is Family.DECODING else 3) * kernel.row_bytes


def gemm_design(kernel: Kernel, iron: Iron) -> Wiring:
    shims = ports(kernel.chip)
    handles: dict[Port, ObjectFifoHandle] = {}

    def feed(port: Port, stream: Stream, object_bytes: int) -> ObjectFifo:
        batch = words_type(batch_bytes(kernel, stream))
        sent = iron.ObjectFifo(batch, depth=MEM_TILE_DEPTH, name=port.fifo)
        handles[port] = sent.prod(tile=iron.Tile(port.column, SHIM_ROW), channel=port.channel)
        return sent.cons().forward(
            tile=iron.Tile(port.column, MEM_ROW),
            obj_type=words_type(object_bytes),
            depth=FIFO_DEPTH,
            name=f"{port.fifo}_objects",
        )

    rows = [feed(port, Stream.ROW, kernel.row_bytes) for port in shims.rows]
    functions = _functions(kernel, iron)
    workers = []
    for index, result_ports in enumerate(shims.results):
        column = feed(shims.columns[index], Stream.COLUMN, kernel.column_bytes)
        results = [
            iron.ObjectFifo(
                words_type(kernel.result_bytes), depth=FIFO_DEPTH, name=f"down{index}_{core}"
            )
            for core in range(CORES_PER_COLUMN)
        ]
        for port, lower in zip(result_ports, results[::2], strict=True):
            batches = lower.cons().forward(
                tile=iron.Tile(index, MEM_ROW),
                obj_type=words_type(batch_bytes(kernel, Stream.RESULT)),
                depth=MEM_TILE_DEPTH,
                name=port.fifo,
            )
            handles[port] = batches.cons(tile=iron.Tile(index, SHIM_ROW), channel=port.channel)
        for core, row in enumerate(rows):
            memory = iron.Buffer(words_type(kernel.memory_bytes), name=f"memory{index}_{core}")
            fifos = [column.cons(), row.cons(), results[core].prod()]
            above = [] if core % 2 else [results[core + 1].cons()]
            workers.append(
                iron.Worker(
                    _worker(iron, core),
                    [memory, *functions, *fifos, *above],
                    tile=iron.Tile(index, CORE_ROWS[core]),
                    stack_size=STACK_BYTES,
                )
            )
    return Wiring(workers, handles)


def _functions(kernel: Kernel, iron: Iron) -> list[Any]:
    sizes = kernel.column_bytes, kernel.row_bytes, kernel.result_bytes, kernel.memory_bytes
    column, row, result, memory = map(words_type, sizes)
    types = {
        "reset": [memory, np.int32],
        "run": [memory],
        "multiply": [column, row, memory],
        "column": [column, memory],
        "row": [row, memory],
        "above": [result, memory],
        "result": [result, memory],
        "send": [result, memory],
        "take": [result, memory],
    }
    return [iron.Kernel(f"gemm_{name}", KERNEL_OBJECT, each) for name, each in types.items()]


def _worker(iron: Iron, core: int) -> Callable[..., None]:
    def work(memory: Any, reset: Any, run: Any, multiply: Any, *rest: Any) -> None:
        on_column, on_row, on_above, on_result, send, take, column, row, result, *above = rest
        streams = [(Stream.COLUMN, column, on_column), (Stream.ROW, row, on_row)]
        streams += [(Stream.ABOVE, fifo, on_above) for fifo in above]

        def release_if_used_up(fifo: Any) -> None:
            with iron.if_nonzero(memory[_RELEASE]):
                fifo.release(1)

        def send_whole() -> None:
            send(result.acquire(1), memory)
            result.release(1)

        def whole_results() -> None:
            for fifo in above:
                for _ in iron.range_(memory[_FORWARDS]):
                    take(fifo.acquire(1), memory)
                    fifo.release(1)
                    send_whole()
            for _ in iron.range_(memory[_SENDS]):
                send_whole()

        reset(memory, core)
        for _ in iron.range_(sys.maxsize):
            run(memory)
            for stream, fifo, resume in [*streams, (Stream.RESULT, result, on_result)]:
                with iron.if_nonzero(memory[int(stream)]):
                    release_if_used_up(fifo)
                    if stream is Stream.RESULT:
                        whole_results()
                    for _ in iron.range_(memory[_OBJECTS]):
                        resume(fifo.acquire(1), memory)
                        release_if_used_up(fifo)
            for _ in iron.range_(memory[_STEPS]):
                multiply(column.acquire(1), row.acquire(1), memory)
                column.release(1)
                row.release(1)

    return work
