"""Finds the device that a name stands for."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from npu_ops.hardware.chips import CHIPS
from npu_ops.hardware.errors import DeviceError
from npu_ops.runtime.buffers import HostMemory
from npu_ops.runtime.device import Device
from npu_ops.runtime.locks import fork_safe_lock

DEVICE_NAMES = ("auto", "npu", *(f"sim:{chip}" for chip in CHIPS))

_log = logging.getLogger("npu_ops")
_simulator_memory = HostMemory()
_opened: dict[str, Device] = {}
_opening = fork_safe_lock()
_substitute: ContextVar[Device | None] = ContextVar("substitute_device", default=None)


def get_device(name: str | None = None) -> Device:
    """The device by that name, or the one that NPU_OPS_DEVICE names, opened once per process."""
    if substitute := _substitute.get():
        return substitute
    origin = ""
    if name is None:
        name, origin = os.environ.get("NPU_OPS_DEVICE") or "auto", ", which NPU_OPS_DEVICE names"
    if name not in DEVICE_NAMES:
        choices = ", ".join(DEVICE_NAMES)
        raise ValueError(f"there is no device {name!r}{origin}; use one of {choices}")
    if name not in _opened:
        with _opening:
            if name not in _opened:
                _opened[name] = _open(name)
    return _opened[name]


def is_available() -> bool:
    """Whether this machine has an NPU that can be used. If not, `npu-ops doctor` says why.

    Examples
    --------
    >>> device = "npu" if npu.is_available() else "sim:npu2"
    >>> npu.empty(4, np.float32, device=device).shape
    (4,)
    """
    try:
        return get_device("npu").name == "npu"
    except DeviceError:
        return False


@contextmanager
def every_call_on(device: Device) -> Iterator[None]:
    """Send the calls inside the block to this device, whichever they name."""
    token = _substitute.set(device)
    try:
        yield
    finally:
        _substitute.reset(token)


def _open(name: str) -> Device:
    # Each kind of device is imported only when it is asked for, as both are slow to load.
    if name == "npu":
        from npu_ops.runtime.xrt import open_npu

        return open_npu()
    if name == "auto":
        from npu_ops.runtime.detection import has_npu

        if has_npu():
            return get_device("npu")
        _log.warning("npu-ops: this machine has no NPU, so calls run in the simulator, sim:npu2")
        return get_device("sim:npu2")
    from npu_ops.simulator.device import Simulator

    return Simulator(CHIPS[name.removeprefix("sim:")], _simulator_memory)
