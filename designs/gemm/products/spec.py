"""What a plan needs to know of a product. A matrix product is a convolution with one tap."""

import math
from collections.abc import Callable
from operator import mul
from typing import NamedTuple

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.epilogue.stages import Epilogue
from npu_ops.designs.gemm.products.expansion import Expansion
from npu_ops.hardware.views import View

# A convolution with so few channels, or bytes in a pixel, takes each row of its window as one run.
_MOST_JOINED_CHANNELS, _MOST_JOINED_BYTES = 12, 24
_LONGEST_JOINED_RUN = 4096


class Packed(NamedTuple):
    """An operand in the cores' order. Its view is indexed (..., image, group, 1, step, byte).

    A group is some rows of A or columns of B, and holds one panel after another for each step of
    K. Until it is converted it holds slivers instead, with a step for each 32 bytes of K. A
    convolution's steps go down each column of its window, and only then on along K.
    """

    view: View
    panels: int  # that a group has room for
    size: int  # the rows or columns in a group
    converted: bool
    expansion: Expansion | None = None  # of a weight in 4 or 8 bits, whose steps are its entries

    @property
    def panel_bytes(self) -> int:
        return self.view.shape[-1] // self.panels


class Product(NamedTuple):
    """Views are indexed (..., image, row, column, channel), and all have the same leading axes.

    A matrix is an image of one row, and K is its channels. That goes for B too, which thus has a
    pixel for each column of the result. Either the channels or the columns are contiguous.
    """

    a: View | Packed | None
    b: View | Packed | None
    down: Axis
    across: Axis
    channels: int
    out: View
    epilogue: Epilogue
    operands: tuple[View, ...] = ()  # of the epilogue
    partials: View | None = None  # without A and B, the sums are those along its first axis
    drift: int = 0  # the roundings that the result's own precision hides
    joins_taps: bool = False
    zero_point: int = 0  # what the padding of an 8-bit A reads as

    @property
    def taps(self) -> tuple[int, int]:
        return self.down.taps, 1 if self.joins_taps else self.across.taps

    @property
    def run(self) -> int:
        """The length of K that one tap covers."""
        return self.channels * (self.across.taps if self.joins_taps else 1)

    @property
    def depth(self) -> int:
        """K."""
        return self.run * math.prod(self.taps)

    @property
    def expansion(self) -> Expansion | None:
        return self.b.expansion if isinstance(self.b, Packed) else None

    @property
    def has_b_for_each_image(self) -> bool:
        view = self.b.view if isinstance(self.b, Packed) else self.b
        axis = -5 if isinstance(self.b, Packed) else -4
        return view is not None and view.shape[axis] > 1 and view.strides[axis] != 0

    @property
    def needed_read_bytes(self) -> int:
        """What any implementation must read."""
        assert isinstance(self.a, View) and self.b
        axes, b = (self.down, self.across), self.b
        pixels = math.prod(min(axis.size, axis.outputs * axis.taps) for axis in axes)
        a_bytes = _stored(self.a[..., 0, 0, :]) * pixels
        if isinstance(b, Packed):
            padded = _stored(b.view) * self.out.shape[-1] // (b.view.shape[-4] * b.size)
            plain = (
                _stored(b.view[..., 0, 0, 0, 0]) * self.out.shape[-1] * self.depth * self.a.itemsize
            )
        b_bytes = min(padded, plain) if isinstance(b, Packed) else _stored(b)
        return a_bytes + b_bytes + sum(map(_stored, self.operands))

    def with_views(self, change: Callable[[View], View]) -> "Product":
        a, b = (
            each._replace(view=change(each.view))
            if isinstance(each, Packed)
            else each and change(each)
            for each in (self.a, self.b)
        )
        operands, partials = (
            tuple(map(change, self.operands)),
            self.partials and change(self.partials),
        )
        return self._replace(a=a, b=b, out=change(self.out), operands=operands, partials=partials)


class Box(NamedTuple):
    """Some of a product's results."""

    outer: tuple[int, ...]  # an index for each leading axis
    images: range
    rows: range
    columns: range
    filters: range

    @property
    def pixels(self) -> tuple[range, range, range]:
        return self.images, self.rows, self.columns

    @property
    def is_empty(self) -> bool:
        return not (self.images and self.rows and self.columns and self.filters)

    def of_b(self) -> "Box":
        return Box(self.outer, self.images, range(1), self.filters, self.filters)


def is_transposed(view: View) -> bool:
    """Whether its columns are contiguous, and not its channels."""
    return view.strides[-1] != view.itemsize


def is_row(operand: View) -> bool:
    """Whether an operand of the epilogue is the same for every pixel of a tile."""
    leading = zip(operand.shape[-4:-1], operand.strides[-4:], strict=False)
    return all(size == 1 or stride == 0 for size, stride in leading)


def can_join_taps(channels: int, itemsize: int, taps: int) -> bool:
    is_narrow = channels <= _MOST_JOINED_CHANNELS or channels * itemsize <= _MOST_JOINED_BYTES
    return is_narrow and 1 < taps <= _LONGEST_JOINED_RUN // channels


def _stored(view: View) -> int:
    """Its bytes, without those that it repeats."""
    sizes = (size for size, stride in zip(view.shape, view.strides, strict=True) if stride)
    return math.prod(sizes) * view.itemsize


def offset_of(view: View, index: tuple[int, ...]) -> int:
    return view.offset + sum(map(mul, index, view.strides))
