"""How a map's tile shares out a core's memory, and the search for the quickest tile.

The search weighs many tiles at once, so each number here may be an array.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.commands.taps import GROUP_PIXELS, LEAST_TAPS, Combine
from npu_ops.designs.gemm.epilogue import VECTOR_CYCLES
from npu_ops.designs.gemm.estimates import STREAM_BYTES_PER_CYCLE
from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    CORE_BYTES,
    CORES_PER_COLUMN,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.layout import LEAST_LANES, Numbers, span
from npu_ops.designs.gemm.map_spec import Map, is_spread, repeats_a_row
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.rates import TRANSFER_CYCLES, dram_cycles
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

_LANES = VECTOR_BYTES // WORD_BYTES
_PAIR = 2 * _LANES  # which widening and narrowing take at a time
TAP_ALIGNMENT = 32  # in bytes, of the loads of the quicker loop of sums
LEAST_PANELS = 4  # that `Gather` makes
_BAND_LANES = 3 * 1024
_REGISTER_LANES = 3 * 1024  # over all registers
_LONGEST_SIDE = 16 * 1024
_COMMAND_CYCLES, _ROW_CYCLES, _TILE_CYCLES = 120, 150, 3500
# To gather a panel, and to clear and unblock a block of sums.
_GATHER_CYCLES, _BLOCK_CYCLES = 20, 20
# For a vector of each pixel of a group: at each tap, and once.
_TAP_CYCLES, _GROUP_CYCLES = {Combine.LARGER: 24, Combine.MULTIPLY_ADD: 16}, 45
_ALIGNED_TAP_CYCLES = 7


class Tile(NamedTuple):
    sizes: Sequence[Numbers]  # a core's images, rows, columns and channels
    axis: Numbers  # along which a column's cores lie side by side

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
    rows_of_sums: Numbers
    sums: Numbers
    temporaries: Numbers
    weights: Numbers
    rows: Numbers


def window_sizes(job: Map, sizes: Sequence[Numbers]) -> list[Numbers]:
    """The pixels of `x` that a tile reads, padding included."""
    if not job.window:
        return [*sizes[:3]]
    axes = zip((job.window.down, job.window.across), sizes[1:3], strict=True)
    return [sizes[0], *(span(axis, size, axis.taps) for axis, size in axes)]


def tap_bytes(kernel: Kernel) -> int:
    return min(VECTOR_BYTES, _PAIR * kernel.dtype.itemsize)


def _product_sizes(kernel: Kernel, job: Map, tile: Tile) -> tuple[Numbers, Numbers, list[Numbers]]:
    """The first two fields of a `ProductMemory`, and the bytes at each of its addresses."""
    assert job.producer
    filters, depth = round_up(tile.sizes[3], _PAIR), job.x.shape[-1]
    images, height, width = map(np.minimum, window_sizes(job, tile.sizes), job.x.shape[:3])
    band = np.clip(_BAND_LANES // (width * filters), 1, height)
    panels = ceildiv(band * width, BLOCK_SIDE)
    sizes = [
        images * height * width * round_up(depth, WORD_BYTES),
        np.maximum(panels, LEAST_PANELS) * SLIVER_BYTES,
        BLOCK_SIDE * filters * WORD_BYTES,
        (panels * filters // BLOCK_SIDE + kernel.least_blocks) * BLOCK_BYTES,
        job.producer.epilogue.temporaries * width * filters * WORD_BYTES,
        round_up(depth, kernel.step) * filters,
        len(job.producer.rows) * filters * WORD_BYTES,
    ]
    return filters, band, [round_up(each, SLIVER_BYTES) for each in sizes]


def memory_of(kernel: Kernel, job: Map, tile: Tile) -> Memory:
    inputs, window, size, sizes = job.inputs, job.window, job.x.itemsize, tile.sizes
    in_pieces, is_copied = job.sums_in_pieces(kernel), job.copies_taps(kernel)
    has_rows = any(map(repeats_a_row, inputs)) or bool(window and window.weights)
    # `Taps` stores whole vectors. Those of sums need start only on every other.
    stored = tap_bytes(kernel) // size if is_copied or not job.sums else _LANES
    unit = max(
        WORD_BYTES // min(view.itemsize for view in (job.x, job.out, *inputs)),
        _LANES * has_rows,
        max(_LANES, stored) * bool(window),
        _PAIR * any(map(is_spread, inputs)),
    )
    pixels, pitch = math.prod(sizes[:3]), round_up(sizes[3], unit)
    lanes = round_up(pixels, GROUP_PIXELS if window else 1) * pitch
    registers = 0 if job.only_moves else 1 + job.epilogue.temporaries
    most = _REGISTER_LANES // max(registers, 3) * (2 if in_pieces else 1)
    even = np.maximum(ceildiv(lanes, ceildiv(lanes, most)), LEAST_LANES)
    whole_pixels = GROUP_PIXELS * pitch if in_pieces else np.lcm(pitch, _PAIR)
    piece = round_up(even, whole_pixels if has_rows or in_pieces else _PAIR)
    lanes = round_up(lanes, piece)

    taps = window.taps if window and window.weights else 0
    # A `Clear` may run on past their end.
    weights = job.sums * (
        round_up(pitch, VECTOR_BYTES // size) * max(taps, LEAST_TAPS) + SLIVER_BYTES
    )
    row_lanes = round_up(pitch, LEAST_LANES)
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
        ((piece if in_pieces else lanes) + _LANES) * job.value_bytes * bool(window),
        lanes * job.out.itemsize * (not is_in_place),
        math.prod(window_sizes(job, sizes)) * round_up(carried * size, WORD_BYTES) * bool(window),
        round_up(weights, LEAST_LANES) * (WORD_BYTES + size % WORD_BYTES if is_copied else size),
        is_copied * lanes * (WORD_BYTES + size % WORD_BYTES),
        round_up(words, VECTOR_BYTES) + narrow_rows * row_lanes * 2,
        (registers - in_pieces) * piece * WORD_BYTES,
        *(row_lanes * WORD_BYTES if repeats_a_row(v) else lanes * v.itemsize for v in inputs),
    ]
    held = [round_up(each, SLIVER_BYTES) for each in held]
    if job.producer:
        # The product is done with all but its constants before the first value is made.
        held[1] = np.maximum(held[1], sum(needed[:-2]) - held[0])
    values, result, *starts, commands = accumulate(held, initial=CORE_BYTES)
    window_at, weights_at, tap, words_at, registers_at, *inputs_at = starts
    product = []
    if job.producer:
        *lasting, commands = accumulate(needed[-2:], initial=commands)
        product = [carried, band, *accumulate(needed[:-3], initial=CORE_BYTES), *lasting]
    values = values if window else inputs_at[0]
    result = values if is_in_place else result
    buffers = window_at, weights_at, tap, words_at, registers_at
    return Memory(pitch, piece, values, result, *buffers, inputs_at, commands, product)


def best_tile(kernel: Kernel, job: Map) -> tuple[Tile, float]:
    """With the cycles of one round, which are infinite if no tile fits a core."""
    shape = job.out.shape[-4:]
    choices = [
        *map(_sides, shape[:3]),
        np.unique(np.minimum(_sides(shape[3], _LANES if job.sums else _PAIR), shape[3])),
    ]
    *sizes, axis = (each.ravel() for each in np.meshgrid(*choices, range(len(shape))))
    small = math.prod(sizes) * min(job.value_bytes, job.out.itemsize) <= kernel.memory_bytes
    tile = Tile([each[small] for each in sizes], axis[small])
    memory = memory_of(kernel, job, tile)
    header = 900 + job.epilogue.header_bytes + 400 * len(job.inputs)
    if job.window:
        # The tiles at the image's borders have commands of their own.
        pixels = math.prod(tile.sizes[:3]) + memory.piece // memory.pitch
        header = header + 1800 + 2 * (pixels + job.window.taps)
    each, total = _cycles(kernel, job, tile, memory)
    if job.producer:
        product = ProductMemory(*memory.product)
        header = header + 1400 + job.producer.epilogue.header_bytes + 6 * job.x.shape[-1]
        total = np.where(_narrowest(job, tile) * product.filters < LEAST_LANES, math.inf, total)
    total = np.where(memory.commands + header <= kernel.memory_bytes, total, math.inf)
    best = int(total.argmin())
    chosen = Tile([int(size[best]) for size in tile.sizes], int(tile.axis[best]))
    return chosen, math.inf if math.isinf(total[best]) else float(each[best])


def _narrowest(job: Map, tile: Tile) -> Numbers:
    """The fewest pixels of `x` in a row of any core's window. It is the first core or the last."""
    assert job.window
    axis, width = job.window.across, tile.sizes[2]
    last = (axis.outputs - 1) // width * width
    starts = [first * axis.stride - axis.padding_before for first in (0, last)]
    ends = (
        start + span(axis, n, axis.taps)
        for start, n in zip(starts, (width, axis.outputs - last), strict=True)
    )
    first, final = (
        np.minimum(end, axis.size) - np.maximum(start, 0)
        for start, end in zip(starts, ends, strict=True)
    )
    return np.minimum(first, final)


