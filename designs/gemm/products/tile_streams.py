"""How a column's cores share out a tile, and what each stream carries for it."""

import itertools

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.control import Index, Stream
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.products.coded_operand import CodedPanels
from npu_ops.designs.gemm.products.layout import Numbers, Shape, Tiling, shape_of
from npu_ops.designs.gemm.products.operands import Chunks, Operand, Panels, Rows
from npu_ops.designs.gemm.products.results import region_of
from npu_ops.designs.gemm.products.spec import Box, Packed, Product, is_row
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.hardware.sizes import pieces


class TileStreams:
    def __init__(self, kernel: Kernel, product: Product, tiling: Tiling) -> None:
        self.kernel, self.product, self.tiling = kernel, product, tiling
        self.shape = Shape(*map(int, shape_of(kernel, product, tiling)))
        self.operands = [] if product.a is None else [*map(self._operand, (Index.A, Index.B))]
        whole, rest = divmod(product.channels, tiling.chunk)
        runs = [(0, tiling.chunk, whole), (product.channels - rest, rest, 1)]
        phases = range(tiling.phases)
        # Each group of taps has a header of its own, as the padding cuts each one differently.
        self.groups = [
            [Chunks(y[n :: len(phases)], x, *run) for n in phases for run in runs if all(run[1:])]
            for y, x in itertools.product(*map(pieces, product.taps, tiling.taps))
        ]

    def shares(self, box: Box) -> list[Box]:
        """For each core."""
        axis, ways, filters = self.tiling.axis, self.tiling.ways, self.tiling.filters
        size: Numbers = self.tiling[axis]
        pixels, shares = [*box.pixels], []
        for m in range(ways):
            pixels[axis] = box.pixels[axis][m * size :][:size]
            images, rows, columns = pixels
            for n in range(CORES_PER_COLUMN // ways):
                own = box.filters[n * filters :][:filters]
                shares.append(Box(box.outer, images, rows, columns, own))
        return shares

    def carried(self, operand: Operand, box: Box, own: Box) -> tuple[Stream, Box]:
        """The stream that brings a core the operand, and the box that it carries it for."""
        if operand.index != self.tiling.on_rows:
            return Stream.COLUMN, box
        pixels, filters = (own, box) if operand.index is Index.A else (box, own)
        return Stream.ROW, Box(*pixels[:-1], filters.filters)

    def depth(self, chunks: Chunks) -> int:
        """For B, whose run of K covers a whole row of joined taps."""
        return self.product.run if self.product.joins_taps else chunks.depth

    def region(self, operand: Operand, box: Box, chunks: Chunks) -> Region:
        if operand.index is Index.A:
            return operand.region(box, chunks)
        return operand.region(box.of_b(), Chunks(*chunks[:3], self.depth(chunks), chunks.number))

    def kept_regions(self, box: Box) -> list[Region]:
        """What stays in the cores from tile to tile: the epilogue's rows, and a small B."""
        product = self.product
        kept = [Region(*region_of(view, box)[:3]) for view in product.operands if is_row(view)]
        if self.shape.resident_bytes:
            whole = Chunks(range(product.taps[0]), range(product.taps[1]), 0, product.channels)
            kept.append(self.region(self.operands[1], box, whole))
        return kept

    def epilogue_regions(self, box: Box) -> list[Region]:
        regions = [region_of(view, box) for view in self.product.operands if not is_row(view)]
        if partials := self.product.partials:
            first = region_of(partials[0], box)
            loops = (partials.shape[0], partials.strides[0]), *first.loops
            regions.insert(0, first._replace(loops=loops))
        return regions

    def _operand(self, index: Index) -> Operand:
        product, is_a = self.product, index is Index.A
        source = product.a if is_a else product.b
        assert source is not None
        if isinstance(source, Packed):
            least = source.panels if self.tiling.in_place else 0
            if self.shape.b_in_place and not self.shape.resident_bytes:
                least = self.shape.b_pitch
            kind = CodedPanels if source.expansion else Panels
            return kind(self.kernel, source, index, product.taps, least)
        plain = Axis.identity(1), Axis.identity(product.out.shape[-1])
        axes = (product.down, product.across) if is_a else plain
        return Rows(self.kernel, source, axes, index, product.joins_taps, product.zero_point)
