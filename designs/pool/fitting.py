"""The tallest tile that a lane's cores have room for, and how long it may take."""

import bisect
import math
from collections.abc import Callable
from functools import lru_cache, partial

from npu_ops.designs.pool.balance import TILE_CYCLES, splits
from npu_ops.designs.pool.memory import Memory, Needs, lay_out
from npu_ops.designs.pool.passes import target_row_bytes
from npu_ops.designs.pool.reductions import (
    FIFO_BYTES,
    MEMORY_BYTES,
)
from npu_ops.designs.pool.tiles import Patch, steps_of
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import ceildiv

# Generous costs, for staying within the driver's time-out.
_CYCLES_PER_VECTOR = 300
_CYCLES_PER_TAP = 16
_CYCLES_PER_LOOP = 100


@lru_cache(maxsize=64)
def arrange(patch: Patch, needs: Needs) -> Memory | None:
    """The quickest sharing of the work that fits, if any does, with the tallest tile."""
    image_rows = patch.rows.extent if patch.whole_planes else patch.rows.span
    tile_bytes = image_rows * patch.columns.extent * patch.pixel_bytes
    if max(tile_bytes, patch.source_row_bytes) > MEMORY_BYTES:
        return None
    steps = steps_of(patch)
    most = min(needs.steps, MEMORY_BYTES)
    if not patch.in_bands:
        in_bytes = steps.stride * steps.source_bytes
        out_bytes = steps.out_elements * patch.target_item_bytes
        most = max(1, min(most, FIFO_BYTES // max(in_bytes, out_bytes)))
    best, least_cycles = None, math.inf
    for cycles, split in splits(patch, steps):
        if cycles + TILE_CYCLES / most >= least_cycles:
            break
        memory = _tallest(partial(lay_out, patch, steps, needs, split), most)
        if memory and (cycles := cycles + TILE_CYCLES / memory.steps_per_tile) < least_cycles:
            best, least_cycles = memory, cycles
    if best is None or patch.in_bands:
        return best
    # After a short tile the cores would wait for each other.
    even = ceildiv(needs.steps, ceildiv(needs.steps, best.steps_per_tile))
    return lay_out(patch, steps, needs, best.split, even)


def _tallest(layout: Callable[[int], Memory | None], most: int) -> Memory | None:
    if (memory := layout(most)) or not layout(1):
        return memory
    return layout(1 + bisect.bisect(range(2, most), False, key=lambda count: not layout(count)))


def tile_cycles(patch: Patch, count: int) -> int:
    """An upper estimate for one tile of `count` output steps, in one band."""
    steps = steps_of(patch)
    tile_steps = (count - 1) * steps.stride + steps.span
    vectors = ceildiv(tile_steps * steps.elements * patch.reduction.item_bytes, VECTOR_BYTES)
    pieces = tile_steps * steps.padding.per_row + count * steps.picks.per_row
    cycles = _CYCLES_PER_VECTOR * (vectors + 8) + _CYCLES_PER_TAP * pieces
    for sweep in steps.sweeps:
        swept = count * target_row_bytes(sweep) if count > 1 else sweep.first_row_bytes
        cycles += sweep.taps * (_CYCLES_PER_TAP * (swept // VECTOR_BYTES) + _CYCLES_PER_LOOP)
    return cycles * patch.reduction.planes
