"""Estimates the cycles of a product for many tilings at once, so each number may be an array."""

import math

import numpy as np

from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    CORES_PER_COLUMN,
    SLIVER_ROW_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.products.layout import (
    Numbers,
    OnRows,
    Shape,
    Tiling,
    arrives_by_step,
    chunk_bytes,
    patch_rows,
    product_steps,
    span,
    tiles_of_sums,
)
from npu_ops.designs.gemm.products.long_sums import partial_steps
from npu_ops.designs.gemm.products.spec import Packed, Product, is_row, is_transposed
from npu_ops.hardware.chips import NPU1, NPU2, VECTOR_BYTES
from npu_ops.hardware.formats import F16
from npu_ops.hardware.rates import DRAM_BYTES_PER_CYCLE, LINE_BYTES, RUN_LOSS_BYTES, dram_cost_bytes
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View

# In cycles, fitted to the cost model's times for a thousand tilings of networks' layers and of
# random products.
_COMMAND = 73
_PASS = 56
_LISTED_STEP = 100
_GATHER = 34
_ALIGNED_SLIVER = 12
_UNALIGNED_SLIVER = 37
_OBJECT = 90
_ROW = 120
_UNALIGNED_ROW = 67
_JOINED_ROW = 100
_SHORT_ROW_BYTE = 0.18
_CHUNK = 420
_PIECE = 130
_VECTOR = 2.1
_CLOSED_GAP = 31
_CLOSED_SHORT_GAP = 17
_TILE = 1300
_HEADER = 2100
_START = 9900
# A transfer while the array runs, and one before it can begin.
_TRANSFER = 890
_FIRST_TRANSFER = 260
# Each port of results, and each idle column. Rows that are used count as so many.
_PORT = 350
_ROW_PORTS = 9.7
# These shares of a transfer make a drain, which often joins the one before it.
_DRAIN = 0.11
_WHOLE_ROWS_DRAIN = 0.072
# The objects that have arrived by the time that a core turns to them.
_OBJECTS_AHEAD = 1.0
# What is not the slowest part still delays it by this share.
_UNHIDDEN = 0.1
_UNHIDDEN_COPYING = 0.15
_UNHIDDEN_LAST_WRITES = 0.65

STREAM_BYTES_PER_CYCLE = {NPU1: 3.8, NPU2: 7.6}
# Of a core's memory: its state, its commands and the epilogue's rows.
_LEAST_FIXED_BYTES = 3000
# Shorter rows are copied in a loop that is not pipelined.
_SHORT_ROW = 512
_EXPANDED_SLIVER = {NPU1: 32, NPU2: 20}
_COPIED_BYTES_PER_CYCLE = {NPU1: 32, NPU2: 64}
# DRAM's rates for writes, and for reads and writes together, over its rate for reads.
WRITE_RATES = {NPU1: (1, 2), NPU2: (0.62, 1.24)}


