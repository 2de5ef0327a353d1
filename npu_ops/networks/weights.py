"""One prepared copy of each weight, for as long as what it was made from lives and is unchanged."""

import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from npu_ops.hardware.formats import U8, Array
from npu_ops.runtime.buffers import Memory
from npu_ops.runtime.profiling import count_host_work
from npu_ops.runtime.weights import WeightArena, reserve

T = TypeVar("T")

# Room for a prepared weight's padding: a share of its size, and a page.
_PADDING_SHARE, _PADDING_BYTES = 1 / 4, 4096


class Weight(NamedTuple):
    array: Array
    owner: object  # lives for as long as the array's memory does
    version: int  # changes when the array does


class _Entry(NamedTuple):
    versions: list[int]
    digests: list[int]
    prepared: Any
    watchers: object


_entries: dict[Hashable, _Entry] = {}
_with_room: weakref.WeakValueDictionary[Hashable, object] = weakref.WeakValueDictionary()


def prepared(weights: Sequence[Weight], settings: Hashable, prepare: Callable[[], T]) -> T:
    """What `prepare` makes of the weights. `settings` is all else that it depends on."""
    key = settings, *((id(a), x.ctypes.data, x.shape, x.strides, x.dtype) for x, a, _ in weights)
    versions, entry = [weight.version for weight in weights], _entries.get(key)
    if entry is None or versions != entry.versions:
        # Graphs with and without frozen weights count versions differently, and share the copy.
        digests = [digest(weight.array) for weight in weights]
        result = entry.prepared if entry and digests == entry.digests else prepare()
        watchers = removing_with([weight.owner for weight in weights], _entries, key)
        entry = _entries[key] = _Entry(versions, digests, result, watchers)
    kept: T = entry.prepared
    return kept


def digest(array: Array) -> int:
    """Nothing reports a write through `.data` or NumPy, so only the bytes show a change."""
    count_host_work(array.nbytes)
    return xxhash.xxh3_128_intdigest(np.ravel(array, order="K").view(U8).data)


def removing_with(owners: Iterable[object], cache: dict[Any, Any], key: Hashable) -> object:
    """For as long as the result is kept, the end of any owner removes the key from the cache."""
    return [weakref.ref(owner, lambda _: cache.pop(key, None)) for owner in owners]


def room_for(memory: Memory, weights: Collection[Weight], settings: Hashable) -> WeightArena | None:
    """One arena for those that are new, so that one run reaches them all. Keep it while packing.

    Weights count as new again with other settings, such as another precision.
    """
    distinct = {(id(each.owner), each.array.ctypes.data): each for each in weights}.values()
    new = [each for each in distinct if (memory, settings, id(each.owner)) not in _with_room]
    _with_room.update({(memory, settings, id(each.owner)): each.owner for each in new})
    size = sum(weight.array.nbytes * (1 + _PADDING_SHARE) + _PADDING_BYTES for weight in new)
    return reserve(memory, int(size)) if new else None
