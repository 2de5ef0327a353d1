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
from npu_ops.designs.pool.strips import Level, StripGroup, StripSize, is_addressable, rows_in_words
from npu_ops.designs.pool.tiles import TileSpec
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

_Estimate = tuple[int, float]  # how many tensors the host would repack, and then the cycles


class Tiling(NamedTuple):
    """If the DMA cannot step through a tensor's strips, the host repacks it, strip by strip."""

    level: Level
    groups: list[StripGroup]
    layouts: list[Layout]
    repacks_source: bool
    repacks_target: bool


def choose_tiling(level: Level, chip: Chip) -> Tiling | None:
    """Whole planes or rows if they fit, and otherwise the strips that are quickest by estimate."""
    (planes, *_, channels), rows = level.source.shape, level.rows
    is_tree = level.kernel == Kernel.TREE
    whole = StripSize(level.columns.outputs, channels, rows.taps)
    if not is_tree and rows.span > _MOST_SPAN:
        return None
    is_small = planes > 1 and level.source.nbytes <= planes * FIFO_BYTES
    # A whole plane's divisors are products of both counts, which can pass 32 bits in such sums.
    is_plain = min(rows.before, level.columns.before) >= 0 and level.reduction != SUM64
    is_plain = rows.is_global if is_tree else is_plain
    if is_small and is_plain and (best := _tiling(level, whole._replace(whole_planes=True), chip)):
        return best
    best = None if is_tree else _tiling(level, whole, chip)
    if best and not (best.repacks_source or best.repacks_target):
        return best
    return next(filter(None, (_tiling(level, size, chip) for size in _ranked(level, chip))), None)


def busy_lanes(level: Level, chip: Chip) -> int:
    return min(len(lanes(chip)), 1 + (level.source.nbytes + level.target.nbytes) // _LANE_BYTES)


def _ranked(level: Level, chip: Chip) -> Iterator[StripSize]:
    """The quickest first. Narrower strips are estimated only while they are quicker."""
    found: dict[StripSize, _Estimate] = {}
    for sizes in _sizes(level):
        least = min(found.values(), default=None)
        own: list[_Estimate] = []
        for size in sizes:
            if estimate := _estimate(level, size, chip):
                found[size] = estimate
                own.append(estimate)
                if estimate > min(own):
                    break
        if least and own and min(own) >= least:
            break
    yield from sorted(found, key=found.__getitem__)
    # A strip at the image's edge may need more room than the one that was estimated.
    yield from (size for sizes in _sizes(level) for size in sizes if found and size not in found)


def _sizes(level: Level) -> Iterator[list[StripSize]]:
    """A few that may fit, from the widest down: for all channels, and then for ever fewer."""
    channels = all_channels = level.source.shape[3]
    while True:
        sizes = (_tree_sizes if level.kernel == Kernel.TREE else _strip_sizes)(level, channels)
        yield [*dict.fromkeys(sizes)]
        if channels * level.reduction.item_bytes <= VECTOR_BYTES:
            return
        # Runs of DRAM gain little past 1 KiB, and longer ones leave no room for several columns.
        most_bytes = KIB if level.columns.span > 1 else strips.MOST_RUN_BYTES
        most = most_bytes // max(level.source.itemsize, level.target.itemsize)
        cuts = ceildiv(all_channels, min(most - most % _CHANNEL_STEP, ceildiv(channels, 2)))
        channels = round_up(ceildiv(all_channels, cuts), _CHANNEL_STEP)


def _tree_sizes(level: Level, channels: int) -> Iterator[StripSize]:
    most = min(FIFO_BYTES // level.source.itemsize, _tile_elements(level)) // channels
    for share in (1, 0.75, 0.4):
        tiles = ceildiv(level.rows.taps, max(1, int(share * most)))
        yield StripSize(1, channels, ceildiv(level.rows.taps, tiles))


def _strip_sizes(level: Level, channels: int) -> Iterator[StripSize]:
    columns, item_bytes = level.columns, min(level.source.itemsize, level.target.itemsize)
    in_link = SECOND_CORE.link_bytes // level.reduction.item_bytes
    in_row = min(_tile_elements(level) // level.rows.span, in_link) // channels
    widest = columns.outputs
    if channels * item_bytes % (4 * WORD_BYTES):
        # Such pixels do not give a long run the factors that it needs.
        in_row = min(in_row, strips.MOST_RUN_BYTES // (channels * level.source.itemsize))
        widest = strips.MOST_RUN_BYTES // (channels * level.target.itemsize)
    widest = min(widest, (in_row - columns.span) // columns.stride + 1)
    step = fewest_in_whole_words(level.source.shape[3] * item_bytes)
    for n in range(8 * (widest > 0)):
        count = math.ceil(ceildiv(columns.outputs, widest) * 1.4**n)
        width = min(columns.outputs, round_up(ceildiv(columns.outputs, count), step))
        # More levels are quicker than strips that share most of their columns.
        if width == columns.outputs or columns.span <= (2 * width + 1) * columns.stride:
            yield StripSize(width, channels, level.rows.taps)


def _tile_elements(level: Level) -> int:
    """About the most that a tile can have."""
    tile_bytes = 2 * SIZES.state_bytes // 3 if level.reduction.fields == 1 else FIELD_DISTANCE
    return tile_bytes // level.reduction.item_bytes


def _estimate(level: Level, size: StripSize, chip: Chip) -> _Estimate | None:
    """It judges by a middle strip. None if that does not fit."""
    across = ceildiv(level.columns.outputs, size.columns)
    group = strips.strips_at(level, size, (across - 1) // 2 * size.columns, 0, 1)
    count, views = across * ceildiv(level.source.shape[3], size.channels), group[:2]
    repacks = [not is_addressable(view) for view in views]
    if not (layout := layout_of(_tile_spec(level, size, group, repacks[0], chip))):
        return None
    rows = ceildiv(count * group.target.shape[1], len(lanes(chip)))
    cores = round_up(rows, rows_in_words(group.target)) * layout.row_cycles
    dram = (dram_cycles(chip, count * view.nbytes, strips.run_bytes(view) or 1) for view in views)
    # Reading, computing and writing overlap, but not so well that the shorter ones cost nothing.
    return sum(repacks), (cores**4 + math.hypot(*dram) ** 4) ** 0.25


def _tiling(level: Level, size: StripSize, chip: Chip) -> Tiling | None:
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


def _tile_spec(
    level: Level, size: StripSize, group: StripGroup, is_repacked: bool, chip: Chip
) -> TileSpec:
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
