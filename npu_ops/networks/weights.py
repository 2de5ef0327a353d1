"""Keeps prepared weights for as long as what they were made from lives and stays the same."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from npu_ops.hardware.formats import U8, Array
from npu_ops.networks.products import Prepared
from npu_ops.runtime.profiling import count_host_work


class _Entry(NamedTuple):
    owner: weakref.ref[object]  # whose end removes the entry
    description: object
    contents: list[bytearray]
    prepared: Prepared


class PreparedWeights:
    """One layer's. It may hold several, as PyTorch runs modules of one class through one graph.

    Nothing reports a write through `.data` or NumPy, so only the bytes show that weights changed.
    """

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}

    def get(
        self,
        owner: object,
        sources: Sequence[Array],
        settings: object,
        prepare: Callable[[], Prepared],
        *,
        compare: bool,
    ) -> Prepared:
        """`owner` holds the weight's memory. `settings` is all else that `prepare` depends on."""
        key, entries = id(owner), self._entries
        layouts = [(each.ctypes.data, each.shape, each.strides, each.dtype) for each in sources]
        description = layouts, settings
        contents = [_bytes_of(source) for source in sources] if compare else []
        count_host_work(sum(map(len, contents)))
        entry = entries.get(key)
        if not (entry and entry.description == description and entry.contents == contents):
            prepared = prepare()
            reference = weakref.ref(owner, lambda _: entries.pop(key, None))
            entry = _Entry(reference, description, [*map(bytearray, contents)], prepared)
            entries[key] = entry
        return entry.prepared


def _bytes_of(array: Array) -> memoryview:
    """In the order of memory, which needs no copy. A bytearray compares with it by memcmp."""
    return np.ravel(array, order="K").view(U8).data
