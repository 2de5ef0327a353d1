"""ONNX's operators that only move or convert elements, with their inputs and attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import ceildiv
from npu_ops.networks import element_steps
from npu_ops.networks.graph import Call, Role, Rule
from npu_ops.networks.windows import Numbers
from npu_ops.pipeline.traced import Traced

# With these, a whole factor repeats each pixel that many times.
_REPEATING_MODES = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
    ("pytorch_half_pixel", "round_prefer_floor"),
    ("pytorch_half_pixel", "round_prefer_ceil"),
}


def _cast(x: Array, to: int, saturate: int = 1) -> Call:
    return element_steps.cast(x, np.dtype(helper.tensor_dtype_to_np_dtype(to)))


def _pad(
    x: Array, pads: Numbers, value: Any = None, axes: Numbers | None = None, mode: str = "constant"
) -> Call:
    if mode != "constant" or axes is not None or len(pads) != 2 * x.ndim:
        raise ValueError("it names axes, or does not pad with a constant")
    sides, fill = [*map(int, pads)], 0 if value is None else np.asarray(value).item()
    return element_steps.padding(x, sides[: x.ndim], sides[x.ndim :], fill)


def _resize(
    x: Array,
    roi: object = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Call:
    """Exporters also write the attributes of other modes, which mean nothing for this one."""
    if keep_aspect_ratio_policy != "stretch":
        raise ValueError("it keeps the aspect ratio, and not the sizes that it is given")
    if mode != "nearest" or (coordinate_transformation_mode, nearest_mode) not in _REPEATING_MODES:
        raise ValueError("it does not repeat the nearest pixel")
    if sizes is not None and len(sizes):
        factors = [int(size) / max(own, 1) for size, own in zip(sizes, x.shape, strict=True)]
        return element_steps.upsampling(x, factors)
    if scales is None or len(scales) != x.ndim:
        raise ValueError("it has no scale for each axis")
    return element_steps.upsampling(x, np.asarray(scales).tolist())


def sliced(
    x: Array,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Numbers | None = None,
) -> Array:
    axes = range(len(starts)) if axes is None else [range(x.ndim)[axis] for axis in axes]
    steps = [1] * len(starts) if steps is None else steps
    if len({*axes}) < len(axes) or (isinstance(x, Traced) and min(steps, default=1) < 1):
        raise ValueError("it steps backwards, or names an axis twice")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, ONNX takes that one and NumPy none.
        first = max(int(start), -x.shape[axis])
        x = element_steps.sliced(x, axis, slice(first, int(end), int(step)))
    return x


def _split(
    x: Array, split: Numbers | None = None, axis: int = 0, *, num_outputs: int
) -> list[Array]:
    """`num_outputs` is given even where the node has no such attribute."""
    size = x.shape[axis]
    if split is None:
        part = ceildiv(size, num_outputs)
        split = [*[part] * (num_outputs - 1), size - part * (num_outputs - 1)]
    if len(split) != num_outputs:
        raise ValueError("it has not one size for each output")
    return element_steps.split(x, [*map(int, split)], axis)


_MOVES: dict[str, Callable[..., Call]] = {
    "Cast": _cast,
    "Concat": lambda *tensors, axis: element_steps.concatenation(tensors, axis),
    "Pad": _pad,
    "Resize": _resize,
}

RULES = {
    "Slice": Rule(Role.TRANSPOSE, sliced),
    "Split": Rule(Role.TRANSPOSE, _split),
    **{op: Rule(Role.MOVE, make) for op, make in _MOVES.items()},
}
