"""A call like an earlier one skips its operator's checks, and goes straight to the same step.

The step is found by tracing the operator, as `npu.compile` would. That shows which arrays it only
passes on, whose shapes and types are then all that matters, and which it reads.
"""

import dataclasses
import functools
import struct
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.operators.operands import check_result
from npu_ops.operators.packed import PackedWeight
from npu_ops.operators.post_ops import PostOp
from npu_ops.operators.quantisation.tensors import Quantised
from npu_ops.pipeline.graph import Graph, TensorType, call
from npu_ops.pipeline.lowering import Operation
from npu_ops.pipeline.traced import Addressing, Traced

_MOST_REPLAYS, _MOST_ITEMS, _MOST_READ_BYTES = 1024, 256, 2**16
_RECORDS = frozenset([Quantised, *PostOp.__args__])
_float_bits = struct.Struct("d").pack


class _Replay(NamedTuple):
    operation: Operation
    # Each input is one of the call's arrays under some views, or else a constant.
    inputs: Sequence[tuple[int | None, Sequence[Addressing], Any]]
    result: TensorType
    read: Sequence[tuple[int, bytes]]  # the arrays whose values the step depends on
    # It may hold a packed weight's bytes, so it is forgotten when the weight is.
    watched: Sequence[object]


# A call that has come once has True, and one that cannot be replayed has False.
_replays: dict[Hashable, _Replay | bool] = {}


def replaying(function: Callable[..., Array]) -> Callable[..., Array]:
    """The same operator. It must take `out` and `device` as keywords."""

    @functools.wraps(function)
    def operator(*args: Any, **kwargs: Any) -> Array:
        arrays: list[Any] = []
        try:
            key = function, *kwargs, described([*args, *kwargs.values()], arrays)
        except LookupError:
            return function(*args, **kwargs)
        replay = _replays.get(key)
        if isinstance(replay, _Replay) and (not replay.read or _reads_the_same(replay, arrays)):
            if (out := kwargs.get("out")) is not None:
                check_result(function.__name__, *replay.result, out)
            inputs = [
                constant if n is None else _viewed(arrays[n], views) if views else arrays[n]
                for n, views, constant in replay.inputs
            ]
            return call(replay.operation, inputs, (replay.result,), out, kwargs.get("device"))[0]
        result = function(*args, **kwargs)
        if len(_replays) >= _MOST_REPLAYS:
            _replays.clear()
        if replay is not False:
            _replays[key] = replay is not True or _recorded(function, args, kwargs, key) or False
        return result

    return operator


def described(values: Sequence[Any], arrays: list[Any], items: int = _MOST_ITEMS) -> Hashable:
    """All about the values but the contents of their arrays, which it adds to `arrays`.

    LookupError is for a list of more than so many items in all, as a key would keep them alive, and
    for what may change its answer, as a random generator does.
    """
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is np.ndarray or kind is Traced:
            arrays.append(value)
            key.append((value.shape, value.dtype))
        elif kind is int or kind is str or value is None:
            key.append(value)
        elif kind is float or kind is bool:
            # Python takes -0.0 for 0.0, and both of those and False for 0.
            key.append((kind, _float_bits(value)))
        elif kind in _RECORDS:
            key.append((kind, described([*vars(value).values()], arrays, items)))
        elif (kind is tuple or kind is list) and len(value) <= items:
            key.append((kind, described(value, arrays, items // (len(value) + 1))))
        elif isinstance(value, PackedWeight):
            key.append(weakref.ref(value))
        elif isinstance(value, np.generic):
            key.append((kind, value.dtype, value.tobytes()))
        elif isinstance(value, (np.dtype, type, bytes)):
            key.append((kind, value))
        else:
            raise LookupError
    return tuple(key)


def _reads_the_same(replay: _Replay, arrays: Sequence[Any]) -> bool:
    return all(
        type(arrays[n]) is np.ndarray and arrays[n].tobytes() == was for n, was in replay.read
    )


def _viewed(array: Any, views: Sequence[Addressing]) -> Any:
    for view in views:
        array = array.addressed(view) if type(array) is Traced else view.of(array)
    return array


class _Recording(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.stand_ins: list[Traced] = []
        self.read: set[int] = set()
        self.watched: list[PackedWeight] = []
        self.last: tuple[Sequence[Any], Any] = (), None  # the last step's inputs and `out`

    def stand_in(self, value: Any) -> Any:
        """It meets the arrays in the order that `described` does."""
        kind = type(value)
        if kind in (np.ndarray, Traced):
            traced = self.input(np.broadcast_to(np.zeros((), value.dtype), value.shape))
            traced.known = None if kind is Traced else value
            self.stand_ins.append(traced)
            return traced
        if isinstance(value, PackedWeight):
            self.watched.append(value)
        if kind in _RECORDS:
            return dataclasses.replace(
                value, **{k: self.stand_in(v) for k, v in vars(value).items()}
            )
        return kind(map(self.stand_in, value)) if kind in (tuple, list) else value

    def may_have_changed(self, array: Any) -> bool:
        """Every reading of a traced array's values asks this first."""
        self.read.add(~array.base)
        return False

    def add(
        self,
        operation: Operation,
        inputs: Sequence[Any],
        results: Sequence[TensorType],
        out: Any = None,
    ) -> list[Traced]:
        self.last = inputs, out
        return super().add(operation, inputs, results, out)


def _recorded(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], key: Hashable
) -> _Replay | None:
    """None unless it is one step with one result, on views of its arrays and on constants."""
    graph = _Recording()
    args, kwargs = graph.stand_in([*args]), {k: graph.stand_in(v) for k, v in kwargs.items()}
    try:
        with graph.tracing():
            result = function(*args, **kwargs)
    except (AttributeError, TypeError, ValueError):
        return None  # It cannot do without some values.
    (inputs, out), given = graph.last, [traced.known for traced in graph.stand_ins]
    work = [step for step in graph.steps if not isinstance(step.operation, Addressing)]
    if len(work) != 1 or work[0] is not graph.steps[-1] or out is not kwargs.get("out"):
        return None
    if not isinstance(result, Traced):
        return None
    read, constants = [], [x for x in inputs if not isinstance(x, Traced)]
    for n in graph.read:
        if (array := given[n]) is None or array.nbytes > _MOST_READ_BYTES:
            return None
        if any(np.may_share_memory(array, constant) for constant in constants):
            return None
        read.append((n, array.tobytes()))
    return _Replay(
        work[0].operation,
        [(~x.base, x.views, None) if isinstance(x, Traced) else (None, (), x) for x in inputs],
        (result.shape, result.dtype.newbyteorder("=")),
        read,
        [weakref.ref(weight, lambda _: _replays.pop(key, None)) for weight in graph.watched],
    )
