"""Checks that operators share. Each error starts with the operator's name."""

import math
import operator as integer
import reprlib
from collections.abc import Collection, Mapping, Sequence, Set
from itertools import islice
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.hardware.formats import F32, Array, DType, dtype_named
from npu_ops.limits import MAX_RANK, MAX_TENSOR_BYTES, MAX_WINDOW, check_limit

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

LAYOUTS = ("NCHW", "NHWC")


def shown(value: object) -> str:
    """The value for an error message: short, and on one line."""
    return " ".join(reprlib.repr(value).split())


def any_array(operator: str, name: str, value: Any) -> Array:
    """`np.asarray`, where that loses nothing and stays within the limits."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{operator}: {name} has a mask, which would be lost; fill it first")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    check_limit(operator, f"the size of {name} in bytes", _converted_bytes(value), MAX_TENSOR_BYTES)
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{operator}: the entries of {name} differ in length") from None


def tensor(operator: str, name: str, value: ArrayLike, dtypes: Sequence[DType]) -> Array:
    """The value as an array of one of the dtypes, in native byte order. Nothing is narrowed.

    Python's own numbers have no width, so lists of floats count as float32 where that is offered,
    and other lists as the first of the dtypes that holds them exactly.
    """
    array = value if type(value) is np.ndarray else any_array(operator, name, value)
    check_size(operator, name, array.shape, array.dtype)
    if array.dtype in dtypes:
        return array
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        raise TypeError(f"{operator}: {name} must be an array of numbers, not {shown(value)}")
    native = array.dtype.newbyteorder("=")
    if native in dtypes:
        return array.astype(native)
    if _is_plain_python(value):
        rounds = array.dtype.kind == "f" and F32 in dtypes
        kept = np.isinf if rounds else np.asarray
        for dtype in [F32] if rounds else dtypes:
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            if np.array_equal(kept(converted), kept(array), equal_nan=True):
                return converted
    subject = name if name.isidentifier() else ""
    subject = subject if isinstance(value, np.ndarray) else f"np.asarray({subject or '...'})"
    raise TypeError(
        f"{operator}: {name} is {array.dtype}, which is not one of {_names(dtypes)}; "
        f"convert it with {subject}.astype({_nearest(array.dtype, dtypes).name!r})"
    )


def any_dtype(operator: str, name: str, value: DTypeLike) -> DType:
    try:
        return dtype_named(value) if isinstance(value, str) else np.dtype(value)
    except (TypeError, ValueError):
        raise TypeError(f"{operator}: {name} is {shown(value)}, which is not a dtype") from None


def dtype_option(operator: str, name: str, value: DTypeLike, dtypes: Sequence[DType]) -> DType:
    dtype = any_dtype(operator, name, value)
    if dtype not in dtypes:
        raise TypeError(f"{operator}: {name} is {dtype}, which is not one of {_names(dtypes)}")
    return dtype


def flag(operator: str, name: str, value: object) -> bool:
    """Python would take the text "False" for true."""
    if not (isinstance(value, int | np.bool_ | np.integer) and value in (0, 1)):
        raise TypeError(f"{operator}: {name} must be True or False, not {shown(value)}")
    return bool(value)


def check_size(operator: str, name: str, shape: Sequence[int], dtype: DType) -> None:
    check_limit(operator, f"the rank of {name}", len(shape), MAX_RANK)
    size = math.prod(shape) * dtype.itemsize
    check_limit(operator, f"the size of {name} in bytes", size, MAX_TENSOR_BYTES)


def one_of(operator: str, name: str, value: object, choices: Collection[str]) -> str:
    """The choice that the value spells, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.casefold() == choice.casefold():
            return choice
    raise ValueError(f"{operator}: {name} is {shown(value)}; use one of {', '.join(choices)}")


def integers(operator: str, name: str, value: Any) -> tuple[int, ...]:
    """One integer or a few. Any past the largest rank are not read, as a caller refuses so many."""
    several = np.iterable(value) and not isinstance(value, bytes | Set | Mapping)
    try:
        return tuple(map(integer.index, islice(value, MAX_RANK + 1) if several else [value]))
    except TypeError:
        raise TypeError(
            f"{operator}: {name} must be made of integers, not {shown(value)}"
        ) from None


def per_axis(operator: str, name: str, value: Integers) -> tuple[int, int]:
    """A positive (rows, columns), from one number or two."""
    match _bounded(operator, name, value, least=1):
        case (both,):
            return both, both
        case (rows, columns):
            return rows, columns
    raise ValueError(f"{operator}: {name} is one number or (rows, columns), not {shown(value)}")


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
        f"not {shown(value)}"
    )


def _bounded(operator: str, name: str, value: Integers, least: int) -> tuple[int, ...]:
    numbers = (value,) if type(value) is int else integers(operator, name, value)
    for number in numbers:
        if number < least:
            raise ValueError(f"{operator}: {name} must be at least {least}, not {shown(value)}")
        check_limit(operator, name, number, MAX_WINDOW)
    return numbers


def _converted_bytes(value: Any) -> int:
    """Of nested lists, judged by their first entries, as one row may be repeated at no cost."""
    count = 1
    for _ in range(MAX_RANK):
        if not (isinstance(value, list | tuple | range) and value):
            break
        count, value = count * len(value), value[0]
    return count * (value.nbytes if isinstance(value, np.ndarray | np.generic) else F32.itemsize)


def _is_plain_python(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_python, value))
    return type(value) in (int, float)


def _nearest(dtype: DType, dtypes: Sequence[DType]) -> DType:
    same_kind = [offered for offered in dtypes if offered.kind == dtype.kind]
    return max(same_kind, key=lambda offered: offered.itemsize, default=dtypes[0])


def _names(dtypes: Sequence[DType]) -> str:
    return ", ".join(dtype.name for dtype in dtypes)
