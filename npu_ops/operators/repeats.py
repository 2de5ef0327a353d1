"""For operators whose plans depend on many values, such as indices or boxes.

Those often never come again, and their plans are large. So a plan is kept only from its second
use, and a call that repeats is recognised before its values are checked and sorted again.
"""

import struct
from abc import abstractmethod
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from npu_ops.pipeline.lowering import Operation

# A plan for this many indices or boxes takes tens of kilobytes, and for that many a few megabytes.
_FEW_ENTRIES, _MOST_ENTRIES = 128, 2**14
_MOST_KEY_BYTES, _MOST_KEY_ITEMS = 2**18, 64


class DataDependent(Operation):
    @property
    @abstractmethod
    def entries(self) -> int:
        """How many indices or boxes it has."""

    @property
    def cached(self) -> bool:
        count = self.entries
        return count <= _FEW_ENTRIES or (count <= _MOST_ENTRIES and _uses(hash(self))[0] > 1)


Made = TypeVar("Made", bound=DataDependent)


def remembered(make: Callable[..., Made], *options: Any) -> Made:
    """`make(*options)`, or what that gave recently for the same values."""
    key = _key(options, depth=4)
    slot = [] if key is None else _slot(make, key)
    operation: Made = slot[0] if slot else make(*options)
    if (count := operation.entries) <= _MOST_ENTRIES:
        slot[:] = [operation]
        if count > _FEW_ENTRIES:
            _uses(hash(operation))[0] += 1
    return operation


@lru_cache(maxsize=32)
def _slot(make: object, key: Hashable) -> list[Any]:
    return []


@lru_cache(maxsize=1024)
def _uses(operation_hash: int) -> list[int]:
    return [0]


def _key(value: Any, depth: int) -> Hashable | None:
    """None for what is large or may change its answer, as a random generator does."""
    kind = type(value)
    if kind in (int, str) or value is None or isinstance(value, np.dtype):
        return (value,)
    if kind in (float, bool):
        # Python takes -0.0 for 0.0, and both of those and False for 0.
        return kind is bool, struct.pack("d", value)
    if kind is np.ndarray and value.nbytes <= _MOST_KEY_BYTES and not value.dtype.hasobject:
        return value.shape, value.dtype, value.tobytes()
    if kind in (tuple, list) and depth and len(value) <= _MOST_KEY_ITEMS:
        keys = [_key(item, depth - 1) for item in value]
        return None if None in keys else (kind, *keys)
    return None
