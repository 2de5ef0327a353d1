"""Reads a design's own `aie.runtime_sequence` into the steps that a schedule would give."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from npu_ops.hardware.dma import MAX_TASK_RUNS, Pattern
from npu_ops.hardware.errors import BuildError, HardwareRuleError
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.simulator.design import Design
from npu_ops.simulator.lowering import Lowered
from npu_ops.simulator.mlir import MemRef, Op, Value, refusing_malformed, unsupported
from npu_ops.simulator.netlist import ShimChannel
from npu_ops.simulator.patterns import IllegalPatternError, check_shim_pattern, pattern_in_words
from npu_ops.simulator.steps import Action, Steps

_DESCRIPTOR_FEATURES = ("packet", "pad_dimensions", "offset_parameter", "iteration")
_PADDING = tuple(f"d{axis}_zero_{side}" for axis in range(3) for side in ("before", "after"))


class _Task(NamedTuple):
    channel: ShimChannel
    argument: int
    pattern: Pattern
    issues_token: bool


class RuntimeSequence:
    @refusing_malformed()
    def __init__(self, design: Design, lowered: Lowered) -> None:
        if len(design.sequences) != 1:
            raise unsupported(f"a design with {len(design.sequences)} runtime sequences")
        body = design.sequences[0].regions[0]
        self.arguments: list[MemRef] = [argument.memref for argument in body.arguments]
        self.inputs: set[int] = set()  # arguments that are read before they are wholly written
        self.outputs: set[int] = set()
        self.steps = Steps()
        self._lowered = lowered
        self._argument_numbers = {value: number for number, value in enumerate(body.arguments)}
        self._constants = {op.results[0]: op["value"] for op in design.constants}
        self._tasks: list[_Task] = []
        self._results: set[int] = set()  # arguments that an awaited drain has covered
        self._configured: dict[Value, _Task] = {}
        self._started: dict[Value, int] = {}
        self._last_on: dict[int, int] = {}  # by shim slot, the last task that issues a token
        self._descriptor_users: dict[tuple[int, int], int] = {}  # by column and descriptor
        for op in body.ops:
            self._play(op)

    def _play(self, op: Op) -> None:
        match op.name:
            case "arith.constant":
                self._constants[op.results[0]] = op["value"]
            case "aiex.dma_configure_task_for":
                self._configured[op.results[0]] = self._configure(op)
            case "aiex.dma_start_task":
                self._started[op.operands[0]] = self._start(self._configured[op.operands[0]])
            case "aiex.dma_await_task":
                # mlir-aie reuses a task's descriptor once it is awaited.
                self._await(self._started_task(op))
                self.steps.add(Action.FREE, self._started_task(op))
            case "aiex.dma_free_task":
                self.steps.add(Action.FREE, self._started_task(op))
            case "aiex.npu.dma_memcpy_nd":
                self._memcpy(op)
            case "aiex.npu.dma_wait":
                channel = self._channel(op["symbol"])
                if channel.slot not in self._last_on:
                    raise HardwareRuleError(f"the sequence awaits {channel.name} with no token due")
                self._await(self._last_on[channel.slot])
            case "aiex.npu.rtp_write":
                self._write_word(op)
            case "aiex.set_lock":
                lock = self._lowered.locks[op.operands[0]]
                self.steps.add(Action.SET_LOCK, lock.number, op["value"])
            case "aie.end":
                pass
            case _:
                raise unsupported(f"the op {op.name} in a runtime sequence")

    def _channel(self, fifo: str) -> ShimChannel:
        found = [one for end, one in self._lowered.shim_channels.items() if end.fifo == fifo]
        if len(found) != 1:
            raise BuildError(f"the sequence uses FIFO {fifo}, which has {len(found)} ends on shims")
        return found[0]

    def _argument(self, op: Op) -> int:
        op.refuse(*_DESCRIPTOR_FEATURES, *_PADDING)
        if len(op.operands) != 1 or op.operands[0] not in self._argument_numbers:
            raise unsupported(f"{op.name} with anything but fixed sizes on a host buffer")
        return self._argument_numbers[op.operands[0]]

    def _configure(self, op: Op) -> _Task:
        inner = [each for each in op.regions[0].ops if each.name != "aie.end"]
        if op.operands or [each.name for each in inner] != ["aie.dma_bd"]:
            others = sorted({each.name for each in inner} - {"aie.dma_bd"})
            raise unsupported(f"a task that is more than one fixed aie.dma_bd {others or ''}")
        (descriptor,) = inner
        channel, argument = self._channel(op["alloc"]), self._argument(descriptor)
        memref = self.arguments[argument]
        length = descriptor.get("static_len", math.prod(memref.shape))
        sizes = descriptor.get("static_sizes") or [length]
        strides = descriptor.get("static_strides") or [1]
        with _naming(channel):
            if math.prod(sizes[-3:]) != length:
                raise IllegalPatternError(f"its length, {length}, is not what {sizes} visit")
            pattern = pattern_in_words(
                descriptor.get("static_offset", 0),
                list(zip(sizes, strides, strict=True)),
                memref.dtype.itemsize,
            )
            pattern = _repeated(pattern, op.get("repeat_count", 0) + 1)
        return _Task(channel, argument, pattern, bool(op.get("issue_token")))

    def _memcpy(self, op: Op) -> None:
        channel, argument = self._channel(op["metadata"]), self._argument(op)
        sizes, strides = op["static_sizes"], op["static_strides"]
        offset = sum(map(math.prod, zip(op["static_offsets"], strides, strict=True)))
        dimensions = list(zip(sizes, strides, strict=True))
        with _naming(channel):
            pattern = pattern_in_words(offset, dimensions, self.arguments[argument].dtype.itemsize)
            pattern = _repeated(pattern, sizes[0])
        descriptor = channel.column, op["id"]
        if descriptor in self._descriptor_users:
            self.steps.add(Action.FREE, self._descriptor_users[descriptor])
        issues_token = bool(op.get("issue_token")) or not channel.sends
        task = _Task(channel, argument, pattern, issues_token)
        self._descriptor_users[descriptor] = self._start(task)

    def _start(self, task: _Task) -> int:
        if not task.channel.sends:
            self.outputs.add(task.argument)
        elif task.argument not in self._results:
            self.inputs.add(task.argument)
        self._tasks.append(task)
        number = self.steps.start(task.channel.slot, task.argument, task.pattern, task.issues_token)
        if task.issues_token:
            self._last_on[task.channel.slot] = number
        return number

    def _await(self, number: int) -> None:
        self.steps.add(Action.AWAIT, number)
        task = self._tasks[number]
        covers_it = WORD_BYTES * task.pattern.words >= self.arguments[task.argument].bytes
        if covers_it and not task.channel.sends:
            self._results.add(task.argument)

    def _started_task(self, op: Op) -> int:
        if op.operands[0] not in self._started:
            raise HardwareRuleError(f"{op.name} names a task that has not started")
        return self._started[op.operands[0]]

    def _write_word(self, op: Op) -> None:
        value = self._constants.get(op.operands[0]) if op.operands else op["value"]
        named = (one for one in self._lowered.buffers.values() if one.symbol == op["buffer"])
        buffer = next(named, None)
        if buffer is None or not isinstance(value, int):
            raise unsupported(f"{op.name} of anything but a constant to a declared buffer")
        size_bytes = self._lowered.netlist.buffers[buffer.number].size_bytes
        if not 0 <= op["index"] < size_bytes // WORD_BYTES:
            raise HardwareRuleError(f"{op.name} of word {op['index']} is outside {buffer.name}")
        self.steps.add(Action.WRITE_WORD, buffer.number, value, op["index"])


def _repeated(pattern: Pattern, runs: int) -> Pattern:
    """A task runs its descriptor several times, and each run takes one step of the iteration."""
    check_shim_pattern(pattern)
    wrap, *sizes = pattern.sizes
    if not 1 <= runs <= MAX_TASK_RUNS:
        raise IllegalPatternError(
            f"the task runs {runs} times, and the chip allows {MAX_TASK_RUNS}"
        )
    if pattern.strides[0] != 0 and runs > wrap:
        raise unsupported(f"a task that runs {runs} times through {wrap} iterations")
    return pattern._replace(sizes=(runs, sizes[0], sizes[1], sizes[2]))


@contextmanager
def _naming(channel: ShimChannel) -> Iterator[None]:
    try:
        yield
    except IllegalPatternError as error:
        raise error.of(channel.name) from None
