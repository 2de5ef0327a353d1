# ruff: noqa: N801
"""The part of pyxrt that we use, under pyxrt's names. `make conformance` compares the two.

The driver, the memory and the array behind it are a `tests.xrt.machine.Machine`.
"""

from __future__ import annotations

import ctypes
import enum
import json
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:
    from types import CapsuleType


class xclBOSyncDirection(enum.Enum):
    XCL_BO_SYNC_BO_TO_DEVICE = 0
    XCL_BO_SYNC_BO_FROM_DEVICE = 1


class ert_cmd_state(enum.Enum):
    ERT_CMD_STATE_NEW = 1
    ERT_CMD_STATE_COMPLETED = 4
    ERT_CMD_STATE_ERROR = 5
    ERT_CMD_STATE_ABORT = 6
    ERT_CMD_STATE_TIMEOUT = 8


class xrt_info_device(enum.Enum):
    name = 5
    platform = 12
    host = 14


_machines = weakref.WeakValueDictionary()  # by PCI address
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class device:
    def __init__(self, bdf: str):
        if bdf not in _machines:
            raise RuntimeError(f"No such device with bdf '{bdf}'")
        self._machine = _machines[bdf]
        self._registered = {}

    def register_xclbin(self, xclbin: xclbin) -> uuid:
        self._registered[xclbin._text] = xclbin
        return xclbin.get_uuid()

    def get_info(self, key: xrt_info_device) -> str:
        return {
            xrt_info_device.name: "pyxrt test double",
            xrt_info_device.host: json.dumps({"version": self._machine.xrt_version}),
            xrt_info_device.platform: json.dumps(
                {"platforms": [{"status": {"power_mode": "default"}}]}
            ),
        }[key]


class uuid:
    pass


class xclbin:
    def __init__(self, filename: str):
        self._text = Path(filename).read_text()

    def get_uuid(self) -> uuid:
        identity = uuid()
        identity._text = self._text
        return identity


class hw_context:
    def __init__(self, device: device, uuid: uuid):
        self._machine = device._machine
        self._context = self._machine.create_context(device._registered[uuid._text]._text)


class kernel:
    def __init__(self, hw_context: hw_context, name: str):
        if name != "MLIR_AIE":
            raise RuntimeError(f"No such kernel '{name}'")
        self._machine, self._context = hw_context._machine, hw_context._context

    def group_id(self, argument: int) -> int:
        """The memory bank, under the context's slot."""
        return self._context.slot << 16 | (argument == 1)


class bo:
    class flags(enum.Enum):
        cacheable = 1 << 24
        host_only = 1 << 29

    cacheable, host_only = flags.cacheable, flags.host_only

    @overload
    def __init__(self, device: device, size: int, flags: bo.flags, group: int): ...
    @overload
    def __init__(self, parent: bo, size: int, offset: int): ...
    def __init__(self, owner, size, *rest):
        self._size = size
        if isinstance(owner, device):
            self._flags, self._group = rest
            self._pages = owner._machine.allocate(size, on_heap=self._flags is bo.cacheable)
            self._offset, self._is_sub = 0, False
            return
        assert not owner._is_sub, "a sub-buffer of a sub-buffer gets the wrong device address"
        self._flags, self._group, self._pages = owner._flags, owner._group, owner._pages
        (self._offset,), self._is_sub = rest, True
        if self._offset + size > owner._size:
            raise RuntimeError("sub buffer size and offset: Invalid argument")

    def map(self) -> memoryview:
        return self._pages.host[self._offset : self._offset + self._size].data

    def write(self, data: bytes, seek: int) -> None:
        self.map()[seek : seek + len(data)] = data

    def sync(self, direction: xclBOSyncDirection, size: int, offset: int) -> None:
        if min(size, offset) < 0 or offset + size > self._size:
            raise RuntimeError("Invalid BO offset and size for sync'ing (err=22)")
        to_device = direction is xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE
        self._pages.sync(self._offset + offset, size, to_device)


class ext:
    class bo(bo):
        def __init__(self, device: device, userptr: CapsuleType, size: int):
            self._flags, self._group = bo.host_only, 0
            self._size, self._offset, self._is_sub = size, 0, False
            self._pages = device._machine.wrap(_pointer_in(userptr, None), size)


class run:
    def __init__(self, kernel: kernel):
        self._kernel = kernel
        self._arguments = {}
        self._job = None

    @overload
    def set_arg(self, index: int, value: bo) -> None: ...
    @overload
    def set_arg(self, index: int, value: int) -> None: ...
    def set_arg(self, index, value):
        assert index < 8, "XRT reads past its table of arguments"
        if index in (0, 2):
            assert type(value) is int and 0 <= value < 2**31, "not a C int"
        elif index == 1:
            assert value._flags is bo.cacheable and value._group == self._kernel.group_id(1)
        else:
            assert value._flags is bo.host_only and value._group & 0xFFFF == 0
        self._arguments[index] = value

    def start(self) -> None:
        opcode, stream, size, *buffers = (self._arguments[i] for i in range(len(self._arguments)))
        assert opcode == 3
        windows = [(buffer._pages, buffer._offset, buffer._size) for buffer in buffers]
        instructions = stream._pages.dram[:size].tobytes()
        self._job = self._kernel._machine.submit(self._kernel._context, instructions, windows)

    def wait(self, timeout_ms: int) -> ert_cmd_state:
        assert timeout_ms > 0, "this would wait for ever on a hung driver"
        self._job.advance()
        return self.state() if self._job.ended else ert_cmd_state.ERT_CMD_STATE_TIMEOUT

    def state(self) -> ert_cmd_state:
        return ert_cmd_state[f"ERT_CMD_STATE_{self._job.ended or 'NEW'}"]

    def __del__(self):
        if self._job and not self._job.ended:
            self._kernel._machine.misuses.append("XRT aborts: a run was destroyed in flight")


def _plug_in(machine):
    address = f"{id(machine):x}"
    _machines[address] = machine
    return address
