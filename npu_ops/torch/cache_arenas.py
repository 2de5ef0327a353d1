"""Keeps a model's KV cache in one device buffer, where the array appends to it and reads it.

The buffer holds every layer's keys and values back to back, as (tensor, batch, head, row, feature).
A run sees it through a window that ends at the newest position. The window has one of a few lengths
and slides by a row for each token, so the next token is the same run with another address for one
buffer. Ahead of a head's first position it reaches the unused rows of the head before, which a mask
hides.
"""

import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from npu_ops.devices import get_device
from npu_ops.hardware.formats import Array, DType, dtype_named
from npu_ops.hardware.sizes import round_up
from npu_ops.limits import MAX_KEYS, MAX_TENSOR_BYTES
from npu_ops.operators.calls.tensors import tensor_view
from npu_ops.runtime.buffers import Memory, bytes_at
from npu_ops.runtime.locks import fork_safe_lock
from npu_ops.runtime.profiling import count_copy

_LEAST_PADDED_KEYS = 128
_POSITIONS = 2  # the axis, of four
# A masked value above this could overflow a score, or cost its neighbours in a bfp16 block their
# accuracy.
_MOST_MASKED = 2.0**10


class UnsuitableCacheError(Exception):
    """This call needs the graph as PyTorch traced it. It has changed no value so far."""


class Sight(NamedTuple):
    """What an attention sees of the cache, besides its mask."""

    is_causal: bool
    keys: int | None  # how many of the first ones, if not all


class Span(NamedTuple):
    """Rows of a window. One that slides needs none, as its mask has the number of keys."""

    first_new: int
    keys: int  # that attention reads


class _Lease:
    """It lives as long as any tensor that one call has handed out."""

    def __init__(self, arena: "_Arena", end: int) -> None:
        self.arena, self.end = arena, end


