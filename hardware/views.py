"""Where a tensor lies in a buffer: NumPy's description of an array, without the memory."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from npu_ops.hardware.dma import Loop, Pattern, strided
from npu_ops.hardware.formats import U8, DType
from npu_ops.hardware.sizes import WORD_BYTES, words_for

Shape: TypeAlias = tuple[int, ...]


class Shaped:
    """What follows from a shape and a dtype, under NumPy's names."""

    __slots__ = ()
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize


@dataclass(frozen=True, slots=True)
class View(Shaped):
    """A buffer starts on a word. The offset of element 0 and the strides count bytes.

    Indexing, `transpose`, `reshape` and `broadcast_to` mean what they do in NumPy.
    """

    buffer: int
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType

    @classmethod
    def contiguous(cls, buffer: int, shape: Sequence[int], dtype: DType, offset: int = 0) -> "View":
        strides, stride = [], dtype.itemsize
        for size in reversed(shape):
            strides.append(stride)
            stride *= size or 1
        return cls(buffer, offset, tuple(shape), tuple(reversed(strides)), dtype)

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest byte, and one past the highest."""
        low = high = self.offset
        if 0 in self.shape:
            return low, high
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high + self.itemsize

    @property
    def first_word(self) -> int:
        return self.bounds[0] // WORD_BYTES

    @property
    def is_contiguous(self) -> bool:
        """In C order."""
        expected = self.itemsize
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size > 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True

    def overlaps(self, other: "View") -> bool:
        """Whether the bounds do, as `np.may_share_memory` judges it."""
        if self.buffer != other.buffer:
            return False
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        return max(low, other_low) < min(high, other_high)

    def same_elements(self, other: "View") -> bool:
        """Whether every index has the same address in both, so that a call works in place."""
        return (self.shape, self._squeezed()) == (other.shape, other._squeezed())

    def moved(self, buffer: int, by_bytes: int = 0) -> "View":
        return View(buffer, self.offset + by_bytes, self.shape, self.strides, self.dtype)

    def restrided(self, shape: Sequence[int], strides: Sequence[int]) -> "View":
        """As NumPy's `as_strided`."""
        return View(self.buffer, self.offset, tuple(shape), tuple(strides), self.dtype)

    def covering_bytes(self) -> "View":
        """Every byte from the start of the first word to the last element's end."""
        start = self.first_word * WORD_BYTES
        return View.contiguous(self.buffer, (self.bounds[1] - start,), U8, start)

    def transpose(self, *axes: int) -> "View":
        return self.restrided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def swapaxes(self, first: int, second: int) -> "View":
        axes = [*range(self.ndim)]
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    def broadcast_to(self, shape: Sequence[int]) -> "View":
        own = zip(self.shape, self.strides, strict=True)
        added = [0] * (len(shape) - self.ndim)
        return self.restrided(shape, added + [stride if size > 1 else 0 for size, stride in own])

    def can_reshape(self, shape: Sequence[int]) -> bool:
        """Whether that takes no copy."""
        return self._strides_for(shape) is not None

    def reshape(self, shape: Sequence[int]) -> "View":
        strides = self._strides_for(shape)
        assert strides is not None, f"{self} cannot take the shape {shape} without a copy"
        return self.restrided(shape, strides)

    def __getitem__(self, index: Any) -> "View":
        """For integers, slices, None and one ellipsis."""
        entries = [*index] if isinstance(index, tuple) else [index]
        at = entries.index(...) if ... in entries else len(entries)
        named = sum(entry is not None and entry is not ... for entry in entries)
        entries[at : at + 1] = [slice(None)] * (self.ndim - named)
        axes = zip(self.shape, self.strides, strict=True)
        offset, shape, strides = self.offset, [], []
        for entry in entries:
            size, stride = (1, 0) if entry is None else next(axes)
            if entry is None or isinstance(entry, slice):
                picked = range(size)[entry or slice(None)]
                offset += picked.start * stride if picked else 0
                shape.append(len(picked))
                strides.append(picked.step * stride)
            else:
                offset += range(size)[operator.index(entry)] * stride
        return View(self.buffer, offset, tuple(shape), tuple(strides), self.dtype)

    def patterns(self) -> list[Pattern]:
        """Shim transfers that visit the elements in order. Each run must start on a word.

        A run is the longest stretch of contiguous elements, and is rounded up to whole words.
        """
        loops: list[Loop] = [*zip(self.shape, self.strides, strict=True)]
        loops, run_bytes = [loop for loop in loops if loop[0] != 1], self.itemsize
        while loops and loops[-1][1] == run_bytes:
            run_bytes *= loops.pop()[0]
        assert not math.gcd(self.offset, *(stride for _, stride in loops)) % WORD_BYTES, self
        word_loops = [(count, stride // WORD_BYTES) for count, stride in loops]
        return strided(self.offset // WORD_BYTES, words_for(run_bytes), word_loops)

    def _squeezed(self) -> "View":
        return self[tuple(0 if size == 1 else slice(None) for size in self.shape)]

    def _strides_for(self, shape: Sequence[int]) -> Sequence[int] | None:
        assert math.prod(shape) == self.size, f"{self} cannot take the shape {shape}"
        if self.is_contiguous:
            return View.contiguous(self.buffer, shape, self.dtype).strides
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]
        strides, left, stride = [], 1, self.itemsize
        # From the innermost axis out: `left` elements, `stride` apart, are still to be shared out.
        for size in reversed(shape):
            while left % size:
                count, step = axes.pop()
                if left == 1:
                    stride = step
                elif step != left * stride:
                    return None
                left *= count
            strides.append(stride)
            left, stride = left // size, stride * size
        return strides[::-1]


def as_operands(*views: View, first: int = 1) -> tuple[View, ...]:
    """The views as a plan's transfers name them: buffers 1 and up, each from its own first word."""
    return tuple(
        view.moved(n, -view.first_word * WORD_BYTES) for n, view in enumerate(views, first)
    )