def _product_cycles(kernel: Kernel, job: Map, tile: Tile, product: ProductMemory) -> Numbers:
    assert job.producer
    images, height, width = map(np.minimum, window_sizes(job, tile.sizes), job.x.shape[:3])
    epilogue, bands = job.producer.epilogue, ceildiv(height, product.band)
    panels = ceildiv(ceildiv(height, bands) * width, BLOCK_SIDE)
    blocks = panels * product.filters // BLOCK_SIDE
    step = blocks * kernel.block_cycles + panels * _GATHER_CYCLES + 2 * _COMMAND_CYCLES
    band = ceildiv(job.x.shape[-1], kernel.step) * step + blocks * _BLOCK_CYCLES
    row = width * product.filters / _LANES * epilogue.vector_cycles
    row = row + (0.5 + len(epilogue.instructions)) * _COMMAND_CYCLES
    return images * (bands * (band + 3 * _COMMAND_CYCLES) + height * row)


def _sides(size: int, unit: int = 1) -> Numbers:
    """Sizes that cut an axis evenly, or that leave little over."""
    longest = min(size, _LONGEST_SIDE)
    parts: Numbers = np.rint(
        size / np.geomspace(min(unit, longest), longest, 2 * longest.bit_length())
    )
    parts = np.concatenate([parts, round_up(parts, CORES_PER_COLUMN)]).astype(int)
    return np.unique(round_up(ceildiv(size, parts), unit))


