"""Where a job's tables and buffers lie in the core, and how tall a tile that leaves room for."""

import bisect
from functools import lru_cache
from typing import NamedTuple

from npu_ops.designs.pool.header import JOB_BYTES, PASS_BYTES, RUN_BYTES
from npu_ops.designs.pool.passes import target_row_bytes
from npu_ops.designs.pool.reductions import (
    ARGMAX,
    FIFO_BYTES,
    FLOAT_SUM,
    LEAST_BLOCKS,
    MEMORY_BYTES,
    PLANE_DISTANCE,
    SIZES,
)
from npu_ops.designs.pool.tiles import Patch, Steps, steps_of
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

# Loops do whole vectors, and so run past the end of a buffer by up to this much.
_GUARD_BYTES = (LEAST_BLOCKS + 2) * VECTOR_BYTES
# Generous costs, for staying within the driver's time-out.
_CYCLES_PER_VECTOR = 300
_CYCLES_PER_TAP = 16
_CYCLES_PER_LOOP = 100


class Needs(NamedTuple):
    """What a job wants of the memory, besides its patch."""

    steps: int  # output steps; no tile is taller
    runs: int
    divisors_vary: bool  # along one step
    load_bytes: int = FIFO_BYTES  # of input to convert at a time, or else one step
    spare_bytes: int = 0
    either_buffer: bool = False  # leave room for a job with one pass fewer, which swaps them


class Memory(NamedTuple):
    steps_per_tile: int
    steps_per_load: int
    addresses: dict[str, int]  # in order; the tables end where "staging" starts
    used_bytes: int
    band_bytes: int


@lru_cache(maxsize=64)
def arrange(patch: Patch, needs: Needs) -> Memory | None:
    """The tallest tile that fits, if any does."""
    image_rows = patch.rows.extent if patch.whole_planes else patch.rows.span
    tile_bytes = image_rows * patch.columns.extent * patch.pixel_bytes
    if max(tile_bytes, patch.source_row_bytes) > MEMORY_BYTES:
        return None
    steps = steps_of(patch)
    most = needs.steps
    if not patch.in_bands:
        in_bytes = steps.stride * steps.source_bytes
        out_bytes = steps.out_elements * patch.target_item_bytes
        most = max(1, min(most, FIFO_BYTES // max(in_bytes, out_bytes)))
    counts = range(1, min(most, MEMORY_BYTES) + 1)
    count = bisect.bisect(
        counts, MEMORY_BYTES, key=lambda count: _layout(patch, steps, needs, count).used_bytes
    )
    return _layout(patch, steps, needs, count) if count else None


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


def _layout(patch: Patch, steps: Steps, needs: Needs, count: int) -> Memory:
    item_bytes = patch.reduction.item_bytes
    tile_steps = (count - 1) * steps.stride + steps.span
    padded_step = steps.elements * patch.source_item_bytes
    all_new = patch.in_bands or patch.kernel == Kernel.FOLD
    load = tile_steps if all_new else min(tile_steps, count * steps.stride)
    load = max(1, min(load, needs.load_bytes // max(steps.source_bytes, padded_step)))
    out_elements = count * steps.out_elements
    divided = out_elements if needs.divisors_vary else 1

    tables = {
        "runs": needs.runs * RUN_BYTES,
        "passes": len(steps.sweeps) * PASS_BYTES,
        "padding": steps.padding.table_bytes(load),
        "picks": steps.picks.table_bytes(count) + needs.spare_bytes // 4,
        "column_divisors": 2 * round_up(divided * item_bytes, VECTOR_BYTES),
        "index_table": load * steps.elements * WORD_BYTES if patch.reduction == ARGMAX else 0,
    }
    # Work alternates between two buffers, starting with the odd one, which keeps the sum of bands.
    written = [
        sweep.first_row_bytes + (count - 1) * target_row_bytes(sweep) for sweep in steps.sweeps
    ]
    if steps.picks.per_row:
        written.append(out_elements * item_bytes)
    written.append(out_elements * patch.target_item_bytes)
    band_bytes = written[0] if patch.in_bands else 0
    if needs.either_buffer:
        written = [max(written)] * 2
    padded = steps.padding.leading_bytes + load * padded_step + needs.spare_bytes
    buffers = {
        "tile": tile_steps * steps.elements * item_bytes,
        "odd": max(written[::2]),
        "even": max(padded if steps.padding.per_row else 0, band_bytes, *written[1::2]),
        "lost": band_bytes if patch.reduction == FLOAT_SUM else 0,
    }

    addresses, end = {}, JOB_BYTES
    exact = tables | {
        "staging": load * steps.source_bytes + VECTOR_BYTES + SIZES.in_bytes,
        "identity": 2 * VECTOR_BYTES,
    }
    for name, size in exact.items():
        addresses[name] = end = round_up(end, VECTOR_BYTES)
        end += size
    for name, size in buffers.items():
        addresses[name] = end = round_up(end, VECTOR_BYTES)
        end += size + _GUARD_BYTES if size else 0
    # A loop that halves its data reads twice as far as it writes.
    end = round_up(end + _GUARD_BYTES, VECTOR_BYTES)
    if patch.reduction.planes == 2:
        overlaps = end - addresses["identity"] > PLANE_DISTANCE
        end += MEMORY_BYTES if overlaps else PLANE_DISTANCE
    return Memory(count, load, addresses, end, band_bytes)
