"""Cuts a call down until a core can hold one tile of it.

Whole rows come first, because they make long transfers at any alignment. Then come strips of
columns or channels; then bands of a window's rows, which the core accumulates; and last, pieces
of the window, whose partial results a second stage merges.
"""

import math
from itertools import count
from typing import NamedTuple

from npu_ops.designs.pool.divisors import Divisors
from npu_ops.designs.pool.fitting import arrange, tile_cycles
from npu_ops.designs.pool.header import MAX_RUNS
from npu_ops.designs.pool.memory import Memory, Needs
from npu_ops.designs.pool.reductions import FIFO_BYTES, Conversions, Reduction
from npu_ops.designs.pool.spec import Axis
from npu_ops.designs.pool.tiles import Patch, folded_pixels
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import KIB, RUN_CYCLE_BUDGET, VECTOR_BYTES
from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

# A multiple of this many elements is whole words in every format.
WORD_ELEMENTS = 4
JOB_CYCLES = RUN_CYCLE_BUDGET // 4
# Shorter runs of DRAM are slow, so channels are cut finer only if nothing else is cheaper.
_GOOD_RUN_BYTES = 256
# DRAM moves about this much in the time that it takes to start a run.
_RUN_LOSS_BYTES = 48
# Narrow strips are many, and each is worth its instructions only if it has this many rows.
_TALL_ROWS = 128
# Columns that strips share add at most this much to the traffic, if there is another way.
_HALO_SHARE = 0.08
# A global window takes this much of a pixel at a time, so that a band has several.
_FOLDED_PIXEL_BYTES = 2 * KIB
# A lane takes about as long over this much as a second stage takes to start.
_SECOND_STAGE_BYTES = 128 * KIB
# Rounding errors add up within a band of floats, but not from band to band.
_MOST_PLAIN_ADDITIONS = 64


class Stage(NamedTuple):
    """One reduction of a [planes, rows, columns, channels] tensor."""

    reduction: Reduction
    conversions: Conversions
    kernel: Kernel
    planes: int
    channels: int
    rows: Axis
    columns: Axis
    source_item_bytes: int
    source_row_elements: int
    target_item_bytes: int  # the largest that it may write
    divisors: Divisors
    interleaves: bool = False  # whether other rows lie between those that it writes

    @property
    def source_bytes(self) -> int:
        return self.planes * self.rows.size * self.source_row_elements * self.source_item_bytes

    @property
    def runs(self) -> int:
        return min(MAX_RUNS, len(self.divisors.rows.ends))


class Cut(NamedTuple):
    """The most that one job takes of each."""

    channels: int
    columns: int  # of the output
    column_taps: int
    row_taps: int
    band_taps: int
    in_strips: bool = False

    @property
    def in_bands(self) -> bool:
        return self.band_taps < self.row_taps

    def pieces(self, stage: Stage) -> int:
        down = ceildiv(stage.rows.taps, self.row_taps)
        return down * ceildiv(stage.columns.taps, self.column_taps)

    def needs_word_pixels(self, stage: Stage, item_bytes: int) -> bool:
        strip_bytes = self.columns * stage.channels * item_bytes
        ragged = self.columns < stage.columns.outputs and strip_bytes % WORD_BYTES != 0
        return ragged or self.channels < stage.channels


class Fit(NamedTuple):
    cut: Cut
    rows_per_tile: int
    cycles_per_tile: int  # all bands together


