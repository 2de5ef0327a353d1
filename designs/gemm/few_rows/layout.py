"""How a product of few rows shares out its work and a core's memory, and its cycles by estimate."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from npu_ops.designs.gemm.commands.control import Stream
from npu_ops.designs.gemm.design import MEM_TILE_DEPTH, batch_bytes
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CORE_BYTES,
    GROUP_PANELS,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.products.expansion import GROUP_DEPTH
from npu_ops.designs.gemm.products.spec import Packed, Product, is_row
from npu_ops.designs.gemm.rows.fused_norms import fuses
from npu_ops.designs.gemm.rows.norms import Norm
from npu_ops.hardware.chips import KIB, NPU1, NPU2, VECTOR_BYTES
from npu_ops.hardware.formats import BF16, F32
from npu_ops.hardware.rates import DRAM_BYTES_PER_CYCLE, TRANSFER_CYCLES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View

# A weight in codes takes more, as expanding it is what binds any other variant.
MOST_ROWS, MOST_CODED_ROWS = 4, 16
# The panels whose sums a core keeps in its registers.
QUAD = 4
# Any layout of a weight starts afresh at a multiple of this along K.
DEPTH_MULTIPLE = 256

_A_BYTES, _NORM_BYTES = 12 * KIB, 16 * KIB
# An element-wise command covers at least this much.
_LEAST_BYTES = 512
# One transfer takes an operand's row for a whole round.
_MOST_GROUPS = 64
_WIDTHS = _UNITS = 32, 64, 128
# In cycles, as the cost model prices the cores.
_OBJECT, _UNIT, _ROUND, _WIDE_GROUP = 230, 200, 4000, 250
_EXPANDED_BLOCK, _RESTORED_BLOCK = {NPU1: 11, NPU2: 8}, 4
_STREAM_BYTES_PER_CYCLE = {NPU1: 4, NPU2: 8}


class Weight:
    """A packed weight. Each group of columns is a list of entries, which go along K."""

    def __init__(self, kernel: Kernel, product: Product) -> None:
        assert isinstance(product.b, Packed)
        self.packed = packed = product.b
        # A core holds an object while it multiplies. npu1's streams are barely quicker than its
        # share of DRAM, and only the rows' long objects keep them moving meanwhile.
        self.stream = Stream.ROW if kernel.chip == NPU1 else Stream.COLUMN
        self.needs_slivers = packed.converted or bool(packed.expansion)
        self.sliver_depth = kernel.sliver_blocks * BLOCK_SIDE
        self.sliver_bytes = self.sliver_depth * BLOCK_SIDE * BF16.itemsize  # as a core makes them
        self.entry_depth = kernel.step if packed.converted else self.sliver_depth
        self.row_parts = 3 if kernel.dtype == F32 else 1  # in bf16, of each row of A
        self.planes_in_core = 1 + packed.expansion.scale_parts if packed.expansion else 0

    def entries(self, depth: int) -> int:
        if self.packed.expansion:
            return self.packed.expansion.entries(depth)
        return round_up(depth, GROUP_DEPTH) // self.entry_depth

    def entry_bytes(self, columns: int) -> int:
        """As a stream carries it for so many of a group's columns."""
        panels = round_up(ceildiv(columns, BLOCK_SIDE), QUAD)
        return min(panels, self.packed.panels) * self.packed.panel_bytes


class Extras(NamedTuple):
    """The work of other steps that a product does too."""

    norm: Norm | None = None  # of A
    partner: Packed | None = None  # a second weight like the first
    made_operand: int | None = None  # of the epilogue. It is the product with the partner

    @property
    def weights(self) -> int:
        return 2 if self.partner else 1

    def sent(self, operands: Sequence[View]) -> list[View]:
        return [view for number, view in enumerate(operands) if number != self.made_operand]


NO_EXTRAS = Extras()


class Memory(NamedTuple):
    """Addresses in a core. The epilogue reuses the space from the planes to the commands."""

    a: int
    sums: int
    totals: int
    planes: int  # and then a unit, as it arrives
    slivers: int  # and before them a row of f32, or a norm's weights and biases
    commands: int


