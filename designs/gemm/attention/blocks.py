"""Attention on blocks of scores, which one command turns into the multiplier's next operand.

K, V and the weights are each gathered and converted whole, so a chunk takes about twenty commands.
"""

import math

import numpy as np

from npu_ops.designs.gemm.attention.block_layout import (
    WORKSPACE_BLOCKS,
    Layout,
    keeps_mask,
    layouts,
    streamed_bytes,
    weight_panels,
)
from npu_ops.designs.gemm.attention.pairs import half_of, hand_down, merge
from npu_ops.designs.gemm.attention.panels import (
    SLIVER_VALUES,
    KeyPacker,
    both_halves,
    clear_future,
    convert_rows,
    convert_values,
    gather,
    padded,
    panel_bytes,
    receive,
)
from npu_ops.designs.gemm.attention.plan import (
    Attention,
    AttentionTiles,
    Phase,
    carried,
    of_mask,
)
from npu_ops.designs.gemm.commands.control import Clear, Index, Stream, indexed
from npu_ops.designs.gemm.commands.lists import Commands
from npu_ops.designs.gemm.commands.matrix import Convert, Multiply, Unblock
from npu_ops.designs.gemm.commands.rows import Softmax
from npu_ops.designs.gemm.epilogue.instructions import float_bits
from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.products.results import region_of
from npu_ops.designs.gemm.products.spec import Box, offset_of
from npu_ops.designs.gemm.rows.commands import LOWEST, Tile
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.schedule import CONTROL
from npu_ops.hardware.sizes import ceildiv, pieces, round_up
from npu_ops.hardware.views import View

_MINUS_INFINITY = 0xFF80
# A total starts from this, so that a query that sees no key divides zeros by it. One that does see
# a key has a total of at least 0.7.
_LEAST_TOTAL = 2.0**-60
# Rescaling keeps 17 bits of the sums, which more chunks than this could wear down.
_MOST_CHUNKS = 512
# Fewer keys than this are not worth a transfer that aligns them.
_ALIGNED_KEYS = 128


def block_attention(kernel: Kernel, attention: Attention) -> "BlockAttention | None":
    """None if the program or the call needs attention on rows."""
    mask = attention.mask
    if not kernel.runs(Softmax) or (mask and (mask.dtype != BF16 or attention.is_causal)):
        return None
    keys = attention.k.shape[-2]
    precise = (
        each for each in layouts(kernel, attention) if keys <= _MOST_CHUNKS * each.tiling.keys
    )
    candidates = (
        BlockAttention(kernel, attention, layout)
        for layout in sorted(precise, key=lambda each: each.cycles)
    )
    return next((tiles for tiles in candidates if tiles.fits), None)