def rough_estimate(kernel: Kernel, product: Product, tiling: Tiling) -> tuple[Numbers, Numbers]:
    """The cycles, whatever the chunks and streams, and the steps of K that there is room for."""
    extents, size, chip = product.out.shape[-4:], kernel.dtype.itemsize, kernel.chip
    column, steps = [*map(np.minimum, tiling.column_tile, extents)], product_steps(kernel, product)
    tiles = math.prod(map(ceildiv, extents, column), start=math.prod(product.out.shape[:-4]))
    rounds, panels = ceildiv(tiles, chip.columns), ceildiv(math.prod(tiling[:3]), BLOCK_SIDE)
    own, carried = (
        images
        * span(product.down, rows, tiling.taps[0])
        * span(product.across, columns, tiling.taps[1])
        for images, rows, columns, _ in (tiling[:4], column)
    )
    blocks, b_bytes = panels * (tiling.filters // BLOCK_SIDE), product.depth * size
    own_b, carried_b = (n * b_bytes for n in (tiling.filters, column[3]))
    if product.has_b_for_each_image:
        own_b, carried_b = own_b * tiling.images, carried_b * column[0]
    own_a, carried_a = (n * (product.channels * size) for n in (own, carried))
    step = blocks * kernel.block_cycles + panels * _UNALIGNED_SLIVER + 2 * _COMMAND
    tile = steps * step + blocks * (4 * (_VECTOR + 10)) + 2 * _TILE
    by_stream = [
        np.maximum(
            rounds * (tile + on_columns / STREAM_BYTES_PER_CYCLE[chip]),
            (tiles * on_columns + rounds * CORES_PER_COLUMN * on_rows) / DRAM_BYTES_PER_CYCLE[chip],
        )
        for on_columns, on_rows in ((carried_a, own_b), (carried_b, own_a))
    ]
    if isinstance(b := product.b, Packed) and extents[-1] > b.size:
        # A row's stream stays inside one group of B, or takes whole ones.
        is_cut = (b.size % tiling.filters > 0) & (tiling.filters % b.size > 0)
        by_stream[0] = by_stream[0] * np.where(
            is_cut & (b_bytes * tiling.filters > kernel.memory_bytes / 2), math.inf, 1
        )
    sums = blocks * (BLOCK_BYTES * tiles_of_sums(kernel, product)) + panels * kernel.panel_bytes
    pixel = min(product.channels, product.channels if product.joins_taps else kernel.step) * size
    room = (kernel.memory_bytes - _LEAST_FIXED_BYTES - sums) * product.down.stride // (own * pixel)
    return _START + np.minimum(*by_stream) + tiles * _TRANSFER, room


class Estimator:
    def __init__(self, kernel: Kernel, product: Product, tiling: Tiling, shape: Shape) -> None:
        self.kernel, self.product, self.tiling, self.shape = kernel, product, tiling, shape
        extents = product.out.shape[-4:]
        self.column = [*map(np.minimum, tiling.column_tile, extents)]
        self.own = [*map(np.minimum, tiling[:4], self.column)]
        images, rows, across, filters = map(ceildiv, extents, self.column)
        outer = math.prod(product.out.shape[:-4])
        self.tiles = outer * images * rows * across * filters
        own_bs = filters * (outer * images if product.has_b_for_each_image else 1)
        apart: Numbers = np.where(
            tiling.on_rows == OnRows.A, self.tiles // filters, np.where(tiling.on_rows, own_bs, 1)
        )
        self.side_by_side = np.minimum(self.tiles // apart, kernel.chip.columns)
        self.rounds = apart * ceildiv(self.tiles // apart, kernel.chip.columns)

        # A column takes a new header at each edge of the image, and for other filters.
        edges = np.minimum(rows, 3 if product.down.before else 2)
        kinds = outer * filters * edges * np.minimum(across, across if extents[1] > 1 else 2)
        changes = np.where(tiling.on_rows == OnRows.A, self.tiles, kinds - apart)
        self.headers = np.minimum(self.rounds, apart + changes / self.side_by_side)
        self.rate = STREAM_BYTES_PER_CYCLE[kernel.chip]
        self.read: Numbers = 0
        self.written: Numbers = 0
        self.drain: Numbers = 0
        # Those of each tile, of each round and of each header.
        self.transfers: list[Numbers] = [0, 0, 1]

    def cycles(self, piece: Numbers) -> tuple[Numbers, Numbers]:
        """The whole job's, and its rounds."""
        chip, shape, width = self.kernel.chip, self.shape, self.side_by_side
        tile = _TILE + self._products() + self._epilogue(piece)
        kept = shape.resident_bytes * (CORES_PER_COLUMN // self.tiling.ways)
        cores = tile * self.rounds + self.headers * (_HEADER + kept / self.rate)

        each_tile, each_round, each_header = self.transfers
        each_header = (each_header + (kept > 0)) * width
        transfers = each_tile * self.tiles + each_round * self.rounds + each_header * self.headers
        # Each port that is used ends with some padding, and idle columns must skip what rows bring.
        drains = width * (1 + (math.prod(map(ceildiv, self.column, self.own)) > 2))
        ports = _PORT * (drains + (self.tiling.on_rows > 0) * (_ROW_PORTS + chip.columns - width))
        issuing = (transfers + self.drain * drains * self.rounds) * _TRANSFER + ports

        (alone, together), rate = WRITE_RATES[chip], DRAM_BYTES_PER_CYCLE[chip]
        read, written = self.read + kept * width * self.headers, self.written * self.tiles
        dram = np.maximum(np.maximum(read, written / alone), (read + written) / together) / rate
        longest = np.maximum(np.maximum(cores, dram), issuing)
        first = _START + ports + _FIRST_TRANSFER * (each_header + each_round + each_tile * width)
        last = _UNHIDDEN_LAST_WRITES / alone / rate * self.written * width
        return first + longest + _UNHIDDEN * (cores + dram + issuing - longest) + last, self.rounds

    def _reads(
        self, on_rows: Numbers, size: Numbers, run: Numbers, chunks: Numbers, transfers: Numbers
    ) -> None:
        """Notes the chunks that each stream carries in a round."""
        count = np.where(on_rows, CORES_PER_COLUMN * self.rounds, self.tiles)
        self.read = self.read + count * chunks * dram_cost_bytes(size, run)
        on_a_row = on_rows * transfers
        self.transfers[0] = self.transfers[0] + transfers - on_a_row
        self.transfers[1] = self.transfers[1] + CORES_PER_COLUMN * on_a_row

    def _received(self, carried: Numbers, own: Numbers, rows: Numbers, since: Numbers) -> Numbers:
        """The cycles that it takes a core, whose FIFO has been filling for some time."""
        objects = carried * (_OBJECT / self.kernel.column_bytes)
        size = own // rows
        row = (
            _ROW
            + _UNALIGNED_ROW * (size % VECTOR_BYTES > 0)
            + size * (size < _SHORT_ROW) * _SHORT_ROW_BYTE
        )
        row = row + _JOINED_ROW * self.product.joins_taps
        copying = rows * row + own / _COPIED_BYTES_PER_CYCLE[self.kernel.chip]
        ahead = np.minimum(since, _OBJECTS_AHEAD * self.kernel.column_bytes / self.rate)
        waiting = carried / self.rate - ahead + _UNHIDDEN_COPYING * copying
        return 2 * _COMMAND + np.maximum(objects + copying, waiting)

    def _products(self) -> Numbers:
        kernel, product, tiling, shape = self.kernel, self.product, self.tiling, self.shape
        if product.partials:
            return product.partials.shape[0] * (self._operand(product.partials) + 2 * _COMMAND)
        blocks = np.maximum(shape.a_panels * (tiling.filters // BLOCK_SIDE), kernel.least_blocks)
        step = blocks * kernel.block_cycles + kernel.passes * _PASS
        steps = product_steps(kernel, product)
        clearing = blocks * (shape.tiles * BLOCK_BYTES / _COPIED_BYTES_PER_CYCLE[kernel.chip])
        if tiling.in_place:
            self._reads(False, kernel.column_bytes, kernel.column_bytes, steps, 1)
            self._reads(True, kernel.row_bytes, kernel.row_bytes, steps, 1)
            return clearing + steps * np.maximum(step + _OBJECT, kernel.row_bytes / self.rate)

        if period := partial_steps(kernel, product):
            step = step + (shape.tiles - 1) * (blocks * 24 + _COMMAND) / period
        groups = math.prod(map(ceildiv, product.taps, tiling.taps))
        chunks = groups * tiling.phases * ceildiv(product.channels, tiling.chunk)
        command = np.where(shape.b_in_place, _GATHER, _COMMAND + _GATHER)
        sharing = np.where(shape.gathered > shape.a_panels, tiling.taps[0] / tiling.phases, 1)
        b_panels = shape.b_panels * np.where(shape.paired, shape.a_panels, 1)
        step = step + self._loading(product.a, shape.gathered, command) / sharing
        step = step + self._loading(product.b, b_panels, command)
        step = step + np.where(shape.b_in_place, _LISTED_STEP, 2 * _COMMAND)
        self.transfers[2] += groups - 1
        arriving = sum(self._arrival(of_b, groups, chunks, steps, step) for of_b in (False, True))
        starting = np.where(shape.b_in_place, 0, clearing) + (groups - 1) * _HEADER
        return starting + steps * step + chunks * _CHUNK + arriving

    def _loading(self, operand: View | Packed | None, panels: Numbers, command: Numbers) -> Numbers:
        """The cycles of one step that turn what has arrived into panels."""
        kernel, commands, each = self.kernel, 0, 0.0
        if isinstance(operand, View):
            transposed, size = is_transposed(operand), operand.itemsize
            aligned = transposed or self.product.channels * size % SLIVER_ROW_BYTES == 0
            commands = kernel.step // BLOCK_SIDE if transposed else kernel.panel_slivers
            each = _ALIGNED_SLIVER if aligned else _UNALIGNED_SLIVER
            if transposed == (operand is self.product.a or kernel.block_float):
                commands, each = commands + 1, each + 4
        if isinstance(operand, Packed) and operand.expansion:
            commands, each = kernel.panel_slivers, _EXPANDED_SLIVER[kernel.chip]
        if kernel.converts and not (isinstance(operand, Packed) and operand.converted):
            block = 3 * kernel.parts if kernel.block_float else 16 + 8 * kernel.parts
            commands += 1
            each += kernel.sliver_blocks * (block + 24 * (kernel.dtype == F16))
        return commands and commands * command + panels * (kernel.panel_slivers * each)

    def _arrival(
        self, of_b: bool, groups: int, chunks: Numbers, steps: int, step: Numbers
    ) -> Numbers:
        """The cycles that a tile spends in receiving one operand."""
        kernel, product, tiling, shape = self.kernel, self.product, self.tiling, self.shape
        operand = product.b if of_b else product.a
        on_rows = tiling.on_rows == (OnRows.B if of_b else OnRows.A)
        streams = shape.resident_bytes == 0
        transfers = np.where(
            (tiling.on_rows == OnRows.NEITHER) & streams, chunks, groups * tiling.phases
        )
        if isinstance(operand, Packed):
            entries = 1 if operand.converted else kernel.panel_slivers
            own = ceildiv(self.own[3], BLOCK_SIDE) * operand.panel_bytes
            whole = np.where(
                on_rows, own, ceildiv(self.column[3], BLOCK_SIDE) * operand.panel_bytes
            )
            whole = np.where(shape.b_in_place, shape.b_pitch * operand.panel_bytes, whole)
            self._reads(on_rows, entries * whole * streams, whole, steps, transfers * streams)
            landing = np.maximum(whole / self.rate - step, whole * (_OBJECT / kernel.row_bytes))
            copied = self._received(entries * whole, entries * own, entries, step)
            return steps * np.where(shape.b_in_place, landing * streams, copied)

        assert operand
        carried = [np.where(on_rows, *sizes) for sizes in zip(self.own, self.column, strict=True)]
        whole, own = (chunk_bytes(kernel, product, tiling, n, of_b) for n in (carried, self.own))
        size, axis, rows = operand.itemsize, 3 if of_b else 2, 1
        if is_transposed(operand):
            is_whole = carried[axis] == product.out.shape[axis - 4]
            run = carried[axis] * size * np.where(is_whole, tiling.chunk, 1)
            chunks = np.where(of_b & arrives_by_step(kernel, product, tiling), steps, chunks)
        else:
            run, pixels = tiling.chunk * size, carried[axis]
            if not of_b and product.out.shape[-3] > 1:
                rows = patch_rows(product, tiling, self.own[1])
                rows = self.own[0] * np.where(tiling.lists_padding, 1, rows)
                pixels = span(product.across, pixels, product.across.taps)
                # A descriptor has four dimensions, so each chunk of several images needs its own.
                transfers = np.where(carried[0] > 1, chunks, transfers)
            spacing = 1 if of_b else product.across.spacing(product.across.taps)
            run = run * np.where(run == operand.strides[-2] * spacing, pixels, 1)
        self._reads(on_rows, whole, run, chunks, transfers)
        return chunks * self._received(whole, own, rows, steps / chunks * step)

    def _operand(self, view: View) -> Numbers:
        """The cycles that a tile spends in receiving an operand of the epilogue."""
        if is_row(view) and view is not self.product.partials:
            self.transfers[2] += 1
            return 0
        rows, own_rows = (math.prod(sizes[:3]) for sizes in (self.column, self.own))
        run = self.column[3] * view.itemsize
        self.read = self.read + self.tiles * dram_cost_bytes(
            rows * run, self._run(view, self.column)
        )
        self.transfers[0] = self.transfers[0] + 1
        copies = np.where(self.column[3] == self.tiling.filters, 1, own_rows)
        return self._received(rows * run, own_rows * self.own[3] * view.itemsize, copies, 1e9)

    def _run(self, view: View, sizes: list[Numbers]) -> Numbers:
        """The contiguous bytes in a box of the result's shape."""
        run = round_up(sizes[3] * view.itemsize, WORD_BYTES)
        return run * np.where(run == view.strides[-2], sizes[2], 1)

    def _epilogue(self, piece: Numbers) -> Numbers:
        product, filters, epilogue = self.product, self.tiling.filters, self.product.epilogue
        rows = self.shape.a_panels * BLOCK_SIDE
        each = _VECTOR * (not epilogue.reads_blocks) + epilogue.vector_cycles
        cycles = rows * filters * (WORD_BYTES / VECTOR_BYTES * each)
        cycles = cycles + ceildiv(rows, piece) * (_PIECE * (1 + len(epilogue.instructions)))
        cycles = cycles + sum(self._operand(view) for view in product.operands)

        out, pixels = product.out, math.prod(self.own[:3])
        line, run = self.own[3] * out.itemsize, self._run(out, self.own)
        # A line that is partly written costs another, and half of its own is lost.
        parts = np.where((run | out.strides[-2]) % LINE_BYTES, 1 + 0.5 * (LINE_BYTES % run > 0), 0)
        loss = RUN_LOSS_BYTES + parts * (1.5 * LINE_BYTES)
        self.written = math.prod(self.column) * out.itemsize * (1 + loss / run)
        self.drain = np.where(run > line + WORD_BYTES, _WHOLE_ROWS_DRAIN, _DRAIN)
        # Both cores of a pair send their results through one stream.
        sending = pixels * line * (2 / self.rate)
        closing = (
            np.where(line > VECTOR_BYTES, _CLOSED_GAP, _CLOSED_SHORT_GAP)
            * pixels
            * (self.own[3] < filters)
        )
        return cycles + sending + closing
