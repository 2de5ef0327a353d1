"""Buffers in huge pages, of which the NPU has to translate far fewer. XRT's own have small ones."""

import ctypes
import mmap
from typing import Any, NamedTuple

import numpy as np

from npu_ops.hardware.sizes import round_up
from npu_ops.runtime.pages import HUGE_PAGE_BYTES
from npu_ops.runtime.xrt.stack import NpuStack

# pyxrt takes a pointer as a capsule with no name and no destructor.
_capsule_of = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Wrapped(NamedTuple):
    bo: Any
    address: int
    mapping: mmap.mmap  # The buffer object does not keep it alive.


def in_huge_pages(stack: NpuStack, byte_count: int) -> Wrapped | None:
    """None on Windows, or where pyxrt, the driver or the kernel is without the means."""
    if not hasattr(stack.pyxrt, "ext") or not hasattr(mmap, "MADV_HUGEPAGE"):
        return None
    whole_bytes = round_up(byte_count, HUGE_PAGE_BYTES)
    try:
        # Linux gives huge pages only to private memory, and only to its aligned parts.
        mapping = mmap.mmap(-1, whole_bytes + HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
        start = np.frombuffer(mapping, np.uint8).ctypes.data
        address = round_up(start, HUGE_PAGE_BYTES)
        mapping.madvise(mmap.MADV_HUGEPAGE, address - start, whole_bytes)
        bo = stack.pyxrt.ext.bo(stack.handle, _capsule_of(address, None, None), byte_count)
    except (OSError, RuntimeError, TypeError):  # An older ext.bo takes no pointer.
        return None
    return Wrapped(bo, address, mapping)
