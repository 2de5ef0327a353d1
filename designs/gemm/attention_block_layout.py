"""How attention on blocks of scores is tiled, and how a tile lies in a core."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from npu_ops.designs.gemm.attention import Attention, Tiling
from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    CORE_BYTES,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.sizes import ceildiv, round_up

SLIVER_VALUES = 16
# Gathers and conversions take at least so many slivers or panels, and may run on past their own.
LEAST_SLIVERS = 4
# Ahead of the totals: blocks of the scale, of a panel's factors, and of zeros.
WORKSPACE_BLOCKS = 3
_CHUNKS, _LONG_CHUNKS, _PIECES = (32, 64, 96, 128), (192, 256, 384), (32, 64, 128)
_WIDTHS = 256, 128, 64
_LONGEST_MASK_ROW = 4096
_STREAM_BYTES_PER_CYCLE = 8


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
    pieces: Pieces
    memory: Memory


def keeps_mask(attention: Attention) -> bool:
    """Whether the mask is one row for all the queries, which a core keeps whole."""
    mask = attention.mask
    return mask is not None and not mask.strides[-2] and mask.shape[-1] <= _LONGEST_MASK_ROW


def weight_panels(kernel: Kernel, queries: int) -> int:
    """For each step. Where each step is converted by itself, it must start on a vector."""
    return round_up(ceildiv(queries, BLOCK_SIDE), kernel.panel_slivers)


def layouts(kernel: Kernel, attention: Attention) -> Iterator[Layout]:
    """Those whose buffers fit a core, and whose headers may."""
    (*_, queries, depth), (keys, width) = attention.q.shape, attention.v.shape[-2:]
    widths = sorted({min(width, each) for each in _WIDTHS})
    for heads, some_width in itertools.product(attention.head_counts, widths):
        cores = 4 // heads
        shares = {ceildiv(queries, cores * ceildiv(queries, cores * n)) for n in range(8, 65, 8)}
        for share in sorted({max(each, min(queries, BLOCK_SIDE)) for each in shares}):
            # Cores with keys of their own would wait for each other between pieces.
            in_pieces = heads == 1 or not (attention.k.strides[-4] or attention.v.strides[-4])
            # The pieces of several panels' scores would not lie row after row.
            is_long = in_pieces and share <= BLOCK_SIDE
            chunks = {min(keys, each) for each in _CHUNKS + _LONG_CHUNKS * is_long}
            for chunk in sorted(chunks):
                tiling = Tiling(heads, share, chunk, depth, some_width)
                padded = round_up(chunk, kernel.least_columns)
                sizes = {min(padded, each) for each in _PIECES} if in_pieces else {padded}
                for size in sorted(sizes, reverse=True):
                    pieces = Pieces(size if is_long else padded, size)
                    memory = _memory_of(kernel, attention, tiling, pieces)
                    if memory.end + _header_bytes(kernel, tiling, pieces) <= kernel.memory_bytes:
                        work, transfers = _work(kernel, attention, tiling, pieces)
                        cycles = tiling.cycles(kernel, attention, work, transfers)
                        yield Layout(cycles, work, tiling, pieces, memory)


def _blocks(kernel: Kernel, tiling: Tiling) -> tuple[int, int, int, int]:
    """Along the queries, the keys, the depth and the width."""
    units = BLOCK_SIDE, kernel.least_columns, kernel.step, kernel.least_columns
    rows, keys, depth, width = (
        round_up(size, unit) // BLOCK_SIDE for size, unit in zip(tiling[1:], units, strict=True)
    )
    return rows, keys, depth, width


def _memory_of(kernel: Kernel, attention: Attention, tiling: Tiling, pieces: Pieces) -> Memory:
    rows, keys, depth, width = _blocks(kernel, tiling)
    key_piece, value_piece = (each // BLOCK_SIDE for each in pieces)
    step, least = kernel.step // BLOCK_SIDE, kernel.least_blocks
    overrun = LEAST_SLIVERS * (kernel.panel_slivers - 1)

    def slivers(blocks: int) -> int:
        return max(blocks // 2 + overrun, LEAST_SLIVERS) * SLIVER_BYTES

    def panels(blocks: int) -> int:
        size = max(blocks // step + overrun, LEAST_SLIVERS) * kernel.panel_bytes
        return round_up(size, VECTOR_BYTES)

    peaks = CORE_BYTES + (WORKSPACE_BLOCKS + rows) * BLOCK_BYTES
    mask_row = peaks + round_up(rows * VECTOR_BYTES, SLIVER_BYTES)
    has_row = keeps_mask(attention)
    result = mask_row + has_row * round_up(attention.k.shape[-2] * BF16.itemsize, SLIVER_BYTES)
    after_result = result + max(rows * width, least) * BLOCK_BYTES
    # With one chunk, the queries are used up before there are results.
    q = result if tiling.keys == attention.k.shape[-2] else after_result
    scores = max(after_result, q + panels(rows * depth))
    after_scores = scores + (rows * keys + max(least - rows * min(key_piece, 4), 0)) * BLOCK_BYTES
    key_slivers = scores if key_piece == keys else after_scores
    weight_blocks = weight_panels(kernel, tiling.queries) * keys
    value_slivers = scores + panels(weight_blocks)
    landing = max(
        after_scores,
        key_slivers + slivers(key_piece * depth),
        value_slivers + slivers(value_piece * width),
        scores + max(slivers(rows * depth), rows * width * BLOCK_BYTES),
    )
    largest = max(key_piece * depth, value_piece * width, rows * depth)
    after_landing = landing + max(panels(largest), slivers(largest))
    weights = after_landing if attention.mask and not has_row else landing
    end = max(after_landing, weights + slivers(weight_blocks))
    places = mask_row, result, q, scores, key_slivers, value_slivers, landing, weights, end
    return Memory(CORE_BYTES, peaks, *places)


def _counts(kernel: Kernel, tiling: Tiling, pieces: Pieces) -> tuple[int, int]:
    """The multiplications of a chunk, and its other commands."""
    key_pieces, value_pieces = (ceildiv(tiling.keys, each) for each in pieces)
    steps = ceildiv(round_up(tiling.keys, kernel.least_columns), kernel.step)
    others = 4 * key_pieces + (3 + kernel.step // BLOCK_SIDE) * value_pieces
    others += 5 + steps * (kernel.panel_slivers > 1)
    return key_pieces * ceildiv(tiling.depth, kernel.step) + steps, others


def _header_bytes(kernel: Kernel, tiling: Tiling, pieces: Pieces) -> int:
    """About the least that a phase takes."""
    rows, _, depth, width = _blocks(kernel, tiling)
    tables = rows * depth * BLOCK_SIDE + pieces.keys * depth + pieces.values * width // 2
    return tables + 32 * (sum(_counts(kernel, tiling, pieces)) + 16)


def _work(
    kernel: Kernel, attention: Attention, tiling: Tiling, pieces: Pieces
) -> tuple[float, int]:
    """The cycles and the transfers of one tile. The cycles are fitted to the cost model."""
    rows, keys, depth, width = _blocks(kernel, tiling)
    (_, k, v, _, mask, *_), (products, others) = attention, _counts(kernel, tiling, pieces)
    chunks = ceildiv(k.shape[-2], tiling.keys)
    share = round_up(k.shape[-2], kernel.least_columns) / (keys * BLOCK_SIDE)
    multiplying = max(
        rows * keys * (depth + width) * kernel.block_cycles * 8 / kernel.step, 70 * products
    )
    each_block = rows * keys * (50 + 10 * bool(mask)) + 18 * keys * (depth + width)
    streamed = tiling.keys * (tiling.depth + tiling.width) * k.itemsize
    streamed *= tiling.heads if k.strides[-4] else 1
    fixed = 100 * (products + others) + rows * (350 + 13 * width * (chunks > 1))
    work = (
        share * (multiplying + each_block + streamed / _STREAM_BYTES_PER_CYCLE / 2) + chunks * fixed
    )
    together = k.buffer == v.buffer and k.strides == v.strides and k.offset < v.offset
    is_masked = bool(mask) and not keeps_mask(attention)
    transfers = 2 if together and not is_masked else chunks * (2 - together + is_masked)
    return work + 3000 + rows * (300 + 20 * depth + 120 * width), transfers + 2
