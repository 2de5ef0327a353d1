"""Device buffers, seen as ordinary NumPy arrays.

The NPU shares the host's memory, so an array is in a device buffer when its address is.
"""

import bisect
import math
import weakref
from abc import ABC, abstractmethod
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import WORD_BYTES, words_for
from npu_ops.runtime.locks import fork_safe_lock

# Unwritten memory holds this byte: a NaN in every float format, and -1 as an integer.
POISON = 0xFF

_listing = fork_safe_lock()
_address = itemgetter(0)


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
        # In order of address. It is sound after each single change, so Ctrl-C cannot spoil it.
        self._blocks: list[tuple[int, weakref.ref[Block]]] = []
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
        block = self._block_at_or_below(low)
        if block is None or high > block.address + block.used_bytes:
            return None
        low, high = low - block.address, high - block.address
        first_word, lead_bytes = divmod(low, WORD_BYTES)
        foreign_tail = min(-high % WORD_BYTES, block.used_bytes - high)
        return Region(block, first_word, words_for(high) - first_word, lead_bytes, foreign_tail)

    def _block_at_or_below(self, address: int) -> Block | None:
        """It forgets the dead blocks that it passes."""
        with _listing:
            for index in reversed(range(bisect.bisect_right(self._blocks, address, key=_address))):
                if block := self._blocks[index][1]():
                    return block
                del self._blocks[index]
        return None

    def _remember(self, block: Block) -> None:
        address = block.address
        # The collector may call back while the list is being searched, so it only leaves a note.
        entry = address, weakref.ref(block, lambda _: self._dead.append(address))
        with _listing:
            while self._dead:
                self._block_at_or_below(self._dead.pop())
            bisect.insort_right(self._blocks, entry, key=_address)


def host_block(byte_count: int) -> Block:
    """Ordinary memory, poisoned so that a word that no one wrote shows."""
    storage = np.empty(max(1, words_for(byte_count)), np.uint32)
    storage.view(np.uint8).fill(POISON)
    return Block(storage.ctypes.data, byte_count, storage)


class HostMemory(Memory):
    def _allocate(self, byte_count: int) -> Block:
        return host_block(byte_count)
