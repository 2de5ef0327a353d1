"""Where mlir-aie puts each FIFO's objects, and how many. This follows its FIFO lowering pass."""

from collections import defaultdict
from collections.abc import Iterable

from npu_ops.hardware.dma import CORE_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.toolchain.iron.fifos import Link, ObjectFifo, ObjectFifoHandle
from npu_ops.toolchain.iron.tiles import Tile
from npu_ops.toolchain.iron.workers import Worker


def buffers_by_tile(
    workers: Iterable[Worker], dataflow: Iterable[ObjectFifo | Link]
) -> dict[Tile, list[int]]:
    """The bytes of each stack, buffer and FIFO object. A kernel's constants come on top."""
    held = defaultdict[Tile, list[int]](list)
    for worker in workers:
        held[worker.tile] += [worker.stack_size, *(b.array.nbytes for b in set(worker.buffers))]
    for item in dataflow:
        if isinstance(item, Link):
            held[item.tile] += item.owner.depth * [item.owner.fifo.array.nbytes]
        elif shared := _shared_memory(item):
            held[shared] += item.handles[0].depth * [item.array.nbytes]
        else:
            for end in item.handles:
                if end.endpoint.kind is CORE_TILE:
                    held[end.endpoint.tile] += end.depth * [item.array.nbytes]
    return held


def check_depth(handle: ObjectFifoHandle) -> None:
    """Where all ends have one depth, mlir-aie gives a core two objects at most."""
    fifo = handle.fifo
    if _shared_memory(fifo):
        given = fifo.handles[0].depth
    elif all(end.depth == handle.depth for end in fifo.handles):
        given = min(handle.depth, 2)
    else:
        return
    if given != handle.depth:
        raise HardwareRuleError(
            f"{fifo} asks for a depth of {handle.depth} on {handle.endpoint.tile}, and mlir-aie "
            f"would make it {given}; ask for that, or give the DMA's two ends different depths"
        )


def _shared_memory(fifo: ObjectFifo) -> Tile | None:
    """The tile that holds a FIFO between neighbouring cores, which needs no DMA."""
    ends = fifo.handles
    on_cores = all(end.endpoint.kind is CORE_TILE for end in ends)
    if len(ends) != 2 or not on_cores:
        return None
    producer, consumer = (end.endpoint.tile for end in ends)
    if abs(producer.col - consumer.col) + abs(producer.row - consumer.row) > 1:
        return None
    # A core reaches the memory to its west, but not to its east.
    return consumer if consumer.col < producer.col else producer
