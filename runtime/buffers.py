"""Device buffers, seen as ordinary NumPy arrays.

The NPU shares the host's memory, so an array is in a device buffer when its address is.
"""

import bisect
import math
import threading
import weakref
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import WORD_BYTES, words_for

# Unwritten memory holds this byte: a NaN in every float format, and -1 as an integer.
POISON = 0xFF


class Block:
    """The memory behind one array and its views, which keep it alive. It starts on a word."""

    def __init__(self, address: int, used_bytes: int, handle: object) -> None:
        self.address = address
        self.used_bytes = used_bytes  # the rest of the last word is padding that no array sees
        self.handle = handle
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (used_bytes,),
            "data": (address, False),
        }
        self.memory: Memory | None = None  # that handed it out

    def whole(self) -> "Region":
        return Region(self, 0, words_for(self.used_bytes), 0, 0)


class Region(NamedTuple):
    """The whole words of a block that cover one array."""

    block: Block
    first_word: int
    words: int
    lead_bytes: int  # before the array's lowest byte, in the first word
    foreign_tail_bytes: int  # after its highest byte, in the last word, that other views may see


class Memory(ABC):
    """Hands out device buffers, and finds the one that an array lives in."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._addresses: list[int] = []
        self._blocks: dict[int, weakref.ref[Block]] = {}
        self._dead: list[int] = []

    @abstractmethod
    def _allocate(self, byte_count: int) -> Block:
        """A block of at least one word, with room to round `byte_count` up to whole words."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        block = self._allocate(math.prod(shape) * dtype.itemsize)
        block.memory = self
        self._remember(block)
        return np.ndarray(shape, dtype, np.asarray(block))

    def locate(self, array: Array) -> Region | None:
        # Addresses are slow to get at, and a whole array leads to its block without one.
        block = getattr(array.base, "base", None)
        if (
            isinstance(block, Block)
            and block.memory is self
            and array.nbytes == block.used_bytes
            and array.flags.c_contiguous
        ):
            return block.whole()
        return None if array.flags.owndata else self._locate_by_address(array)

    def _locate_by_address(self, array: Array) -> Region | None:
        low, high = byte_bounds(array)
        with self._lock:
            self._forget_dead()
            index = bisect.bisect_right(self._addresses, low)
            block = self._blocks[self._addresses[index - 1]]() if index else None
        if block is None or high > block.address + block.used_bytes:
            return None
        low, high = low - block.address, high - block.address
        first_word, lead_bytes = divmod(low, WORD_BYTES)
        foreign_tail = min(-high % WORD_BYTES, block.used_bytes - high)
        return Region(block, first_word, words_for(high) - first_word, lead_bytes, foreign_tail)

    def _remember(self, block: Block) -> None:
        address = block.address
        with self._lock:
            self._forget_dead()
            if address not in self._blocks:
                bisect.insort(self._addresses, address)
            # The collector may call back while the lock is held, so it only leaves a note.
            self._blocks[address] = weakref.ref(block, lambda _: self._dead.append(address))

    def _forget_dead(self) -> None:
        while self._dead:
            address = self._dead.pop()
            if address in self._blocks and self._blocks[address]() is None:
                del self._blocks[address]
                del self._addresses[bisect.bisect_left(self._addresses, address)]


def host_block(byte_count: int) -> Block:
    """Ordinary memory, poisoned so that a word that no one wrote shows."""
    storage = np.empty(max(1, words_for(byte_count)), np.uint32)
    storage.view(np.uint8).fill(POISON)
    return Block(storage.ctypes.data, byte_count, storage)


class HostMemory(Memory):
    def _allocate(self, byte_count: int) -> Block:
        return host_block(byte_count)
