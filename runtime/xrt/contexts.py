"""Hardware contexts, and the instruction streams that are loaded for them."""

from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npu_ops.hardware.errors import DeviceError
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.instructions import KERNEL_NAME, RUN_INSTRUCTIONS, encode
from npu_ops.runtime.ranges import Syncs
from npu_ops.runtime.xrt.memory import PinnedBlock, PinnedMemory
from npu_ops.runtime.xrt.stack import NpuStack

# Streams lie in the driver's 64 MiB device heap, beside the programs.
MAX_STREAMS = 256
MAX_STREAM_BYTES = 16 * 2**20

# The kernel takes an opcode, the instructions, their size, the control buffer and the operands.
_INSTRUCTIONS_ARGUMENT = 1
FIRST_OPERAND_ARGUMENT = 4


class LoadedSchedule(NamedTuple):
    """A schedule, ready to run."""

    instructions: Any
    instruction_bytes: int
    control: PinnedBlock
    syncs: Syncs

    @property
    def held_bytes(self) -> int:
        return self.instruction_bytes + self.control.used_bytes


class Contexts:
    """One context per array program. The caller holds the device's lock."""

    def __init__(self, stack: NpuStack, memory: PinnedMemory) -> None:
        self._stack = stack
        self._memory = memory
        # The driver's limit is shared by every process, so one is left for the others.
        self._limit = stack.chip.contexts - 1
        self._xclbins: dict[Path, Any] = {}
        # A kernel keeps its context alive.
        self._kernels: dict[Path, Any] = {}
        self._streams: OrderedDict[object, LoadedSchedule] = OrderedDict()
        self._held_bytes = 0

    def stream(self, xclbin: Path, schedule: Schedule, synced: list[bool]) -> LoadedSchedule:
        key = (xclbin, schedule, *synced)
        if stream := self._streams.get(key):
            self._streams.move_to_end(key)
            return stream
        instructions = encode(schedule, self._stack.chip)
        room = MAX_STREAM_BYTES - len(instructions) - schedule.control_words * WORD_BYTES
        while self._streams and (len(self._streams) >= MAX_STREAMS or self._held_bytes > room):
            self._held_bytes -= self._streams.popitem(last=False)[1].held_bytes
        stream = self._streams[key] = self._load(xclbin, schedule, instructions, synced)
        self._held_bytes += stream.held_bytes
        return stream

    def new_run(self, xclbin: Path, stream: LoadedSchedule) -> Any:
        """It lacks only its operands."""
        run = self._stack.pyxrt.run(self._kernels[xclbin])
        run.set_arg(0, RUN_INSTRUCTIONS)
        run.set_arg(1, stream.instructions)
        run.set_arg(2, stream.instruction_bytes)
        run.set_arg(3, stream.control.handle.bo)
        return run

    def close_all(self) -> None:
        """Never just one: npu1's firmware then refuses runs on new contexts."""
        self._streams.clear()
        self._held_bytes = 0
        self._kernels.clear()

    def handles(self) -> list[object]:
        return [*self._streams.values(), *self._kernels.values()]

    def _kernel(self, xclbin: Path) -> Any:
        if kernel := self._kernels.get(xclbin):
            return kernel
        if len(self._kernels) == self._limit:
            self.close_all()
        try:
            self._kernels[xclbin] = self._open(xclbin)
        except RuntimeError as error:
            if not self._kernels:
                raise DeviceError(
                    f"npu: cannot load {xclbin} ({error}); if other processes hold all "
                    f"{self._stack.chip.contexts} hardware contexts, "
                    "`xrt-smi examine --report aie-partitions` lists them"
                ) from error
            self.close_all()
        return self._kernel(xclbin)

    def _open(self, path: Path) -> Any:
        pyxrt, device = self._stack.pyxrt, self._stack.handle
        if path not in self._xclbins:
            xclbin = pyxrt.xclbin(str(path))
            device.register_xclbin(xclbin)
            self._xclbins[path] = xclbin
        return pyxrt.kernel(pyxrt.hw_context(device, self._xclbins[path].get_uuid()), KERNEL_NAME)

    def _load(
        self, xclbin: Path, schedule: Schedule, instructions: bytes, synced: list[bool]
    ) -> LoadedSchedule:
        pyxrt = self._stack.pyxrt
        to_device = pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE
        group = self._kernel(xclbin).group_id(_INSTRUCTIONS_ARGUMENT)
        bo = pyxrt.bo(self._stack.handle, len(instructions), pyxrt.bo.cacheable, group)
        bo.write(instructions, 0)
        bo.sync(to_device, len(instructions), 0)

        control = self._memory.pinned(max(1, schedule.control_words) * WORD_BYTES)
        np.asarray(control).view(np.uint32)[: len(schedule.parameters)] = schedule.parameters
        # Scratch too, which may hold dirty lines from the buffer's last use.
        control.handle.bo.sync(to_device, control.used_bytes, 0)
        return LoadedSchedule(bo, len(instructions), control, Syncs.of(schedule, synced))
