"""Buffers' types, which IRON spells `np.ndarray[shape, np.dtype[scalar]]`, and walks over them."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple, get_args

import numpy as np

from npu_ops.hardware.errors import HardwareRuleError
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


class TensorAccessPattern:
    """The elements of a host buffer that one shim task visits."""

    def __init__(
        self, tensor_dims: Sequence[int], offset: int, sizes: Sequence[int], strides: Sequence[int]
    ) -> None:
        if not 0 <= offset < math.prod(tensor_dims) or min(sizes) < 1 or min(strides) < 0:
            raise HardwareRuleError(f"no shim task has {offset=}, {sizes=} and {strides=}")
        self.offset = offset
        self.sizes = sizes
        # IRON clears the stride of each leading dimension that never steps.
        idle = len(list(takewhile(lambda size: size == 1, sizes[:-1])))
        self.strides = [0] * idle + list(strides[idle:])


def spell(shape: tuple[int, ...], scalar: type[np.generic]) -> Any:
    return np.ndarray.__class_getitem__((shape, np.dtype.__class_getitem__(scalar)))


def parse(spelling: Any) -> ArrayType:
    """A bare scalar type, such as `np.int32`, has no shape."""
    if not get_args(spelling):
        return ArrayType((), np.dtype(spelling))
    shape, dtype = get_args(spelling)
    return ArrayType(tuple(map(int, shape)), np.dtype(*get_args(dtype)))
