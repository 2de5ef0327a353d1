"""A schedule as the instruction stream that the firmware runs, byte for byte as aiecc emits it.

The layout follows mlir-aie's TxnEncoding.h, and the registers are those of a shim tile's DMA.
"""

import struct
from collections import defaultdict, deque
from functools import lru_cache
from heapq import heappop, heappush

from npu_ops.hardware.chips import CORE_ROWS, HOST_BUFFERS, NPU1, NPU2, RUN_TRANSFER_BUDGET, Chip
from npu_ops.hardware.dma import MAX_ITERATIONS, SHIM_TILE, Four, Pattern
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.schedule import Port, Schedule, Transfer, Wait
from npu_ops.hardware.sizes import WORD_BYTES

# What an xclbin from aiecc calls its kernel, and the first argument that runs a stream on it.
KERNEL_NAME = "MLIR_AIE"
RUN_INSTRUCTIONS = 3

# Each operation is an opcode and fixed fields, with its own size among them. `x` bytes are zero.
_HEADER = struct.Struct("<6B2x2I")
_WRITE, _WRITE_OPCODE = struct.Struct("<I4xQ2I"), 0
_BLOCK_WRITE, _BLOCK_WRITE_OPCODE = struct.Struct("<I4x2I8I"), 1
_MASK_WRITE, _MASK_WRITE_OPCODE = struct.Struct("<I4xQ3I"), 3
_AWAIT_TOKEN, _AWAIT_TOKEN_OPCODE = struct.Struct("<2IBxB2x3B"), 0x80
_PATCH_ADDRESS, _PATCH_ADDRESS_OPCODE = struct.Struct("<2I16x3Q"), 0x81

_FORMAT_VERSION = (0, 1)
_GENERATION = {NPU1: 3, NPU2: 4}
_LONGEST_BURST = {NPU1: 2 << 30, NPU2: 3 << 30}

_COLUMN_SHIFT = 25
_DESCRIPTORS, _DESCRIPTOR_BYTES = 0x1D000, 0x20
_DRAIN_CONTROL, _FILL_CONTROL, _CHANNEL_BYTES = 0x1D200, 0x1D210, 8
_WRAP_SHIFT, _REPEAT_SHIFT = 20, 16
_UPSIZE_IN_NOC = 2 << 24
_VALID = 1 << 25
_ISSUE_TOKEN = 1 << 31
_SHIM_CONTROLLER, _CONTROLLER_MASK = 15 << 8, 0x1F << 8

# The offset's field has 64 bits, but aiecc fills the low 32, so no more is known to work.
_ADDRESSABLE_WORDS = 2**32 // WORD_BYTES


def encode(schedule: Schedule, chip: Chip) -> bytes:
    encoder = _Encoder(chip, schedule.awaited)
    for step in schedule.steps:
        if isinstance(step, Transfer):
            encoder.start(step)
        else:
            encoder.wait(step)
    return encoder.finish()


