"""Chooses the size of a level's strips, so that a core can hold one tile of each."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from npu_ops.designs.lanes import lanes
from npu_ops.designs.pool import strips
from npu_ops.designs.pool.divisors import MOST_ROW_DIVISORS
from npu_ops.designs.pool.memory import Layout, layout_of
from npu_ops.designs.pool.program import FIELD_DISTANCE, FIFO_BYTES, SECOND_CORE, SIZES
from npu_ops.designs.pool.reductions import SUM64
from npu_ops.designs.pool.strips import Level, Size, Strips, is_addressable, rows_in_words
from npu_ops.designs.pool.tiles import TileSpec, tile_of
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import KIB, RUN_CYCLE_BUDGET, VECTOR_BYTES, Chip
from npu_ops.hardware.rates import dram_cycles
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, fewest_in_whole_words, round_up

JOB_CYCLES = RUN_CYCLE_BUDGET // 4
# For the driver's time-out, a tile is taken to need this many times its rough cycles.
CYCLE_MARGIN = 8
# Time and rounding errors grow with a window's rows, so a taller one takes a tree or more levels.
_MOST_SPAN = 64
# Less traffic than this is not worth waking another lane.
_LANE_BYTES = 16 * KIB
# Channels are cut at multiples of this many, which gives a long run the factors that it needs.
_CHANNEL_STEP = 16


class Tiling(NamedTuple):
    """If the DMA cannot step through a tensor's strips, the host repacks it, strip by strip."""

    level: Level
    groups: list[Strips]
    layouts: list[Layout]
    repacks_source: bool
    repacks_target: bool


def choose_tiling(level: Level, chip: Chip) -> Tiling | None:
    """Whole planes or rows if they fit, and otherwise the strips that are quickest by estimate."""
    (planes, *_, channels), rows = level.source.shape, level.rows
    is_tree, whole = level.kernel == Kernel.TREE, Size(level.columns.outputs, channels, rows.taps)
    if not is_tree and rows.span > _MOST_SPAN:
        return None
    is_small = planes > 1 and level.source.nbytes <= planes * FIFO_BYTES
    # A whole plane's divisors are products of both counts, which can pass 32 bits in such sums.
    is_plain = rows.is_global if is_tree else rows.before >= 0 and level.reduction != SUM64
    if is_small and is_plain and (best := _tiling(level, whole._replace(whole_planes=True), chip)):
        return best
    best, least = None if is_tree else _tiling(level, whole, chip), (3, math.inf)
    if best and not (best.repacks_source or best.repacks_target):
        return best
    for sizes in _sizes(level):
        ranked = sorted((_estimate(level, size, chip), size) for size in sizes)
        if ranked and ranked[0][0] >= least:
            break
        for hope, size in ranked:
            estimate = _estimate(level, size, chip, laid_out=True) if hope < least else hope
            if estimate < least and (tiling := _tiling(level, size, chip)):
                best, least = tiling, estimate
    return best