def _cycles(kernel: Kernel, job: Map, tile: Tile, memory: Memory) -> tuple[Numbers, Numbers]:
    """Of a round, and of them all. A column's cores receive, work and send in turn."""
    chip, shape, window = kernel.chip, job.out.shape[-4:], job.window
    carried = [
        np.minimum(size, whole) for size, whole in zip(tile.column_sizes, shape, strict=True)
    ]
    pixels, channels = math.prod(tile.sizes[:3]), carried[3]
    whole = [view for view in job.inputs if not (repeats_a_row(view) or is_spread(view))]
    read = math.prod(carried) * sum(view.itemsize for view in whole)
    rows = pixels * len(whole)
    if window:
        depth = job.x.shape[-1] if job.producer else channels
        read = read + math.prod(window_sizes(job, carried)) * depth * job.x.itemsize
    written = math.prod(carried) * job.out.itemsize
    # Pixels that are not as the stream has them are copied one by one.
    is_padded = memory.pitch != tile.sizes[3]
    rows = rows * (is_padded | (channels > tile.sizes[3]))
    if window:
        rows = rows + math.prod(window_sizes(job, tile.sizes)[:2])
    rate = STREAM_BYTES_PER_CYCLE[chip]
    moving = np.maximum(read / rate, rows * _ROW_CYCLES) + written / 2 / rate
    moving = moving + is_padded * pixels * _ROW_CYCLES / 2

    vectors, working = pixels * memory.pitch / _LANES, 0.0
    if not job.only_moves:
        pieces = ceildiv(pixels * memory.pitch, memory.piece)
        each = (2 + job.epilogue.vector_cycles) * memory.piece / _LANES
        working = pieces * (each + (1 + len(job.epilogue.instructions)) * _COMMAND_CYCLES)
    if window:
        groups = ceildiv(tile.sizes[3] * job.x.itemsize, tap_bytes(kernel))
        groups = groups * ceildiv(pixels, GROUP_PIXELS)
        if job.copies_taps(kernel):
            slow = (6 + bool(window.weights) * VECTOR_CYCLES[Op.MUL]) * vectors
            working += window.taps * (groups * _GROUP_CYCLES + slow + 3 * _COMMAND_CYCLES)
        else:
            is_aligned = (channels | tile.sizes[3]) * job.x.itemsize % TAP_ALIGNMENT == 0
            is_quick = job.sums & (is_aligned | bool(job.producer))
            tap = np.where(is_quick, _ALIGNED_TAP_CYCLES, _TAP_CYCLES[window.combine])
            working += groups * (_GROUP_CYCLES + window.taps * tap)

    if job.producer:
        working += _product_cycles(kernel, job, tile, ProductMemory(*memory.product))

    tiles = math.prod(job.out.shape[:-4]) * math.prod(map(ceildiv, shape, carried))
    run = np.where(channels < shape[3], channels, channels * carried[2]) * job.x.itemsize
    written_run = np.where(channels < shape[3], tile.sizes[3] * job.out.itemsize, run)
    dram = dram_cycles(chip, read, depth * carried[2] if job.producer else run) + dram_cycles(
        chip, written, written_run
    )
    transfers = (2 + len(whole) + bool(window)) * TRANSFER_CYCLES * 0.6
    # A column is sent constants for its first tile, and whenever its channels change.
    loads = np.maximum(np.minimum(tiles, chip.columns), ceildiv(shape[3], channels)) / tiles
    constants = sum(map(repeats_a_row, job.inputs)) + bool(window and window.weights)
    if job.producer:
        constants += 1 + len(job.producer.rows)
        weights = round_up(channels, job.producer.weights.size) * round_up(depth, kernel.step)
        moving = moving + loads * weights / rate
        dram = dram + loads * dram_cycles(chip, weights, weights)
    moving = moving + loads * constants * 3 * _ROW_CYCLES
    transfers = transfers + loads * constants * TRANSFER_CYCLES * 0.6
    own, shared = _TILE_CYCLES + moving + working, np.maximum(dram, transfers)
    total = np.maximum(ceildiv(tiles, chip.columns) * own, tiles * shared)
    # What one limit hides of the other is never all of it.
    total = total + 0.2 * (ceildiv(tiles, chip.columns) * own + tiles * shared)
    return own + chip.columns * shared, total
