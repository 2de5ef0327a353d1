"""Checks that operators share. Each error starts with the operator's name."""

import math
import operator as integer
import reprlib
import sys
from collections.abc import Collection, Mapping, Sequence, Set
from itertools import islice
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.variants import Variant
from npu_ops.hardware.formats import F32, U8, Array, DType, dtype_named
from npu_ops.limits import MAX_RANK, MAX_TENSOR_BYTES, MAX_WINDOW, check_limit
from npu_ops.pipeline.traced import Traced

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

LAYOUTS = ("NCHW", "NHWC")
# NumPy's format has no name for bf16, so `np.save` stores it as two opaque bytes.
SAVED_BF16 = np.dtype("V2")
MAX_PICTURE_CHANNELS = 4
MIN_PICTURE_SIDE = 16
_MAX_PICTURE_ASPECT = 4
_MIN_PHOTOGRAPH_SIDE = 128


def shown(value: object) -> str:
    """The value for an error message: short, and on one line."""
    return " ".join(reprlib.repr(value).split())


def any_array(operator: str, name: str, value: Any) -> Array:
    """`np.asarray`, where that loses nothing and stays within the limits.

    A traced array gives its values if it is an argument that no step has written to.
    """
    if isinstance(value, Traced):
        if value.known is None or value.graph.may_have_changed(value):
            raise TypeError(
                f"{operator}: the host must read {name}, which npu.compile is tracing and has not "
                "computed yet; compute it outside the function"
            )
        return value.known
    if not isinstance(value, np.ndarray):
        size = _converted_bytes(value)
        check_limit(operator, f"the size of {name} in bytes", size, MAX_TENSOR_BYTES)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{operator}: the entries of {name} differ in length") from None
    except (RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise TypeError(f"{operator}: NumPy cannot read {name} as an array: {cause}") from None
    if any(issubclass(kind, np.ma.MaskedArray) for kind in _entry_types(value)):
        raise TypeError(f"{operator}: {name} has a mask, which would be lost; fill it first")
    return array


def shape_of(operator: str, name: str, value: Any) -> tuple[int, ...]:
    return (value if isinstance(value, Traced) else any_array(operator, name, value)).shape


def tensor(operator: str, name: str, value: ArrayLike, dtypes: Sequence[DType]) -> Array:
    """The value as an array of one of the dtypes, in native byte order. Nothing is narrowed.

    Python's own numbers have no width, so lists of floats count as float32 where that is offered,
    and other lists as the first of the dtypes that holds them exactly. A traced array stays one.
    """
    given: Any = value
    is_taken = type(given) is np.ndarray or (type(given) is Traced and given.dtype.isnative)
    array: Array = given if is_taken else any_array(operator, name, value)
    check_size(operator, name, array.shape, array.dtype)
    if array.dtype in dtypes:
        return array
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        raise TypeError(f"{operator}: {name} must be an array of numbers, not {shown(value)}")
    native = array.dtype.newbyteorder("=")
    if native in dtypes:
        return array.astype(native)
    if _entry_types(value) <= {int, float}:
        rounds = array.dtype.kind == "f" and F32 in dtypes
        kept = np.isinf if rounds else np.asarray
        for dtype in [F32] if rounds else dtypes:
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            if np.array_equal(kept(converted), kept(array), equal_nan=True):
                return converted
    subject = name if name.isidentifier() else ""
    if not isinstance(value, np.ndarray | Traced):
        subject = f"np.asarray({subject or '...'})"
    raise TypeError(
        f"{operator}: {name} is {array.dtype}, which is not one of {_names(dtypes)}; "
        f"convert it with {subject}.{_conversion(array.dtype, dtypes)}"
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
    size = math.prod(shape) * dtype.itemsize
    # Every call comes here several times, so the messages are made only when they are needed.
    if len(shape) > MAX_RANK or size > MAX_TENSOR_BYTES:
        check_limit(operator, f"the rank of {name}", len(shape), MAX_RANK)
        check_limit(operator, f"the size of {name} in bytes", size, MAX_TENSOR_BYTES)


def one_of(operator: str, name: str, value: object, choices: Collection[str]) -> str:
    """The choice that the value spells, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.casefold() == choice.casefold():
            return choice
    raise ValueError(f"{operator}: {name} is {shown(value)}; use one of {', '.join(choices)}")


def variant_name(operator: str, value: object, table: Sequence[Variant[Any]]) -> str | None:
    names = [row.name for row in table]
    return None if value is None else one_of(operator, "variant", value, names)


def image_layout(
    operator: str,
    layout: object,
    given: object,
    x: Array,
    channels: int | None = None,
    window_columns: int = 1,
) -> str:
    """The layout of `x`, which the caller passed as `given`. Left out, it is NCHW.

    A photograph read that way would give wrong values without an error, so a Pillow image is NHWC
    and an array with a picture's shape is refused, unless as NCHW it has the expected `channels`.
    """
    if layout is not None:
        return one_of(operator, "layout", layout, LAYOUTS)
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(given, pillow.Image):
        return "NHWC"
    if x.ndim in (3, 4) and x.shape[-3] != channels and _is_picture(x, window_columns):
        raise ValueError(
            f"{operator}: x has shape {x.shape}, like a picture with its channels last; pass "
            f"layout='NHWC' if it is one, or layout='NCHW' if it has {x.shape[-3]} channels"
        )
    return "NCHW"


def _is_picture(x: Array, window_columns: int) -> bool:
    rows, columns, channels = x.shape[-3:]
    if channels > MAX_PICTURE_CHANNELS or min(rows, columns) < MIN_PICTURE_SIDE:
        return False
    # Audio and 1-D networks have feature maps this narrow, such as 1024x62x4 and 64x100x1.
    is_oblong = max(rows, columns) > _MAX_PICTURE_ASPECT * min(rows, columns)
    is_large = min(rows, columns) >= _MIN_PHOTOGRAPH_SIDE
    if is_oblong:
        return x.dtype == U8 or (channels == 3 and is_large)
    # No window is wider than the planes of such a network.
    return x.dtype == U8 or channels >= 3 or is_large or window_columns > channels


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


def _entry_types(value: object) -> set[type]:
    """Of whatever nested lists hold, other than lists."""
    if not isinstance(value, list | tuple):
        return {type(value)}
    kinds: set[type] = {*map(type, value)}
    if any(issubclass(kind, list | tuple) for kind in kinds):
        return {kind for entry in value for kind in _entry_types(entry)}
    return kinds


def _conversion(dtype: DType, dtypes: Sequence[DType]) -> str:
    """To a type of 32 bits where there is one, as `astype` wraps integers without a word."""
    if dtype == SAVED_BF16:
        return "view('bfloat16')"
    widest = max(dtypes, key=lambda offered: (offered.itemsize, offered.kind == dtype.kind))
    return f"astype({widest.name!r})"


def _names(dtypes: Sequence[DType]) -> str:
    return ", ".join(dtype.name for dtype in dtypes)
