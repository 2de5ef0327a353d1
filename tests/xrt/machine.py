"""A laptop for the pyxrt double: a driver, memory that is not coherent, and the simulator.

Its "xclbins" are lines of text in a test's own folder, which real XRT cannot load.
"""

import contextvars
import ctypes
import enum
import itertools
import mmap
import os
import weakref
from collections import deque
from functools import lru_cache

import numpy as np

from npu_ops.devices import get_device
from npu_ops.hardware.schedule import CONTROL, Schedule, Transfer
from npu_ops.runtime.buffers import Block
from npu_ops.runtime.detection import PciNpu
from npu_ops.runtime.xrt.device import XrtDevice
from npu_ops.runtime.xrt.stack import NpuStack
from npu_ops.toolchain.artifacts import Artifacts
from npu_ops.toolchain.iron import BUILT_IN
from npu_ops.toolchain.keys import program_key
from tests.xrt import pyxrt_double
from tests.xrt.firmware import decode

LINE_BYTES = 64
HEAP_BYTES, HEAP_STEP_BYTES = 64 * 2**20, 32 * 2**10
POISONED_BYTES = 2**24


class Fault(enum.Enum):
    """What befalls one run."""

    NONE = enum.auto()
    TIMEOUT = enum.auto()  # These three leave partial output, and the cores in mid-job.
    ERROR = enum.auto()
    ABORT = enum.auto()
    REFUSED = enum.auto()  # It is not started.
    HANG = enum.auto()  # The driver never ends it.
    SLOW = enum.auto()  # The first wait expires.
    SIGNAL = enum.auto()  # The first wait is interrupted.
    CTRL_C = enum.auto()
    WRONG_VALUES = enum.auto()


def untouched_bytes(count):
    """Pages that cost nothing until they are written."""
    return np.frombuffer(mmap.mmap(-1, count), np.uint8)