def busy_lanes(level: Level, chip: Chip) -> int:
    return min(len(lanes(chip)), 1 + (level.source.nbytes + level.target.nbytes) // _LANE_BYTES)


def _sizes(level: Level) -> Iterator[list[Size]]:
    """A few that may fit, for all channels and then for ever fewer."""
    rows, columns, reduction = level.rows, level.columns, level.reduction
    channels = all_channels = level.source.shape[3]
    narrow_bytes, wide_bytes = sorted((level.source.itemsize, level.target.itemsize))
    tile_bytes = 2 * SIZES.state_bytes // 3 if reduction.fields == 1 else FIELD_DISTANCE
    row_bytes = min(tile_bytes // min(rows.span, _MOST_SPAN), SECOND_CORE.link_bytes)
    step = fewest_in_whole_words(all_channels * narrow_bytes)
    while True:
        pixel_bytes, sizes = channels * reduction.item_bytes, []
        if level.kernel == Kernel.TREE:
            most = min(FIFO_BYTES // level.source.itemsize, tile_bytes // reduction.item_bytes)
            counts = (ceildiv(rows.taps, max(1, most * n // 8 // channels)) for n in (8, 6, 3))
            sizes = [Size(1, channels, ceildiv(rows.taps, count)) for count in counts]
        elif (widest := (row_bytes // pixel_bytes - columns.span) // columns.stride + 1) > 0:
            for count in (math.ceil(ceildiv(columns.outputs, widest) * 1.4**n) for n in range(5)):
                width = min(columns.outputs, round_up(ceildiv(columns.outputs, count), step))
                # More levels are quicker than strips that share most of their columns.
                if width == columns.outputs or columns.span <= (2 * width + 1) * columns.stride:
                    sizes.append(Size(width, channels, rows.taps))
        yield [*dict.fromkeys(sizes)] if pixel_bytes <= SECOND_CORE.link_bytes else []
        if pixel_bytes <= VECTOR_BYTES:
            return
        # Runs of DRAM gain little past 1 KiB, and longer ones leave no room for several columns.
        most = (KIB if columns.span > 1 else strips.MOST_RUN_BYTES) // wide_bytes
        cuts = ceildiv(all_channels, min(most - most % _CHANNEL_STEP, ceildiv(channels, 2)))
        channels = round_up(ceildiv(all_channels, cuts), _CHANNEL_STEP)


def _estimate(level: Level, size: Size, chip: Chip, laid_out: bool = False) -> tuple[int, float]:
    """How many tensors the host would repack, and then the cycles, judging by a middle strip.

    Unless it is `laid_out`, which takes longer, memory is taken to hold the best height of tile.
    """
    across = ceildiv(level.columns.outputs, size.columns)
    group = strips.strips_at(level, size, (across - 1) // 2 * size.columns)
    count, views = across * ceildiv(level.source.shape[3], size.channels), group[:2]
    repacks = [not is_addressable(view) for view in views]
    tile = tile_of(_tile_spec(level, size, group, repacks[0], chip))
    layout = layout_of(tile.spec) if laid_out else None
    row_cycles = layout.row_cycles if layout else min(tile.cycles(tile.most_rows).values())
    rows = ceildiv(count * group.target.shape[1], len(lanes(chip)))
    cores = round_up(rows, rows_in_words(group.target)) * row_cycles
    dram = (dram_cycles(chip, count * view.nbytes, strips.run_bytes(view) or 1) for view in views)
    # Reading, computing and writing overlap, but not so well that the shorter ones cost nothing.
    return sum(repacks), sum(cycles**4 for cycles in (cores, *dram)) ** 0.25


def _tiling(level: Level, size: Size, chip: Chip) -> Tiling | None:
    groups, layouts = [*strips.all_strips(level, size)], []
    repacks_source = not all(is_addressable(group.source) for group in groups)
    repacks_target = not all(is_addressable(group.target) for group in groups)
    for group in groups:
        spec = _tile_spec(level, size, group, repacks_source, chip)
        if not (layout := layout_of(spec)):
            return None
        # The smallest job must end before the driver's time-out.
        rows = min(rows_in_words(group.target), group.target.shape[1])
        read_bytes = min(layout.tile.input_rows(rows), level.rows.size) * spec.source_row_bytes
        if CYCLE_MARGIN * rows * layout.row_cycles + read_bytes > JOB_CYCLES:
            return None
        layouts.append(layout)
    return Tiling(level, groups, layouts, repacks_source, repacks_target)


def _tile_spec(level: Level, size: Size, group: Strips, is_repacked: bool, chip: Chip) -> TileSpec:
    source, lane_count = group.source, busy_lanes(level, chip)
    row_bytes, lead_bytes = strips.row_bytes(source), 0
    if not (is_repacked or source.is_contiguous):
        lead_bytes = source.offset % WORD_BYTES
        row_bytes = round_up(lead_bytes + row_bytes, WORD_BYTES)
    rows = ceildiv(level.target.nbytes, lane_count * strips.row_bytes(group.target))
    most_rows = min(rows, 1 if level.kernel == Kernel.TREE else level.rows.outputs)
    row_divisors = min(len(level.row_taps.ends), MOST_ROW_DIVISORS)
    vary = level.column_taps.vary(group.target_column, group.columns.outputs)
    if size.whole_planes:
        most_rows, row_divisors = ceildiv(level.source.shape[0], lane_count), 1
        vary |= level.row_taps.vary(0, level.rows.outputs)
    return TileSpec(
        *(level.reduction, level.kernel, level.rows, group.columns, source.shape[3]),
        *(source.dtype, row_bytes, lead_bytes, level.target.dtype),
        *(size.row_taps, most_rows, row_divisors),
        whole_planes=size.whole_planes,
        column_divisors_vary=vary,
    )
