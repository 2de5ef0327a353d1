"""Pinned buffers, pooled, because making one takes several system calls and a fault per page."""

import threading
import weakref
from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from npu_ops.hardware.errors import DeviceError
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.runtime.buffers import Block, Memory, host_block
from npu_ops.runtime.pages import PAGE_BYTES, page_bytes_for
from npu_ops.runtime.xrt.diagnosis import MEMLOCK_FIX
from npu_ops.runtime.xrt.huge_pages import in_huge_pages
from npu_ops.runtime.xrt.stack import NpuStack

# Each buffer takes a page or more, and one of the process's 65,530 mappings.
MAX_PINNED_BUFFERS = 4096
MAX_IDLE_BYTES = 512 * 2**20

_SIZES_PER_DOUBLING = 16
_MAX_WINDOWS = 64


class Buffer:
    """One XRT buffer object. It starts on a page, so it shares no cache line with another."""

    def __init__(self, stack: NpuStack, capacity_bytes: int) -> None:
        self._bo_type = stack.pyxrt.bo
        is_large = page_bytes_for(capacity_bytes) > PAGE_BYTES
        wrapped = in_huge_pages(stack, capacity_bytes) if is_large else None
        if wrapped:
            self.bo, self.address = wrapped.bo, wrapped.address
        else:
            self.bo = self._bo_type(stack.handle, capacity_bytes, self._bo_type.host_only, 0)
            self.address = np.frombuffer(self.bo.map(), np.uint8).ctypes.data
        self.capacity_bytes = capacity_bytes
        self.reusable = True
        self.may_be_cached = True  # by the CPU, which could write a line back over the NPU's
        self._windows: dict[int, Any] = {}
        # Attributes are freed in order, so the memory outlasts the buffer objects over it.
        self._mapping = wrapped and wrapped.mapping

    def from_word(self, first_word: int) -> Any:
        """The buffer object that starts at this word.

        The driver passes its address in 64 bits, so the offsets in an instruction stream stay
        within one operand. It is always cut from the whole, as XRT's sub-buffers do not nest.
        """
        if not first_word:
            return self.bo
        if first_word not in self._windows:
            if len(self._windows) == _MAX_WINDOWS:
                self._windows.clear()
            offset = first_word * WORD_BYTES
            self._windows[first_word] = self._bo_type(self.bo, self.capacity_bytes - offset, offset)
        return self._windows[first_word]


class PinnedBlock(Block):
    """Its buffer returns to the pool once the last array over it is gone, and no sooner."""

    handle: Buffer

    def __init__(self, memory: "PinnedMemory", buffer: Buffer, used_bytes: int) -> None:
        super().__init__(buffer.address, used_bytes, buffer)
        self._memory = memory

    def __del__(self) -> None:
        self.handle.may_be_cached |= self.synced
        self._memory.release(self.handle)


class PinnedMemory(Memory):
    """Past its budget it hands out ordinary memory, which a run stages through a pinned buffer."""

    def __init__(self, stack: NpuStack, budget_bytes: int) -> None:
        super().__init__()
        self._stack = stack
        self._budget_bytes = budget_bytes
        # Re-entrant, because the collector may release a buffer at any point.
        self._pool_lock = threading.RLock()
        self._idle: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._idle_bytes = 0
        self._held_bytes = self._held_count = 0
        self.buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()

    def pinned(self, byte_count: int) -> PinnedBlock:
        """A pinned block, whatever the budget says."""
        capacity = _capacity_for(byte_count)
        with self._pool_lock:
            if idle := self._idle.get(capacity):
                buffer = idle.pop()
                buffer.reusable = True
                self._idle_bytes -= capacity
            else:
                buffer = self._create(capacity)
            self._held_bytes += capacity
            self._held_count += 1
        return PinnedBlock(self, buffer, byte_count)

    def unsynced(self, byte_count: int) -> Block:
        block = super().unsynced(byte_count)
        if isinstance(block, PinnedBlock) and block.handle.may_be_cached:
            self.flush(block, 0, block.handle.capacity_bytes)
            block.handle.may_be_cached = False
        return block

    def flush(self, block: Block, offset: int, byte_count: int) -> None:
        if isinstance(block, PinnedBlock) and byte_count:
            to_device = self._stack.pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE
            block.handle.bo.sync(to_device, byte_count, offset)

    def release(self, buffer: Buffer) -> None:
        with self._pool_lock:
            self._held_bytes -= buffer.capacity_bytes
            self._held_count -= 1
            if buffer.reusable and self._idle_bytes + buffer.capacity_bytes <= MAX_IDLE_BYTES:
                self._idle_bytes += buffer.capacity_bytes
                self._idle[buffer.capacity_bytes].append(buffer)

    def before_fork(self) -> None:
        """A child maps the same pages, so the arrays that it inherits must never be reused."""
        with self._pool_lock:
            for buffer in self.buffers:
                buffer.reusable = False
            self.weight_arenas.clear()

    def after_fork_in_child(self) -> None:
        self._pool_lock = threading.RLock()
        self._budget_bytes = -1

    def _allocate(self, byte_count: int) -> Block:
        fits = self._held_bytes + byte_count <= self._budget_bytes
        if not fits or self._held_count >= MAX_PINNED_BUFFERS:
            return host_block(byte_count)
        try:
            return self.pinned(byte_count)
        except DeviceError:
            return host_block(byte_count)

    def _create(self, capacity: int) -> Buffer:
        # Sizes that are no longer asked for must not keep new ones out of the pool.
        if self._idle_bytes + capacity > MAX_IDLE_BYTES or len(self.buffers) > MAX_PINNED_BUFFERS:
            self._drop_idle()
        try:
            buffer = Buffer(self._stack, capacity)
        except RuntimeError as error:
            if not self._idle_bytes:
                raise DeviceError(
                    f"npu: cannot pin {capacity:,} bytes more ({error}); {MEMLOCK_FIX}"
                ) from error
            self._drop_idle()
            return self._create(capacity)
        self.buffers.add(buffer)
        return buffer

    def _drop_idle(self) -> None:
        self._idle_bytes = 0
        self._idle.clear()


@lru_cache(maxsize=256)
def _capacity_for(byte_count: int) -> int:
    """Sizes come in steps of at most a sixteenth, so that nearly equal results share buffers."""
    step = (1 << byte_count.bit_length()) // (2 * _SIZES_PER_DOUBLING)
    return round_up(byte_count or 1, max(step, PAGE_BYTES))