class Pages:
    """`host` is what the CPU sees through a cache that never evicts, `dram` what the NPU sees."""

    def __init__(self, machine, size, address=None):
        """With an address, the CPU's side is the caller's memory, which this does not keep."""
        self.machine = machine
        self.size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self.host, self.dram, self.clean = (untouched_bytes(self.size) for _ in range(3))
        self.is_wrapped = address is not None
        if self.is_wrapped:
            self.host = np.frombuffer((ctypes.c_uint8 * self.size).from_address(address), np.uint8)
        self.dram[:POISONED_BYTES] = 0xFF

    def sync(self, offset, size, to_device):
        """Either way this is a flush of whole lines, so a dirty line overwrites what DRAM has."""
        self.machine.synced_bytes += size
        lines = slice(offset // LINE_BYTES, -(-(offset + size) // LINE_BYTES))
        host, dram, clean = (
            array.view(np.uint64).reshape(-1, LINE_BYTES // 8)[lines]
            for array in (self.host, self.dram, self.clean)
        )
        if to_device:
            dram[:] = clean[:] = host
            return
        if not np.array_equal(host, clean):
            dirty = (host != clean).any(axis=1)
            dram[dirty] = host[dirty]
        host[:] = clean[:] = dram

    def __del__(self):
        self.machine.note_closed("buffer")


class Context:
    def __init__(self, machine, program, slot):
        self.machine, self.program, self.slot = machine, program, slot
        self.error = None  # that a submission meets

    def __del__(self):
        self.machine.note_closed("context")
        self.machine.lost_a_context = True


class Job:
    def __init__(self, context, instructions, windows, fault):
        self.context, self.instructions, self.windows = context, instructions, windows
        self.fault = fault
        self.ended = None

    def advance(self):
        if self.ended or self.fault is Fault.HANG:
            return
        fault, self.fault = self.fault, Fault.NONE
        if fault is Fault.SIGNAL:
            raise RuntimeError("DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT IOCTL failed (err=-4)")
        if fault is Fault.CTRL_C:
            raise KeyboardInterrupt
        if fault is not Fault.SLOW:
            self.ended = "ERROR"  # if the simulator raises
            self.ended = self.execute(fault)

    def execute(self, fault):
        machine, program = self.context.machine, self.context.program
        buffers = [
            pages.dram[offset : offset + size // 4 * 4].view(np.uint32)
            for pages, offset, size in self.windows
        ]
        machine.during_run()
        drains = machine.array(program, self.instructions, buffers)
        if fault is Fault.NONE:
            return "COMPLETED"
        for _, buffer, pattern in drains:
            buffers[buffer][pattern.offset] ^= 0x40404040
        if fault is Fault.WRONG_VALUES:
            return "COMPLETED"
        self.context.error = "(err=-5): the cores were left in the middle of a job"
        return fault.name


@lru_cache(maxsize=64)
def ports_of(program):
    return tuple(program.design(BUILT_IN).ports)


@lru_cache(maxsize=16)
def schedule_of(program, instructions, control_bytes):
    steps = decode(instructions, program.chip, ports_of(program))
    control = np.frombuffer(control_bytes, np.uint32)
    transfers = [step for step in steps if isinstance(step, Transfer)]
    own = [(port.fills, pattern) for port, buffer, pattern in transfers if buffer == CONTROL]
    used = max((pattern.end for _, pattern in own), default=0)
    assert used <= len(control), "a transfer passes the end of the control buffer"
    scratch = min((pattern.offset for fills, pattern in own if not fills), default=used)
    schedule = Schedule.of(steps, control[:scratch], used - scratch, program.chip.cores)
    return schedule, [drain for drain in transfers if not drain.port.fills]


def simulated_array(program, instructions, buffers):
    """Run the stream on buffers of words, and return its drains."""
    schedule, drains = schedule_of(program, instructions, buffers[CONTROL].tobytes())
    for buffer, words in schedule.extents.items():
        assert words <= len(buffers[buffer]), f"a transfer passes the end of buffer {buffer}"
    needed = (words[: schedule.extents.get(index, 0)] for index, words in enumerate(buffers))
    regions = [Block(words.ctypes.data, words.nbytes, words).whole() for words in needed]
    # The simulator that the other tests use has this program loaded already. It is looked up in
    # an empty context, or under `every_call_on` the NPU would be its own array.
    simulator = contextvars.Context().run(get_device, f"sim:{program.chip.name}")
    simulator.dispatch(program, schedule, regions[1:], timed=False)
    return drains


class Machine:
    def __init__(self, chip, folder):
        self.chip, self.folder = chip, folder
        self.address = pyxrt_double._plug_in(self)
        self.array = simulated_array
        self.xrt_version = "test double"
        self.compiler = "none"
        self.faults = deque()  # for the coming runs
        self.during_run = lambda: None
        self.foreign_contexts = 0
        self.lockable_bytes = float("inf")
        self.wraps_user_memory = True  # Drivers from before June 2025 do not.

        self.runs = self.synced_bytes = self.allocations = self.contexts_created = 0
        self.misuses = []
        self.contexts, self.pinned, self.heap = (weakref.WeakSet() for _ in range(3))
        self.lost_a_context = False
        self._slots = itertools.count(1)
        self._programs = {}
        self._pid = os.getpid()

    def open(self, pinning_budget_bytes=2**34):
        npu = PciNpu(self.chip, self.address, self.folder)
        return XrtDevice(NpuStack.open(pyxrt_double, npu), pinning_budget_bytes, self.artifacts_for)

    def artifacts_for(self, program):
        text = f"not an xclbin: {program.name} {program_key(program)} {self.compiler}"
        self._programs[text] = program
        path = self.folder / f"{program.name}.{program.chip.name}.txt"
        path.write_text(text)
        return Artifacts(path, path, built=False)

    @property
    def programs(self):
        """Those whose xclbins have been asked for."""
        return list(self._programs.values())

    def lose_contexts(self):
        """As after a suspend that went wrong, or when another process takes the columns."""
        for context in self.contexts:
            context.error = "(err=-22): Invalid argument"

    @property
    def pinned_bytes(self):
        return sum(pages.size for pages in self.pinned)

    def wrap(self, address, size):
        if not self.wraps_user_memory or address % mmap.PAGESIZE:
            raise RuntimeError("DRM_IOCTL_AMDXDNA_CREATE_BO IOCTL failed (err=-22)")
        return self.allocate(size, on_heap=False, address=address)

    def allocate(self, size, on_heap, address=None):
        if size <= 0:
            raise RuntimeError("size must be a positive number")
        if on_heap:
            size = -(-size // HEAP_STEP_BYTES) * HEAP_STEP_BYTES
            if sum(pages.size for pages in self.heap) + size > HEAP_BYTES:
                raise RuntimeError("DRM_IOCTL_AMDXDNA_CREATE_BO IOCTL failed (err=-28)")
        elif self.pinned_bytes + size > self.lockable_bytes:
            raise RuntimeError(f"mmap(len={size}) failed (err=-11)")
        self.allocations += 1
        pages = Pages(self, size, address)
        (self.heap if on_heap else self.pinned).add(pages)
        return pages

    def create_context(self, xclbin_text):
        program = self._programs[xclbin_text]
        assert program.chip == self.chip, "a program for the other chip would return zeros"
        if len(self.contexts) + self.foreign_contexts >= self.chip.contexts:
            raise RuntimeError("DRM_IOCTL_AMDXDNA_CREATE_HWCTX IOCTL failed (err=-22)")
        self.lost_a_context &= bool(self.contexts)
        context = Context(self, program, next(self._slots))
        if self.lost_a_context and self.chip.name == "npu1":
            self.misuses.append("npu1's firmware refuses runs until every context is closed")
        self.contexts_created += 1
        self.contexts.add(context)
        return context

    def submit(self, context, instructions, windows):
        assert os.getpid() == self._pid, "a forked child used its parent's device"
        fault = self.faults.popleft() if self.faults and not context.error else Fault.NONE
        if context.error or fault is Fault.REFUSED:
            cause = context.error or "(err=-2): No such file or directory"
            raise RuntimeError(f"DRM_IOCTL_AMDXDNA_EXEC_CMD IOCTL failed {cause}")
        self.runs += 1
        return Job(context, instructions, windows, fault)

    def note_closed(self, kind):
        if os.getpid() != self._pid:
            self.misuses.append(f"a forked child closed its parent's {kind}")
