"""How attention on rows of scores is tiled, and how a tile lies in a core."""

import itertools
from typing import NamedTuple

from npu_ops.designs.gemm.attention.plan import Attention, Tiling
from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    CORE_BYTES,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.products.layout import sliver_room
from npu_ops.designs.gemm.rows.commands import MOST_ROWS, STATISTIC_BYTES, tile_bytes
from npu_ops.hardware.chips import VECTOR_WORDS
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

HEADER_BYTES = 5 * 1024
# What the search assumes of a core and of a stream.
_COMMAND_CYCLES, _ROW_CYCLES, _VECTOR_CYCLES, _STREAM_BYTES_PER_CYCLE = 120, 200, 70, 4
_HEAD_PIECES = 256, 128, 64, 32


class Memory(NamedTuple):
    """Addresses in a core."""

    maximum: int  # of each query's scores so far
    new_maximum: int
    total: int  # of their exponentials
    last_key: int  # that a causal query sees, counted from the chunk's first
    decay: int  # of what has been summed so far. It lies just ahead of the scores, and shares their
    scores: int  # commands for the exponential
    result: int
    q: int
    sums: int
    second_sums: int
    chunk: int  # of K or of V
    a_panels: int
    a_slivers: int
    b_panels: int
    b_slivers: int
    end: int

    @property
    def spare(self) -> tuple[int, int]:
        """Two tiles that are free between the products."""
        return self.sums, self.second_sums


def memory_of(kernel: Kernel, tiling: Tiling) -> Memory:
    _, queries, keys, depth, width = tiling
    size, rows = kernel.dtype.itemsize, round_up(queries, BLOCK_SIDE)
    columns = pitch_of(kernel, max(keys, width))
    blocks = max(round_up(rows * columns // BLOCK_SIDE**2, 4), kernel.least_blocks)
    tile = blocks * BLOCK_BYTES + STATISTIC_BYTES
    sizes = [STATISTIC_BYTES] * 5 + [tile - STATISTIC_BYTES]
    sizes += tile_bytes(queries * pitch_of(kernel, width)), queries * round_up(depth * size, 4)
    sizes += tile, tile * kernel.has_second_tile, keys * round_up(max(depth, width) * size, 4)
    for count in (rows, columns):
        room = int(sliver_room(kernel, count // BLOCK_SIDE))
        slivers = kernel.converts * kernel.panel_slivers * SLIVER_BYTES
        sizes += room * kernel.panel_bytes, room * slivers
    whole = (round_up(each, SLIVER_BYTES) for each in sizes)
    memory = Memory(*itertools.accumulate(whole, initial=CORE_BYTES))
    return memory._replace(end=max(memory.end, memory.second_sums + tile))


def pitch_of(kernel: Kernel, columns: int) -> int:
    """The elements that a row of a product takes."""
    return round_up(columns, kernel.least_columns)


def best_tiling(kernel: Kernel, attention: Attention) -> Tiling:
    *_, queries, depth = attention.q.shape
    keys, width = attention.v.shape[-2:]
    shares = [ceildiv(queries, ways) for ways in (1, 2, 4, 8, 16, 32)]
    sizes = (
        attention.head_counts,
        sorted({min(size, queries, 64) for size in (*range(8, 65, 8), *shares)}),
        sorted({min(size, keys) for size in range(0, MOST_ROWS + 1, kernel.least_columns) if size}),
        sorted({(min(size, depth), min(size, width)) for size in _HEAD_PIECES}),
    )
    tilings = [Tiling(*first, *last) for *first, last in itertools.product(*sizes)]
    tilings.sort(key=lambda tiling: cycles_of(kernel, attention, tiling))
    room = kernel.memory_bytes - HEADER_BYTES
    return next(tiling for tiling in tilings if memory_of(kernel, tiling).end <= room)


def cycles_of(kernel: Kernel, attention: Attention, tiling: Tiling) -> float:
    keys, depth = attention.k.shape[-2:]
    each_chunk = 2 * ceildiv(depth, tiling.depth) + (attention.mask is not None)
    transfers = 3 + ceildiv(keys, tiling.keys) * each_chunk
    return tiling.cycles(kernel, attention, work_cycles(kernel, attention, tiling), transfers)


def work_cycles(kernel: Kernel, attention: Attention, tiling: Tiling) -> float:
    """For a column to take one tile of queries through all the keys."""
    depth, keys = attention.q.shape[-1], attention.k.shape[-2]
    steps = ceildiv(depth, kernel.step), ceildiv(tiling.keys, kernel.step)
    pitches = pitch_of(kernel, tiling.keys), pitch_of(kernel, tiling.width)
    blocks = (ceildiv(tiling.queries, BLOCK_SIDE) * pitch // BLOCK_SIDE for pitch in pitches)
    products = sum(
        count * (7 * _COMMAND_CYCLES + max(size, kernel.least_blocks) * kernel.block_cycles)
        for count, size in zip(steps, blocks, strict=True)
    )
    rows = tiling.queries * (
        _ROW_CYCLES + _VECTOR_CYCLES * pitches[0] / VECTOR_WORDS + 2 * pitches[1]
    )
    heads = tiling.heads if attention.k.strides[-4] else 1
    chunk_bytes = tiling.keys * (depth + tiling.width) * kernel.dtype.itemsize
    waiting = chunk_bytes * (heads / _STREAM_BYTES_PER_CYCLE + 1 / WORD_BYTES)
    chunk = products + rows + waiting + 30 * _COMMAND_CYCLES
    return ceildiv(keys, tiling.keys) * chunk + 60 * _COMMAND_CYCLES
