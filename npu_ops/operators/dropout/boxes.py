"""Where a dropout's holes are. Boxes are (left, top, right, bottom), with the far ends excluded."""

import numbers
import sys
from collections.abc import Sequence
from itertools import islice
from operator import length_hint
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.dropout.holes import Holes
from npu_ops.designs.index_arrays import Indices
from npu_ops.limits import MAX_BATCH_BOXES, MAX_BOXES, check_limit
from npu_ops.operators.arguments import Integers, any_array, per_axis, shown


class _TorchGenerator(Protocol):
    def initial_seed(self) -> int: ...


Boxes: TypeAlias = ArrayLike | Sequence[ArrayLike]
Seed: TypeAlias = (
    int | np.integer[Any] | np.random.Generator | np.random.SeedSequence | _TorchGenerator
)

_NEAR, _FAR = np.s_[..., :2], np.s_[..., 2:]
# Past any image, and far from overflow.
_FAR_AWAY = 2**40


def whole_numbers(operator: str, name: str, value: Any) -> Indices:
    array = any_array(operator, name, value)
    check_limit(operator, f"the number of entries in {name}", array.size, 4 * MAX_BATCH_BOXES)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{operator}: {name} must be made of 64-bit integers, not {array.dtype}")
    # Every number that is not clipped is exact in float64.
    return array.astype(np.float64).clip(-_FAR_AWAY, _FAR_AWAY).astype(np.int64)


def regions(operator: str, roi: ArrayLike | None, sizes: Indices, count: int) -> Indices:
    """The part of each image that may have holes, or one row that serves them all."""
    whole = np.concatenate([np.zeros_like(sizes), sizes[:, ::-1]], axis=1)
    if roi is None:
        return whole
    asked = _rectangles(operator, "roi", roi)
    if len(asked) not in (1, count):
        raise ValueError(f"{operator}: roi has {len(asked)} boxes, for {count} images")
    return _clipped(asked, whole)


def cells_of(operator: str, grid: Integers) -> tuple[int, int]:
    rows, columns = per_axis(operator, "grid", grid)
    check_limit(operator, "the number of holes in an image", rows * columns, MAX_BOXES)
    return rows, columns


def fraction(operator: str, name: str, value: float) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{operator}: {name} must be a number, not {shown(value)}")
    if not 0 <= value <= 1:
        raise ValueError(f"{operator}: {name} must be from 0 to 1, not {shown(value)}")
    return value


def grid_of(
    operator: str, areas: Indices, grid: tuple[int, int], ratio: float, rng: Seed | None, p: float
) -> Indices:
    """[areas, holes, 4], row by row. The arithmetic is that of RPP's test suite."""
    rows, columns = grid
    _check_total(operator, len(areas) * rows * columns)
    ratio, p = fraction(operator, "ratio", ratio), fraction(operator, "p", p)
    generator = None if rng is None and p == 1 else _generator(operator, rng)

    # Arrays are [axis, area, hole], as NumPy is slow over a short last axis.
    start, end = areas.T.reshape(2, 2, -1, 1)
    cell = np.maximum(1, (end - start) // np.reshape((columns, rows), (2, 1, 1)))
    # RPP multiplies in float32, where 90 x 0.7 is 63 and not 62.
    hole = (cell.astype(np.float32) * np.float32(ratio)).astype(np.int64)
    hole = hole.clip(1 if ratio else 0, cell)
    near, far = corners = np.empty((2, 2, len(areas), rows * columns), np.int64)
    np.multiply(np.indices(grid)[::-1].reshape(2, 1, -1), cell, out=near)
    near += start
    if generator and rng is not None:
        slack = np.moveaxis((cell - hole) * (cell > hole).all(axis=0), 0, -1)
        # One bound for all gives the same numbers, several times as fast.
        most = slack.max() if slack.size and not np.ptp(slack) else slack
        moves = generator.integers(most, size=(*far.shape[1:], 2), endpoint=True)
        near += np.moveaxis(moves, -1, 0)
    if generator and p < 1:
        hole *= generator.random((len(areas), 1)) < p
    np.add(near, hole, out=far)
    np.minimum(corners, end, out=corners)
    return np.moveaxis(corners.reshape(4, *far.shape[1:]), 0, -1)


def given_holes(operator: str, boxes: Any, areas: Indices, count: int) -> Holes:
    """`boxes` is a list of boxes for each image, or one list that serves them all."""
    kind = type(boxes).__name__
    if not isinstance(boxes, Sequence) and not (boxes := any_array(operator, "boxes", boxes)).ndim:
        raise TypeError(f"{operator}: boxes must be a list of boxes for each image, not {kind}")
    if not len(boxes):
        boxes = []
    one_list = not len(boxes) or _is_box(boxes[0])
    if not one_list and len(boxes) != count:
        raise ValueError(f"{operator}: boxes has {len(boxes)} lists, for {count} images")
    if one_list:
        flat = _rectangles(operator, "boxes", boxes)
        _check_total(operator, len(areas) * len(flat))
        lengths, flat = np.full(len(areas), len(flat)), np.tile(flat, (len(areas), 1))
    elif isinstance(boxes, np.ndarray) and boxes.ndim == 3:
        _check_total(operator, count * boxes.shape[1])
        flat = _rectangles(operator, "boxes", boxes.reshape(count * boxes.shape[1], boxes.shape[2]))
        lengths = np.full(count, boxes.shape[1])
    else:
        _check_total(operator, sum(map(length_hint, boxes)))
        lists = [_rectangles(operator, "boxes", of_image) for of_image in boxes]
        lengths, flat = np.array([len(of_image) for of_image in lists]), np.concatenate(lists)
    check_limit(operator, "the number of boxes in an image", lengths.max(initial=0), MAX_BOXES)
    images = np.repeat(np.arange(len(lengths)), lengths)
    inside = _clipped(flat, areas[images] if len(areas) > 1 else areas)
    return Holes.sorted(inside, images, shared=len(lengths) == 1)


def _check_total(operator: str, boxes: int) -> None:
    check_limit(operator, "the number of boxes in the batch", boxes, MAX_BATCH_BOXES)


def _is_box(entry: Any) -> bool:
    """As against a list of boxes."""
    return not np.iterable(entry) or any(not np.iterable(first) for first in islice(entry, 1))


def _rectangles(operator: str, name: str, value: Any) -> Indices:
    array = whole_numbers(operator, name, value)
    if array.shape != (0,) and (array.ndim not in (1, 2) or array.shape[-1] != 4):
        raise ValueError(
            f"{operator}: a box is (left, top, right, bottom), and {name} has shape {array.shape}"
        )
    array = array.reshape(-1, 4)
    backwards = (array[_FAR] < array[_NEAR]).any(axis=1)
    if backwards.any():
        raise ValueError(
            f"{operator}: {tuple(array[backwards][0].tolist())} in {name} ends before it starts; "
            "a box is (left, top, right, bottom)"
        )
    return array


def _clipped(boxes: Indices, areas: Indices) -> Indices:
    return boxes.clip(areas[..., [0, 1, 0, 1]], areas[..., [2, 3, 2, 3]])


def _generator(operator: str, rng: Any) -> np.random.Generator:
    torch = sys.modules.get("torch")
    if torch and isinstance(rng, torch.Generator):
        rng = torch.randint(2**32, (4,), generator=rng, device=rng.device).tolist()
    message = f"{operator}: rng is a seed from 0 up or a Generator, not {shown(rng)}"
    # NumPy takes False for the seed 0, and so would move the holes that were to stay.
    if isinstance(rng, bool):
        raise TypeError(message)
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(message) from None
