"""The search for a map's quickest tile. It weighs many at once, so each number may be an array."""

import math
from functools import lru_cache

import numpy as np

from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.commands.taps import GROUP_PIXELS, Combine
from npu_ops.designs.gemm.epilogue.stages import VECTOR_CYCLES
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CORES_PER_COLUMN,
    Kernel,
)
from npu_ops.designs.gemm.maps.memory import (
    PAIR,
    TAP_ALIGNMENT,
    Memory,
    ProductMemory,
    Tile,
    memory_of,
    tap_bytes,
    window_sizes,
)
from npu_ops.designs.gemm.maps.spec import Map, is_spread, repeats_a_row
from npu_ops.designs.gemm.products.estimates import STREAM_BYTES_PER_CYCLE, WRITE_RATES
from npu_ops.designs.gemm.products.layout import Numbers
from npu_ops.hardware.chips import VECTOR_WORDS
from npu_ops.hardware.rates import DRAM_BYTES_PER_CYCLE, LINE_BYTES, TRANSFER_CYCLES, dram_cycles
from npu_ops.hardware.sizes import ceildiv, round_up

_LONGEST_SIDE = 16 * 1024
_COMMAND_CYCLES, _ROW_CYCLES, _TILE_CYCLES = 120, 150, 3500
_BAND_ELEMENTS = 2048, 4096
_GATHER_CYCLES = 20  # for each panel
_BAND_BYTES = 450  # of the commands and tables that make a band of a producer's rows
# For a vector of each pixel of a group: once, and at each tap.
_GROUP_CYCLES, _TAP_CYCLES = 45, {Combine.LARGER: 24, Combine.MULTIPLY_ADD: 16}
_ALIGNED_TAP_CYCLES = 8


def best_tile(kernel: Kernel, job: Map) -> tuple[Tile, float]:
    """With the cycles of one round, which are infinite if no tile fits a core."""
    return _tile_for(kernel, job.with_views(lambda view: view.moved(0, -view.offset)))


@lru_cache(maxsize=64)
def _tile_for(kernel: Kernel, job: Map) -> tuple[Tile, float]:
    shape = job.out.shape[-4:]
    choices = [
        *map(_sides, shape[:3]),
        np.unique(np.minimum(_sides(shape[3], VECTOR_WORDS if job.sums else PAIR), shape[3])),
    ]
    grid = np.meshgrid(*choices, range(len(shape)), _BAND_ELEMENTS if job.producer else 0)
    *sizes, axis, band_elements = (each.ravel() for each in grid)
    small = math.prod(sizes) * min(job.value_bytes, job.out.itemsize) <= kernel.memory_bytes
    tile = Tile([each[small] for each in sizes], axis[small], band_elements[small])
    memory = memory_of(kernel, job, tile)
    header = 900 + job.epilogue.header_bytes + 400 * len(job.inputs)
    if job.window:
        # The tiles at the image's borders have commands of their own.
        pixels = math.prod(tile.sizes[:3]) + memory.piece // memory.pitch
        header = header + 1800 + 2 * (pixels + job.window.taps)
    each, total = _cycles(kernel, job, tile, memory)
    if job.producer:
        images, height, _ = map(np.minimum, window_sizes(job, tile.sizes), job.x.shape[:3])
        bands = images * ceildiv(height, ProductMemory(*memory.product).band)
        header = header + job.producer.epilogue.header_bytes + _BAND_BYTES * bands
    total = np.where(memory.commands + header <= kernel.memory_bytes, total, math.inf)
    best = int(total.argmin())
    chosen = Tile([int(size[best]) for size in tile.sizes], *(int(each[best]) for each in tile[1:]))
    return chosen, math.inf if math.isinf(total[best]) else float(each[best])


def _product_cycles(kernel: Kernel, job: Map, tile: Tile, product: ProductMemory) -> Numbers:
    assert job.producer
    images, height, width = map(np.minimum, window_sizes(job, tile.sizes), job.x.shape[:3])
    epilogue, bands = job.producer.epilogue, ceildiv(height, product.band)
    panels = ceildiv(ceildiv(height, bands) * width, BLOCK_SIDE)
    blocks = panels * product.filters // BLOCK_SIDE
    step = blocks * kernel.block_cycles + panels * _GATHER_CYCLES + _COMMAND_CYCLES
    band = ceildiv(job.x.shape[-1], kernel.step) * step + 4 * blocks * epilogue.vector_cycles
    band = band + (2 + len(epilogue.instructions)) * _COMMAND_CYCLES
    return images * (bands * band + height * (_ROW_CYCLES + width * product.filters / VECTOR_WORDS))


@lru_cache(maxsize=256)
def _sides(size: int, unit: int = 1) -> Numbers:
    """Sizes that cut an axis evenly, or that leave little over."""
    longest = min(size, _LONGEST_SIDE)
    parts: Numbers = np.rint(
        size / np.geomspace(min(unit, longest), longest, 2 * longest.bit_length())
    )
    parts = np.concatenate([parts, round_up(parts, CORES_PER_COLUMN)]).astype(int)
    return np.unique(round_up(ceildiv(size, parts), unit))


