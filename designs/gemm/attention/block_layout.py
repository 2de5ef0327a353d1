"""How attention on blocks of scores is tiled, and how a tile lies in a core."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from npu_ops.designs.gemm.attention.panels import LEAST_SLIVERS, MOST_PACKED_VALUES
from npu_ops.designs.gemm.attention.plan import Attention, Tiling
from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    CORE_BYTES,
    CORES_PER_COLUMN,
    FIFO_DEPTH,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.sizes import ceildiv, round_up

# Ahead of the totals: blocks of the scale, of a panel's factors, and of zeros.
WORKSPACE_BLOCKS = 3
_CHUNKS, _LONG_CHUNKS, _PIECES = (32, 64, 96, 128), (192, 256, 384), (32, 64, 128)
_WIDTHS = 256, 128, 64
_LONGEST_MASK_ROW = 4096
_STREAM_BYTES_PER_CYCLE = 8
# Each of a pair of cores waits while the other's keys go by.
_PAIR_SHARE, _MERGING_CYCLES = 0.65, 5000
# To convert K and V in a step of their own, and for each of their values.
_PACKING_CYCLES, _PACKING_VALUE_CYCLES = 35_000, 0.14


class Pieces(NamedTuple):
    """The keys and the values of a chunk that a core receives and converts at a time."""

    keys: int
    values: int


class Memory(NamedTuple):
    """Addresses in a core. Buffers that are never in use together overlap."""

    workspace: int
    peaks: int
    mask_row: int
    result: int
    q: int  # its panels
    scores: int  # and then the panels of their weights, and at last the result's rows
    key_slivers: int
    value_slivers: int
    panels: int  # of K or V, whose rows land here too
    weights: int  # slivers of the mask, and then of the weights
    end: int


class Layout(NamedTuple):
    cycles: float  # of the whole call
    tile_cycles: float
    tiling: Tiling
    pieces: Pieces | None  # None if a first step converts K and V
    memory: Memory
    key_cores: int = 1  # that share out each chunk of the tiling


def keeps_mask(attention: Attention) -> bool:
    """Whether the mask is one row for all the queries, which a core keeps whole."""
    mask = attention.mask
    return mask is not None and not mask.strides[-2] and mask.shape[-1] <= _LONGEST_MASK_ROW


def weight_panels(kernel: Kernel, queries: int) -> int:
    """For each step. Where each step is converted by itself, it must start on a vector."""
    return round_up(ceildiv(queries, BLOCK_SIDE), kernel.panel_slivers)


def streamed_bytes(kernel: Kernel) -> int:
    """That a core can take from its column's stream without waiting."""
    return FIFO_DEPTH * kernel.column_bytes


def layouts(kernel: Kernel, attention: Attention) -> Iterator[Layout]:
    """Those whose buffers fit a core, and whose headers may."""
    _, k, v, *_ = attention
    heads = math.prod(size for size, step in zip(k.shape[:-2], k.strides, strict=False) if step)
    values = heads * k.shape[-2] * (k.shape[-1] + v.shape[-1])
    packing = _PACKING_CYCLES + _PACKING_VALUE_CYCLES * values
    for tiling, pieces in _choices(kernel, attention):
        memory = _memory_of(kernel, attention, tiling, pieces)
        if memory.end + _header_bytes(kernel, tiling, pieces) <= kernel.memory_bytes:
            work = _tile_cycles(kernel, attention, tiling, pieces)
            cycles = tiling.cycles(kernel, attention, work, _transfers(attention, tiling, pieces))
            yield Layout(cycles + packing * (not pieces), work, tiling, pieces, memory)
            if _may_pair(attention, tiling, pieces):
                yield _in_pairs(kernel, attention, tiling, pieces, work)


def _may_pair(attention: Attention, tiling: Tiling, pieces: Pieces | None) -> bool:
    """Whether one core would do all of a column's work, with its keys in one piece."""
    is_alone = tiling.heads == 1 and attention.q.shape[-2] <= BLOCK_SIDE
    is_plain = not attention.is_causal and (not attention.mask or keeps_mask(attention))
    is_one_piece = pieces == (tiling.keys, tiling.keys) and tiling.keys < attention.k.shape[-2]
    return is_alone and is_plain and is_one_piece


