"""A map: work on the matrix program in which channels never meet.

Each result is an element of `x`, or a window of its channel, that has passed through an epilogue.
That covers element-wise steps, copies, padding, pooling and depthwise convolution.
"""

from collections.abc import Callable
from typing import NamedTuple

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.taps import LEAST_TAPS, Combine
from npu_ops.designs.gemm.epilogue.stages import Epilogue
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.products.spec import Packed, is_row
from npu_ops.hardware.formats import BF16, I8, DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import View


class Window(NamedTuple):
    combine: Combine
    down: Axis
    across: Axis
    fill: int = 0  # a word of the padding
    weights: View | None = None  # indexed (tap, channel). Without them, a sum has weights of 1

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps


class Producer(NamedTuple):
    """A 1x1 convolution of 8-bit codes, whose result stays in the core for a window to read."""

    weights: Packed
    rows: tuple[View, ...]  # the operands of its epilogue, in words
    epilogue: Epilogue
    dtype: DType  # of its result


class Map(NamedTuple):
    """Views are indexed (..., image, row, column, channel), and all have the same leading axes.

    An input whose channels have a stride of 0 has a word for each pixel, which a core spreads.
    """

    x: View
    out: View
    epilogue: Epilogue
    operands: tuple[View, ...] = ()  # of the epilogue
    window: Window | None = None
    producer: Producer | None = None  # between `x` and the window

    @property
    def multiply_adds(self) -> int:
        taps = self.window.taps if self.window and self.window.weights else 0
        return taps * self.out.size + bool(self.producer) * self.x.size * self.out.shape[-1]

    @property
    def inputs(self) -> tuple[View, ...]:
        """Those that are indexed as the result is."""
        return self.operands if self.window else (self.x, *self.operands)

    @property
    def sums(self) -> bool:
        return self.window is not None and self.window.combine is Combine.MULTIPLY_ADD

    @property
    def value_bytes(self) -> int:
        """Of the elements that the epilogue starts from."""
        return WORD_BYTES if self.sums else self.x.itemsize

    @property
    def only_moves(self) -> bool:
        """Whether those are the result already."""
        is_plain = self.epilogue.is_plain and (self.sums or self.x.dtype == self.out.dtype)
        is_whole = self.window is not None or not repeats_a_row(self.x)
        return is_plain and is_whole and self.value_bytes == self.out.itemsize

    def copies_taps(self, kernel: Kernel) -> bool:
        """Whether no command sums its window, so that each tap is copied and then added."""
        if not (self.window and self.sums):
            return False
        # Integers can be given more taps, with weights of 0.
        multiplies = kernel.dtype == I8 or (kernel.dtype == BF16 and self.window.taps >= LEAST_TAPS)
        return not (multiplies and self.x.itemsize == kernel.dtype.itemsize)

    def sums_in_pieces(self, kernel: Kernel) -> bool:
        """Whether each piece is summed just before its epilogue, so that a tile can be larger."""
        return self.sums and not (self.only_moves or self.copies_taps(kernel))

    def with_views(self, change: Callable[[View], View]) -> "Map":
        window = self.window
        if window and window.weights:
            window = window._replace(weights=change(window.weights))
        operands = tuple(map(change, self.operands))
        if producer := self.producer:
            weights = producer.weights._replace(view=change(producer.weights.view))
            producer = producer._replace(weights=weights, rows=tuple(map(change, producer.rows)))
        return Map(change(self.x), change(self.out), self.epilogue, operands, window, producer)


def repeats_a_row(view: View) -> bool:
    """Whether a tile has several pixels, and the same values for all."""
    return is_row(view) and max(view.shape[-4:-1]) > 1


def is_spread(view: View) -> bool:
    return view.strides[-1] == 0
