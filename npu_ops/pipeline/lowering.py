"""What an operator implements: a pure function from views to plans and host tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.schedule import CONTROL
from npu_ops.hardware.sizes import WORD_BYTES, words_for
from npu_ops.hardware.views import View
from npu_ops.runtime.plan import Plan

_LEAST_INTERLEAVED, _MOST_INTERLEAVED_PLANES = 4096, 4


class Refusal(NamedTuple):
    """Why the array cannot do a step whose arguments are valid. A call raises it as ValueError."""

    reason: str
    step: int = 0  # which of a graph's steps


class Cut(NamedTuple):
    """How a large step goes in parts, along one axis of its one result.

    With no `axes`, what is left of it is one part.
    """

    operation_for: Callable[[int], "Operation"]  # a part of that length
    inputs: Sequence[View]
    axes: Mapping[int, int]  # where each input that is cut has that axis
    result: View | None = None  # it may be left out if the axis is the first
    result_axis: int = 0
    least: int = 1  # parts are multiples of this
    growth: float = 1  # of a part's length, over that of the one before
    copy_cost: int = 1  # the host's time for each byte, over that of a plain copy


class Home(NamedTuple):
    """A producer writes straight into `part` of its reader's result. Both may change for that."""

    producer: "Operation"
    reader: "Operation"  # it is given its result as `out`
    allocate: Callable[["Lowering"], View]
    part: tuple[slice, ...]


class Made(NamedTuple):
    """A step, with the views that it reads."""

    operation: "Operation"
    inputs: Sequence[View]


# The step whose whole result a view is, in order, if that step could be done again now.
Maker: TypeAlias = Callable[[View], Made | None]


@dataclass(frozen=True)
class Operation(ABC):
    """An operator with its checked options. With its inputs' views, it is the key to the caches."""

    @abstractmethod
    def lower(
        self, lowering: "Lowering", inputs: Sequence[View], out: View | None
    ) -> Sequence[View] | Refusal:
        """Add the work to `lowering`, and say where the results then lie.

        The first result may be written straight to `out`. If it lies elsewhere, it is copied there.
        """

    @property
    def cached(self) -> bool:
        """False for one that is too large to keep, or unlikely to come again."""
        return True

    def batched_inputs(self, inputs: Sequence[View]) -> Sequence[int]:
        """Those whose first axis is the one result's, so that a large call can go in parts."""
        return ()

    def cut(self, lowering: "Lowering", inputs: Sequence[View], out: View | None) -> Cut | None:
        """It may first add to `lowering` the work that all parts share."""
        axes = dict.fromkeys(self.batched_inputs(inputs), 0)
        return Cut(lambda _: self, inputs, axes) if axes else None

    def after(self, producer: "Operation", count: int) -> "Operation | None":
        """Both as one step, which takes the producer's `count` inputs in place of its first."""
        return None

    def redoing(self, lowering: "Lowering", inputs: Sequence[View], maker: Maker) -> Made | None:
        """A step that makes some of these inputs itself, as that is quicker than awaiting them."""
        return None

    def home_for(
        self, producer: "Operation", position: int, readers: Sequence["Operation"]
    ) -> Home | None:
        """For its input at that position. `readers` has an entry for each read of that input."""
        return None

    def among(self, operations: Sequence["Operation"]) -> "Operation":
        """The same work, on an array program that serves these operations too."""
        return self


class Buffer(NamedTuple):
    """The memory behind some views: a caller's array, or one that a step asks for."""

    nbytes: int
    on_device: bool = True
    owns_end: bool = True  # no other array sees the rest of its last word


class HostTask(NamedTuple):
    """`function` is called with an array for each of `writes`, and then for each of `reads`."""

    function: Callable[..., object]
    writes: tuple[View, ...]
    reads: tuple[View, ...]
    copied_bytes: int = 0  # as a profile counts them
    host_bytes: int = 0


class ArrayTask(NamedTuple):
    """The plan's buffer n starts at the first word of `operands[n - 1]`."""

    plan: Plan
    operands: tuple[View, ...]

    @property
    def writes(self) -> tuple[View, ...]:
        return tuple(self.operands[index] for index in self.plan.writes)

    @property
    def reads(self) -> tuple[View, ...]:
        return tuple(self.operands[index] for index in self.plan.reads)