def choose_cut(stage: Stage, lanes: int, *, may_merge: bool) -> Fit:
    rows, columns = stage.rows, stage.columns
    cut = Cut(stage.channels, columns.outputs, columns.taps, rows.taps, rows.taps)
    if stage.kernel == Kernel.FOLD:
        cut = _spread_global(stage, cut, lanes)
    elif stage.reduction.rounds:
        cut = _with_band(stage, cut, _MOST_PLAIN_ADDITIONS)
    while not (memory := _memory(stage, cut)):
        cut = _halved(stage, cut)
    band_cycles = tile_cycles(_widest_patch(stage, cut), memory.steps_per_tile)
    # A job leaves out the taps that are in padding for all its rows.
    taps = min(cut.row_taps, rows.size + (memory.steps_per_tile - 1) * rows.stride)
    most_taps = max(1, JOB_CYCLES // band_cycles) * cut.band_taps
    if may_merge and taps > most_taps:
        cut, taps = cut._replace(row_taps=most_taps), most_taps
    return Fit(cut, memory.steps_per_tile, band_cycles * ceildiv(taps, cut.band_taps))


def _spread_global(stage: Stage, cut: Cut, lanes: int) -> Cut:
    """With few planes, lanes share the channels, and failing that the pixels."""
    pixel_bytes = stage.channels * stage.source_item_bytes
    shares = ceildiv(stage.planes * math.gcd(pixel_bytes, WORD_BYTES), WORD_BYTES)
    while pixel_bytes % WORD_BYTES == 0:
        is_long = cut.channels * stage.reduction.item_bytes > _FOLDED_PIXEL_BYTES
        is_shared = shares >= lanes or cut.channels * stage.source_item_bytes < 2 * _GOOD_RUN_BYTES
        if is_shared and not is_long:
            break
        cut, shares = _halve_channels(cut), 2 * shares
    # The busiest lane's excess over an even share is what a second stage would save.
    excess = ceildiv(shares, lanes) / shares - 1 / lanes
    if excess * stage.source_bytes > _SECOND_STAGE_BYTES:
        slices = stage.planes * ceildiv(stage.channels, cut.channels)
        # Each piece of each slice is a job, and the fewest that keep most lanes busy will do.
        enough = count(max(2, ceildiv(lanes, slices)))
        pieces = next(n for n in enough if round_up(n * slices, lanes) <= 1.1 * n * slices)
        cut = cut._replace(row_taps=ceildiv(cut.row_taps, pieces))
    return _with_band(stage, cut, max(1, FIFO_BYTES // (cut.channels * stage.source_item_bytes)))


def _with_band(stage: Stage, cut: Cut, most_taps: int) -> Cut:
    band_taps = ceildiv(cut.row_taps, ceildiv(cut.row_taps, most_taps))
    if stage.rows.dilation > 1:
        # Bands would read all the rows between the taps.
        return cut._replace(row_taps=band_taps, band_taps=band_taps)
    return cut._replace(band_taps=band_taps)


def band_taps_of(stage: Stage, cut: Cut, channels: int, taps: int) -> int:
    """A fold does whole rows of its own width, so bands that follow each other are made of them."""
    if stage.kernel == Kernel.FOLD and cut.band_taps < taps:
        return folded_pixels(cut.band_taps, channels * stage.reduction.item_bytes)
    return min(taps, cut.band_taps)


def _strip(stage: Stage, cut: Cut) -> Axis:
    return stage.columns._replace(outputs=cut.columns, taps=cut.column_taps)


def _widest_patch(stage: Stage, cut: Cut) -> Patch:
    columns, row_bytes = stage.columns, stage.source_row_elements * stage.source_item_bytes
    if cut.in_strips:
        columns = _strip(stage, cut)
        columns = columns._replace(size=columns.extent, before=0)
        row_bytes = columns.size * cut.channels * stage.source_item_bytes
        if stage.kernel != Kernel.FOLD:
            row_bytes += 2 * WORD_BYTES  # the words that cover a strip hold more than the strip
    return Patch(
        stage.reduction,
        stage.conversions,
        stage.kernel,
        stage.rows._replace(taps=band_taps_of(stage, cut, cut.channels, cut.row_taps)),
        columns,
        cut.channels,
        whole_planes=False,
        in_bands=cut.in_bands,
        source_item_bytes=stage.source_item_bytes,
        source_row_bytes=row_bytes,
        lead_bytes=0,
        target_item_bytes=stage.target_item_bytes,
        target_row_elements=round_up(cut.columns * cut.channels, WORD_ELEMENTS),
    )


def _memory(stage: Stage, cut: Cut) -> Memory | None:
    """With room to spare for what differs from job to job, such as padding on the left."""
    patch = _widest_patch(stage, cut)
    left = min(stage.columns.before, patch.columns.extent) if cut.in_strips else 0
    spare_bytes = left * cut.channels * stage.source_item_bytes + 16 * VECTOR_BYTES
    needs = Needs(
        stage.rows.outputs,
        stage.runs,
        stage.divisors.vary_across,
        spare_bytes=spare_bytes,
        any_passes=cut.pieces(stage) > 1 or stage.kernel == Kernel.FOLD,
    )
    if cut.in_strips and cut.columns > WORD_ELEMENTS and _is_awkward_run(stage, cut, patch):
        return None
    memory = arrange(patch, needs)
    return memory if memory and memory.steps_per_tile >= _fair_rows(stage, cut) else None


def _fair_rows(stage: Stage, cut: Cut) -> int:
    """The output rows that a tile should have, so that what tiles share does not dominate."""
    rows = stage.rows
    if cut.in_bands:
        return min(rows.outputs, cut.band_taps // rows.stride)
    row_bytes = _strip(stage, cut).extent * cut.channels * stage.source_item_bytes
    if cut.in_strips and _has_columns_to_spare(stage, cut) and row_bytes > 2 * KIB:
        return min(rows.outputs, (rows.span - 1) // rows.stride + 1)
    return 1


def _has_columns_to_spare(stage: Stage, cut: Cut) -> bool:
    """Whether half a strip would still be wide beside the columns that it shares."""
    strip = _strip(stage, cut)
    halo = strip.span - strip.stride
    if cut.columns <= _column_step(stage):
        return False
    half = _halve_columns(stage, cut).columns
    traffic = half * (strip.stride + 1 / stage.rows.stride)
    return halo <= _HALO_SHARE * traffic


def _is_awkward_run(stage: Stage, cut: Cut, patch: Patch) -> bool:
    """A descriptor takes a long run only as a product of two factors, which whole pixels give."""
    run_bytes = cut.columns * cut.channels * patch.target_item_bytes
    has_factors = cut.channels % (4 * WORD_ELEMENTS) == 0 or cut.channels < stage.channels
    return run_bytes > SHIM_TILE.max_wrap * WORD_BYTES and not has_factors


def _halved(stage: Stage, cut: Cut) -> Cut:
    strip = _strip(stage, cut)
    if not cut.in_strips and 2 * strip.extent <= stage.columns.size:
        return cut._replace(in_strips=True)
    pixel_bytes = cut.channels * stage.reduction.item_bytes
    row_bytes = strip.extent * pixel_bytes
    advance, halo = cut.columns * strip.stride, strip.span - strip.stride
    has_channels, has_columns = cut.channels > WORD_ELEMENTS, cut.columns > WORD_ELEMENTS

    if stage.kernel == Kernel.FOLD and cut.band_taps > 1:
        return _with_band(stage, cut, cut.band_taps * 3 // 4 or 1)
    if cut.channels * stage.source_item_bytes >= 8 * _GOOD_RUN_BYTES:
        return _halve_channels(cut)
    if row_bytes > 2 * _GOOD_RUN_BYTES and _has_columns_to_spare(stage, cut):
        return _halve_columns(stage, cut)
    if row_bytes > KIB:
        if pixel_bytes > VECTOR_BYTES:
            return _halve_columns(stage, cut) if _by_columns(stage, cut) else _halve_channels(cut)
        if has_columns and advance > halo and row_bytes > 2 * KIB:
            return _halve_columns(stage, cut)
    if cut.band_taps > 1 and stage.kernel == Kernel.SEPARABLE:
        return _with_band(stage, cut, ceildiv(cut.band_taps, 2))
    if has_channels:
        return _halve_channels(cut)
    if cut.column_taps > 1 and (strip.span > advance or cut.columns == 1):
        return cut._replace(column_taps=ceildiv(cut.column_taps, 2), in_strips=True)
    return _halve_columns(stage, cut)


def _by_columns(stage: Stage, cut: Cut) -> bool:
    """Whether half the columns are cheaper than half the channels."""
    if cut.columns <= WORD_ELEMENTS or stage.planes * stage.rows.size < _TALL_ROWS:
        return False
    return _strip_cost(stage, _halve_columns(stage, cut)) < _strip_cost(stage, _halve_channels(cut))


def _strip_cost(stage: Stage, cut: Cut) -> float:
    """In reads of the source. Few channels make short runs of DRAM, and few columns share many."""
    strip, rows = _strip(stage, cut), stage.rows
    read, written = strip.extent / (cut.columns * strip.stride), 1 / (strip.stride * rows.stride)
    run_bytes = cut.channels * stage.source_item_bytes
    if cut.channels == stage.channels:
        run_bytes *= cut.columns
    swept = read * rows.taps / rows.stride
    return (read + written) * (1 + _RUN_LOSS_BYTES / run_bytes) + swept


def _halve_channels(cut: Cut) -> Cut:
    return cut._replace(channels=round_up(ceildiv(cut.channels, 2), WORD_ELEMENTS), in_strips=True)


def _column_step(stage: Stage) -> int:
    """A multiple of this many columns is whole words."""
    return WORD_ELEMENTS // math.gcd(WORD_ELEMENTS, stage.channels)


def _halve_columns(stage: Stage, cut: Cut) -> Cut:
    half, step = ceildiv(cut.columns, 2), _column_step(stage)
    return cut._replace(
        columns=round_up(half, step) if cut.columns > step else half, in_strips=True
    )
