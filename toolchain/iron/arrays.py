"""IRON spells a buffer's type `np.ndarray[shape, np.dtype[scalar]]`."""

import math
from typing import Any, NamedTuple, get_args

import numpy as np

from npu_ops.hardware.formats import DType


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def spell(shape: tuple[int, ...], scalar: type[np.generic]) -> Any:
    return np.ndarray.__class_getitem__((shape, np.dtype.__class_getitem__(scalar)))


def parse(spelling: Any) -> ArrayType:
    """A bare scalar type, such as `np.int32`, has no shape."""
    if not get_args(spelling):
        return ArrayType((), np.dtype(spelling))
    shape, dtype = get_args(spelling)
    return ArrayType(tuple(map(int, shape)), np.dtype(*get_args(dtype)))
