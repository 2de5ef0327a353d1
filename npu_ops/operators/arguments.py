"""Checks that operators share. Each error starts with the operator's name."""

import math
import operator as integer
from collections.abc import Collection, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.hardware.formats import Array, DType
from npu_ops.limits import MAX_RANK, MAX_TENSOR_BYTES, MAX_WINDOW, check_limit

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

LAYOUTS = ("NCHW", "NHWC")


def tensor(operator: str, name: str, value: ArrayLike, dtypes: Sequence[DType]) -> Array:
    """The value as an array of one of the dtypes, in native byte order. Nothing is narrowed.

    Python's own numbers have no width, so lists of floats count as float32, and lists of integers
    as the first of the dtypes that holds them exactly.
    """
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{operator}: {name} has a mask, which would be lost; pass {name}.filled()")
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{operator}: the lists in {name} differ in length") from None
    check_size(operator, name, array.shape, array.dtype)
    if array.dtype in dtypes:
        return array
    native = array.dtype.newbyteorder("=")
    if native in dtypes:
        return array.astype(native)
    if _is_plain_python(value):
        for dtype in dtypes:
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            rounds_only = array.dtype.kind == "f" and dtype == np.float32
            if np.array_equal(converted, array, equal_nan=True) or (
                rounds_only and np.array_equal(np.isinf(converted), np.isinf(array))
            ):
                return converted
    raise TypeError(
        f"{operator}: {name} is {array.dtype}, which is not one of {_names(dtypes)}; "
        f"convert it with {name}.astype({_nearest(array.dtype, dtypes).name!r})"
    )


def dtype_option(operator: str, name: str, value: DTypeLike, dtypes: Sequence[DType]) -> DType:
    dtype = np.dtype(value)
    if dtype not in dtypes:
        raise TypeError(f"{operator}: {name} is {dtype}, which is not one of {_names(dtypes)}")
    return dtype


def check_size(operator: str, name: str, shape: Sequence[int], dtype: DType) -> None:
    check_limit(operator, f"the rank of {name}", len(shape), MAX_RANK)
    size = math.prod(shape) * dtype.itemsize
    check_limit(operator, f"the size of {name} in bytes", size, MAX_TENSOR_BYTES)


def one_of(operator: str, name: str, value: object, choices: Collection[str]) -> str:
    """The choice that the value spells, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.casefold() == choice.casefold():
            return choice
    raise ValueError(f"{operator}: {name} is {value!r}; use one of {', '.join(choices)}")


def integers(operator: str, name: str, value: Any) -> tuple[int, ...]:
    try:
        return tuple(map(integer.index, value if np.iterable(value) else [value]))
    except TypeError:
        raise TypeError(f"{operator}: {name} must be made of integers, not {value!r}") from None


def per_axis(operator: str, name: str, value: Integers) -> tuple[int, int]:
    """A positive (rows, columns), from one number or two."""
    match _bounded(operator, name, value, least=1):
        case (both,):
            return both, both
        case (rows, columns):
            return rows, columns
    raise ValueError(f"{operator}: {name} is one number or (rows, columns), not {value!r}")


def per_side(operator: str, name: str, value: Integers) -> tuple[int, int, int, int]:
    """(top, left, bottom, right), from one number, two or four."""
    match _bounded(operator, name, value, least=0):
        case (every,):
            return every, every, every, every
        case (rows, columns):
            return rows, columns, rows, columns
        case (top, left, bottom, right):
            return top, left, bottom, right
    raise ValueError(
        f"{operator}: {name} is one number, (rows, columns) or (top, left, bottom, right), "
        f"not {value!r}"
    )


def _bounded(operator: str, name: str, value: Integers, least: int) -> tuple[int, ...]:
    numbers = (value,) if type(value) is int else integers(operator, name, value)
    for number in numbers:
        if number < least:
            raise ValueError(f"{operator}: {name} must be at least {least}, not {value!r}")
        check_limit(operator, name, number, MAX_WINDOW)
    return numbers


def _is_plain_python(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_python, value))
    return type(value) in (int, float)


def _nearest(dtype: DType, dtypes: Sequence[DType]) -> DType:
    same_kind = [offered for offered in dtypes if offered.kind == dtype.kind]
    return max(same_kind, key=lambda offered: offered.itemsize, default=dtypes[0])


def _names(dtypes: Sequence[DType]) -> str:
    return ", ".join(dtype.name for dtype in dtypes)