Task: TypeAlias = HostTask | ArrayTask


class Lowering:
    """Collects buffers and tasks. Tasks take effect in order, and touch no memory until a call."""

    def __init__(self, chip: Chip, buffers: Iterable[Buffer]) -> None:
        self.chip = chip
        self.buffers = list(buffers)
        self.tasks: list[Task] = []

    def on_device(self, view: View) -> bool:
        return self.buffers[view.buffer].on_device

    def owns_end(self, view: View) -> bool:
        """Whether no other array sees the bytes that follow the view in its last word."""
        buffer, end = self.buffers[view.buffer], view.bounds[1]
        return end % WORD_BYTES == 0 or (end == buffer.nbytes and buffer.owns_end)

    def is_packed(self, view: View) -> bool:
        """Whether it is on the device, contiguous, in native byte order and starts on a word."""
        plain = view.is_contiguous and view.dtype.isnative and view.offset % WORD_BYTES == 0
        return plain and self.on_device(view)

    def owns_its_words(self, view: View) -> bool:
        """Whether it is packed, and a run that writes its words changes no other array."""
        return self.is_packed(view) and self.owns_end(view)

    def empty(self, shape: Sequence[int], dtype: DType) -> View:
        """A contiguous tensor in a new device buffer, which starts on a 64-byte line."""
        view = View.contiguous(len(self.buffers), shape, dtype)
        self.buffers.append(Buffer(view.nbytes))
        return view

    def packed(self, view: View) -> View:
        """The view if it is packed, and otherwise a copy that is."""
        if self.is_packed(view):
            return view
        return self.copy(view, self.empty(view.shape, view.dtype.newbyteorder("=")))

    def packed_target(
        self, shape: Sequence[int], dtype: DType, out: View | None, read: Iterable[View]
    ) -> View:
        """Where a run may write whole words: `out` if that harms nothing else, or a new buffer."""
        if out and self.owns_its_words(out) and not any(map(out.overlaps, read)):
            return out
        return self.empty(shape, dtype)

    def copy(self, source: View, target: View, *, plain: bool = True) -> View:
        """On the host, as `np.copyto`. A copy that is not `plain` counts as `host_bytes`."""
        counts = (target.nbytes, 0) if plain else (0, target.nbytes)
        if target.size:
            self.tasks.append(HostTask(copy_array, (target,), (source,), *counts))
        return target

    def zero(self, target: View) -> View:
        if target.size:
            self.tasks.append(HostTask(_zero_array, (target,), ()))
        return target

    def run(self, plan: Plan, operands: Sequence[View]) -> None:
        """On the array. `as_operands(*operands)` is how the plan's transfers must name them."""
        for index in plan.reads | plan.writes:
            if not self.on_device(operands[index]):
                raise HardwareRuleError(f"{plan.program.name}: an operand is not on the device")
        for schedule in plan.schedules:
            for number, words in schedule.extents.items():
                if number != CONTROL and words > self._words_from(operands[number - 1]):
                    raise HardwareRuleError(
                        f"{plan.program.name}: a transfer passes the end of host buffer {number}"
                    )
        if plan.schedules:
            self.tasks.append(ArrayTask(plan, tuple(operands)))

    def _words_from(self, view: View) -> int:
        return words_for(self.buffers[view.buffer].nbytes) - view.first_word


def copy_array(target: Array, source: Array) -> None:
    if _interleaves_planes(target, source):
        # NumPy's inner loop would cover one pixel, which takes three to six times as long.
        for channel in range(target.shape[-1]):
            np.copyto(target[..., channel], source[..., channel], casting="unsafe")
    else:
        np.copyto(target, source, casting="unsafe")


def _interleaves_planes(target: Array, source: Array) -> bool:
    if target.size < _LEAST_INTERLEAVED or target.shape[-1] > _MOST_INTERLEAVED_PLANES:
        return False
    is_turned = target.shape == source.shape and source.strides[-2] < source.strides[-1]
    return is_turned and not np.may_share_memory(target, source)


def _zero_array(target: Array) -> None:
    target[...] = 0
