"""A tiling, and how it shares out a core's memory.

The search in `tiling.py` weighs many tilings at once, so each number here may be an array.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.matrix import GatherMultiply
from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    CORE_BYTES,
    CORES_PER_COLUMN,
    SLIVER_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.products.long_sums import partial_steps
from npu_ops.designs.gemm.products.spec import Packed, Product, is_row, is_transposed
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import View

Numbers: TypeAlias = Any  # an integer, or an array of them

# An element-wise command covers at least this many elements.
LEAST_ELEMENTS = 128
_LEAST_PANELS = 4
_MOST_LISTED_STEPS = 56


class OnRows(IntEnum):
    """The operand that the rows' streams carry. The columns' streams carry the rest."""

    NEITHER = 0
    A = 1
    B = 2


class Tiling(NamedTuple):
    """A core's tile is images x height x width pixels, or rows of A, by `filters` columns of B."""

    images: Numbers
    height: Numbers
    width: Numbers
    filters: Numbers
    # A column's cores share out its pixels this many ways, and its filters as many as remain.
    ways: Numbers = 1
    axis: Numbers = 2  # along which they do: images, height or width
    chunk: Numbers = 1  # channels
    on_rows: Numbers = OnRows.NEITHER
    most_filters: Numbers = 2**30  # of a column, whose last cores then have fewer
    # With a stride of 2, the even and the odd rows of a patch may take turns in the core.
    phases: Numbers = 1
    # A patch can do without columns of padding, and so arrive as one run. The tables of the taps
    # that reach those columns then list a pixel of padding.
    lists_padding: Numbers = 0
    taps: tuple[int, int] = (1, 1)  # of the window, whose pixels a core holds at once
    in_place: bool = False  # both operands are packed, and are multiplied where they land

    @property
    def column_tile(self) -> list[Numbers]:
        return [*map(self.column_side, range(4))]

    def column_side(self, axis: int) -> Numbers:
        if axis < 3:
            return ((self.axis == axis) * (self.ways - 1) + 1) * self[axis]
        return np.minimum(self.filters * (CORES_PER_COLUMN // self.ways), self.most_filters)


class Buffers(NamedTuple):
    """The addresses through which one operand passes."""

    chunk: int
    slivers: int
    panels: int
    b_panels: int = 0  # that each panel of A has to itself, where images have Bs of their own


class Shape(NamedTuple):
    """What follows from a tiling."""

    paired: Numbers  # several images, each with a B of its own
    a_panels: Numbers
    b_panels: Numbers  # for each panel of A, if paired
    tile_bytes: Numbers
    tiles: int  # of accumulators: the sums, then any lesser sums, then any totals
    banded: Numbers  # the epilogue's last operand arrives piece by piece
    b_in_place: Numbers  # B is packed, and is multiplied where it lands from the row's stream
    resident_bytes: Numbers  # or all of it stays in the core, from tile to tile
    b_pitch: Numbers  # the panels for each such step, as none may lie across two objects
    gathered: Numbers  # panels of A. There are more if taps above each other share them


def shape_of(kernel: Kernel, product: Product, tiling: Tiling) -> Shape:
    images, height, width, filters = tiling[:4]
    paired = (images > 1) & product.has_b_for_each_image
    apart = images * ceildiv(width, BLOCK_SIDE)
    a_panels: Numbers = np.where(paired, apart, ceildiv(images * height * width, BLOCK_SIDE))
    b_panels = filters // BLOCK_SIDE
    if isinstance(product.b, View):
        # Beside a B narrower than the tile, the next one's panels make sums that no one reads.
        own = np.minimum(b_panels, ceildiv(product.out.shape[-1], BLOCK_SIDE))
        multiple = max(1 + kernel.block_float, kernel.sliver_blocks * is_transposed(product.b))
        b_panels = np.where(paired, round_up(own, multiple), b_panels)
    blocks = a_panels * (filters // BLOCK_SIDE)
    tile_bytes = np.maximum(round_up(blocks, 4), kernel.least_blocks) * BLOCK_BYTES
    tiles = tiles_of_sums(kernel, product)
    banded = (tiling.ways == 1) & np.logical_not(paired)
    b, b_in_place, resident_bytes, b_pitch, gathered = product.b, False, 0, 0, a_panels
    if can_list_steps(kernel, product) and not tiling.in_place:
        assert isinstance(b, Packed)
        can_stay = tiling.taps == product.taps and not product.has_b_for_each_image
        is_listed = chunk_steps(kernel, product, tiling) <= _MOST_LISTED_STEPS
        stays = is_listed & (tiling.on_rows == OnRows.NEITHER) & (tiling.phases == 1) & can_stay
        b_pitch = np.where(stays, b_panels, _power_from(b_panels))
        last_panel = (product.out.shape[-1] - 1) // filters * b_panels + b_pitch
        is_in_group = (b.size % filters == 0) | (last_panel <= b.panels)
        b_in_place = stays | is_listed & is_in_group & (tiling.on_rows == OnRows.B)
        resident_bytes = stays * b_panels * (product_steps(kernel, product) * kernel.panel_bytes)
        if tiling.taps[0] > 1:
            rows = patch_rows(product, tiling, height)
            shares = b_in_place & (images == 1) & (width % BLOCK_SIDE == 0)
            shares &= rows < height * ceildiv(tiling.taps[0], tiling.phases)
            gathered = np.where(shares, rows * width // BLOCK_SIDE, a_panels)
    return Shape(
        *(paired, a_panels, b_panels, tile_bytes, tiles, banded),
        *(b_in_place, resident_bytes, b_pitch, gathered),
    )


def can_list_steps(kernel: Kernel, product: Product) -> bool:
    """Whether B can be multiplied where it lies, by one command for each chunk."""
    a, b = product[:2]
    is_ready = isinstance(b, Packed) and b.converted == kernel.converts and not b.expansion
    is_in_rows = isinstance(a, View) and not is_transposed(a)
    has_one_tile = tiles_of_sums(kernel, product) == 1
    return is_ready and is_in_rows and has_one_tile and kernel.runs(GatherMultiply)


def padded_columns(product: Product) -> tuple[int, int]:
    """At each side of the image, if tables can stand in for them."""
    axis = product.across
    before, after = axis.before, max(0, axis.extent - axis.before - axis.size)
    can_list = axis.dilation == 1 and before + after < axis.taps <= axis.size
    return (before, after) if can_list and not product.joins_taps else (0, 0)


def tiles_of_sums(kernel: Kernel, product: Product) -> int:
    has_totals = partial_steps(kernel, product) > 0
    return 2 if product.partials else 1 + kernel.has_second_tile + has_totals


def product_steps(kernel: Kernel, product: Product) -> int:
    return math.prod(product.taps) * ceildiv(product.run, kernel.step)


def chunk_steps(kernel: Kernel, product: Product, tiling: Tiling) -> Numbers:
    run = product.run if product.joins_taps else tiling.chunk
    return math.prod(tiling.taps) * ceildiv(run, kernel.step)


def sliver_room(kernel: Kernel, panels: Numbers) -> Numbers:
    """Gathering makes whole slivers, and its loops and those after it have a least count."""
    least = max(_LEAST_PANELS, 2 * kernel.sliver_blocks)
    room = round_up(panels, kernel.sliver_blocks)
    return room + (room < least) * (least - room)


def span(axis: Axis, outputs: Numbers, taps: int) -> Numbers:
    """The pixels that a core holds along an axis."""
    return ((outputs - 1) * axis.stride + (taps - 1) * axis.dilation) // axis.spacing(taps) + 1


def patch_rows(product: Product, tiling: Tiling, height: Numbers) -> Numbers:
    """That a core holds at once. In phases, they are a stride apart."""
    taps = tiling.taps[0]
    whole, phased = span(product.down, height, taps), height + (taps - 1) // tiling.phases
    return np.where(tiling.phases > 1, phased, whole) if product.down.stride > 1 else whole


def _carried_bytes(product: Product, tiling: Tiling, of_b: bool) -> Numbers:
    """For each k of a transposed operand, in the stream that brings it."""
    view, axis, on_rows = (product.b, 3, OnRows.B) if of_b else (product.a, 2, OnRows.A)
    assert isinstance(view, View)
    carried = np.where(tiling.on_rows == on_rows, tiling[axis], tiling.column_side(axis))
    size: Numbers = np.minimum(carried, product.out.shape[axis - 4]) * view.itemsize
    return round_up(size, WORD_BYTES)


def arrives_by_step(kernel: Kernel, product: Product, tiling: Tiling) -> Numbers:
    """Whether B lies in rows of one k, which are so long that a core holds only a step of them."""
    if not isinstance(product.b, View) or not is_transposed(product.b):
        return False
    is_one = (tiling.column_side(0) == 1) | (not product.has_b_for_each_image)
    return is_one & (_carried_bytes(product, tiling, True) * kernel.step >= kernel.column_bytes)


def chunk_bytes(
    kernel: Kernel, product: Product, tiling: Tiling, sizes: list[Numbers], of_b: bool
) -> Numbers:
    """Of an operand that lies in rows, for a tile of these sizes."""
    view, (images, height, width, filters) = product.b if of_b else product.a, sizes
    assert isinstance(view, View)
    if of_b:
        images, width = images if product.has_b_for_each_image else 1, filters
    if is_transposed(view):
        depth = np.where(of_b & arrives_by_step(kernel, product, tiling), kernel.step, tiling.chunk)
        return images * depth * _carried_bytes(product, tiling, of_b)
    if not of_b:
        taps = product.across.taps if product.joins_taps else tiling.taps[1]
        width = patch_rows(product, tiling, height) * span(product.across, width, taps)
    return images * width * round_up(tiling.chunk * view.itemsize, WORD_BYTES)


def product_bytes(kernel: Kernel, product: Product, tiling: Tiling, shape: Shape) -> list[Numbers]:
    """The panels and slivers of A and of B, and then their chunks.

    Loops that run on past their panels thus read the core's own memory.
    """
    if tiling.in_place or product.a is None:
        return [0] * 6
    sizes, chunks = [], []
    b_panels = shape.b_panels * np.where(shape.paired, shape.a_panels, 1)
    for operand, panels, of_b in ((product.a, shape.gathered, False), (product.b, b_panels, True)):
        room = sliver_room(kernel, panels)
        converts = kernel.converts and not (isinstance(operand, Packed) and operand.converted)
        panel_bytes = room * kernel.panel_bytes
        if converts and kernel.block_float:
            # Panels are written over their own slivers, and must only keep behind those.
            panel_bytes = panel_bytes - room * SLIVER_BYTES + VECTOR_BYTES
        if of_b:
            # In their place are the zeros from which the sums start.
            panel_bytes = np.where(shape.b_in_place, kernel.zeros_bytes, panel_bytes)
        sizes += [panel_bytes, converts * room * kernel.panel_slivers * SLIVER_BYTES]
        held = isinstance(operand, View) and chunk_bytes(
            kernel, product, tiling, list(tiling[:4]), of_b
        )
        if of_b and (expansion := product.expansion):
            held = room * expansion.held_bytes(kernel.panel_slivers)
        if not of_b and np.any(tiling.lists_padding):
            columns = span(product.across, tiling.width, product.across.taps)
            kept = held // columns * np.minimum(columns, product.across.size)
            # A `Clear` writes whole slivers, from the start of a vector.
            pixel = round_up(tiling.chunk * kernel.dtype.itemsize + VECTOR_BYTES, SLIVER_BYTES)
            held = np.where(tiling.lists_padding, kept + pixel, held)
        chunks.append(round_up(held, SLIVER_BYTES))
    return [round_up(size, VECTOR_BYTES) for size in sizes] + chunks


def row_bytes(product: Product, tiling: Tiling) -> list[Numbers]:
    """For each operand of the epilogue that is one row, which stays from tile to tile.

    A narrow one arrives behind the place that it is widened into.
    """
    elements = round_up(tiling.filters, LEAST_ELEMENTS)
    return [is_row(x) * elements * (WORD_BYTES + x.itemsize % WORD_BYTES) for x in product.operands]


def reads_blocks(product: Product) -> bool:
    """Whether the sums become 8-bit rows in one pass. Operands then land where the sums were."""
    return product.epilogue.reads_blocks and not product.partials


def operand_bytes(product: Product, tiling: Tiling, shape: Shape, piece: Numbers) -> list[Numbers]:
    """For each operand of the epilogue that is not a row."""
    sizes = []
    for number, operand in enumerate(product.operands, start=1):
        is_banded = shape.banded & (number == len(product.operands))
        has_place = is_row(operand) or reads_blocks(product)
        held = 0 if has_place else np.where(is_banded, piece, shape.a_panels * BLOCK_SIDE)
        sizes.append(round_up(held * tiling.filters * operand.itemsize, VECTOR_BYTES))
    return sizes


def lead_bytes(product: Product, tiling: Tiling) -> Numbers:
    """How far a tile's rows start ahead of its blocks, so as to overwrite none that is unread."""
    return (not product.partials) * BLOCK_SIDE * tiling.filters * WORD_BYTES


def header_bytes(kernel: Kernel, product: Product, tiling: Tiling, shape: Shape) -> Numbers:
    """An upper bound on one core's tables and commands."""
    epilogue = 500 + product.epilogue.header_bytes
    epilogue += sum(80 if is_row(operand) else 300 for operand in product.operands)
    if tiling.in_place or product.a is None:
        return epilogue + (0 if tiling.in_place else 400)
    b_panels = shape.b_panels * np.where(shape.paired, shape.a_panels, 1)
    table = 2 * BLOCK_SIDE * (shape.gathered + b_panels * isinstance(product.b, View) + 4)
    kinds_of_chunk = tiling.phases * (1 + (product.channels % tiling.chunk > 0))
    before, after = padded_columns(product)
    has_both = span(product.across, tiling.width, product.across.taps) > product.across.size
    padded = np.where(has_both, before + after, max(before, after))
    all_share = (shape.gathered > shape.a_panels) & (product.across.outputs % BLOCK_SIDE == 0)
    padded = padded * np.where(all_share, 1, tiling.taps[0])
    taps = 8 * chunk_steps(kernel, product, tiling) + tiling.lists_padding * padded * table
    commands = np.where(tiling.images > 1, 400, 200)
    listed = kinds_of_chunk * (commands + table + taps // tiling.phases + 8 * tiling.taps[1])
    return epilogue + np.where(
        shape.b_in_place, listed, 1000 + 500 * kinds_of_chunk + 27 * kernel.step + 4 * table
    )


def spare_bytes(kernel: Kernel, product: Product, tiling: Tiling, shape: Shape) -> Numbers:
    """What is left for the operands at first, and later for the epilogue."""
    fixed = CORE_BYTES + sum(row_bytes(product, tiling)) + shape.tiles * shape.tile_bytes
    header = round_up(header_bytes(kernel, product, tiling, shape), VECTOR_BYTES)
    return kernel.memory_bytes - fixed - header - round_up(shape.resident_bytes, VECTOR_BYTES)


def piece_rows(product: Product, tiling: Tiling, shape: Shape, spare: Numbers) -> Numbers:
    """The most rows that the epilogue has room to take at a time, or 0 if they are too few."""
    held, with_four = (sum(operand_bytes(product, tiling, shape, rows)) for rows in (0, 4))
    each_row = (with_four - held) // 4 + product.epilogue.temporaries * tiling.filters * WORD_BYTES
    left, rows = spare - lead_bytes(product, tiling) - held, shape.a_panels * BLOCK_SIDE
    rows = np.minimum(rows, left // np.maximum(each_row, 1) & -2)
    return np.where(rows >= _power_from(np.maximum(2, LEAST_ELEMENTS / tiling.filters)), rows, 0)


def _power_from(least: Numbers) -> Numbers:
    return 2 ** np.ceil(np.log2(np.maximum(least, 1))).astype(int)
