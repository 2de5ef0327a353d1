"""What a stream carries of A or B. K goes by in chunks, and a chunk in steps."""

from typing import NamedTuple, TypeAlias

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.control import Index
from npu_ops.designs.gemm.commands.lists import Span
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, Kernel
from npu_ops.designs.gemm.products.spec import Box, Packed, is_transposed, offset_of
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View


class Chunks(NamedTuple):
    """Chunks of K that follow each other: some taps of the window, and `depth` channels each."""

    taps_down: range
    taps_across: range
    first: int
    depth: int
    number: int = 1


class Rows:
    """An operand that lies in rows, as any array does."""

    def __init__(
        self,
        kernel: Kernel,
        view: View,
        axes: tuple[Axis, Axis],
        index: Index,
        joined: bool,
        zero_point: int = 0,
    ) -> None:
        self.kernel, self.view, self.axes, self.index = kernel, view, axes, index
        self.joined, self.transposed = joined, is_transposed(view)
        self.padding_word = int.from_bytes([zero_point % 256] * WORD_BYTES, signed=True)

    def region(self, box: Box, chunks: Chunks) -> Region:
        view, size = self.view, self.view.itemsize
        image, row, column, channel = view.strides[-4:]
        rows, columns = (axis.inside(each) for axis, each in self.reaches(box, chunks))
        at = box.images.start, rows.start, columns.start, chunks.first
        offset = offset_of(view, (*box.outer, *at))
        loops = (chunks.number, chunks.depth * channel), (len(self.images(box)), image)
        if self.transposed:
            return Region(
                view.buffer, offset, len(columns) * size, (*loops, (chunks.depth, channel))
            )
        lines = (*loops, (len(rows), row * rows.step))
        if self.is_dense():
            lead = offset % WORD_BYTES if columns else 0
            return Region(view.buffer, offset - lead, lead + len(columns) * column, lines)
        pixels = len(columns), column * columns.step
        return Region(view.buffer, offset, chunks.depth * size, (*lines, pixels))

    def offset(self, box: Box, first: int) -> int:
        """Of a box of a matrix, from this place along K."""
        return offset_of(self.view, (*box.outer, box.images.start, 0, box.columns.start, first))

    def signature(self, box: Box, chunks: Chunks) -> object:
        """Boxes of one size that agree in this take the same commands."""
        return self.cut(0, box.rows, chunks[0]), self.cut(1, box.columns, chunks[1])

    def cut(self, number: int, outputs: range, taps: range) -> tuple[int, int, int]:
        """Where the padding leaves pixels along one axis, and how far into a word they start."""
        axis = self.axes[number]
        pixels = axis.reach(outputs, range(axis.taps) if number and self.joined else taps)
        kept = axis.inside(pixels)
        lead = kept.start * self.view.strides[number - 3] % WORD_BYTES
        return kept.start - pixels.start, len(kept), lead

    def step_along(self, axis: int) -> tuple[int, int]:
        """So many images, rows, columns or filters of the result move its region so many bytes."""
        images, rows, columns, _ = self.view.strides[-4:]
        if self.index is Index.B:
            return 1, (images, 0, 0, columns)[axis]
        return 1, (images, rows * self.axes[0].stride, columns * self.axes[1].stride, 0)[axis]

    def images(self, box: Box) -> range:
        is_shared = self.index is Index.B and not self.view.strides[-4]
        return range(1) if is_shared else box.images

    def reaches(self, box: Box, chunks: Chunks) -> list[tuple[Axis, range]]:
        (down, across), taps = self.axes, chunks[:2]
        if self.index is Index.B:
            taps = range(1), range(1)
        elif self.joined:
            columns = across.reach(box.columns, range(across.taps))
            return [(down, down.reach(box.rows, taps[0])), (across, columns)]
        return [(down, down.reach(box.rows, taps[0])), (across, across.reach(box.columns, taps[1]))]

    def is_dense(self) -> bool:
        """Whether a row of pixels is one run, which then need not start on a word."""
        return self.joined and self.view.strides[-2] == self.view.shape[-1] * self.view.itemsize


class Panels:
    """A packed operand."""

    def __init__(
        self,
        kernel: Kernel,
        packed: Packed,
        index: Index,
        taps: tuple[int, int] = (1, 1),
        least: int = 0,
    ) -> None:
        self.kernel, self.packed, self.index = kernel, packed, index
        self.view, self.taps = packed.view, taps
        self.least = least  # panels for each step, even of a narrower box
        # The entries of its axis of steps that one of the kernel's steps takes.
        self.entries = 1 if packed.converted else kernel.panel_slivers

    def region(self, box: Box, chunks: Chunks) -> Region:
        view = self.view
        _, group, _, tap, _ = view.strides[-5:]
        (down, across), entries = self.taps, self.entries
        steps, panels = ceildiv(chunks.depth, self.kernel.step), self.panels(box)
        first_tap = chunks.taps_across.start * down + chunks.taps_down.start
        loops = (
            (chunks.number * steps, entries * down * across * tap),
            (len(chunks.taps_across), down * tap),
            (len(chunks.taps_down), chunks.taps_down.step * tap),
            (entries, down * across * tap),
            (ceildiv(panels, self.packed.panels), group),
        )
        run = min(panels, self.packed.panels) * self.packed.panel_bytes
        return Region(view.buffer, self.offset(box, chunks.first) + first_tap * tap, run, loops)

    def offset(self, box: Box, first: int) -> int:
        """Of a box, from this place along K."""
        group, within = divmod(box.columns.start, self.packed.size)
        entry = first // self.kernel.step * self.entries * self.taps[0] * self.taps[1]
        panel = within // BLOCK_SIDE * self.packed.panel_bytes
        return offset_of(self.view, (*box.outer, box.images.start, group, 0, entry, panel))

    def signature(self, box: Box, chunks: Chunks) -> object:
        return None

    def step_along(self, axis: int) -> tuple[int, int]:
        images, groups = self.packed.view.strides[-5:-3]
        if axis == (2 if self.index is Index.A else 3):
            return self.packed.size, groups
        return 1, 0 if axis else images

    def panels(self, box: Box) -> int:
        """That a stream carries for each step: part of a group, or whole ones."""
        panels = max(self.least, ceildiv(len(box.columns), BLOCK_SIDE))
        return panels if panels <= self.packed.panels else round_up(panels, self.packed.panels)

    def kept(self, carried: Box, own: Box) -> Span:
        """What a core needs of the bytes that a stream carries for one entry."""
        size, first = self.packed.panel_bytes, own.columns.start - carried.columns.start
        panels = ceildiv(len(own.columns), BLOCK_SIDE)
        return Span(self.panels(carried) * size, first // BLOCK_SIDE * size, panels * size, 1)


Operand: TypeAlias = Rows | Panels
