"""The device buffer of a model's KV cache, where the array appends to it and reads it.

It holds every layer's keys and values back to back, as (tensor, batch, head, row, feature).
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from npu_ops.hardware.formats import Array, DType, dtype_named
from npu_ops.limits import MAX_TENSOR_BYTES
from npu_ops.operators.calls.tensors import tensor_view
from npu_ops.runtime.buffers import Memory, bytes_at
from npu_ops.runtime.locks import fork_safe_lock
from npu_ops.runtime.profiling import count_copy


class UnsuitableCacheError(Exception):
    """This call needs the graph as PyTorch traced it. It has changed no value so far."""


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
        self._values = np.ndarray(shape, self._format, self._buffer, slack)
        first = self._buffer.ctypes.data + slack
        self._addresses = [*range(first, first + self._bytes, self._bytes // shape[0])]
        self._strides = [torch.empty(shape[1:], device="meta").stride()] * shape[0]
        self._written = 0  # rows
        _arenas[first] = self

    @classmethod
    def holding(cls, memory: Memory, tensors: Sequence[Tensor]) -> Self | None:
        """The tensors are alike in shape and type."""
        if not isinstance(arena := _arenas.get(tensors[0].data_ptr()), cls):
            return None
        (batch, heads, _, width), dtype = tensors[0].shape, tensors[0].dtype
        holds = (
            (memory, dtype, (batch, heads), width)
            == (arena.memory, arena.dtype, arena.shape[1:3], arena.shape[-1])
            and [*map(Tensor.data_ptr, tensors)] == arena._addresses
            and [*map(Tensor.stride, tensors)] == arena._strides
        )
        return arena if holds else None

    def window(self, first_row: int) -> Tensor:
        """All tensors, with each head starting at that row, which may be negative."""
        address = self._addresses[0] + first_row * self._row_bytes
        return tensor_view(self._array(address, self.shape, self))

    def _array(self, address: int, shape: tuple[int, ...], owner: object) -> Array:
        flat = bytes_at(address, math.prod(shape) * self.dtype.itemsize, owner)
        return np.ndarray(shape, self._format, flat)


class _Lease:
    """It lives as long as any tensor that one call has handed out."""

    def __init__(self, arena: _Arena) -> None:
        self.arena = arena


class _Source(NamedTuple):
    """The arena that another was copied from."""

    arena: "GrowingArena"
    rows: int
    writes: int  # to it, until then


class GrowingArena(_Arena):
    """It holds one cache at a time, so that a write into that changes no other.

    A cache grows into the arena of the cache before it, once nothing refers to that one. Two arenas
    thus take turns, and each lacks only the rows of one call.
    """

    _source: _Source | None = None
    _is_source = False
    _lease: Callable[[], _Lease | None]
    _counter: Tensor  # it shares the version of the tensors that were lent, but not their memory

    def spare(self, rows: int) -> tuple["GrowingArena | None", int]:
        """A free arena of so many rows or more, and how many it has in common with this one.

        That holds as far as PyTorch has counted all writes.
        """
        with _claiming:
            source, self._source = self._source, None
        if source is None or source.arena._lease() or source.arena.shape[-2] < rows:
            return None, 0
        is_same = source.arena._writes() == source.writes and not self._writes()
        return source.arena, source.rows if is_same else 0

    def copy_rows(self, other: "GrowingArena", rows: slice) -> None:
        self._values[..., rows, :] = copied = other._values[..., rows, :]
        count_copy(copied.nbytes)
        with _claiming:
            if not other._is_source:
                other._is_source, self._source = True, _Source(other, rows.stop, other._writes())

    def copy_tensors(self, tensors: Sequence[Tensor]) -> None:
        for target, tensor in zip(self.window(0), tensors, strict=True):
            count_copy(target[:, :, : tensor.shape[2]].copy_(tensor).nbytes)

    def lend(self, end: int) -> list[Tensor]:
        """All tensors, with so many rows."""
        if self._written > end:
            # The mask could not hide a NaN there.
            self._values[..., end : self._written, :] = 0
        lease = _Lease(self)
        self._lease, self._written, self._is_source = weakref.ref(lease), end, False
        # A tensor that is made in inference mode counts no writes.
        with torch.inference_mode(False):
            whole = tensor_view(self._array(self._addresses[0], self.shape, lease)[..., :end, :])
            self._counter = whole.detach().set_(torch.empty(0).untyped_storage())
        # As views, they would make Dynamo guard their base too.
        return [*map(Tensor.detach, whole.unbind())]

    def _writes(self) -> int:
        """`set_` counted as one."""
        return self._counter._version - 1


class StaticArena(_Arena):
    _version: int | None = None  # of the tables, when they were last checked

    @classmethod
    def adopting(cls, memory: Memory, tables: Sequence[Tensor]) -> Self:
        """Their storages move here, so that their views come along."""
        if len({*map(Tensor.data_ptr, tables)}) < len(tables) or not all(map(_can_move, tables)):
            raise UnsuitableCacheError
        arena = cls(memory, (len(tables), *tables[0].shape), tables[0].dtype)
        for table, address in zip(tables, arena._addresses, strict=True):
            place = tensor_view(arena._array(address, arena.shape[1:], arena))
            place.copy_(table)
            table.untyped_storage()._swap_data_ptr_(place.untyped_storage())  # type: ignore[attr-defined]
        count_copy(arena._bytes)
        return arena

    def unchecked_rows(self, tables: Sequence[Tensor], end: int) -> slice:
        """Those from `end` on that may have changed since they were checked."""
        # PyTorch itself counts one write to each table before a call.
        is_known = self._version is not None and _version(tables) <= self._version + len(tables)
        return slice(end, self._written if is_known else self.shape[-2])

    def note_write(self, tables: Sequence[Tensor], end: int, stays_checked: bool) -> None:
        torch.autograd.graph.increment_version(tables)
        self._written, self._version = end, _version(tables) if stays_checked else None


_arenas: weakref.WeakValueDictionary[int, _Arena] = weakref.WeakValueDictionary()
_claiming = fork_safe_lock()


def _version(tables: Sequence[Tensor]) -> int:
    """A tensor that was made in inference mode counts no writes."""
    return sum(table._version for table in tables if not table.is_inference())


def _can_move(table: Tensor) -> bool:
    """A storage is not resizable once NumPy has its address."""
    storage = table.untyped_storage()
    is_whole = table.is_contiguous() and storage.nbytes() == table.nbytes
    return is_whole and storage.resizable() and not storage.is_shared()
