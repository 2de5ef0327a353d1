"""Chooses a product's tiling, by estimating the cycles of many at once."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import LONGEST_TRANSFER_BYTES
from npu_ops.designs.gemm.kernels import BLOCK_SIDE, CORES_PER_COLUMN, GROUP_PANELS, Kernel
from npu_ops.designs.gemm.products.estimates import Estimator, rough_estimate
from npu_ops.designs.gemm.products.layout import (
    Numbers,
    OnRows,
    Shape,
    Tiling,
    can_list_steps,
    chunk_bytes,
    padded_columns,
    piece_rows,
    product_bytes,
    shape_of,
    span,
    spare_bytes,
)
from npu_ops.designs.gemm.products.spec import Packed, Product, is_transposed
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET
from npu_ops.hardware.sizes import ceildiv, round_up
from npu_ops.hardware.views import View

_MOST_ROWS = 512
_PHASES = 2
SHORTLIST = 20
_ROOMY_CHUNKS = 3
_MOST_SURPRISE = 2


class Estimate(NamedTuple):
    cycles: float
    round_cycles: float
    tiling: Tiling


def best_tiling(kernel: Kernel, product: Product) -> Estimate:
    """Of those that gather their panels in the cores."""
    down, across = product.taps
    reach = math.prod(span(axis, 1, axis.taps) for axis in (product.down, product.across))
    best = _best_for(kernel, product, (down, across))
    if reach > BLOCK_SIDE**2 or math.isinf(best.cycles):
        for taps in {(ceildiv(down, 4), across), (1, across), (1, 1)} - {(down, across)}:
            best = min(best, _best_for(kernel, product, taps), key=lambda estimate: estimate.cycles)
    return best


def best_in_place(kernel: Kernel, product: Product) -> Estimate:
    """For operands that are yet to be packed. Its cycles are infinite if no tile fits."""
    rows = BLOCK_SIDE * np.arange(kernel.column_panels // 2, kernel.column_panels + 1)
    sizes: list[Numbers] = np.broadcast_arrays(
        1, 1, rows, GROUP_PANELS * BLOCK_SIDE, 1, 2, kernel.step, OnRows.B, 2**30, 1, 0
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
            widths = _sizes(width, parts, (*range(8, 129, 8), 160, 200, 256, 320, 400), BLOCK_SIDE)
            yield from ((1, 1, size) for size in (*narrow, *widths))
        else:
            heights = _sizes(height, (1, 2, 3, 4, 5, 7, 8), (1, 2, 3, 4, 5, 6, 8, 10, 12, 16))
            # Taps share their panels if a tile's rows are whole panels.
            widths = _sizes(width, (1, 2, 4, 8), (8, 16, 32, 64), BLOCK_SIDE)
            widths = {min(size, width) for size in widths} | _sizes(width, (2, 4), narrow)
            yield from itertools.product([1], heights, widths)
        if (height, width) == shape[1:]:
            yield from (
                (n, height, width)
                for n in _sizes(images, parts, (2, 4, 6, 8, 12, 16, 24, 32)) - {1}
            )

    rows: list[int] = []
    for ways, axis in [(1, 2), *itertools.product((2, 4), (0, 1 if shape[1] > 1 else 2))]:
        if ways == 1 or shape[axis] > 1:
            shared = (ceildiv(size, ways) if n == axis else size for n, size in enumerate(shape))
            for images, height, width in tiles(*shared):
                if images * height * width <= _MOST_ROWS:
                    rows += images, height, width, ways, axis
    return np.array(rows).reshape(-1, 5)


def _best_for(kernel: Kernel, product: Product, taps: tuple[int, int]) -> Estimate:
    """Only the tiles that a rough estimate favours are weighed in full, unless they disappoint."""
    *_, images, height, width, columns = product.out.shape
    cores, usual = kernel.chip.cores, (16, 32, 64, 96, 128, 256)
    # A patch holds the pixels that a stride steps over, so a long one may leave room for few.
    narrow = (1, 3) if product.across.stride > BLOCK_SIDE else ()
    pixels = _pixel_tiles((images, height, width), cores, narrow)
    counts = sorted(_sizes(columns, (1, 2, 4, cores, 2 * cores), usual, kernel.least_columns))
    n, rows, across, ways, axis = pixels.T[..., None]
    tiles = Tiling(n, rows, across, np.array(counts), ways, axis, taps=taps)
    cycles, room = rough_estimate(kernel, product, tiles)
    (order,) = np.nonzero(room.ravel() > 0)
    order = order[np.argsort(cycles.ravel()[order], kind="stable")]
    # The largest tiles may fit only with short chunks, which the rough estimate overlooks.
    roomy = order[SHORTLIST:][room.ravel()[order[SHORTLIST:]] > _ROOMY_CHUNKS]

    def best_of(chosen: Numbers) -> Estimate:
        tile, count = np.divmod(chosen, len(counts))
        tilings = _candidates(kernel, product, pixels[tile], np.array(counts)[count], taps)
        return _best(kernel, product, tilings)

    if len(order):
        best = best_of(np.concatenate([order[:SHORTLIST], roomy[:SHORTLIST]]))
        if best.cycles < _MOST_SURPRISE * cycles.ravel()[order[0]]:
            return best
    return best_of(np.arange(cycles.size))


def _candidates(
    kernel: Kernel, product: Product, pixels: Numbers, filters: Numbers, taps: tuple[int, int]
) -> Tiling:
    """These tiles, with each length of chunk and each use of the streams."""
    channels, columns, down = product.channels, product.out.shape[-1], product.down
    chunks = {min(channels, kernel.step << n) for n in (0, 1, 2, 3, 5)}
    if product.expansion or product.joins_taps:
        chunks = {min(channels, product.expansion.chunk if product.expansion else channels)}
    streams = list(OnRows) if product.a else [OnRows.NEITHER]
    can_list = taps == product.taps and can_list_steps(kernel, product)
    # Unless B stays in the cores, a window's weights need a stream of their own.
    uses = [(on_rows, 1, 0) for on_rows in streams[product.taps != (1, 1) and not can_list :]]
    if can_list:
        if down.dilation == 1 and down.stride == _PHASES <= taps[0]:
            uses.append((OnRows.B, _PHASES, 0))
        if any(padded_columns(product)):
            uses += [(on_rows, phases, 1) for on_rows, phases, _ in uses if on_rows != OnRows.A]
    ways_in = [(chunk, *use) for chunk in sorted(chunks) for use in uses]
    images, height, width, ways, axis = pixels.T.repeat(len(ways_in), axis=1)
    chunk, on_rows, phases, lists = np.tile(np.array(ways_in).T, len(filters))
    n = filters.repeat(len(ways_in))
    most: Numbers = np.full(len(n), 2**30)
    if isinstance(product.b, View):
        # Where the columns' streams carry B, they share it evenly.
        widest: Numbers = n * (CORES_PER_COLUMN // ways)
        count = round_up(ceildiv(columns, widest), kernel.chip.columns)
        most = np.where(on_rows == OnRows.A, ceildiv(columns, count), most)
        most = round_up(most, kernel.least_columns)
    return Tiling(images, height, width, n, ways, axis, chunk, on_rows, most, phases, lists, taps)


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
    images, _, _, filters = column_tile = tiling.column_tile
    possible = np.full(images.shape, True)
    if math.prod(product.taps) > 1:
        possible &= (tiling.on_rows > 0) | (shape.resident_bytes > 0)
        possible &= (tiling.phases + tiling.lists_padding == 1) | shape.b_in_place
    if not product.across.dilation:
        possible &= shape.b_in_place & (tiling.taps == product.taps)
    if product.has_b_for_each_image:
        possible &= (images == 1) | (tiling.on_rows == OnRows.NEITHER) & isinstance(product.b, View)
        # No core takes a second matrix while others of its column have none.
        idles = (tiling.ways < CORES_PER_COLUMN) & (tiling.filters >= product.out.shape[-1])
        possible &= (tiling.images == 1) | ~idles
    if isinstance(product.a, View):
        carried_bytes = chunk_bytes(kernel, product, tiling, column_tile, of_b=False)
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
