"""Arrays in device buffers, and the check of a call's `out`."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_ops.devices import get_device
from npu_ops.hardware.formats import BF16, Array, DType
from npu_ops.operators.arguments import Integers, any_array, any_dtype, check_size, integers
from npu_ops.pipeline.traced import Traced
from npu_ops.runtime.device import Device
from npu_ops.runtime.profiling import count_copy, count_host_work


def empty(shape: Integers, dtype: DTypeLike, *, device: str | None = None) -> Array:
    """An uninitialised array in a device buffer, which operators use without a copy.

    Parameters
    ----------
    shape, dtype
        As for `np.empty`.
    device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An ordinary NumPy array, or a tensor if `dtype` is PyTorch's.

    Raises
    ------
    TypeError
        If `dtype` holds Python objects.
    ValueError
        If a size is negative, or the array would pass the limit of just under 4 GiB.

    Examples
    --------
    >>> npu.empty((2, 3), npu.bfloat16).nbytes
    12
    """
    sizes, element = integers("empty", "shape", shape), any_dtype("empty", "dtype", dtype)
    if min(sizes, default=0) < 0:
        raise ValueError(f"empty: shape {sizes} has a negative size")
    return _allocate("empty", get_device(device), sizes, element)


def asarray(x: ArrayLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """`x` as an array in a device buffer, which operators use without a copy.

    Parameters
    ----------
    x
        Anything that `np.asarray` takes, or a tensor.
    dtype
        The type to convert to. Floats are rounded to it.
    device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        `x` itself if it is in a device buffer and has that type, and otherwise a copy.

    Raises
    ------
    ValueError
        If `dtype` would wrap a value, cut off its fraction or turn it into an infinity.

    Examples
    --------
    >>> npu.asarray([1.0, 2.5], npu.bfloat16).tolist()
    [1.0, 2.5]
    """
    wanted = None if dtype is None else any_dtype("asarray", "dtype", dtype).newbyteorder("=")
    if isinstance(traced := cast(Any, x), Traced) and (wanted is None or wanted == traced.dtype):
        return cast(Array, traced)
    target, array = get_device(device), any_array("asarray", "x", x)
    native = array.dtype.newbyteorder("=")
    if wanted is not None and wanted != native:
        return _converted(array, _allocate("asarray", target, array.shape, wanted))
    if array.dtype.isnative and target.memory.locate(array):
        return array
    copy = _allocate("asarray", target, array.shape, native)
    np.copyto(copy, array, casting="equiv")
    count_copy(copy.nbytes)
    return copy


def _converted(source: Array, target: Array) -> Array:
    if not all(a.dtype.kind in "biuf" or a.dtype == BF16 for a in (source, target)):
        raise TypeError(f"asarray: it converts real numbers, not {source.dtype} to {target.dtype}")
    if (lost := convert(target, source)).any():
        raise ValueError(f"asarray: {target.dtype} cannot hold {source[lost][0]}")
    count_host_work(target.nbytes)
    return target


def convert(target: Array, source: Array) -> Array:
    """Says which values are lost. An integer type must hold them, and a float may round them."""
    with np.errstate(all="ignore"):
        np.copyto(target, source, casting="unsafe")
        is_exact = target.dtype.kind in "biu"
        return np.asarray(target != source if is_exact else np.isinf(target) != np.isinf(source))


def check_result(operator: str, shape: tuple[int, ...], dtype: DType, out: Any) -> None:
    """Refuse a result past the limits, or an `out` that cannot take it."""
    check_size(operator, "the result", shape, dtype)
    if out is None:
        return
    if not isinstance(out, np.ndarray | Traced) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"{operator}: out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"{operator}: out has shape {out.shape}, and the result has {shape}")
    if out.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"{operator}: out is {out.dtype}, and the result is {dtype}")
    if isinstance(out, Traced) and (out := out.known) is None:
        return
    if not out.flags.writeable:
        raise ValueError(f"{operator}: out is read-only")
    if not out.flags.forc and _axes_interleave(out):
        raise ValueError(f"{operator}: out is a broadcast or window view, whose elements overlap")


def _axes_interleave(array: Array) -> bool:
    """No slice or transposition of an ordinary array does."""
    span = array.itemsize
    for step, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and step < span:
            return True
        span += step * (size - 1)
    return False


def _allocate(operator: str, device: Device, shape: Sequence[int], dtype: DType) -> Array:
    if dtype.hasobject or not dtype.itemsize:
        raise TypeError(f"{operator}: a device buffer cannot hold {dtype}")
    check_size(operator, "the array", shape, dtype)
    return device.memory.empty(tuple(shape), dtype)