def _in_pairs(
    kernel: Kernel, attention: Attention, half: Tiling, pieces: Pieces | None, alone: float
) -> Layout:
    tiling, work = half._replace(keys=2 * half.keys), _PAIR_SHARE * alone + _MERGING_CYCLES
    cycles = tiling.cycles(kernel, attention, work, _transfers(attention, tiling, pieces))
    return Layout(cycles, work, tiling, pieces, _memory_of(kernel, attention, half, pieces, 2), 2)


def _choices(kernel: Kernel, attention: Attention) -> Iterator[tuple[Tiling, Pieces | None]]:
    (_, k, v, *_), (queries, depth) = attention, attention.q.shape[-2:]
    keys, widths = k.shape[-2], sorted({min(v.shape[-1], each) for each in _WIDTHS})
    longest = round_up(max(depth, v.shape[-1]), kernel.least_columns)
    for heads, width in itertools.product(attention.head_counts, widths):
        cores = CORES_PER_COLUMN // heads
        shares = {ceildiv(queries, cores * ceildiv(queries, cores * n)) for n in range(8, 65, 8)}
        # Cores with keys of their own would wait for each other between pieces.
        in_pieces = heads == 1 or not (k.strides[-4] or v.strides[-4])
        for share in sorted({max(each, min(queries, BLOCK_SIDE)) for each in shares}):
            # The pieces of several panels' scores would not lie row after row.
            is_long = in_pieces and share <= BLOCK_SIDE
            for chunk in sorted({min(keys, each) for each in _CHUNKS + _LONG_CHUNKS * is_long}):
                tiling = Tiling(heads, share, chunk, depth, width)
                whole = round_up(chunk, kernel.least_columns)
                for size in {min(whole, each) for each in _PIECES} if in_pieces else {whole}:
                    yield tiling, Pieces(size if is_long else whole, size)
                may_pack = in_pieces and queries > BLOCK_SIDE and width == v.shape[-1]
                if may_pack and whole * longest <= MOST_PACKED_VALUES:
                    yield tiling, None


def _blocks(kernel: Kernel, tiling: Tiling) -> tuple[int, int, int, int]:
    """Along the queries, the keys, the depth and the width."""
    units = BLOCK_SIDE, kernel.least_columns, kernel.step, kernel.least_columns
    rows, keys, depth, width = (
        round_up(size, unit) // BLOCK_SIDE for size, unit in zip(tiling[1:], units, strict=True)
    )
    return rows, keys, depth, width


