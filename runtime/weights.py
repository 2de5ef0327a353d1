"""Arenas of packed weights. A run has five buffers, so a model's weights must share a few."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.limits import MAX_TENSOR_BYTES
from npu_ops.runtime.buffers import Block, Memory, bytes_at
from npu_ops.runtime.free_list import FreeList, aligned
from npu_ops.runtime.locks import fork_safe_lock
from npu_ops.runtime.profiling import count_copy

# Reading this much takes five times as long as the dispatch that a further arena may cost.
_LEAST_ARENA_BYTES = 2**24

_sharing_out = fork_safe_lock()


class WeightArena:
    """It lives as long as any weight in it."""

    def __init__(self, memory: Memory, byte_count: int, is_shared: bool) -> None:
        self.is_shared = is_shared  # or else it was sized for one model
        self.block: Block = memory.unsynced(byte_count)
        memory.remember(self.block)
        self._free = FreeList(byte_count)
        # The collector may free a weight at any moment, so it only leaves a note here.
        self.freed: list[tuple[int, int]] = []

    def take(self, byte_count: int) -> int | None:
        while self.freed:
            self._free.give_back(*self.freed.pop())
        return self._free.take(byte_count)


def reserve(memory: Memory, byte_count: int, *, is_shared: bool = False) -> WeightArena:
    """An arena that the next weights go to, so that one run reaches them all. Keep it till then."""
    arena = WeightArena(memory, aligned(min(byte_count, MAX_TENSOR_BYTES)), is_shared)
    with _sharing_out:
        # Weights that were spread over the ends of other models' arenas would need several runs.
        memory.weight_arenas[:] = [weakref.ref(arena), *filter(_is_shared, memory.weight_arenas)]
    return arena


def frozen_bytes(memory: Memory, byte_count: int, fill: Callable[[Array], object]) -> Array:
    """Read-only bytes in an arena, which `fill` writes once and no run has to sync."""
    arena, offset = _room(memory, byte_count)
    address = arena.block.address + offset
    frozen = memory.part_of(address, byte_count, arena)
    weakref.finalize(frozen.base, arena.freed.append, (offset, byte_count)).atexit = False
    try:
        fill(bytes_at(address, byte_count, arena))
    finally:
        # Even after Ctrl-C, as the buffer's next user takes it to have no dirty cache lines.
        memory.flush(arena.block, offset, byte_count)
    return frozen


def frozen_copy(memory: Memory, array: Array, padded_shape: tuple[int, ...] | None = None) -> Array:
    """A read-only copy in an arena, in C order. Its axes may be padded at their ends."""
    shape = padded_shape or array.shape
    inside: Any = (*map(slice, array.shape), ...)

    def view(flat: Array) -> Array:
        return np.asarray(flat.view(array.dtype).reshape(shape)[inside])

    count_copy(array.nbytes)
    byte_count = math.prod(shape) * array.itemsize
    return view(frozen_bytes(memory, byte_count, lambda flat: np.copyto(view(flat), array)))


def is_frozen(memory: Memory, array: Array) -> bool:
    region = memory.locate(array)
    return region is not None and not region.block.synced


def arena_bytes(memory: Memory, weight: Array) -> Array:
    """The whole arena that holds the weight."""
    region = memory.locate(weight)
    assert region, "a frozen weight is in a device buffer"
    return np.asarray(region.block)


def _room(memory: Memory, byte_count: int) -> tuple[WeightArena, int]:
    with _sharing_out:
        for reference in memory.weight_arenas:
            if (arena := reference()) and (offset := arena.take(byte_count)) is not None:
                return arena, offset
    _new = reserve(memory, max(byte_count, _LEAST_ARENA_BYTES), is_shared=True)
    return _room(memory, byte_count)


def _is_shared(reference: Callable[[], WeightArena | None]) -> bool:
    return (arena := reference()) is not None and arena.is_shared
