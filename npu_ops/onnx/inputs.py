"""Checks what a run is given against what the model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from npu_ops.hardware.formats import DType


def declared_dtype(value: ValueInfoProto) -> DType | None:
    """None for what is not a tensor of numbers."""
    kind = value.type.tensor_type.elem_type
    if kind in (TensorProto.UNDEFINED, TensorProto.STRING):
        return None
    return np.dtype(helper.tensor_dtype_to_np_dtype(kind))


def declared_shape(value: ValueInfoProto) -> list[int | None]:
    """None for an axis of any size, which some exporters write as -1."""
    axes = value.type.tensor_type.shape.dim
    return [a.dim_value if a.HasField("dim_value") and a.dim_value >= 0 else None for a in axes]


def read_only(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


def checked_feeds(
    feeds: Mapping[str, Any],
    needed: Sequence[ValueInfoProto],
    declared: Mapping[str, ValueInfoProto],
) -> dict[str, Any]:
    names = [value.name for value in needed]
    if unknown := sorted(feeds.keys() - declared.keys()):
        raise ValueError(f"onnx: the model has no input {unknown[0]!r}; it takes {names}")
    left_out = {value.name: None for value in needed if value.type.HasField("optional_type")}
    feeds = {**left_out, **feeds}
    if missing := [name for name in names if name not in feeds]:
        raise ValueError(f"onnx: input {missing[0]!r} is missing; the model takes {names}")
    return {name: read_only(_checked(declared[name], value)) for name, value in feeds.items()}


def _checked(declared: ValueInfoProto, value: Any) -> Any:
    dtype = declared_dtype(declared)
    if dtype is None:
        return value
    subject, array = f"onnx: input {declared.name!r}", np.asarray(value)
    if isinstance(value, list) and np.can_cast(array.dtype, dtype, "same_kind"):
        array = np.asarray(value, dtype)
    if array.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"{subject} is {array.dtype}, and the model takes {dtype}")
    shape = declared_shape(declared)
    fits = all(want in (None, size) for want, size in zip(shape, array.shape, strict=False))
    if declared.type.tensor_type.HasField("shape") and not (fits and len(shape) == array.ndim):
        raise ValueError(f"{subject} has shape {array.shape}, and the model takes {tuple(shape)}")
    return array.astype(dtype, copy=False)