def _memory_of(
    kernel: Kernel, attention: Attention, tiling: Tiling, pieces: Pieces | None, key_cores: int = 1
) -> Memory:
    rows, keys, depth, width = _blocks(kernel, tiling)
    key_piece, value_piece = (each // BLOCK_SIDE for each in pieces or (0, 0))
    step, least = kernel.step // BLOCK_SIDE, kernel.least_blocks
    overrun = LEAST_SLIVERS * (kernel.panel_slivers - 1)

    def slivers(blocks: int) -> int:
        return max(blocks // 2 + overrun, LEAST_SLIVERS) * SLIVER_BYTES

    def panels(blocks: int) -> int:
        size = max(blocks // step + overrun, LEAST_SLIVERS) * kernel.panel_bytes
        return round_up(size, VECTOR_BYTES)

    peaks = CORE_BYTES + (WORKSPACE_BLOCKS + rows + 2 * (key_cores - 1)) * BLOCK_BYTES
    mask_row = peaks + round_up(rows * VECTOR_BYTES, SLIVER_BYTES)
    has_row = keeps_mask(attention)
    result = mask_row + has_row * round_up(attention.k.shape[-2] * BF16.itemsize, SLIVER_BYTES)
    after_result = result + max(key_cores * rows * width, least) * BLOCK_BYTES
    # With one chunk, the queries are used up before there are results.
    q = result if tiling.keys == attention.k.shape[-2] else after_result
    scores = max(after_result, q + panels(rows * depth))
    after_scores = scores + (rows * keys + max(least - rows * kernel.strip_blocks, 0)) * BLOCK_BYTES
    key_slivers = scores if key_piece in (0, keys) else after_scores
    weight_blocks = weight_panels(kernel, tiling.queries) * keys
    value_slivers = scores + panels(weight_blocks)
    landing = max(
        after_scores,
        key_slivers + slivers(key_piece * depth),
        value_slivers + slivers(value_piece * width),
        scores + max(slivers(rows * depth), rows * width * BLOCK_BYTES),
    )
    largest = max(key_piece * depth, value_piece * width, rows * depth)
    streamed = 0 if pieces else max(streamed_bytes(kernel), max(keys, width) * kernel.panel_bytes)
    after_landing = landing + max(panels(largest), slivers(largest), streamed)
    weights = after_landing if attention.mask and not has_row else landing
    end = max(after_landing, weights + slivers(weight_blocks))
    places = mask_row, result, q, scores, key_slivers, value_slivers, landing, weights, end
    return Memory(CORE_BYTES, peaks, *places)


def _counts(kernel: Kernel, tiling: Tiling, pieces: Pieces | None) -> tuple[int, int]:
    """The multiplications of a chunk, and its other commands."""
    _, keys, depth, width = _blocks(kernel, tiling)
    steps, depth_steps = (blocks * BLOCK_SIDE // kernel.step for blocks in (keys, depth))
    others = 5 + steps * (kernel.panel_slivers > 1)
    if not pieces:
        size = (depth_steps * keys + steps * width) * kernel.panel_bytes
        return depth_steps + steps, others + ceildiv(size, streamed_bytes(kernel))
    key_pieces, value_pieces = (ceildiv(tiling.keys, each) for each in pieces)
    others += 4 * key_pieces + (3 + kernel.step // BLOCK_SIDE) * value_pieces
    return key_pieces * depth_steps + steps, others


def _header_bytes(kernel: Kernel, tiling: Tiling, pieces: Pieces | None) -> int:
    """About the least that a phase takes."""
    (rows, _, depth, width), (keys, values) = _blocks(kernel, tiling), pieces or (0, 0)
    tables = (rows * BLOCK_SIDE + keys) * depth + values * width // 2
    return tables + 28 * (sum(_counts(kernel, tiling, pieces)) + 16)


def _tile_cycles(
    kernel: Kernel, attention: Attention, tiling: Tiling, pieces: Pieces | None
) -> float:
    """The numbers are cycles for a block, a command or a panel, fitted to the cost model."""
    rows, keys, depth, width = _blocks(kernel, tiling)
    (_, k, _, _, mask, *_), (products, others) = attention, _counts(kernel, tiling, pieces)
    chunks, operands = ceildiv(k.shape[-2], tiling.keys), keys * (depth + width)
    block_cycles = kernel.block_cycles * BLOCK_SIDE / kernel.step
    multiplying = max(rows * operands * block_cycles, 70 * products)
    softening = rows * keys * (62 + 10 * bool(mask))
    streaming = operands * SLIVER_BYTES / 2 / _STREAM_BYTES_PER_CYCLE
    streaming *= tiling.heads if k.strides[-4] else 1
    converting = operands * (18 if pieces else 8) + streaming * 2 / 3
    whole_chunks = round_up(k.shape[-2], kernel.least_columns) / (keys * BLOCK_SIDE)
    fixed = 100 * (products + others) + rows * (300 + 13 * width * (chunks > 1))
    ends = 3000 + rows * (300 + 20 * depth + 120 * width)
    return whole_chunks * (multiplying + softening + converting) + chunks * fixed + ends


def _transfers(attention: Attention, tiling: Tiling, pieces: Pieces | None) -> int:
    _, k, v, _, mask, *_ = attention
    together = k.buffer == v.buffer and k.strides == v.strides and k.offset < v.offset
    each_chunk = 2 - (together or not pieces) + (bool(mask) and not keeps_mask(attention))
    return 2 + (2 if each_chunk == 1 else each_chunk * ceildiv(k.shape[-2], tiling.keys))