def _working_cycles(kernel: Kernel, job: Map, tile: Tile, memory: Memory) -> Numbers:
    """Of a core, between receiving its tile and sending it."""
    window, pixels, cycles = job.window, math.prod(tile.sizes[:3]), 0.0
    if not job.only_moves:
        pieces = ceildiv(pixels * memory.pitch, memory.piece)
        each = (2 + job.epilogue.vector_cycles) * memory.piece / VECTOR_WORDS
        cycles = pieces * (each + (1 + len(job.epilogue.instructions)) * _COMMAND_CYCLES)
    if not window:
        return cycles
    if job.producer:
        cycles += _product_cycles(kernel, job, tile, ProductMemory(*memory.product))
    groups = ceildiv(tile.sizes[3] * job.x.itemsize, tap_bytes(kernel))
    groups = groups * ceildiv(pixels, GROUP_PIXELS)
    if job.copies_taps(kernel):
        slow = (
            (6 + bool(window.weights) * VECTOR_CYCLES[Op.MUL])
            * pixels
            * memory.pitch
            / VECTOR_WORDS
        )
        return cycles + window.taps * (groups * _GROUP_CYCLES + slow + 3 * _COMMAND_CYCLES)
    channels = np.minimum(tile.column_sizes[3], job.out.shape[-1]) | tile.sizes[3]
    is_aligned = (channels * job.x.itemsize % TAP_ALIGNMENT == 0) | bool(job.producer)
    tap = np.where(job.sums & is_aligned, _ALIGNED_TAP_CYCLES, _TAP_CYCLES[window.combine])
    return cycles + groups * (_GROUP_CYCLES + window.taps * tap)


def _cycles(kernel: Kernel, job: Map, tile: Tile, memory: Memory) -> tuple[Numbers, Numbers]:
    """Of a round, and of them all. A column's cores receive, work and send in turn."""
    chip, shape, window, out = kernel.chip, job.out.shape[-4:], job.window, job.out
    carried = [*map(np.minimum, tile.column_sizes, shape)]
    pixels, channels = math.prod(tile.sizes[:3]), carried[3]
    tiles = math.prod(out.shape[:-4]) * math.prod(map(ceildiv, shape, carried))
    whole = [view for view in job.inputs if not (repeats_a_row(view) or is_spread(view))]
    read = math.prod(carried) * sum(view.itemsize for view in whole)
    # Pixels that are not as the stream has them are copied one by one.
    is_padded = memory.pitch != tile.sizes[3]
    rows = pixels * len(whole) * (is_padded | (channels > tile.sizes[3]))
    depth = job.x.shape[-1] if job.producer else channels
    if window:
        read = read + math.prod(window_sizes(job, carried)) * depth * job.x.itemsize
        rows = rows + math.prod(window_sizes(job, tile.sizes)[:2])
    run: Numbers = np.where(depth < job.x.shape[-1], depth, depth * carried[2]) * job.x.itemsize

    # A column is sent constants for its first tile, and whenever its channels change.
    loads = np.maximum(np.minimum(tiles, chip.columns), ceildiv(shape[3], channels)) / tiles
    constants = loads * (sum(map(repeats_a_row, job.inputs)) + bool(window and window.weights))
    weights = 0
    if job.producer:
        constants += loads * (1 + len(job.producer.rows))
        weights = round_up(channels, job.producer.weights.size) * round_up(depth, kernel.step)
        weights = loads * weights

    written, line = math.prod(carried) * out.itemsize, tile.sizes[3] * out.itemsize
    is_dense = (line == out.strides[-2]) | (shape[2] == 1)
    written_run: Numbers = np.where(is_dense, line * tile.sizes[2], line)
    # A line of DRAM that is partly written costs another.
    is_ragged = ~is_dense & ((line | out.strides[-2]) % LINE_BYTES > 0)
    lost = written * is_ragged * 1.5 * LINE_BYTES / written_run
    dram = (
        dram_cycles(chip, written, written_run) + lost / DRAM_BYTES_PER_CYCLE[chip]
    ) / WRITE_RATES[chip][0]
    dram = dram + dram_cycles(chip, read, run) + weights / DRAM_BYTES_PER_CYCLE[chip]

    rate = STREAM_BYTES_PER_CYCLE[chip]
    moving = np.maximum(read / rate, rows * _ROW_CYCLES) + (weights + written / 2) / rate
    moving = moving + (is_padded * pixels / 2 + 3 * constants) * _ROW_CYCLES
    transfers = (2 + len(whole) + bool(window) + constants) * TRANSFER_CYCLES * 0.6
    own = _TILE_CYCLES + moving + _working_cycles(kernel, job, tile, memory)
    shared = np.maximum(dram, transfers)
    total = np.maximum(ceildiv(tiles, chip.columns) * own, tiles * shared)
    # What one limit hides of the other is never all of it.
    total = total + 0.2 * (ceildiv(tiles, chip.columns) * own + tiles * shared)
    return own + chip.columns * shared, total
