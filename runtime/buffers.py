"""Device buffers, seen as ordinary NumPy arrays.

The NPU shares the host's memory, so an array is in a device buffer when its address is.
"""

import bisect
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import WORD_BYTES, words_for
from npu_ops.runtime.locks import fork_safe_lock

# Unwritten memory holds this byte: a NaN in every float format, and -1 as an integer.
POISON = 0xFF

_listing = fork_safe_lock()
_address = itemgetter(0)
_LEAST_PURGED = 32


class Block:
    """The memory behind one array and its views, which keep it alive. It starts on a word."""

    def __init__(self, address: int, used_bytes: int, handle: object) -> None:
        self.address = address
        self.used_bytes = used_bytes  # the rest of the last word is padding that no array sees
        self.words = words_for(used_bytes)
        self.handle = handle
        self.__array_interface__ = _interface(address, used_bytes, writeable=True)
        self.memory: Memory | None = None  # that handed it out
        # False for packed weights and for tensors between steps, which the CPU leaves alone.
        self.synced = True

    def whole(self) -> "Region":
        return _new_region((self, 0, self.words, 0, 0))


class Region(NamedTuple):
    """The whole words of a block that cover one array."""

    block: Block
    first_word: int
    words: int
    lead_bytes: int  # before the array's lowest byte, in the first word
    foreign_tail_bytes: int  # after its highest byte, in the last word, that other views may see


# Every call makes several, and this takes half as long as the class's own constructor.
_new_region = partial(tuple.__new__, Region)


class Memory(ABC):
    """Hands out device buffers, and finds the one that an array lives in."""

    def __init__(self) -> None:
        # In order of address. It is sound after each single change, so Ctrl-C cannot spoil it.
        self._blocks: list[tuple[int, weakref.ref[Block]]] = []
        self._purge_at = _LEAST_PURGED
        self.weight_arenas: list[weakref.ref[Any]] = []  # see weights.py

    @abstractmethod
    def _allocate(self, byte_count: int) -> Block:
        """A block of at least one word, with room to round `byte_count` up to whole words."""

    def block(self, byte_count: int) -> Block:
        """`locate` finds only the whole of it, until it is remembered."""
        block = self._allocate(byte_count)
        block.memory = self
        return block

    def unsynced(self, byte_count: int) -> Block:
        """A block that runs do not sync, as the CPU does not touch it."""
        block = self.block(byte_count)
        block.synced = False
        return block

    def flush(self, block: Block, offset: int, byte_count: int) -> None:  # noqa: B027
        """Let the array see what the CPU has written to an unsynced block."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        block = self.block(math.prod(shape) * dtype.itemsize)
        self.remember(block)
        return np.ndarray(shape, dtype, np.asarray(block))

    def locate(self, array: Array) -> Region | None:
        # Addresses are slow to get at, and a whole array leads to its block without one.
        base = array.base
        owner = getattr(base, "base", base)
        if (
            isinstance(owner, (Block, _Borrowed))
            and owner.memory is self
            and array.nbytes == owner.used_bytes
            and array.flags.forc
        ):
            return owner.whole()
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
            first = end = bisect.bisect_right(self._blocks, address, key=_address)
            block = None
            while first and not (block := self._blocks[first - 1][1]()):
                first -= 1
            del self._blocks[first:end]
        return block

    def remember(self, block: Block) -> None:
        """So that `locate` finds any view of it."""
        with _listing:
            if len(self._blocks) >= self._purge_at:
                # Dead blocks go all at once, when the list has doubled, so that freeing is linear.
                self._blocks = [entry for entry in self._blocks if entry[1]()]
                self._purge_at = 2 * len(self._blocks) + _LEAST_PURGED
            bisect.insort_right(self._blocks, (block.address, weakref.ref(block)), key=_address)

    def part_of(self, address: int, byte_count: int, owner: object) -> Array:
        """Read-only bytes of a remembered block, which `locate` finds as quickly as a whole one."""
        array = bytes_at(address, byte_count, owner, writeable=False)
        borrowed: Any = array.base
        borrowed.memory, borrowed.region = self, self._locate_by_address(array)
        return array


class _Borrowed:
    memory: Memory | None = None
    region: Region

    def __init__(self, address: int, byte_count: int, owner: object, writeable: bool) -> None:
        self.__array_interface__ = _interface(address, byte_count, writeable)
        self.used_bytes, self.owner = byte_count, owner

    def whole(self) -> Region:
        return self.region


def bytes_at(address: int, byte_count: int, owner: object, *, writeable: bool = True) -> Array:
    """An array of the bytes at an address, which keeps their owner alive."""
    return np.asarray(_Borrowed(address, byte_count, owner, writeable))


def _interface(address: int, byte_count: int, writeable: bool) -> dict[str, object]:
    data = address, not writeable
    return {"version": 3, "typestr": "|u1", "shape": (byte_count,), "data": data}


def host_block(byte_count: int) -> Block:
    """Ordinary memory, poisoned so that a word that no one wrote shows."""
    storage = np.empty(max(1, words_for(byte_count)), np.uint32)
    storage.view(np.uint8).fill(POISON)
    return Block(storage.ctypes.data, byte_count, storage)


class HostMemory(Memory):
    _idle: dict[int, list[Array]] | None = None

    @contextmanager
    def pooled(self) -> Iterator[None]:
        """For timing a call: its buffers are used again and not poisoned, as on an NPU."""
        self._idle = {}
        try:
            yield
        finally:
            self._idle = None

    def _allocate(self, byte_count: int) -> Block:
        if self._idle is None:
            return host_block(byte_count)
        if idle := self._idle.setdefault(byte_count, []):
            block = Block(idle[-1].ctypes.data, byte_count, idle.pop())
        else:
            block = host_block(byte_count)
        weakref.finalize(block, idle.append, cast(Array, block.handle))
        return block
