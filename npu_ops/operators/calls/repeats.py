"""For operators whose plans depend on many values, such as indices or boxes.

Those often never come again, and their plans are large. So a plan is kept only from its second
use, and a call that repeats is recognised before its values are checked and sorted again.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from npu_ops.operators.calls.replays import described
from npu_ops.pipeline.lowering import Operation
from npu_ops.pipeline.traced import Traced

# A plan for this many indices or boxes takes tens of kilobytes, and for that many a few megabytes.
_FEW_ENTRIES, _MOST_ENTRIES = 128, 2**14
_MOST_KEY_BYTES = 2**18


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
    key = _key(options)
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


def _key(options: Sequence[Any]) -> Hashable | None:
    arrays: list[Any] = []
    try:
        key = [described(options, arrays, _MOST_ENTRIES)]
    except LookupError:
        return None
    for array in arrays:
        if type(array) is Traced or array.nbytes > _MOST_KEY_BYTES or array.dtype.hasobject:
            return None
        key.append(array.tobytes())
    return tuple(key)
