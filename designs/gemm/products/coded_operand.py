"""How a weight in 4- or 8-bit codes reaches the multiplier."""

from npu_ops.designs.gemm.commands.coded import Expand
from npu_ops.designs.gemm.commands.control import Clear, indexed
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.lists import Span
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, SLIVER_BYTES
from npu_ops.designs.gemm.products.expansion import LEAST_EXPANDED_PANELS, Expansion
from npu_ops.designs.gemm.products.operands import Chunks, Panels
from npu_ops.designs.gemm.products.readers import Feed, Reader, Steps, reader_for
from npu_ops.designs.gemm.products.spec import Box
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import F16
from npu_ops.hardware.sizes import ceildiv


class CodedPanels(Panels):
    @property
    def expansion(self) -> Expansion:
        assert self.packed.expansion
        return self.packed.expansion

    def region(self, box: Box, chunks: Chunks) -> Region:
        """Its chunks are the layout's own."""
        expansion, entry = self.expansion, self.packed.view.strides[-2]
        first = super().region(box, chunks._replace(first=0))
        loops = (
            (chunks.number, expansion.entries(expansion.chunk) * entry),
            (expansion.entries(chunks.depth, self.kernel.step), entry),
            first.loops[-1],
        )
        offset = first.offset + expansion.entries(chunks.first) * entry
        return first._replace(offset=offset, loops=loops)


class _CodeReader(Reader):
    """Keeps a chunk's zero points and scales, then one step's codes, and for f16 those in f32."""

    def __init__(self, operand: CodedPanels, feed: Feed) -> None:
        own, carried, self._expansion = feed.own.columns, feed.carried.columns, operand.expansion
        super().__init__(operand.kernel, operand.index, feed, ceildiv(len(own), BLOCK_SIDE))
        size, first = self._expansion.panel_bytes, (own.start - carried.start) // BLOCK_SIDE
        self._entry = Span(operand.panels(feed.carried) * size, first * size, self.panels * size, 1)
        self._plane_bytes = self.sliver_stride // SLIVER_BYTES * size
        self._codes = feed.buffers.chunk + self._expansion.planes_in_core * self._plane_bytes
        self.steps = Steps(along=self.kernel.step)

    def start(self) -> None:
        self.commands.add(Clear(self.feed.buffers.chunk, self._codes - self.feed.buffers.chunk))

    def receive(self) -> None:
        absent_bytes = 0 if self._expansion.has_zero_points else self._plane_bytes
        self._receive(self.feed.buffers.chunk + absent_bytes, self._expansion.planes)

    def load_slivers(self, skipped: int, depth: int, target: int) -> None:
        expansion = self._expansion
        self._receive(self._codes, self.kernel.panel_slivers)
        is_half = expansion.dtype == F16
        wide = self._codes + self.kernel.panel_slivers * self._plane_bytes
        for sliver in range(self.kernel.panel_slivers):
            place = target + sliver * self.sliver_stride
            codes, depth = self._codes + sliver * self._plane_bytes, indexed(skipped, self.index)
            places = wide if is_half else place, codes, self.feed.buffers.chunk, depth
            sizes = expansion.panel_bytes, self._plane_bytes, expansion.bits
            self.commands.add(Expand.of(places, max(self.panels, LEAST_EXPANDED_PANELS), *sizes))
            if is_half:
                vectors = 2 * self.panels * SLIVER_BYTES // VECTOR_BYTES
                self.commands.map(Op.NARROW, ElementWise(place, wide, 0, 0, 0b110, vectors))

    def _receive(self, address: int, entries: int) -> None:
        spans = Span(entries, 0, entries, self._plane_bytes), self._entry
        self.commands.receive(self.feed.stream, address, spans)


reader_for.register(CodedPanels, _CodeReader)