class RowTiling(NamedTuple):
    width: int  # a core's columns in each group
    unit: int  # of K, which a core multiplies at a time
    chunk: int  # of K, for which a core holds A
    groups: int  # the most in a column's tile
    compensates: bool  # each chunk's sums go into totals
    tile_bytes: int  # of one weight's sums
    result_bytes: int  # of those that are wanted
    memory: Memory
    cycles: float = 0
    linked_cycles: float = 0  # after a step during which the mem tiles have read ahead

    @property
    def pitch(self) -> int:
        """Of the rows of sums."""
        return self.groups * self.width * WORD_BYTES

    @property
    def ways(self) -> int:
        """The cores that work in each column."""
        return GROUP_PANELS * BLOCK_SIDE // self.width

    @property
    def a_pitch(self) -> int:
        return _a_pitch(self.chunk)

    def chunks(self, depth: int) -> list[tuple[int, int, int]]:
        """Runs of chunks, each with its start, its chunks' depth and their number."""
        whole, rest = divmod(depth, self.chunk)
        return [run for run in ((0, self.chunk, whole), (depth - rest, rest, 1)) if all(run[1:])]

    def __str__(self) -> str:
        share = f"{self.groups} x {self.width} columns in {self.ways} cores of each column"
        return f"{share}, K in units of {self.unit} and chunks of {self.chunk}"


def can_normalise(kernel: Kernel, rows: int, depth: int) -> bool:
    """A core must hold whole rows, and at first the norm's weights and biases too."""
    size = round_up(depth, DEPTH_MULTIPLE) * BF16.itemsize
    return fuses(kernel, depth) and rows * size <= _A_BYTES and 2 * size <= _NORM_BYTES


def best_row_tiling(
    kernel: Kernel, product: Product, extras: Extras = NO_EXTRAS
) -> RowTiling | None:
    """None if no tile has room for the post-ops, or keeps the bound on the sums."""
    # npu1 must not pause for long, and f32 has its scales for only 64 values of K at a time.
    is_plain = kernel.chip == NPU2 and kernel.dtype == BF16
    choices = itertools.product(*((_WIDTHS, _UNITS) if is_plain else (_WIDTHS[:1], _UNITS[:2])))
    found = (_tiling(kernel, product, extras, *choice) for choice in choices)
    return min(filter(None, found), key=lambda tiling: tiling.linked_cycles, default=None)


def _a_pitch(chunk: int) -> int:
    return round_up(chunk * BF16.itemsize, SLIVER_BYTES)