class BlockAttention(AttentionTiles):
    packer: KeyPacker | None = None  # whose step must come first

    def __init__(self, kernel: Kernel, attention: Attention, layout: Layout) -> None:
        if not layout.pieces:
            self.packer = KeyPacker(kernel, attention, layout.tiling.keys)
            shape = *attention.k.shape[:-2], *self.packer.panels.shape[-2:]
            attention = attention._replace(panels=self.packer.panels.broadcast_to(shape))
        super().__init__(kernel, attention, layout.tiling, layout.tile_cycles, layout.memory.end)
        self._memory, self._pieces = layout.memory, layout.pieces
        self._key_cores = layout.key_cores
        self._features = range(attention.q.shape[-1])
        self._depth = round_up(len(self._features), kernel.step)
        self._keeps_row = keeps_mask(attention)
        is_whole = self._keeps_row or layout.tiling.keys == attention.k.shape[-2]
        # It is sent once, and not with each chunk.
        self._kept_mask = attention.mask if is_whole else None

    @property
    def _result(self) -> int:
        return self._memory.scores

    def _first_regions(self, box: Box) -> list[Region]:
        """A mask goes first, so that one transfer can bring Q, K and V."""
        q = region_of(self._attention.q, box._replace(filters=self._features))
        mask = self._kept_mask
        if not mask:
            return [q]
        kept = region_of(mask, of_mask(mask, box, range(mask.shape[-1])))
        filler = self._filler(box)
        return [*[Region(CONTROL, 0, filler)] * (filler > 0), kept, q]

    def _regions(self, box: Box, keys: range) -> list[Region]:
        _, k, v, _, mask, *_ = self._attention
        regions = []
        if mask and not self._kept_mask:
            regions.append(region_of(mask, of_mask(mask, box, keys)))
        if panels := self._attention.panels:
            at = *box.outer, box.images.start, 0, keys.start // self._tiling.keys, 0
            size = sum(panel_bytes(self._kernel, self._attention, len(keys)))
            return [*regions, Region(panels.buffer, offset_of(panels, at), size)]
        regions.append(region_of(k, carried(k, box, keys, self._features)))
        return [*regions, region_of(v, carried(v, box, keys, box.filters))]

    def _filler(self, box: Box) -> int:
        """Bytes ahead of a mask, which put the keys on a vector, where they are copied faster."""
        mask, keys = self._kept_mask, range(self._attention.k.shape[-2])
        if not mask or len(keys) < _ALIGNED_KEYS:
            return 0
        return -region_of(mask, of_mask(mask, box, keys)).nbytes % VECTOR_BYTES

    def _attend(self, commands: Commands, box: Box, own: Box, phase: Phase, core: int) -> None:
        at, rows = self._memory, ceildiv(len(own.columns), BLOCK_SIDE)
        width = round_up(len(own.filters), self._kernel.least_columns)
        softmax = Softmax(
            *(at.scores, at.weights, at.result, at.peaks, at.workspace, rows, 0),
            width // BLOCK_SIDE,
            weight_panels(self._kernel, len(own.columns)) * SLIVER_BYTES,
            is_masked=False,
        )
        if phase.begins:
            self._start(commands, rows)
            if self._kept_mask:
                commands.skip(Stream.COLUMN, self._filler(box))
                self._receive_mask(commands, box, own, range(self._attention.k.shape[-2]))
            self._receive_queries(commands, box, own)
            if not phase.is_alone:
                commands.add(Clear(at.result, rows * width // BLOCK_SIDE * BLOCK_BYTES))
        in_pairs = self._key_cores > 1
        keys = half_of(self._kernel, phase.keys, core) if in_pairs else phase.keys
        with commands.loop(phase.chunks, a=len(phase.keys) * BF16.itemsize):
            if not self._kept_mask:
                self._receive_mask(commands, box, own, keys)
            if keys:
                self._score(commands, box, own, phase.keys, keys)
                self._soften(commands, own, phase._replace(keys=keys), softmax)
                self._weigh(commands, box, own, phase, keys)
            else:
                commands.skip(Stream.COLUMN, sum(r.nbytes for r in self._regions(box, phase.keys)))
        if phase.ends and in_pairs:
            hand_down(commands, self._kernel, softmax, core)
        if phase.ends and not (in_pairs and core):
            if in_pairs:
                merge(commands, softmax)
            else:
                commands.add(softmax)
            commands.add(Unblock(at.scores, at.result, rows, width // BLOCK_SIDE))
            Tile(commands, BF16, len(own.columns), len(own.filters), width).pack(at.scores)

    def _start(self, commands: Commands, rows: int) -> None:
        at, totals = self._memory, self._memory.workspace + WORKSPACE_BLOCKS * BLOCK_BYTES
        scale = self._attention.scale * math.log2(math.e) / 4
        high = np.array(scale, BF16)
        least = 0 if self._attention.blind_is_nan else float_bits(_LEAST_TOTAL)
        # Each clears a whole block, of which the next takes over the second half.
        for index, part in enumerate((high, np.array(float(high) - scale, BF16))):
            word = both_halves(int(part.view(np.uint16)))
            commands.add(Clear(at.workspace + index * BLOCK_BYTES // 2, BLOCK_BYTES, word))
        commands.add(Clear(totals - BLOCK_BYTES, BLOCK_BYTES))
        commands.add(Clear(totals, rows * BLOCK_BYTES, least))
        commands.add(Clear(at.peaks, rows * VECTOR_BYTES, LOWEST.bits))

    def _receive_queries(self, commands: Commands, box: Box, own: Box) -> None:
        at, sent, kept = self._memory, *(x._replace(filters=self._features) for x in (box, own))
        shape = len(own.columns), self._depth
        receive(commands, self._attention.q, (sent, kept), at.panels, shape)
        convert_rows(commands, self._kernel, (at.panels, at.scores, at.q), shape)

    def _receive_mask(self, commands: Commands, box: Box, own: Box, keys: range) -> None:
        """One row of all the keys stays as it is. Any other mask becomes slivers at once."""
        if mask := self._attention.mask:
            sent, kept = (of_mask(mask, each, keys) for each in (box, own))
            at, count = self._memory, round_up(len(keys), self._kernel.least_columns)
            landing = at.mask_row if self._keeps_row else at.scores
            shape = len(kept.columns), count
            receive(commands, mask, (sent, kept), landing, shape, _MINUS_INFINITY)
            if not self._keeps_row:
                self._gather_mask(commands, own, landing, count, len(kept.columns))

    def _gather_mask(self, commands: Commands, own: Box, source: int, keys: int, rows: int) -> None:
        table = np.arange(self._weight_rows(own)) % rows * keys
        table = table + np.arange(0, keys, SLIVER_VALUES)[:, None]
        gather(commands, self._memory.weights, source, table)

    def _score(self, commands: Commands, box: Box, own: Box, chunk: range, keys: range) -> None:
        kernel, at, k = self._kernel, self._memory, self._attention.k
        rows = ceildiv(len(own.columns), BLOCK_SIDE)
        for piece in pieces(len(keys), self._pieces.keys if self._pieces else len(keys)):
            shape = padded(kernel, len(piece), len(self._features), of_values=False)
            if self._pieces:
                boxes = _boxes(k, box, own, chunk, keys, piece, self._features)
                receive(commands, k, boxes, at.panels, shape)
                convert_rows(commands, kernel, (at.panels, at.key_slivers, at.panels), shape)
            sums = at.scores + piece.start // BLOCK_SIDE * BLOCK_BYTES
            first = Multiply(at.q, at.panels, sums, rows, shape[0] // BLOCK_SIDE, 0, 0)
            commands.add(Clear(sums, rows * first.b_panels * BLOCK_BYTES))
            self._multiply(commands, first, rows, self._depth // kernel.step)

    def _multiply(self, commands: Commands, first: Multiply, a_panels: int, steps: int) -> None:
        """Panels that were converted ahead arrive a few steps at a time, as a FIFO holds them."""
        kernel = self._kernel
        a_bytes, b_bytes = (count * kernel.panel_bytes for count in (a_panels, first.b_panels))
        at_once = steps if self._pieces else max(streamed_bytes(kernel) // b_bytes, 1)
        for some in pieces(steps, at_once):
            if not self._pieces:
                commands.move(Stream.COLUMN, first.b, len(some) * b_bytes)
            for step in some:
                b = first.b + (step - some.start) * b_bytes
                commands.add(first._replace(a=first.a + step * a_bytes, b=b))

    def _soften(self, commands: Commands, own: Box, phase: Phase, softmax: Softmax) -> None:
        """From scores to the panels of their weights."""
        kernel, at, keys = self._kernel, self._memory, phase.keys
        count = round_up(len(keys), kernel.least_columns)
        hides = not self._attention.mask and (phase.is_diagonal or len(keys) < count)
        if self._keeps_row:
            first = indexed(at.mask_row + keys.start * BF16.itemsize, Index.A)
            self._gather_mask(commands, own, first, count, 1)
        elif hides:
            # Each row of a sliver is a window onto sixteen zeros and sixteen minus infinities.
            seen = own.columns.start + 1 - keys.start + np.arange(self._weight_rows(own))
            seen = seen.clip(None if phase.is_diagonal else len(keys), len(keys))
            zeros = (seen - np.arange(0, count, SLIVER_VALUES)[:, None]).clip(0, SLIVER_VALUES)
            edge = commands.table(np.repeat([0, _MINUS_INFINITY], SLIVER_VALUES))
            gather(commands, at.weights, edge, SLIVER_VALUES - zeros)
        if phase.is_diagonal:
            clear_future(commands, at.scores, own.columns, keys, count // BLOCK_SIDE)
        commands.add(
            softmax._replace(
                key_blocks=count // BLOCK_SIDE,
                result_blocks=0 if phase.is_alone else softmax.result_blocks,
                is_masked=hides or self._attention.mask is not None,
            )
        )
        panels, steps = weight_panels(kernel, len(own.columns)), count // kernel.step
        if kernel.panel_slivers == 1:
            panels, steps = panels * steps, 1
        for step in range(steps):
            source = at.weights + step * kernel.panel_slivers * softmax.pitch
            target = at.scores + step * panels * kernel.panel_bytes
            commands.add(Convert(target, source, panels, softmax.pitch))

    def _weigh(self, commands: Commands, box: Box, own: Box, phase: Phase, keys: range) -> None:
        kernel, at, v = self._kernel, self._memory, self._attention.v
        width = round_up(len(own.filters), kernel.least_columns)
        rows, columns = ceildiv(len(own.columns), BLOCK_SIDE), width // BLOCK_SIDE
        panels = weight_panels(kernel, len(own.columns))
        if phase.is_alone:
            commands.add(Clear(at.result, rows * columns * BLOCK_BYTES))
        for piece in pieces(len(keys), self._pieces.values if self._pieces else len(keys)):
            shape = padded(kernel, len(piece), width, of_values=True)
            if self._pieces:
                boxes = _boxes(v, box, own, phase.keys, keys, piece, box.filters)
                receive(commands, v, boxes, at.panels, shape)
                convert_values(commands, kernel, (at.panels, at.value_slivers, at.panels), shape)
            weights = at.scores + piece.start // kernel.step * panels * kernel.panel_bytes
            first = Multiply(weights, at.panels, at.result, rows, columns, 0, 0)
            self._multiply(commands, first, panels, shape[0] // kernel.step)

    def _weight_rows(self, own: Box) -> int:
        return weight_panels(self._kernel, len(own.columns)) * BLOCK_SIDE


def _boxes(
    view: View, box: Box, own: Box, chunk: range, keys: range, piece: range, features: range
) -> tuple[Box, Box]:
    """What is sent and what is kept of a piece of a core's keys. Half a chunk is one piece."""
    kept = keys[piece.start : piece.stop]
    sent = kept if keys == chunk else chunk
    return carried(view, box, sent, features), carried(view, own, kept, features)
