"""ATen's operators that only move or convert elements, with their arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from npu_ops.hardware.formats import Array, dtype_named
from npu_ops.networks import element_steps
from npu_ops.networks.graph import Call, Role, Rule
from npu_ops.networks.windows import Numbers

aten = torch.ops.aten


def _cast(x: Array, dtype: torch.dtype | None = None, **others: Any) -> Call:
    kept = None, False, torch.strided, torch.device("cpu"), torch.preserve_format
    if dtype is None or any(value not in kept for value in others.values()):
        raise ValueError("it changes more than the type")
    return element_steps.cast(x, dtype_named(str(dtype).removeprefix("torch.")))


def _cat(tensors: Sequence[Array], dim: int = 0) -> Call:
    """PyTorch skips an empty vector among tensors of any rank, which is how a KV cache starts."""
    kept = [x for x in tensors if x.shape != (0,) or x.dtype != tensors[-1].dtype]
    return element_steps.concatenation(kept or tensors, dim)


def _pad(x: Array, pad: Numbers, value: float = 0) -> Call:
    """PyTorch lists the last axis first."""
    sides = [*pad, *[0] * (2 * x.ndim - len(pad))][::-1]
    return element_steps.padding(x, sides[1::2], sides[::2], value)


def _upsample(x: Array, indices: Sequence[Any]) -> Call:
    """PyTorch turns `interpolate` into indexing, by indices that it works out from the shape."""
    if x.ndim == len(indices) == 4 and indices[0] is None and indices[1] is None and x.size:
        rows, columns = (np.asarray(each) for each in indices[2:])
        down, across = rows.size // x.shape[2], columns.size // x.shape[3]
        repeated = np.arange(x.shape[2]).repeat(down)[:, None], np.arange(x.shape[3]).repeat(across)
        if all(map(np.array_equal, (rows, columns), repeated)):
            return element_steps.upsampling(x, [1, 1, down, across])
    raise ValueError("it does not repeat each pixel a whole number of times")


def _slice(
    x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    return element_steps.sliced(x, dim, slice(start, end, step))


_MOVES: dict[object, Callable[..., Call]] = {
    aten._to_copy.default: _cast,
    aten._unsafe_index.Tensor: _upsample,
    aten.cat.default: _cat,
    aten.constant_pad_nd.default: _pad,
}
_SLICES: dict[object, Callable[..., Any]] = {
    aten.select.int: element_steps.sliced,
    aten.slice.Tensor: _slice,
    aten.split.Tensor: lambda x, size, dim=0: element_steps.split_evenly(x, size, dim),
    aten.split_with_sizes.default: lambda x, sizes, dim=0: element_steps.split(x, sizes, dim),
    aten.unbind.int: lambda x, dim=0: [
        element_steps.sliced(x, dim, n) for n in range(x.shape[dim])
    ],
}

RULES = {
    **{op: Rule(Role.MOVE, make) for op, make in _MOVES.items()},
    **{op: Rule(Role.TRANSPOSE, make) for op, make in _SLICES.items()},
}
