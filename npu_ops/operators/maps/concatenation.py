"""Lowers a concatenation, whose inputs are written where they belong, or else copied there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from npu_ops.designs.gemm.epilogue.stages import Stage
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import Shape, View
from npu_ops.operators.families import MatrixOperation
from npu_ops.operators.lines import empty_lines
from npu_ops.operators.maps.lowering import (
    MapOperation,
    axis_order,
    element_job,
    narrow_type,
    run_jobs,
)
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Home, Lowering, Operation, Refusal
from npu_ops.pipeline.traced import Index, Traced

Stages = tuple[Stage, ...]


def concatenated(
    arrays: Sequence[Array],
    stages: Sequence[Stages],
    shape: Shape,
    axis: int,
    dtype: DType,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """Each array goes through its stages. Neighbours that were cut from one array stay together."""
    parts: list[tuple[Array, Stages]] = []
    for array, own in zip(arrays, stages, strict=True):
        both = _rejoined(parts[-1][0], array, axis) if parts and parts[-1][1] == own else None
        parts[len(parts) - (both is not None) :] = [(array if both is None else both, own)]
    inputs, stages = zip(*parts, strict=True)
    sizes = tuple(each.shape[axis] for each in inputs)
    operation = Concatenate(narrow_type([inputs[0].dtype]), shape, axis, sizes, dtype, stages)
    return call(operation, inputs, [(shape, dtype)], out, device)[0]


def _rejoined(first: Any, second: Any, axis: int) -> Any:
    whole = first.viewed if isinstance(first, Traced) else None
    if whole is None or whole is not (second.viewed if isinstance(second, Traced) else None):
        return None
    before, spans = (slice(None),) * axis, []
    for each in first, second:
        match each.views[-1]:
            case Index([*leading, (start, stop, None | 1), last]) if (
                last is ... and leading == [(None,) * 3] * axis
            ):
                spans.append(range(whole.shape[axis])[start:stop])
    if len(spans) < 2 or not all(spans) or spans[0].stop != spans[1].start:
        return None
    start, stop = spans[0].start, spans[1].stop
    return whole if stop - start == whole.shape[axis] else whole[(*before, slice(start, stop))]


@dataclass(frozen=True)
class Concatenate(MapOperation):
    shape: Shape
    axis: int
    sizes: Shape  # of its inputs along that axis
    out_dtype: DType
    stages: tuple[Stages, ...]  # that requantise each input
    # Once an input is written in place: the order in memory of the result's axes.
    order: Shape | None = None

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        whole = out if out and self.order else self._empty(lowering, axis_order(lowering, inputs))
        slices = [
            ResultSlice([view], whole[self._index(position)], stages, is_quantised=bool(stages))
            for position, (view, stages) in enumerate(zip(inputs, self.stages, strict=True))
        ]
        copied = [each for each in slices if not each.place.same_elements(each.inputs[0])]
        return fill_places("cat", lowering, self.kernel(lowering), copied) or [whole]

    def home_for(
        self, producer: Operation, position: int, readers: Sequence[Operation]
    ) -> Home | None:
        if not isinstance(producer, MatrixOperation) or producer.line_axis is None:
            return None
        last, axes = producer.line_axis % len(self.shape), range(len(self.shape))
        order = *(axis for axis in axes if axis != last), last
        lines = self.sizes if self.axis == last else [self.shape[last]]
        if any(size * self.out_dtype.itemsize % WORD_BYTES for size in lines) or 0 in self.shape:
            return None
        # Other steps would have the host close the gaps between its lines.
        if self.order not in (None, order) or not all(
            isinstance(each, MatrixOperation | Index) for each in readers
        ):
            return None
        writer: Operation | None = producer
        if stages := self.stages[position]:
            can_requantise = len(readers) == 1 and self.out_dtype.itemsize == 1
            writer = producer.followed_by(stages, self.out_dtype) if can_requantise else None
        kept = *self.stages[:position], (), *self.stages[position + 1 :]
        reader = replace(self, stages=kept, order=order)
        allocate = partial(self._empty, order=order)
        return Home(writer, reader, allocate, self._index(position)) if writer else None

    def _empty(self, lowering: Lowering, order: Sequence[int]) -> View:
        shape = tuple(self.shape[axis] for axis in order)
        whole = empty_lines("cat", lowering, shape, self.out_dtype)
        return whole.transpose(*map(order.index, range(len(order))))

    def _index(self, position: int) -> tuple[slice, ...]:
        start = sum(self.sizes[:position])
        return *(slice(None),) * self.axis, slice(start, start + self.sizes[position])


class ResultSlice(NamedTuple):
    """Some of a result: where it lies, and the inputs and stages that make it."""

    inputs: Sequence[View]
    place: View
    stages: tuple[Stage, ...]
    is_quantised: bool = False


def fill_places(
    operator: str, lowering: Lowering, kernel: Kernel, slices: Sequence[ResultSlice]
) -> Refusal | None:
    """As one step."""
    slices = [each for each in slices if each.place.size]
    jobs = [
        element_job(operator, lowering, inputs, stages, place.dtype, place, is_quantised)
        for inputs, place, stages, is_quantised in slices
    ]
    if refusal := run_jobs(operator, lowering, kernel, [job for job, _ in jobs]):
        return refusal
    for (_, result), each in zip(jobs, slices, strict=True):
        if result != each.place:
            # It shares a word with its neighbour, which the array would overwrite.
            lowering.copy(result, each.place, plain=False)
    return None
