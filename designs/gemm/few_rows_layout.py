"""How a product of few rows shares out its work and a core's memory, and its cycles by estimate."""

import itertools
import math
from typing import NamedTuple

from npu_ops.designs.gemm.commands.control import LONGEST_TRANSFER_BYTES, Stream
from npu_ops.designs.gemm.design import MEM_TILE_DEPTH, batch_bytes
from npu_ops.designs.gemm.expansion import GROUP_DEPTH
from npu_ops.designs.gemm.fused_norms import fuses
from npu_ops.designs.gemm.kernels import (
    BLOCK_SIDE,
    CORE_BYTES,
    GROUP_PANELS,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.norms import Norm
from npu_ops.designs.gemm.spec import Packed, Product, is_row
from npu_ops.hardware.chips import KIB, NPU1, NPU2
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.rates import DRAM_BYTES_PER_CYCLE, TRANSFER_CYCLES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

MOST_ROWS = 4
# The panels whose sums a core keeps in its registers.
QUAD = 4
SLIVER_DEPTH = 16
# Any layout of a weight starts afresh at a multiple of this along K.
DEPTH_MULTIPLE = 256

_A_BYTES, _NORM_BYTES = 12 * KIB, 16 * KIB
# An element-wise command covers at least this much.
_LEAST_PITCH = 512
_WIDTHS, _UNITS = {NPU1: (32,), NPU2: (32, 64, 128)}, {NPU1: (32, 64), NPU2: (32, 64, 128)}
# In cycles, as the cost model prices the cores.
_OBJECT, _UNIT, _ROUND = 230, 200, 4000
_EXPANDED_SLIVER, _RESTORED_SLIVER = {NPU1: 22, NPU2: 16}, 8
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
        self.entry_depth = kernel.step if packed.converted else SLIVER_DEPTH
        self.planes_in_core = packed.expansion.planes_in_core if packed.expansion else 0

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


NO_EXTRAS = Extras()


class Memory(NamedTuple):
    """Addresses in a core. The epilogue reuses the space from the planes to the commands."""

    a: int
    sums: int
    totals: int
    planes: int  # and then a unit, as it arrives
    slivers: int  # and at first a norm's weights and biases
    commands: int


class RowTiling(NamedTuple):
    width: int  # a core's columns in each group
    unit: int  # of K, which a core multiplies at a time
    chunk: int  # of K, for which a core holds A
    groups: int  # the most in a column's tile
    compensates: bool  # each chunk's sums go into totals
    pitch: int  # of the rows of sums
    memory: Memory
    cycles: float

    @property
    def ways(self) -> int:
        """The cores that work in each column."""
        return GROUP_PANELS * BLOCK_SIDE // self.width

    @property
    def a_pitch(self) -> int:
        return _a_pitch(self.chunk)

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
    choices = itertools.product(_WIDTHS[kernel.chip], _UNITS[kernel.chip])
    found = (_tiling(kernel, product, extras, *choice) for choice in choices)
    return min(filter(None, found), key=lambda tiling: tiling.cycles, default=None)


def _a_pitch(chunk: int) -> int:
    return round_up(chunk * BF16.itemsize, SLIVER_BYTES)


def _tiling(
    kernel: Kernel, product: Product, extras: Extras, width: int, unit: int
) -> RowTiling | None:
    weight, (rows, columns), depth = Weight(kernel, product), product.out.shape[-2:], product.depth
    # A unit is summed from zero, in one chain on npu1 and in eight on npu2. See long_sums.py.
    within = unit if kernel.chip == NPU1 else unit // BLOCK_SIDE + 3
    most_summed = int(2 * math.sqrt(depth) + product.drift - within) * unit
    compensates = depth > most_summed
    most = min(_A_BYTES // (rows * BF16.itemsize), most_summed) // DEPTH_MULTIPLE * DEPTH_MULTIPLE
    if compensates and most <= 0:
        return None
    chunks = ceildiv(depth, max(most, DEPTH_MULTIPLE))
    chunk = min(depth, round_up(ceildiv(depth, chunks), DEPTH_MULTIPLE))

    entry = weight.entry_bytes(columns)
    arriving = round_up((weight.planes_in_core + unit // weight.entry_depth) * entry, SLIVER_BYTES)
    slivers = weight.needs_slivers * width // BLOCK_SIDE * unit // SLIVER_DEPTH
    header = 1900 + product.epilogue.header_bytes + 200 * len(product.operands)
    a, commands = round_up(CORE_BYTES, SLIVER_BYTES), kernel.memory_bytes - round_up(header, 64)
    tile_rows = extras.weights * (MOST_ROWS if kernel.chip == NPU1 else rows)
    sums, sum_rows = a + rows * _a_pitch(chunk), tile_rows + extras.weights * rows * compensates
    epilogue_rows = rows + product.epilogue.temporaries
    epilogue_rows += sum(2 if is_row(operand) else rows for operand in product.operands)
    vectors = 2 * _a_pitch(depth) if extras.norm else 0
    most_pitch = min(
        (commands - sums - arriving - max(vectors, max(slivers, QUAD) * SLIVER_BYTES)) // sum_rows,
        (commands - sums) // (sum_rows + epilogue_rows),
        # One transfer takes an operand's row for a whole round.
        LONGEST_TRANSFER_BYTES // kernel.chip.columns * width // (GROUP_PANELS * BLOCK_SIDE),
    )
    most_groups = most_pitch // _LEAST_PITCH * _LEAST_PITCH // (width * WORD_BYTES)
    if most_groups <= 0:
        return None
    in_column = ceildiv(ceildiv(columns, weight.packed.size), kernel.chip.columns)
    rounds = ceildiv(in_column, most_groups)
    groups = ceildiv(in_column, rounds)
    pitch = round_up(groups * width * WORD_BYTES, _LEAST_PITCH)
    planes = sums + sum_rows * pitch
    memory = Memory(a, sums, sums + tile_rows * pitch, planes, planes + arriving, commands)
    tiling = RowTiling(width, unit, chunk, groups, compensates, pitch, memory, 0)
    cycles = _cycles(kernel, product, tiling, extras.weights, in_column)
    return tiling._replace(cycles=cycles + rounds * _ROUND)


def _cycles(
    kernel: Kernel, product: Product, tiling: RowTiling, weights: int, in_column: int
) -> float:
    weight, (rows, columns), chip = Weight(kernel, product), product.out.shape[-2:], kernel.chip
    group_bytes = weights * weight.entries(product.depth) * weight.entry_bytes(columns)
    quads = ceildiv(min(columns, tiling.width), QUAD * BLOCK_SIDE)
    blocks = tiling.unit // BLOCK_SIDE
    each_quad = 12 * blocks + 80 if chip == NPU1 else rows * (6 * blocks + 70)
    if weight.needs_slivers:
        each = _RESTORED_SLIVER if weight.packed.converted else _EXPANDED_SLIVER[chip]
        each_quad += each * QUAD * tiling.unit // SLIVER_DEPTH
    each_unit = _UNIT + quads * each_quad
    computing = weights * ceildiv(product.depth, tiling.unit) * each_unit
    object_bytes = kernel.row_bytes if weight.stream is Stream.ROW else kernel.column_bytes
    receiving = group_bytes / object_bytes * _OBJECT
    # While a core multiplies, its stream stops after an object.
    stopped = max(0, 1 - object_bytes / _STREAM_BYTES_PER_CYCLE[chip] / each_unit)
    streaming = group_bytes / _STREAM_BYTES_PER_CYCLE[chip] + stopped * computing
    cores = in_column * max(computing + receiving, streaming)

    groups = ceildiv(columns, weight.packed.size)
    busy = min(groups, chip.columns)
    dram = groups * group_bytes / DRAM_BYTES_PER_CYCLE[chip]
    # In a linked run, the mem tiles have read this far ahead.
    ahead = busy * MEM_TILE_DEPTH * batch_bytes(kernel, weight.stream) / DRAM_BYTES_PER_CYCLE[chip]
    transfers = busy * ceildiv(tiling.ways, 2) + tiling.ways
    # Cores that only just keep up fall behind at every hitch.
    return max(cores, dram - min(ahead, dram / 2)) + cores / 16 + transfers * TRANSFER_CYCLES
