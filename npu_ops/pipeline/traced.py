"""The arrays of a function that is being traced. They have shapes and types, but no values yet."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.views import Shape, Shaped, View
from npu_ops.pipeline.lowering import Lowering, Operation

if TYPE_CHECKING:
    from npu_ops.pipeline.graph import Graph

_NO_VALUES = (
    "the array is being traced by npu.compile, so its values cannot be read yet; pass it to "
    "npu-ops operators, reshape, transpose or slice it, and do anything else outside the function"
)


class Traced(Shaped):
    """It stands in for an array. Reshaping, transposing and slicing it only change addresses."""

    def __init__(self, graph: "Graph", value: int, shape: Shape, dtype: DType) -> None:
        self.graph, self.value, self.shape, self.dtype = graph, value, shape, dtype
        self.base = value  # the value that it is a view of
        self.views: tuple[Addressing, ...] = ()  # that lead from there to it
        self.viewed: Traced | None = None  # what the last of them was taken of
        self.known: Array | None = None  # the caller's array, if it is an input or a view of one
        self.is_tensor = False  # whether the plain function would have a PyTorch tensor here

    @property
    def T(self) -> "Traced":  # noqa: N802
        return self.permute()

    @property
    def mT(self) -> "Traced":  # noqa: N802
        return self.swapaxes(-1, -2)

    def __len__(self) -> int:
        return len(self._outline())

    def __repr__(self) -> str:
        return f"Traced(shape={self.shape}, dtype={self.dtype})"

    def reshape(self, *shape: Any) -> "Traced":
        sizes = self._outline().reshape(*shape).shape
        return self.addressed(Reshape(sizes))

    def squeeze(self, axis: Any = None) -> "Traced":
        return self.reshape(self._outline().squeeze(axis).shape)

    def transpose(self, *axes: Any) -> "Traced":
        """PyTorch's swaps two axes, while NumPy's lists them all."""
        return self.swapaxes(*axes) if self.is_tensor else self.permute(*axes)

    def permute(self, *axes: Any) -> "Traced":
        # Each axis of this array has a length that names it.
        named = outline((*range(self.ndim),))
        order = named.transpose(*axes).shape
        return self.addressed(Transpose(order))

    def swapaxes(self, first: int, second: int) -> "Traced":
        axes = [*range(self.ndim)]
        axes[first], axes[second] = axes[second], axes[first]
        return self.permute(axes)

    def __getitem__(self, index: Any) -> "Traced":
        entries = index if isinstance(index, tuple) else (index,)
        basic = (int, np.integer, slice, type(None), type(...))
        if any(isinstance(entry, bool) or not isinstance(entry, basic) for entry in entries):
            raise TypeError(f"only integers and slices can index it: {_NO_VALUES}")
        if ... not in entries:
            entries = (*entries, ...)
        keys = (e.__reduce__()[1] if isinstance(e, slice) else e for e in entries)
        return self.addressed(Index(tuple(keys)))

    def _read(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(_NO_VALUES)

    __array__ = __array_ufunc__ = __bool__ = __int__ = __float__ = __index__ = __setitem__ = _read
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __matmul__ = __pow__ = _read
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = __neg__ = __abs__ = _read
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _read
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            raise AttributeError(f"it has no {name}: {_NO_VALUES}")
        raise AttributeError(f"'Traced' object has no attribute {name!r}")

    def _outline(self) -> Array:
        return outline(self.shape)

    def addressed(self, view: "Addressing") -> "Traced":
        (result,) = self.graph.add(view, [self], [(view.of(self._outline()).shape, self.dtype)])
        result.base, result.views, result.viewed = self.base, (*self.views, view), self
        if self.known is not None:
            result.known = view.of(self.known)
        return result


@lru_cache(maxsize=256)
def outline(shape: Shape) -> Array:
    """An array of that shape that takes no memory, for NumPy to work out shapes on."""
    return np.broadcast_to(np.False_, shape)


class Addressing(Operation):
    """A step that only looks at its input in another way."""

    @abstractmethod
    def of(self, x: Any) -> Any:
        """It takes an array or a `View`."""

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        return [self.of(inputs[0])]


@dataclass(frozen=True)
class Reshape(Addressing):
    shape: Shape

    def of(self, x: Any) -> Any:
        return x.reshape(self.shape)

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        (x,) = inputs
        if not x.can_reshape(self.shape):
            x = lowering.copy(x, lowering.empty(x.shape, x.dtype), plain=False)
        return [self.of(x)]


@dataclass(frozen=True)
class Transpose(Addressing):
    axes: Shape

    def of(self, x: Any) -> Any:
        return x.transpose(*self.axes)


@dataclass(frozen=True)
class Index(Addressing):
    entries: tuple[Any, ...]  # a slice is kept as its three numbers, as it has no hash

    def of(self, x: Any) -> Any:
        return x[tuple([slice(*e) if isinstance(e, tuple) else e for e in self.entries])]
