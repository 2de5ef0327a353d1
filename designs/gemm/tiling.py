"""Chooses a product's tiling, by estimating the cycles of many at once."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import LONGEST_TRANSFER_BYTES
from npu_ops.designs.gemm.estimates import Estimator
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORES_PER_COLUMN, GROUP_PANELS, Kernel
from npu_ops.designs.gemm.layout import (
    Numbers,
    OnRows,
    Shape,
    Tiling,
    chunk_bytes,
    piece_rows,
    product_bytes,
    shape_of,
    span,
    spare_bytes,
)
from npu_ops.designs.gemm.spec import Packed, Product, is_transposed
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET
from npu_ops.hardware.sizes import ceildiv, round_up
from npu_ops.hardware.views import View

_MOST_ROWS = 512
_MOST_PHASES = 2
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
        1, 1, rows, GROUP_PANELS * BLOCK_SIDE, 1, 2, kernel.step, OnRows.B, 2**30, 1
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
            widths = _sizes(width, parts, (8, 16, 32, 48, 64, 96, 128, 192, 256, 384), BLOCK_SIDE)
            yield from ((1, 1, size) for size in (*narrow, *widths))
        else:
            heights = _sizes(height, (1, 2, 3, 4, 5, 7, 8), (1, 2, 4, 8, 12, 16))
            # Taps share their panels if a tile's rows are whole panels.
            widths = _sizes(width, (1, 2, 4, 8), (8, 16, 32, 64), BLOCK_SIDE)
            widths = {min(size, width) for size in widths} | _sizes(width, (2, 4), narrow)
            yield from itertools.product([1], heights, widths)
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
    filters = _sizes(columns, (1, 2, 4, cores, 2 * cores), usual, kernel.least_columns)
    chunks = {min(channels, kernel.step << n) for n in (0, 1, 2, 3, 5)}
    if product.expansion:
        chunks = {min(channels, product.expansion.chunk)}
    streams = list(OnRows) if product.a else [OnRows.NEITHER]
    choices = range(len(pixels)), filters, [channels] if product.joins_taps else chunks, streams
    down = product.down
    has_phases = down.dilation == 1 and down.stride <= min(taps[0], _MOST_PHASES)
    choices = (*choices, {1, down.stride if has_phases and taps == product.taps else 1})
    tile, n, chunk, on_rows, phases = (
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
    return Tiling(
        images, height, width, n, ways, axis, chunk[fits], on_rows, most, phases[fits], taps
    )


def _best(kernel: Kernel, product: Product, tiling: Tiling) -> Estimate:
    shape = shape_of(kernel, product, tiling)
    spare = spare_bytes(kernel, product, tiling, shape)
    piece = piece_rows(product, tiling, shape, spare)
    fits = (piece > 0) & (sum(product_bytes(kernel, product, tiling, shape)) <= spare)
    cycles, rounds = Estimator(kernel, product, tiling, shape).cycles(np.maximum(piece, 1))
    # A round that could pass the driver's time-out is taken only if there is no other.
    cycles = np.where(cycles / rounds > RUN_CYCLE_BUDGET / 2, 100 * cycles, cycles)
    cycles = np.where(fits & _is_possible(kernel, product, tiling, shape), cycles, math.inf)
    best = int(np.argmin(cycles))
    chosen = Tiling._make([*(int(each[best]) for each in tiling[:-2]), *tiling[-2:]])
    return Estimate(float(cycles[best]), float(cycles[best] / rounds[best]), chosen)


def _is_possible(kernel: Kernel, product: Product, tiling: Tiling, shape: Shape) -> Numbers:
    images, _, _, filters = tiling.column_tile
    possible = np.full(images.shape, True)
    if math.prod(product.taps) > 1:
        possible &= (tiling.on_rows > 0) | (shape.resident_bytes > 0)
        possible &= (tiling.phases == 1) | shape.b_in_place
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
        is_groups = (carried % size == 0) | (carried >= product.out.shape[-1])
        possible &= (size % carried == 0) | is_groups & (tiling.taps == product.taps)
    return possible
