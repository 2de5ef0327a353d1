"""Reads an instruction stream as the firmware and the shim DMAs would, back into steps.

It shares nothing with the encoder: it keeps the shims' registers, and looks at a descriptor only
when a task is pushed.
"""

from collections import defaultdict, deque

import numpy as np

from npu_ops.hardware.dma import Pattern
from npu_ops.hardware.schedule import Transfer, Wait

GENERATIONS = {"npu1": 3, "npu2": 4}
LONGEST_BURST = {"npu1": 2, "npu2": 3}
# Opcode: which of the operation's words holds its size.
SIZE_WORD = {0x00: 5, 0x01: 3, 0x03: 6, 0x80: 1, 0x81: 1}


def bits(word, high, low):
    return word >> low & (1 << high - low + 1) - 1


def decode(stream, chip, ports):
    """The steps of a stream, for a program with these ports."""
    words = np.frombuffer(stream, "<u4").tolist()
    assert words[0] == 6 << 24 | GENERATIONS[chip.name] << 16 | 0x100, "for another chip"
    assert words[1] == 1 << 8 | chip.columns, "for another array"
    assert words[3] == len(stream), "the header's size is not the stream's"
    shims = Shims(chip, ports)
    at = 4
    for _ in range(words[2]):
        size = words[at + SIZE_WORD[words[at]]] // 4
        assert size, "an operation has no size"
        shims.execute(*words[at : at + size])
        at += size
    assert at == len(words), "the header's count is not the stream's"
    return shims.finish()


class Shims:
    def __init__(self, chip, ports):
        self.chip = chip
        self.ports = {(port.column, port.fills, port.channel): port for port in ports}
        self.registers = {}
        self.patches = {}
        self.steps = []
        self.task_count = 0
        self.holder = {}  # descriptor's address: the task that last used it
        self.queues = defaultdict(deque)
        self.tokens = defaultdict(deque)
        self.unfinished = set()
        self.last_wait = None  # its place among the steps, and how many tasks had started

    def execute(self, opcode, *fields):
        match opcode, fields:
            case 0x00, (0, address, 0, value, 24) if not value & ~0x80FF000F:
                self.push(address, value)
            case 0x01, (0, address, 48, *values):
                self.claim_finished(self.holder.pop(address, None))
                self.patches.pop(address + 4, None)
                self.registers.update((address + 4 * i, value) for i, value in enumerate(values))
            case 0x03, (0, address, 0, value, 0x1F00 as mask, 28) if not value & ~mask:
                self.registers[address] = self.registers.get(address, 0) & ~mask | value & mask
            case 0x80, (16, place, extent) if bits(place, 31, 24) == bits(extent, 7, 0) == 0:
                assert bits(place, 15, 8) == 0 and bits(extent, 23, 8) == 0x101, "not one shim"
                self.wait(self.ports[bits(place, 23, 16), bits(place, 7, 0), bits(extent, 31, 24)])
            case 0x81, (48, 0, 0, 0, 0, address, 0, argument, 0, offset, 0):
                self.patches[address] = argument, offset
            case _:
                raise AssertionError(f"a malformed operation: {opcode:#x} {fields}")

    def push(self, address, value):
        column, register = address >> 25, bits(address, 24, 0)
        queue_index = (0x1D204, 0x1D20C, 0x1D214, 0x1D21C).index(register)
        port = self.ports[column, queue_index >= 2, queue_index % 2]
        descriptor = (column << 25) + 0x1D000 + 32 * bits(value, 3, 0)
        buffer, offset = self.patches[descriptor + 4]
        assert offset % 4 == 0
        pattern = self.pattern(descriptor, offset // 4, runs=bits(value, 23, 16) + 1)

        task, self.task_count = self.task_count, self.task_count + 1
        if len(self.queues[port]) == 4:
            self.claim_finished(self.queues[port].popleft())
        self.queues[port].append(task)
        self.holder[descriptor] = task
        self.unfinished.add(task)
        if bits(value, 31, 31):
            assert bits(self.registers[address - 4], 12, 8) == 15, "the token would go astray"
            self.tokens[port].append(task)
        self.steps.append(Transfer(port, buffer, pattern))

    def pattern(self, descriptor, offset, runs):
        length, address, packet, d0, d1, d2, iteration, control = (
            self.registers[descriptor + 4 * i] for i in range(8)
        )
        assert packet == 0 and control == 1 << 25, "not a plain, valid descriptor"
        assert address == 4 * offset, "aiecc leaves the offset where the address is patched in"
        assert length and bits(d0, 31, 30) == 0 and bits(d2, 31, 20) == 0x20, "odd flags"
        assert bits(d1, 31, 30) <= LONGEST_BURST[self.chip.name]
        steps = [bits(word, 19, 0) + 1 for word in (iteration, d2, d1, d0)]
        # A wrap of 0 means that the dimension never wraps.
        run = bits(d0, 29, 20) or length
        rows = bits(d1, 29, 20) or length // run
        planes, rest = divmod(length, run * rows)
        assert rest == 0
        wrap = bits(iteration, 25, 20) + 1
        assert wrap in (1, runs) and bits(iteration, 31, 26) == 0
        counts = (wrap, planes, rows)
        strides = [step if count > 1 else 0 for count, step in zip(counts, steps, strict=False)]
        return Pattern(offset, (runs, planes, rows, run), (*strides, steps[3]))

    def wait(self, port):
        assert self.tokens[port], "no token will ever come"
        task = self.tokens[port].popleft()
        self.last_wait = len(self.steps), self.task_count
        self.steps.append((task, []))
        self.claim_finished(task)

    def claim_finished(self, task):
        """The stream relies on the task being over. The simulator judges whether it is."""
        if task in self.unfinished:
            place, started = self.last_wait or (None, 0)
            assert task < started, f"no wait comes between task {task} and its being relied on"
            self.unfinished.remove(task)
            self.steps[place][1].append(task)

    def finish(self):
        assert not any(self.tokens.values()), "a token is left for the next run to trip on"
        for task in sorted(self.unfinished):
            self.claim_finished(task)
        return tuple(
            step if isinstance(step, Transfer) else Wait(step[0], tuple(sorted(step[1])))
            for step in self.steps
        )
