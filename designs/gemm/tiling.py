"""Chooses a product's tiling, by estimating the cycles of many at once."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import LONGEST_TRANSFER_BYTES
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CORES_PER_COLUMN,
    FIFO_DEPTH,
    GROUP_PANELS,
    SLIVER_ROW_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.layout import (
    Numbers,
    OnRows,
    Shape,
    Tiling,
    arrives_by_step,
    chunk_bytes,
    piece_rows,
    product_bytes,
    shape_of,
    span,
    spare_bytes,
    tile_count,
)
from npu_ops.designs.gemm.long_sums import partial_steps
from npu_ops.designs.gemm.spec import Packed, Product, is_row, is_transposed
from npu_ops.hardware.chips import NPU1, NPU2, RUN_CYCLE_BUDGET, VECTOR_BYTES
from npu_ops.hardware.formats import F16
from npu_ops.hardware.rates import TRANSFER_CYCLES, dram_cycles
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View

# In cycles, as the cost model prices the cores.
_COMMAND, _OBJECT, _ROW, _HEADER = 120, 120, 140, 3000
STREAM_BYTES_PER_CYCLE = {NPU1: 3.8, NPU2: 7.6}
_EXPANDED_SLIVER = {NPU1: 32, NPU2: 20}
_COPIED_BYTES_PER_CYCLE = {NPU1: 32, NPU2: 64}
# npu1 writes beside its reads, and npu2 in part instead of them.
_WRITE_SHARE = {NPU1: 0.6, NPU2: 0.9}
# What is not the slowest part still delays it somewhat.
_UNHIDDEN_SHARE = 0.15
_MOST_ROWS = 512
_MOST_ACCUMULATORS = 10 * 1024


class Estimate(NamedTuple):
    cycles: float
    round_cycles: float
    tiling: Tiling


def best_tiling(kernel: Kernel, product: Product) -> Estimate:
    """Of those that gather their panels in the cores."""
    down, across = product.taps
    reach = math.prod(span(axis, 1, axis.taps) for axis in (product.down, product.across))
    best = _best(kernel, product, _candidates(kernel, product, (down, across)))
    if reach > BLOCK_SIDE**2 or math.isinf(best.cycles):
        for taps in {(ceildiv(down, 4), across), (1, across), (1, 1)} - {(down, across)}:
            other = _best(kernel, product, _candidates(kernel, product, taps))
            best = min(best, other, key=lambda estimate: estimate.cycles)
    return best


def best_in_place(kernel: Kernel, product: Product) -> Estimate:
    """For operands that are yet to be packed. Its cycles are infinite if no tile fits."""
    rows = BLOCK_SIDE * np.arange(kernel.column_panels // 2, kernel.column_panels + 1)
    sizes: list[Numbers] = np.broadcast_arrays(
        1, 1, rows, GROUP_PANELS * BLOCK_SIDE, 1, 2, kernel.step, OnRows.B, 2**30
    )  # type: ignore[assignment]
    return _best(kernel, product, Tiling(*sizes)._replace(in_place=True))


def _sizes(extent: int, parts: Iterable[int], usual: Iterable[int], multiple: int = 1) -> set[int]:
    even = (ceildiv(extent, count) for count in parts)
    return {round_up(min(size, extent), multiple) for size in (*even, *usual)}


@lru_cache(maxsize=64)
def _pixel_tiles(shape: tuple[int, ...], cores: int, narrow: tuple[int, ...]) -> np.ndarray:
    """Rows of images, height, width, ways and axis."""

    def tiles(images: int, height: int, width: int) -> Iterator[tuple[int, int, int]]:
        parts = 1, 2, 3, 4, 5, 6, 7, 8, 16, cores
        if shape[1] == 1:
            widths = _sizes(width, parts, (8, 16, 32, 48, 64, 96, 128, 256), BLOCK_SIDE)
            yield from ((1, 1, size) for size in (*narrow, *widths))
        else:
            heights = _sizes(height, (1, 2, 3, 4, 7, 8), (1, 2, 4, 8, 16))
            yield from itertools.product([1], heights, _sizes(width, (1, 2, 4), (*narrow, 8, 64)))
        if (height, width) == shape[1:]:
            yield from (
                (n, height, width)
                for n in _sizes(images, parts, (2, 4, 6, 8, 12, 16, 24, 32)) - {1}
            )

    rows: list[tuple[int, ...]] = []
    for ways, axis in [(1, 2), *itertools.product((2, 4), (0, 1 if shape[1] > 1 else 2))]:
        if ways == 1 or shape[axis] > 1:
            shared = (ceildiv(size, ways) if n == axis else size for n, size in enumerate(shape))
            rows += (
                (*tile, ways, axis) for tile in tiles(*shared) if math.prod(tile) <= _MOST_ROWS
            )
    return np.array(rows)


def _candidates(kernel: Kernel, product: Product, taps: tuple[int, int]) -> Tiling:
    *_, images, height, width, columns = product.out.shape
    cores, channels = kernel.chip.cores, product.channels
    # A patch holds the pixels that a stride steps over, so a long one may leave room for few.
    narrow = (1, 3) if product.across.stride > BLOCK_SIDE else ()
    pixels = _pixel_tiles((images, height, width), cores, narrow)
    usual = 16, 32, 64, 96, 128, 256
    filters = _sizes(columns, (1, 4, cores, 2 * cores), usual, kernel.least_columns)
    chunks = {min(channels, kernel.step << n) for n in (0, 1, 2, 3, 5)}
    if product.expansion:
        chunks = {min(channels, product.expansion.chunk)}
    streams = list(OnRows)[math.prod(product.taps) > 1 :] if product.a else [OnRows.NEITHER]
    choices = range(len(pixels)), filters, [channels] if product.joins_taps else chunks, streams
    tile, n, chunk, on_rows = (
        grid.ravel() for grid in np.meshgrid(*(sorted(each) for each in choices), copy=False)
    )
    fits = pixels[:, :3].prod(axis=1)[tile] * n <= _MOST_ACCUMULATORS
    images, height, width, ways, axis = pixels[tile[fits]].T
    n, on_rows = n[fits], on_rows[fits]
    most: Numbers = np.full(len(n), 2**30)
    if isinstance(product.b, View):
        # Where the columns' streams carry B, they share it evenly.
        widest: Numbers = n * (CORES_PER_COLUMN // ways)
        count = round_up(ceildiv(columns, widest), kernel.chip.columns)
        most = np.where(on_rows == OnRows.A, ceildiv(columns, count), most)
    most = round_up(most, kernel.least_columns)
    return Tiling(images, height, width, n, ways, axis, chunk[fits], on_rows, most, taps)


def _best(kernel: Kernel, product: Product, tiling: Tiling) -> Estimate:
    shape = shape_of(kernel, product, tiling)
    spare = spare_bytes(kernel, product, tiling, shape)
    piece = piece_rows(product, tiling, shape, spare)
    fits = (piece > 0) & (sum(product_bytes(kernel, product, tiling, shape)) <= spare)
    cycles, rounds = _Estimator(kernel, product, tiling, shape).cycles(np.maximum(piece, 1))
    # A round that could pass the driver's time-out is taken only if there is no other.
    cycles = np.where(cycles / rounds > RUN_CYCLE_BUDGET / 2, 100 * cycles, cycles)
    cycles = np.where(fits & _is_possible(kernel, product, tiling), cycles, math.inf)
    best = int(np.argmin(cycles))
    chosen = Tiling._make([*(int(each[best]) for each in tiling[:-2]), *tiling[-2:]])
    return Estimate(float(cycles[best]), float(cycles[best] / rounds[best]), chosen)


def _is_possible(kernel: Kernel, product: Product, tiling: Tiling) -> Numbers:
    images, _, _, filters = tiling.column_tile
    possible = np.full(images.shape, True)
    if product.has_b_for_each_image:
        possible &= (images == 1) | (tiling.on_rows == OnRows.NEITHER) & isinstance(product.b, View)
    if isinstance(product.a, View):
        carried_bytes = chunk_bytes(kernel, product, tiling, tiling.column_tile, of_b=False)
        possible &= carried_bytes <= LONGEST_TRANSFER_BYTES
    if isinstance(product.a, View) and is_transposed(product.a):
        possible &= tiling.images == 1
    if isinstance(product.b, Packed) and product.b.view.shape[-4] > 1:
        # A stream takes whole groups, or stays inside one.
        carried: Numbers = np.where(tiling.on_rows == OnRows.B, tiling.filters, filters)
        size = product.b.size
        possible &= (size % carried == 0) | (carried % size == 0) & (product.taps == (1, 1))
    return possible


class _Estimator:
    def __init__(self, kernel: Kernel, product: Product, tiling: Tiling, shape: Shape) -> None:
        self.kernel, self.product, self.tiling, self.shape = kernel, product, tiling, shape
        extents = product.out.shape[-4:]
        self.column = [*map(np.minimum, tiling.column_tile, extents)]
        self.own = [*map(np.minimum, tiling[:4], self.column)]
        outer, columns = math.prod(product.out.shape[:-4]), kernel.chip.columns
        self.tiles = outer * tile_count(product, self.column)
        across = ceildiv(extents[-1], self.column[-1])
        images = outer * ceildiv(extents[0], self.column[0]) if product.has_b_for_each_image else 1
        apart = np.choose(tiling.on_rows, [1, self.tiles // across, across * images])
        self.rounds = apart * ceildiv(self.tiles // apart, columns)
        self.rate = STREAM_BYTES_PER_CYCLE[kernel.chip]
        self.dram: Numbers = 0
        self.transfers: Numbers = 0

    def cycles(self, piece: Numbers) -> tuple[Numbers, Numbers]:
        """The whole job's, and its rounds."""
        tile = _HEADER + self._products() + self._epilogue(piece)
        # Each column that takes part has a first and a last header, and padding to drain.
        busy = np.where(self.tiling.on_rows, self.kernel.chip.columns, np.minimum(self.tiles, 8))
        issuing = (self.transfers + 2 * busy) * TRANSFER_CYCLES * 0.7
        parts = tile * self.rounds, self.dram, issuing
        longest = np.maximum(np.maximum(*parts[:2]), issuing)
        return longest + _UNHIDDEN_SHARE * (sum(parts) - longest), self.rounds

    def _moved(self, count: Numbers, size: Numbers, run: Numbers, transfers: Numbers = 1) -> None:
        self.dram += dram_cycles(self.kernel.chip, count * size, run)
        self.transfers = self.transfers + count * transfers

    def _received(self, carried: Numbers, own: Numbers, rows: Numbers, since: Numbers) -> Numbers:
        """The cycles that it takes a core, whose FIFO has been filling for some time."""
        objects = carried / self.kernel.column_bytes
        work = (
            _COMMAND
            + objects * _OBJECT
            + rows * _ROW
            + own / _COPIED_BYTES_PER_CYCLE[self.kernel.chip]
        )
        ahead = np.minimum(since, FIFO_DEPTH * self.kernel.column_bytes / self.rate)
        return np.maximum(work, carried / self.rate - ahead)

    def _products(self) -> Numbers:
        kernel, product, tiling, shape = self.kernel, self.product, self.tiling, self.shape
        if product.partials:
            return product.partials.shape[0] * (self._operand(product.partials) + 2 * _COMMAND)
        blocks = np.maximum(shape.a_panels * (tiling.filters // BLOCK_SIDE), kernel.least_blocks)
        step = blocks * kernel.block_cycles + kernel.passes * 50 + _COMMAND
        steps = math.prod(product.taps) * ceildiv(product.run, kernel.step)
        if tiling.in_place:
            self._moved(self.tiles, steps * kernel.column_bytes, kernel.column_bytes)
            self._moved(self.rounds * CORES_PER_COLUMN, steps * kernel.row_bytes, kernel.row_bytes)
            return steps * np.maximum(step, kernel.row_bytes / self.rate)

        if period := partial_steps(kernel, product):
            step = step + (shape.tiles - 1) * (blocks * 24 + _COMMAND) / period
        groups = math.prod(map(ceildiv, product.taps, tiling.taps))
        chunks = groups * ceildiv(product.channels, tiling.chunk)
        b_panels = shape.b_panels * np.where(shape.paired, shape.a_panels, 1)
        step = step + self._loading(product.a, shape.a_panels) + self._loading(product.b, b_panels)
        step = step + np.where(
            shape.b_in_place, -_COMMAND * (kernel.panel_slivers + kernel.converts) / 2, _COMMAND
        )
        arriving = sum(self._arrival(of_b, steps, chunks, step) for of_b in (False, True))
        self.transfers = self.transfers + self.tiles * (groups - 1)
        return steps * step + chunks * 2 * _COMMAND + arriving + (groups - 1) * _HEADER

    def _loading(self, operand: View | Packed | None, panels: Numbers) -> Numbers:
        """The cycles of one step that turn what has arrived into panels."""
        kernel, cycles = self.kernel, 0
        slivers = panels * kernel.panel_slivers
        if isinstance(operand, View):
            transposed, size = is_transposed(operand), operand.itemsize
            aligned = transposed or self.product.run * size % SLIVER_ROW_BYTES == 0
            gathers = kernel.step // BLOCK_SIDE if transposed else kernel.panel_slivers
            cycles = gathers * _COMMAND + slivers * (12 if aligned else 30)
            if transposed == (operand is self.product.a or kernel.block_float):
                cycles = cycles + _COMMAND + 4 * slivers
        if isinstance(operand, Packed) and operand.expansion:
            cycles = kernel.panel_slivers * 2 * _COMMAND + slivers * _EXPANDED_SLIVER[kernel.chip]
        if kernel.converts and not (isinstance(operand, Packed) and operand.converted):
            each = 3 * kernel.parts if kernel.block_float else 16 + 8 * kernel.parts
            each += 24 * (kernel.dtype == F16)
            cycles = cycles + _COMMAND + slivers * kernel.sliver_blocks * each
        return cycles

    def _arrival(self, of_b: bool, steps: int, chunks: Numbers, step: Numbers) -> Numbers:
        """The cycles that a tile spends in receiving one operand."""
        kernel, product, tiling = self.kernel, self.product, self.tiling
        operand = product.b if of_b else product.a
        on_rows = tiling.on_rows == (OnRows.B if of_b else OnRows.A)
        carried = [np.where(on_rows, *sizes) for sizes in zip(self.own, self.column, strict=True)]
        count = np.where(on_rows, self.rounds * CORES_PER_COLUMN, self.tiles)
        transfers = np.where(
            tiling.on_rows, math.prod(map(ceildiv, product.taps, tiling.taps)), chunks
        )
        if isinstance(operand, Packed):
            entries = 1 if operand.converted else kernel.panel_slivers
            whole, own = (
                ceildiv(n[3], BLOCK_SIDE) * operand.panel_bytes for n in (carried, self.own)
            )
            self._moved(count, steps * entries * whole, whole, transfers)
            copied = self._received(entries * whole, entries * own, entries, step) + _COMMAND
            return steps * np.where(
                self.shape.b_in_place, np.maximum(whole / self.rate - step, 50), copied
            )

        assert operand
        whole, own = (
            chunk_bytes(kernel, product, tiling, sizes, of_b) for sizes in (carried, self.own)
        )
        size, axis, is_whole = operand.itemsize, 3 if of_b else 2, tiling.chunk == product.channels
        if is_transposed(operand):
            run, rows = carried[axis] * size, 1
            is_whole = carried[axis] == product.out.shape[axis - 4]
            run = np.where(is_whole, run * tiling.chunk, run)
            chunks = np.where(of_b & arrives_by_step(kernel, product, tiling), steps, chunks)
        else:
            run = tiling.chunk * size * np.where(is_whole, carried[axis], 1)
            rows = 1 if of_b else self.own[0] * span(product.down, self.own[1], tiling.taps[0])
            rows = rows if product.out.shape[-3] > 1 else 1
        self._moved(count, chunks * whole, run, transfers)
        return chunks * self._received(whole, own, rows, steps / chunks * step)

    def _operand(self, view: View) -> Numbers:
        """The cycles that a tile spends in receiving an operand of the epilogue."""
        if is_row(view) and view is not self.product.partials:
            # It comes with a header, which neighbouring tiles share.
            return 0
        rows, own_rows = (math.prod(sizes[:3]) for sizes in (self.column, self.own))
        run = self.column[3] * view.itemsize
        self._moved(self.tiles, rows * run, run)
        copies = np.where(self.column[3] == self.tiling.filters, 1, own_rows)
        return self._received(rows * run, own_rows * self.own[3] * view.itemsize, copies, 0)

    def _epilogue(self, piece: Numbers) -> Numbers:
        product, filters, epilogue = self.product, self.tiling.filters, self.product.epilogue
        rows = self.shape.a_panels * BLOCK_SIDE
        cycles = rows * filters * WORD_BYTES / VECTOR_BYTES * (3 + epilogue.vector_cycles)
        cycles = cycles + _COMMAND * (
            1 + ceildiv(rows, piece) * 1.5 * (1 + len(epilogue.instructions))
        )
        cycles = cycles + sum(self._operand(view) for view in product.operands)

        pixels, run = math.prod(self.own[:3]), self.own[3] * product.out.itemsize
        is_whole = self.own[3] == product.out.shape[-1]
        written = _WRITE_SHARE[self.kernel.chip] * math.prod(self.column) * product.out.itemsize
        self._moved(
            self.tiles,
            written,
            np.where(is_whole, run * self.own[2], run),
            np.where(is_whole, 0.5, 2),
        )
        sending = pixels * run * (2 / self.rate + 3 * _OBJECT / self.kernel.result_bytes)
        return (
            cycles
            + sending
            + np.where(run > VECTOR_BYTES, _ROW, 40) * pixels * (self.own[3] < filters)
        )
