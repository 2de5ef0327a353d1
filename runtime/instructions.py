"""A schedule as the instruction stream that the firmware runs, byte for byte as aiecc emits it.

The layout follows mlir-aie's TxnEncoding.h, and the registers are those of a shim tile's DMA.
"""

import struct
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from npu_ops.hardware.chips import CORE_ROWS, HOST_BUFFERS, NPU1, NPU2, RUN_TRANSFER_BUDGET, Chip
from npu_ops.hardware.dma import MAX_ITERATIONS, SHIM_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.schedule import BUFFER, OFFSET, PORT, SIZES, STRIDES, Integers, Schedule
from npu_ops.hardware.sizes import WORD_BYTES

# What an xclbin from aiecc calls its kernel, and the first argument that runs a stream on it.
KERNEL_NAME = "MLIR_AIE"
RUN_INSTRUCTIONS = 3

_HEADER = struct.Struct("<6B2x2I")
# The words of each operation, which start with its opcode and have its size in bytes among them.
# A string names a field.
_WRITE_DESCRIPTOR = 1, 0, "descriptor", 48, "length", "offset", 0, "d0", "d1", "d2", "d3", "valid"
_PATCH_ADDRESS = 0x81, 48, 0, 0, 0, 0, "address", 0, "buffer", 0, "offset", 0
_ROUTE_TOKEN = 3, 0, "control", 0, "controller", "controller_mask", 28
_PUSH = 0, 0, "queue", 0, "task", 24
_AWAIT_TOKEN = 0x80, 16, "shim", "channel"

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
_ONE_TILE = 1 << 16 | 1 << 8
_SHIM_CONTROLLER, _CONTROLLER_MASK = 15 << 8, 0x1F << 8

# The offset's field has 64 bits, but aiecc fills the low 32, so no more is known to work.
_ADDRESSABLE_WORDS = 2**32 // WORD_BYTES


def encode(schedule: Schedule, chip: Chip) -> bytes:
    tasks, awaited = schedule.tasks, schedule.awaited
    if len(tasks) > RUN_TRANSFER_BUDGET:
        raise HardwareRuleError(
            f"a run has {len(tasks):,} transfers; split it at {RUN_TRANSFER_BUDGET:,}"
        )
    if (beyond := tasks[:, BUFFER] >= HOST_BUFFERS).any():
        _refuse(schedule, beyond.argmax(), f"a run has {HOST_BUFFERS} host buffers at most")
    _check_turns(schedule)

    ports = np.array([port[1:] for port in schedule.ports], np.int64).reshape(-1, 3)
    column, channel, fills = ports.T[:, tasks[:, PORT]]
    tile, number = column << _COLUMN_SHIFT, _descriptor_numbers(schedule, column)
    descriptor = tile + _DESCRIPTORS + number * _DESCRIPTOR_BYTES
    control = tile + np.where(fills, _FILL_CONTROL, _DRAIN_CONTROL) + channel * _CHANNEL_BYTES
    repeats, tokens = tasks[:, SIZES.start] - 1, schedule.tokens
    fields: dict[str, Integers | int] = {
        **_descriptor_fields(schedule, chip),
        "valid": _VALID,
        "descriptor": descriptor,
        "address": descriptor + WORD_BYTES,
        "buffer": tasks[:, BUFFER],
        "offset": tasks[:, OFFSET] * WORD_BYTES,
        "control": control[tokens],
        "controller": _SHIM_CONTROLLER,
        "controller_mask": _CONTROLLER_MASK,
        "queue": control + WORD_BYTES,
        "task": number | repeats << _REPEAT_SHIFT | tokens * _ISSUE_TOKEN,
        "shim": column[awaited] << 16 | fills[awaited],
        "channel": channel[awaited] << 24 | _ONE_TILE,
    }
    prepare = *_WRITE_DESCRIPTOR, *_PATCH_ADDRESS
    start_words = len(prepare) + tokens * len(_ROUTE_TOKEN) + len(_PUSH)
    lengths = np.concatenate([start_words, np.full(len(awaited), len(_AWAIT_TOKEN))])
    order, firsts = schedule.step_order, np.empty_like(lengths)
    firsts[order] = lengths[order].cumsum() - lengths[order]
    starts, waits = firsts[: len(tasks)], firsts[len(tasks) :]
    words = np.zeros(lengths.sum(), "<u4")
    for places, layout in (
        (starts, prepare),
        (starts[tokens] + len(prepare), _ROUTE_TOKEN),
        (starts + start_words - len(_PUSH), _PUSH),
        (waits, _AWAIT_TOKEN),
    ):
        for index, word in enumerate(layout):
            if word:
                words[index:][places] = fields[word] if isinstance(word, str) else word
    body = words.tobytes()

    rows, mem_rows = CORE_ROWS.stop, 1
    geometry = _GENERATION[chip], rows, chip.columns, mem_rows
    sizes = 3 * len(tasks) + 2 * len(awaited), _HEADER.size + len(body)
    return _HEADER.pack(*_FORMAT_VERSION, *geometry, *sizes) + body


