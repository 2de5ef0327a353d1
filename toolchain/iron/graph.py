"""A whole design: everything that its workers and ports reach, checked and put in IRON's order."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from npu_ops.hardware.chips import VECTOR_BYTES, Chip
from npu_ops.hardware.dma import MEM_TILE, SHIM_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.toolchain.iron.fifos import Link, ObjectFifo, ObjectFifoHandle
from npu_ops.toolchain.iron.sequence import Runtime
from npu_ops.toolchain.iron.storage import check_depth
from npu_ops.toolchain.iron.workers import Buffer, Kernel, Worker

# mlir-aie's verifier stops here, although its message says 1023.
MAX_STATIC_SIZE = 512


class Graph:
    def __init__(self, chip: Chip, runtime: Runtime, workers: Sequence[Worker]) -> None:
        self.chip = chip
        self.runtime = runtime
        self.workers = workers
        held = [*runtime.handles, *(handle for worker in workers for handle in worker.handles)]
        roots = sorted({handle.fifo for handle in held}, key=lambda fifo: fifo.name)
        ends = [handle.endpoint for fifo in roots for handle in fifo.handles]
        self.endpoints = list(dict.fromkeys([*workers, *ends]))
        self.dataflow: list[ObjectFifo | Link] = []
        self._entered: set[ObjectFifo | Link] = set()
        for fifo in roots:
            self._add_fifo(fifo)
        self.fifos = [item for item in self.dataflow if isinstance(item, ObjectFifo)]
        self._check()

    def _add_fifo(self, fifo: ObjectFifo) -> None:
        if fifo not in self._entered:
            self._entered.add(fifo)
            self.dataflow.append(fifo)
            for handle in fifo.handles:
                if isinstance(handle.endpoint, Link):
                    self._add_link(handle.endpoint)

    def _add_link(self, link: Link) -> None:
        if link not in self._entered:
            self._entered.add(link)
            for handle in (link.source, link.target):
                self._add_fifo(handle.fifo)
            self.dataflow.append(link)

    def _check(self) -> None:
        buffers = [buffer for worker in self.workers for buffer in dict.fromkeys(worker.buffers)]
        kernels = {k for worker in self.workers for k in worker.arguments if isinstance(k, Kernel)}
        named: list[ObjectFifo | Buffer | Kernel] = [*self.fifos, *buffers, *kernels]
        _refuse_repeats((item.name for item in named), "the name {} is declared twice")
        _refuse_repeats((worker.tile for worker in self.workers), "{} has two workers")
        _refuse_repeats(map(_shim_channel, self.runtime.handles), "{} has two FIFOs")
        for endpoint in self.endpoints:
            if not 0 <= endpoint.tile.col < self.chip.columns:
                raise HardwareRuleError(f"{self.chip.name} has no {endpoint.tile}")
        for worker in self.workers:
            _check_alignment(worker)
            for handle in worker.handles:
                check_depth(handle)
        for fifo in self.fifos:
            _check_dims(fifo)
            for handle in fifo.handles:
                end = handle.endpoint
                if end not in (self.workers if isinstance(end, Worker) else self.endpoints):
                    raise HardwareRuleError(
                        f"{fifo} ends at a link or a worker that the wiring does not reach"
                    )


def print_module(chip: Chip, runtime: Runtime, workers: Sequence[Worker]) -> str:
    from npu_ops.toolchain.iron.mlir import ModuleWriter  # xDSL is slow to load

    return ModuleWriter().write(Graph(chip, runtime, workers))


def _refuse_repeats(items: Iterable[Hashable], message: str) -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise HardwareRuleError(message.format(item))


def _shim_channel(handle: ObjectFifoHandle) -> str:
    if handle.channel not in range(SHIM_TILE.channels):
        raise HardwareRuleError(f"the host's end of {handle.fifo} needs channel=0 or channel=1")
    direction = "filling" if handle.produces else "draining"
    return f"{direction} channel {handle.channel} of {handle.shim}"


def _check_alignment(worker: Worker) -> None:
    """mlir-aie 1.4.2 aligns L1 buffers to 32 B, and npu2 drops the low bits of a 64 B access."""
    sizes = {
        "the stack": worker.stack_size,
        **{f"buffer {buffer.name}": buffer.array.nbytes for buffer in worker.buffers},
        **{f"an object of {end.fifo}": end.fifo.array.nbytes for end in worker.handles},
    }
    for what, byte_count in sizes.items():
        if byte_count % VECTOR_BYTES:
            raise HardwareRuleError(
                f"{worker.tile}: {what} takes {byte_count} B, not a multiple of {VECTOR_BYTES}"
            )


def _check_dims(fifo: ObjectFifo) -> None:
    """mlir-aie 1.4.2 silently rounds a size or a stride down to whole words."""
    dims = fifo.dims_to_stream
    if not dims:
        return
    kind, item_bytes = fifo.handles[0].endpoint.kind, fifo.array.dtype.itemsize
    *outer, (run, step) = dims
    steps_bytes = [stride * item_bytes for _, stride in outer]
    rules = {
        f"are on a {kind.kind}, and only a mem tile's are supported": kind is not MEM_TILE,
        f"pass a {kind.kind}'s {kind.dimensions} dimensions": len(dims) > kind.dimensions,
        "step by less than a word": item_bytes < WORD_BYTES and step != 1,
        "are not whole words": any(n % WORD_BYTES for n in (run * item_bytes, *steps_bytes)),
        f"pass {MAX_STATIC_SIZE} elements": any(size > MAX_STATIC_SIZE for size, _ in dims),
    }
    for complaint, broken in rules.items():
        if broken:
            raise HardwareRuleError(f"{fifo}: the dims {list(dims)} {complaint}")