class _Encoder:
    def __init__(self, chip: Chip, awaited: frozenset[int]) -> None:
        self._chip = chip
        self._awaited = awaited
        self._burst = _LONGEST_BURST[chip]
        self._operations: list[bytes] = []
        self._tasks: list[tuple[Port, int]] = []  # with the descriptor of each
        # A heap for each shim, as aiecc takes the lowest descriptor that is free.
        self._free = [list(range(SHIM_TILE.descriptors)) for _ in range(chip.columns)]
        self._tokens: defaultdict[Port, deque[int]] = defaultdict(deque)

    def start(self, transfer: Transfer) -> None:
        port, buffer, (offset, sizes, strides) = transfer
        if buffer >= HOST_BUFFERS:
            raise HardwareRuleError(f"{port.fifo}: a run has {HOST_BUFFERS} host buffers at most")
        task, descriptor = len(self._tasks), self._take_descriptor(port)
        self._tasks.append((port, descriptor))

        tile = port.column << _COLUMN_SHIFT
        address = tile + _DESCRIPTORS + descriptor * _DESCRIPTOR_BYTES
        length, reach, registers = _descriptor(port.fifo, sizes, strides, self._burst)
        if not 0 <= offset <= _ADDRESSABLE_WORDS - reach:
            raise HardwareRuleError(f"{port.fifo}: no shim descriptor can hold {transfer.pattern}")
        offset_bytes = offset * WORD_BYTES
        self._operations += (
            _BLOCK_WRITE.pack(
                _BLOCK_WRITE_OPCODE, address, _BLOCK_WRITE.size, length, offset_bytes, *registers
            ),
            _PATCH_ADDRESS.pack(
                _PATCH_ADDRESS_OPCODE,
                _PATCH_ADDRESS.size,
                address + WORD_BYTES,
                buffer,
                offset_bytes,
            ),
        )

        control = tile + (_FILL_CONTROL if port.fills else _DRAIN_CONTROL)
        control += port.channel * _CHANNEL_BYTES
        push = descriptor | (sizes[0] - 1) << _REPEAT_SHIFT
        if task in self._awaited:
            push |= _ISSUE_TOKEN
            self._tokens[port].append(task)
            self._operations.append(
                _MASK_WRITE.pack(
                    _MASK_WRITE_OPCODE,
                    control,
                    _SHIM_CONTROLLER,
                    _CONTROLLER_MASK,
                    _MASK_WRITE.size,
                )
            )
        self._operations.append(_WRITE.pack(_WRITE_OPCODE, control + WORD_BYTES, push, _WRITE.size))

    def wait(self, wait: Wait) -> None:
        port, _ = self._tasks[wait.task]
        # The firmware takes a channel's next token, whichever task issued it.
        tokens = self._tokens[port]
        if not tokens or tokens.popleft() != wait.task:
            raise HardwareRuleError(f"{port.fifo}: task {wait.task} is awaited out of turn")
        self._operations.append(
            _AWAIT_TOKEN.pack(
                _AWAIT_TOKEN_OPCODE, _AWAIT_TOKEN.size, port.fills, port.column, 1, 1, port.channel
            )
        )
        for task in wait.finished:
            port, descriptor = self._tasks[task]
            heappush(self._free[port.column], descriptor)

    def finish(self) -> bytes:
        if len(self._tasks) > RUN_TRANSFER_BUDGET:
            raise HardwareRuleError(
                f"a run has {len(self._tasks):,} transfers; split it at {RUN_TRANSFER_BUDGET:,}"
            )
        body = b"".join(self._operations)
        rows, mem_rows = CORE_ROWS.stop, 1
        geometry = (_GENERATION[self._chip], rows, self._chip.columns, mem_rows)
        sizes = (len(self._operations), _HEADER.size + len(body))
        return _HEADER.pack(*_FORMAT_VERSION, *geometry, *sizes) + body

    def _take_descriptor(self, port: Port) -> int:
        free = self._free[port.column]
        if not free:
            raise HardwareRuleError(
                f"{port.fifo}: shim {port.column} has only {SHIM_TILE.descriptors} descriptors"
            )
        return heappop(free)


# A model's run has thousands of transfers, but few shapes of them.
@lru_cache(maxsize=1024)
def _descriptor(
    fifo: str, sizes: Four, strides: Four, burst: int
) -> tuple[int, int, tuple[int, ...]]:
    """A shim descriptor's length, how far it reaches, and the six words after its address."""
    pattern = Pattern(0, sizes, strides)
    iterations, planes, rows, run = sizes
    iteration_stride, plane_stride, row_stride, word_stride = strides
    reach = length = planes * rows * run
    fits = word_stride == 1 and 1 <= iterations <= MAX_ITERATIONS

    inner = middle = outer = iteration = 0
    if (rows > 1 and row_stride != run) or (planes > 1 and plane_stride != rows * run):
        fits &= max(rows, run) <= SHIM_TILE.max_wrap
        inner = run << _WRAP_SHIFT
        middle = rows << _WRAP_SHIFT | _step(fifo, rows, row_stride)
        outer = _step(fifo, planes, plane_stride)
        reach = pattern.end
    # A repeat is the queue's doing: the descriptor stays where it is.
    if iterations > 1 and iteration_stride:
        iteration = (iterations - 1) << _WRAP_SHIFT | _step(fifo, iterations, iteration_stride)
        reach = pattern.end

    if not (fits and 0 < length <= SHIM_TILE.max_length_words):
        raise HardwareRuleError(f"{fifo}: no shim descriptor can hold {pattern}")
    return length, reach, (0, inner, burst | middle, _UPSIZE_IN_NOC | outer, iteration, _VALID)


def _step(fifo: str, count: int, stride_words: int) -> int:
    if count == 1:
        return 0
    if not 1 <= stride_words <= SHIM_TILE.max_stride_words:
        raise HardwareRuleError(f"{fifo}: a shim cannot stride by {stride_words} words")
    return stride_words - 1