def _refuse(schedule: Schedule, task: int | np.integer, reason: str) -> NoReturn:
    raise HardwareRuleError(f"{schedule.ports[schedule.tasks[task, PORT]].fifo}: {reason}")


def _check_turns(schedule: Schedule) -> None:
    """The firmware takes a channel's next token, whichever task issued it."""
    ports = schedule.tasks[schedule.awaited, PORT]
    by_port = np.argsort(ports, kind="stable")
    awaited = schedule.awaited[by_port]
    wrong = awaited >= schedule.started[by_port]
    wrong[:-1] |= (np.diff(ports[by_port]) == 0) & (np.diff(awaited) <= 0)
    if wrong.any():
        _refuse(schedule, task := awaited[wrong][0], f"task {task} is awaited out of turn")


def _descriptor_numbers(schedule: Schedule, column: Integers) -> Integers:
    """Like aiecc, each task takes the lowest descriptor of its shim that is free."""
    count = len(column)
    by_shim = np.argsort(column, kind="stable")
    shim = column[by_shim] * (count + 1)
    freed_at = np.append(schedule.started, count)[schedule.finished_by[by_shim]]
    # In this order, a descriptor is free again for a later task of its shim, or the next's first.
    returns = np.searchsorted(shim + by_shim, shim + freed_at).tolist()
    free, returned, taken = 2**SHIM_TILE.descriptors - 1, [0] * (count + 1), []
    for back, place in zip(returned, returns, strict=False):
        free |= back
        lowest = free & -free
        free ^= lowest
        returned[place] |= lowest
        taken.append(lowest)
    if 0 in taken:
        task = by_shim[taken.index(0)]
        _refuse(schedule, task, f"shim {column[task]} has only {SHIM_TILE.descriptors} descriptors")
    numbers = np.empty(count, np.int64)
    numbers[by_shim] = np.frexp(np.fromiter(taken, np.float64, count))[1] - 1
    return numbers


def _descriptor_fields(schedule: Schedule, chip: Chip) -> dict[str, Integers]:
    """A shim descriptor's length, and its words for the four dimensions, innermost first."""
    tasks = np.ascontiguousarray(schedule.tasks.T)
    iterations, planes, rows, run = tasks[SIZES]
    hop, plane_stride, row_stride, word_stride = tasks[STRIDES]
    length = planes * rows * run
    strides = ((rows > 1) & (row_stride != run)) | ((planes > 1) & (plane_stride != rows * run))
    # A repeat is the queue's doing: the descriptor stays where it is.
    hops = (iterations > 1) & (hop != 0)
    fits = (word_stride == 1) & (iterations >= 1) & (iterations <= MAX_ITERATIONS)
    fits &= (length > 0) & (length <= SHIM_TILE.max_length_words)
    fits &= (tasks[OFFSET] >= 0) & (schedule.ends <= _ADDRESSABLE_WORDS)
    fits &= ~strides | (np.maximum(rows, run) <= SHIM_TILE.max_wrap)

    def step(stride: Integers, used: NDArray[np.bool_]) -> Integers:
        field = used * (stride - 1)
        fits[(field < 0) | (field >= SHIM_TILE.max_stride_words)] = False
        return field

    row_step = step(row_stride, strides & (rows > 1))
    fields = {
        "length": length,
        "d0": strides * run << _WRAP_SHIFT,
        "d1": _LONGEST_BURST[chip] | strides * rows << _WRAP_SHIFT | row_step,
        "d2": _UPSIZE_IN_NOC | step(plane_stride, strides & (planes > 1)),
        "d3": hops * (iterations - 1) << _WRAP_SHIFT | step(hop, hops),
    }
    if not fits.all():
        pattern = schedule.transfers(~fits)[0].pattern
        _refuse(schedule, fits.argmin(), f"no shim descriptor can hold {pattern}")
    return fields