class _Arena:
    def __init__(self, memory: Memory, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.memory, self.shape, self.dtype = memory, shape, dtype
        self._format: DType = dtype_named(str(dtype).removeprefix("torch."))
        self._row_bytes = shape[-1] * dtype.itemsize
        self._bytes = math.prod(shape) * dtype.itemsize
        # The window may start a head's length ahead of the tensors, or end as far behind them.
        slack = shape[-2] * self._row_bytes
        if not 0 < self._bytes <= MAX_TENSOR_BYTES - 2 * slack:
            raise UnsuitableCacheError
        self._buffer = memory.empty((self._bytes + 2 * slack,), np.dtype(np.uint8))
        self._buffer.fill(0)
        first = self._buffer.ctypes.data + slack
        self._addresses = [*range(first, first + self._bytes, self._bytes // shape[0])]
        self._strides = [torch.empty(shape[1:], device="meta").stride()] * shape[0]
        self._leases: weakref.WeakSet[_Lease] = weakref.WeakSet()
        self._written = 0
        self._version: int | None = None  # of a static cache's tables, when they were last checked
        _arenas[first] = self

    def holds(self, memory: Memory, tensors: Sequence[Tensor]) -> bool:
        """The tensors are alike in shape and type."""
        (batch, heads, _, width), dtype = tensors[0].shape, tensors[0].dtype
        return (
            (memory, dtype, (batch, heads), width)
            == (self.memory, self.dtype, self.shape[1:3], self.shape[-1])
            and [*map(Tensor.data_ptr, tensors)] == self._addresses
            and [*map(Tensor.stride, tensors)] == self._strides
        )

    def window(self, first_row: int) -> Tensor:
        """All tensors, with each head starting at that row, which may be negative."""
        return self._tensors(self, first_row)

    def extended(self, length: int, end: int) -> Tensor | None:
        """All tensors up to `end`, unless some that are still in use reach past `length`."""
        with _leasing:
            if any(lease.end > length for lease in self._leases):
                return None
            self._leases.add(lease := _Lease(self, end))
            stale, self._written = self._written, end
        whole = self._tensors(lease)
        if stale > end:
            # The mask could not hide a NaN there.
            whole[..., end:stale, :] = 0
        return whole[..., :end, :]

    def adopt(self, tensors: Sequence[Tensor]) -> None:
        """Move their storages here, so that their views come along."""
        for tensor, address in zip(tensors, self._addresses, strict=True):
            place = tensor_view(self._array(address, self.shape[1:], self))
            place.copy_(tensor)
            tensor.untyped_storage()._swap_data_ptr_(place.untyped_storage())  # type: ignore[attr-defined]
        count_copy(self._bytes)

    def unchecked_rows(self, tables: Sequence[Tensor], end: int) -> slice:
        """Those of a static cache from `end` on that may have changed since they were checked."""
        # PyTorch itself counts one write to each table before a call.
        is_known = self._version is not None and _version(tables) <= self._version + len(tables)
        return slice(end, self._written if is_known else self.shape[-2])

    def note_write(self, tables: Sequence[Tensor], end: int, is_checked: bool) -> None:
        self._written, self._version = end, _version(tables) if is_checked else None

    def _tensors(self, owner: object, shift_rows: int = 0) -> Tensor:
        address = self._addresses[0] + shift_rows * self._row_bytes
        return tensor_view(self._array(address, self.shape, owner))

    def _array(self, address: int, shape: tuple[int, ...], owner: object) -> Array:
        flat = bytes_at(address, math.prod(shape) * self.dtype.itemsize, owner)
        return np.ndarray(shape, self._format, flat)


_arenas: weakref.WeakValueDictionary[int, _Arena] = weakref.WeakValueDictionary()
_leasing = fork_safe_lock()


def growing_cache(
    device: str | None,
    old: Sequence[Tensor],
    added_shape: Sequence[int],
    masks: Sequence[Tensor | None],
    sights: Sequence[Sight],
    dtype: torch.dtype,
) -> tuple[Any, ...]:
    """The window, its span, a mask for each sight, and then the longer tensors.

    Their new rows are still to be written. They share the old ones' memory where they can.
    """
    memory, (batch, heads, added, width) = get_device(device).memory, added_shape
    length = old[0].shape[_POSITIONS] if old[0].ndim > 1 else 0
    end, keys = length + added, _padded(length) + added
    seen = [_seen(*each, length, end, keys, dtype) for each in zip(masks, sights, strict=True)]
    arena = _arenas.get(old[0].data_ptr())
    has_room = arena and length and keys <= arena.shape[-2] and arena.holds(memory, old)
    grown = arena.extended(length, end) if arena and has_room else None
    if arena is None or grown is None:
        # An odd number of rows also spreads the heads over DRAM's channels.
        rows = (1 << (max(keys - 1, _LEAST_PADDED_KEYS) - 1).bit_length()) + 1
        # Short prompts get no room to grow, as a large batch of them may never need it.
        rows = keys if rows > 4 * keys else rows
        arena = _Arena(memory, (len(old), batch, heads, rows, width), dtype)
        grown = arena.extended(0, end)
        assert grown is not None
        for target, source in zip(grown[..., :length, :], old if length else (), strict=False):
            count_copy(target.copy_(source).nbytes)
    # As views, they would make Dynamo guard their base too.
    return (
        arena.window(end - keys),
        None if length else Span(0, keys),
        *seen,
        *map(Tensor.detach, grown.unbind()),
    )


def static_cache(
    device: str | None,
    tables: Sequence[Tensor],
    indices: Sequence[Tensor],
    masks: Sequence[Tensor | None],
    sights: Sequence[Sight],
    dtype: torch.dtype,
) -> tuple[Any, ...]:
    """As `growing_cache`. The tables stay the tensors that they are, but their memory moves."""
    memory, rows = get_device(device).memory, tables[0].shape[_POSITIONS]
    positions, *others = map(Tensor.tolist, indices)
    length, added = min(positions, default=-1), len(positions)
    end, keys = length + added, min(_padded(length) + added, rows)
    is_run = length >= 0 and end <= rows and positions == [*range(length, end)]
    if not is_run or any(each != positions for each in others):
        raise UnsuitableCacheError
    pairs = [*zip(masks, sights, strict=True)]
    arena = _arenas.get(tables[0].data_ptr())
    arena = arena if arena and arena.holds(memory, tables) else None
    unchecked = arena.unchecked_rows(tables, end) if arena else slice(end, rows)
    slides = all(
        _ends_at(end, *each, rows) and not (each[1].is_causal and length) for each in pairs
    )
    is_checked = slides and _can_be_masked(tables, unchecked)
    seen: Sequence[Tensor | bool]
    if is_checked or (slides and keys == end):
        seen = [_seen(*each, length, end, keys, dtype) for each in pairs]
        shift, span = end - keys, None if length else Span(0, keys)
    elif all(sight.keys is None for sight in sights):
        # The window stays where the tables are, so each position needs a plan of its own.
        seen = [sight.is_causal if mask is None else mask for mask, sight in pairs]
        shift, span = 0, Span(length, rows)
    else:
        raise UnsuitableCacheError
    if arena is None:
        if len({*map(Tensor.data_ptr, tables)}) < len(tables) or not all(map(_can_move, tables)):
            raise UnsuitableCacheError
        arena = _Arena(memory, (len(tables), *tables[0].shape), dtype)
        arena.adopt(tables)
    torch.autograd.graph.increment_version(tables)
    arena.note_write(tables, end, is_checked)
    return arena.window(shift), span, *seen, *tables


def _padded(length: int) -> int:
    """At most half as much again, once the cache is long."""
    return round_up(length, max(_LEAST_PADDED_KEYS, 1 << length.bit_length() >> 2))


def _version(tables: Sequence[Tensor]) -> int:
    """A tensor that was made in inference mode counts no writes."""
    return sum(table._version for table in tables if not table.is_inference())


def _can_be_masked(tables: Sequence[Tensor], rows: slice) -> bool:
    """The window covers unused rows, which hold anything if they came from `torch.empty`."""
    parts = (table[:, :, rows] for table in tables if rows.start < rows.stop)
    return all(part.numel() == 0 or part.abs().amax() <= _MOST_MASKED for part in parts)


def _can_move(table: Tensor) -> bool:
    """A storage is not resizable once NumPy has its address."""
    storage = table.untyped_storage()
    is_whole = table.is_contiguous() and storage.nbytes() == table.nbytes
    return is_whole and storage.resizable() and not storage.is_shared()


def _ends_at(end: int, mask: Tensor | None, sight: Sight, rows: int) -> bool:
    """Whether attention reads a static cache's first keys, and sees none of the others."""
    keys = rows if sight.keys is None else min(sight.keys, rows)
    if keys <= end or mask is None or mask.shape[-1] != keys:
        return keys == end or (keys > end and sight.is_causal)
    rest = mask[..., end:]
    if rest.max().item() == -math.inf:
        return True
    # Some models hide a key by the lowest finite number, which needs another key to outweigh it.
    lead = mask[..., :end].amax(-1).float() - rest.amax(-1)
    return bool((lead > torch.finfo(mask.dtype).max / 2).all())


def _seen(
    mask: Tensor | None, sight: Sight, length: int, end: int, keys: int, dtype: torch.dtype
) -> Tensor | bool:
    """The window's mask, or else whether attention is causal."""
    if (sight.is_causal and length) or keys > MAX_KEYS:
        raise UnsuitableCacheError
    if mask is None and not length:
        return sight.is_causal
    # A mask goes with every token, so that one that needs no padding needs no plan of its own.
    mask = torch.zeros(1, 1, dtype=dtype) if mask is None else mask[..., :end]
    return functional.pad(mask.expand(*mask.shape[:-1], end), (keys - end, 0), value=-math.inf)
