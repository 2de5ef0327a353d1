"""How a map's tile shares out a core's memory.

The search in `tiling.py` weighs many tiles at once, so each number here may be an array.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.taps import GROUP_PIXELS, LEAST_TAPS
from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    CORE_BYTES,
    CORES_PER_COLUMN,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.maps.spec import Map, is_spread, repeats_a_row
from npu_ops.designs.gemm.products.layout import LEAST_ELEMENTS, Numbers, span
from npu_ops.hardware.chips import VECTOR_BYTES, VECTOR_WORDS
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

PAIR = 2 * VECTOR_WORDS  # which widening and narrowing take at a time
TAP_ALIGNMENT = 32  # in bytes, of the loads of the quicker loop of sums
LEAST_PANELS = 4  # that `Gather` makes
_REGISTER_ELEMENTS = 3 * 1024  # over all registers


class Tile(NamedTuple):
    sizes: Sequence[Numbers]  # a core's images, rows, columns and channels
    axis: Numbers  # along which a column's cores lie side by side
    band_elements: Numbers = 0  # the most that a producer multiplies at a time

    @property
    def column_sizes(self) -> list[Numbers]:
        ways = (np.where(self.axis == n, CORES_PER_COLUMN, 1) for n in range(len(self.sizes)))
        return [size * way for size, way in zip(self.sizes, ways, strict=True)]


class Memory(NamedTuple):
    """`pitch` and `piece` count elements, and the rest are addresses."""

    pitch: Numbers  # of a pixel
    piece: Numbers  # that the epilogue takes at a time
    values: Numbers  # that the epilogue starts from
    result: Numbers
    window: Numbers
    weights: Numbers
    tap: Numbers  # a tap's copy, where no command multiplies it
    words: Numbers  # that are yet to be spread or widened
    registers: Numbers
    inputs: Sequence[Numbers]
    commands: Numbers
    product: Sequence[Numbers] = ()  # a `ProductMemory`, where the map has a producer


class ProductMemory(NamedTuple):
    """All but the first two are addresses."""

    filters: Numbers  # of a pixel of the window
    band: Numbers  # the most rows that are multiplied at a time
    pixels: Numbers
    panels: Numbers
    codes: Numbers
    sums: Numbers
    weights: Numbers
    zeros: Numbers
    rows: Numbers


def window_sizes(job: Map, sizes: Sequence[Numbers]) -> list[Numbers]:
    """The pixels of `x` that a tile reads, padding included."""
    if not job.window:
        return [*sizes[:3]]
    axes = zip((job.window.down, job.window.across), sizes[1:3], strict=True)
    return [sizes[0], *(span(axis, size, axis.taps) for axis, size in axes)]


def tap_bytes(kernel: Kernel) -> int:
    return min(VECTOR_BYTES, PAIR * kernel.dtype.itemsize)


def _product_sizes(kernel: Kernel, job: Map, tile: Tile) -> tuple[Numbers, Numbers, list[Numbers]]:
    """The first two fields of a `ProductMemory`, and the bytes at each of its addresses."""
    assert job.producer
    filters, depth = round_up(tile.sizes[3], PAIR), job.x.shape[-1]
    images, height, width = map(np.minimum, window_sizes(job, tile.sizes), job.x.shape[:3])
    band = np.clip(tile.band_elements // (width * filters), 1, height)
    panels = ceildiv(band * width, BLOCK_SIDE)
    sizes = [
        images * height * width * round_up(depth, WORD_BYTES),
        np.maximum(panels, LEAST_PANELS) * SLIVER_BYTES,
        panels * BLOCK_SIDE * filters,
        (panels * filters // BLOCK_SIDE + kernel.least_blocks) * BLOCK_BYTES,
        round_up(depth, kernel.step) * filters,
        kernel.zeros_bytes,
        len(job.producer.rows) * filters * WORD_BYTES,
    ]
    return filters, band, [round_up(each, SLIVER_BYTES) for each in sizes]


def memory_of(kernel: Kernel, job: Map, tile: Tile) -> Memory:
    inputs, window, size, sizes = job.inputs, job.window, job.x.itemsize, tile.sizes
    in_pieces, is_copied = job.sums_in_pieces(kernel), job.copies_taps(kernel)
    has_rows = any(map(repeats_a_row, inputs)) or bool(window and window.weights)
    # `Taps` stores whole vectors. Those of sums need start only on every other.
    stored = tap_bytes(kernel) // size if is_copied or not job.sums else VECTOR_WORDS
    unit = max(
        WORD_BYTES // min(view.itemsize for view in (job.x, job.out, *inputs)),
        VECTOR_WORDS * has_rows,
        max(VECTOR_WORDS, stored) * bool(window),
        PAIR * any(map(is_spread, inputs)),
    )
    pixels, pitch = math.prod(sizes[:3]), round_up(sizes[3], unit)
    elements = round_up(pixels, GROUP_PIXELS if window else 1) * pitch
    registers = 0 if job.only_moves else 1 + job.epilogue.temporaries
    most = _REGISTER_ELEMENTS // max(registers, 3) * (2 if in_pieces else 1)
    even = np.maximum(ceildiv(elements, ceildiv(elements, most)), LEAST_ELEMENTS)
    whole_pixels = GROUP_PIXELS * pitch if in_pieces else np.lcm(pitch, PAIR)
    piece = round_up(even, whole_pixels if has_rows or in_pieces else PAIR)
    elements = round_up(elements, piece)

    taps = window.taps if window and window.weights else 0
    # A `Clear` may run on past their end.
    weights = job.sums * (
        round_up(pitch, VECTOR_BYTES // size) * max(taps, LEAST_TAPS) + SLIVER_BYTES
    )
    row_elements = round_up(pitch, LEAST_ELEMENTS)
    # A result takes the place of the values that it is made from, if it is no wider.
    is_in_place = job.value_bytes >= job.out.itemsize and (window or not repeats_a_row(job.x))
    is_in_place = is_in_place and not in_pieces
    carried = np.minimum(tile.column_sizes[3], job.out.shape[-1])
    if job.producer:
        carried, band, needed = _product_sizes(kernel, job, tile)
    spread = (np.where(repeats_a_row(view), 1, pixels) for view in inputs if is_spread(view))
    words: Numbers = WORD_BYTES * sum(spread)
    narrow_rows = any(repeats_a_row(view) and view.itemsize < WORD_BYTES for view in inputs)
    held = [
        ((piece if in_pieces else elements) + VECTOR_WORDS) * job.value_bytes * bool(window),
        elements * job.out.itemsize * (not is_in_place),
        math.prod(window_sizes(job, sizes)) * round_up(carried * size, WORD_BYTES) * bool(window),
        round_up(weights, LEAST_ELEMENTS) * (WORD_BYTES + size % WORD_BYTES if is_copied else size),
        is_copied * elements * (WORD_BYTES + size % WORD_BYTES),
        round_up(words, VECTOR_BYTES) + narrow_rows * row_elements * 2,
        (registers - in_pieces) * piece * WORD_BYTES,
        *(row_elements * WORD_BYTES if repeats_a_row(v) else elements * v.itemsize for v in inputs),
    ]
    held = [round_up(each, SLIVER_BYTES) for each in held]
    if job.producer:
        # The product is done with all but its constants before the first value is made.
        held[1] = np.maximum(held[1], sum(needed[:-3]) - held[0])
    values, result, *starts, commands = accumulate(held, initial=CORE_BYTES)
    window_at, weights_at, tap, words_at, registers_at, *inputs_at = starts
    product = []
    if job.producer:
        *lasting, commands = accumulate(needed[-3:], initial=commands)
        product = [carried, band, *accumulate(needed[:-4], initial=CORE_BYTES), *lasting]
    values = values if window else inputs_at[0]
    result = values if is_in_place else result
    buffers = window_at, weights_at, tap, words_at, registers_at
    return Memory(pitch, piece, values, result, *buffers, inputs_at, commands, product)