def _tiling(
    kernel: Kernel, product: Product, extras: Extras, width: int, unit: int
) -> RowTiling | None:
    weight, (rows, columns), depth = Weight(kernel, product), product.out.shape[-2:], product.depth
    # A unit, or in f32 a group, is summed from zero, in one chain on npu1 and in eight on npu2.
    # long_sums.py explains the bound.
    summed = GROUP_DEPTH if kernel.dtype == F32 else unit
    within = summed if kernel.chip == NPU1 else weight.row_parts * summed // BLOCK_SIDE
    most_summed = int(2 * math.sqrt(depth) + product.drift - within - 4) * summed
    compensates, a_rows = depth > most_summed, rows * weight.row_parts
    most = min(_A_BYTES // (a_rows * BF16.itemsize), most_summed) // DEPTH_MULTIPLE * DEPTH_MULTIPLE
    if compensates and most <= 0:
        return None
    chunks = ceildiv(depth, max(most, DEPTH_MULTIPLE))
    chunk = min(depth, round_up(ceildiv(depth, chunks), DEPTH_MULTIPLE))

    entry = weight.entry_bytes(columns)
    arriving = round_up((weight.planes_in_core + unit // weight.entry_depth) * entry, SLIVER_BYTES)
    slivers = max(weight.needs_slivers * width * unit * BF16.itemsize, QUAD * SLIVER_BYTES)
    if extras.norm or kernel.dtype == F32:
        slivers = max(slivers, 2 * _a_pitch(chunk))
    header = 2200 + product.epilogue.header_bytes + 200 * len(product.operands)
    a, commands = round_up(CORE_BYTES, SLIVER_BYTES), kernel.memory_bytes - round_up(header, 64)
    sums, tiles = a + a_rows * _a_pitch(chunk), extras.weights * (1 + compensates)
    places = 1 + product.epilogue.temporaries + sum(1 + is_row(x) for x in product.operands)
    # npu1's multiplier writes four rows, however few are wanted.
    tile_rows = round_up(rows, 4 if kernel.chip == NPU1 and kernel.dtype == BF16 else 1)

    def tile_bytes(groups: int, count: int) -> int:
        return round_up(count * groups * width * WORD_BYTES, _LEAST_BYTES)

    def fits(groups: int) -> bool:
        later = max(arriving + slivers, places * tile_bytes(groups, rows))
        return sums + tiles * tile_bytes(groups, tile_rows) + later <= commands

    in_stream = ceildiv(ceildiv(columns, weight.packed.size), kernel.chip.columns)
    if not (
        most_groups := bisect_left(range(1, _MOST_GROUPS + 1), True, key=lambda n: not fits(n))
    ):
        return None
    rounds = ceildiv(in_stream, most_groups)
    groups = ceildiv(in_stream, rounds)
    tile = tile_bytes(groups, tile_rows)
    planes = sums + tiles * tile
    memory = Memory(a, sums, sums + extras.weights * tile, planes, planes + arriving, commands)
    sizes = tile, tile_bytes(groups, rows)
    tiling = RowTiling(width, unit, chunk, groups, compensates, *sizes, memory)
    return _timed(kernel, product, tiling, extras.weights, in_stream)


def _timed(
    kernel: Kernel, product: Product, tiling: RowTiling, weights: int, in_stream: int
) -> RowTiling:
    weight, (rows, columns), chip = Weight(kernel, product), product.out.shape[-2:], kernel.chip
    group_bytes = weights * weight.entries(product.depth) * weight.entry_bytes(columns)
    quads = ceildiv(min(columns, tiling.width), QUAD * BLOCK_SIDE)
    blocks = tiling.unit // BLOCK_SIDE
    if kernel.dtype == F32:
        each_quad = rows * _WIDE_GROUP * tiling.unit // GROUP_DEPTH
    else:
        each_quad = (
            ceildiv(rows, 4) * (14 * blocks + 120) if chip == NPU1 else rows * (6 * blocks + 70)
        )
    if weight.needs_slivers:
        each = _RESTORED_BLOCK if weight.packed.converted else _EXPANDED_BLOCK[chip]
        each_quad += each * QUAD * blocks
    each_unit = _UNIT + quads * each_quad
    computing = weights * ceildiv(product.depth, tiling.unit) * each_unit
    object_bytes = kernel.row_bytes if weight.stream is Stream.ROW else kernel.column_bytes
    receiving = group_bytes / object_bytes * _OBJECT
    # While a core multiplies, its stream stops after an object.
    stopped = max(0, 1 - object_bytes / _STREAM_BYTES_PER_CYCLE[chip] / each_unit)
    streaming = group_bytes / _STREAM_BYTES_PER_CYCLE[chip] + stopped * computing
    cores = in_stream * max(computing + receiving, streaming)

    epilogue, groups = product.epilogue, ceildiv(columns, weight.packed.size)
    finishing = _ROUND + epilogue.vector_cycles * tiling.result_bytes // VECTOR_BYTES
    finishing += rows * product.depth * kernel.dtype.itemsize // _STREAM_BYTES_PER_CYCLE[chip]
    busy = min(groups, chip.columns)
    transfers = busy * ceildiv(tiling.ways, 2) + tiling.ways
    # Cores that only just keep up fall behind at every hitch.
    fixed = cores / 16 + transfers * TRANSFER_CYCLES + ceildiv(in_stream, tiling.groups) * finishing
    dram = groups * group_bytes / DRAM_BYTES_PER_CYCLE[chip]
    ahead = busy * MEM_TILE_DEPTH * batch_bytes(kernel, weight.stream) / DRAM_BYTES_PER_CYCLE[chip]
    return tiling._replace(
        cycles=max(cores, dram) + fixed,
        linked_cycles=max(cores, dram - min(ahead, dram / 2)) + fixed,
    )
