"""Where a job's tables and buffers lie in the cores, and how tall a tile that leaves room for."""

import bisect
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from npu_ops.designs.pool.balance import TILE_CYCLES, splits
from npu_ops.designs.pool.header import IN_LINK, JOB_BYTES, PASS_BYTES, RUN_BYTES, Pass
from npu_ops.designs.pool.passes import target_row_bytes
from npu_ops.designs.pool.reductions import (
    ARGMAX,
    COUNTER_BYTES,
    FIFO_BYTES,
    LEAST_BLOCKS,
    MEMORY_BYTES,
    PLANE_DISTANCE,
    SECOND_CORE,
    SIZES,
)
from npu_ops.designs.pool.tiles import Patch, Steps, steps_of
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

# Loops do whole vectors, and so run past the end of a buffer by up to this much.
_GUARD_BYTES = (LEAST_BLOCKS + 2) * VECTOR_BYTES
_IDENTITY_BYTES = 2 * VECTOR_BYTES
_WORK_BUFFERS = ("first_a", "first_b", "first_c"), ("second_a", "second_b", "second_c")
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
    any_passes: bool = False  # leave room for a job with fewer taps, whose buffers swap roles


class Memory(NamedTuple):
    steps_per_tile: int
    steps_per_load: int
    split: int  # how many passes the first core does
    addresses: dict[str, int]
    sweeps: list[Pass]  # with their buffers
    band_bytes: int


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
        memory = _tallest(partial(_layout, patch, steps, needs, split), most)
        if memory and (cycles := cycles + TILE_CYCLES / memory.steps_per_tile) < least_cycles:
            best, least_cycles = memory, cycles
    if best is None or patch.in_bands:
        return best
    # After a short tile the cores would wait for each other.
    even = ceildiv(needs.steps, ceildiv(needs.steps, best.steps_per_tile))
    return _layout(patch, steps, needs, best.split, even)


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


def _layout(patch: Patch, steps: Steps, needs: Needs, split: int, count: int) -> Memory | None:
    item_bytes, planes = patch.reduction.item_bytes, patch.reduction.planes
    tile_steps = (count - 1) * steps.stride + steps.span
    step_bytes, padded_step = steps.elements * item_bytes, steps.elements * patch.source_item_bytes
    all_new = patch.in_bands or patch.kernel == Kernel.FOLD
    load = tile_steps if all_new else min(tile_steps, count * steps.stride)
    load = max(1, min(load, needs.load_bytes // max(steps.source_bytes, padded_step)))
    out_elements = count * steps.out_elements
    divided = out_elements if needs.divisors_vary else 1

    # What is written to a tile's results, in turn: the tile, each pass, the picks and the finish.
    written = [tile_steps * step_bytes]
    written += (s.first_row_bytes + (count - 1) * target_row_bytes(s) for s in steps.sweeps)
    # With nothing to pick, a result that is still in the link is copied out of it.
    if steps.picks.per_row or (split == len(steps.sweeps) and not patch.in_bands):
        written.append(out_elements * item_bytes)
    written.append(out_elements * patch.target_item_bytes)
    chain = _buffer_names(patch, steps, split, len(written))
    sizes = dict.fromkeys(("tile", "link", *_WORK_BUFFERS[0], *_WORK_BUFFERS[1]), 0)
    for name, size in zip(chain, written, strict=True):
        sizes[name] = max(sizes[name], size)
    band_bytes = written[1] if patch.in_bands else 0
    sizes["link"] = max(sizes["link"], band_bytes)
    if needs.any_passes:
        largest = max(written[max(1, split) :])
        used = _WORK_BUFFERS[1][: 2 + (len(steps.sweeps) > steps.first_across + 1)]
        sizes |= dict.fromkeys(used, largest)
    if sizes["link"] + _GUARD_BYTES > SECOND_CORE.link_bytes // planes:
        return None

    at = {"link": IN_LINK}
    both = _place(
        at,
        JOB_BYTES,
        runs=needs.runs * RUN_BYTES,
        passes=len(steps.sweeps) * PASS_BYTES,
        picks=steps.picks.table_bytes(count) + needs.spare_bytes // 4,
        column_divisors=2 * round_up(divided * item_bytes, VECTOR_BYTES),
    )
    padded = steps.padding.leading_bytes + load * padded_step + needs.spare_bytes
    first = _place(
        at,
        both,
        padding=steps.padding.table_bytes(load),
        index_table=load * steps.elements * WORD_BYTES if patch.reduction == ARGMAX else 0,
        staging=load * steps.source_bytes + VECTOR_BYTES + SIZES.in_bytes,
        padded=padded + _GUARD_BYTES if steps.padding.per_row else 0,
    )
    kept = 0 if split else max(0, steps.span - steps.stride) * step_bytes
    first_sizes = {"first_identity": _IDENTITY_BYTES, "kept": kept, "tile": sizes["tile"]}
    first_sizes |= {name: sizes[name] for name in _WORK_BUFFERS[0]}
    second_sizes = {"second_identity": _IDENTITY_BYTES}
    second_sizes |= {name: sizes[name] for name in _WORK_BUFFERS[1]}
    second_sizes["lost"] = band_bytes if patch.reduction.rounds else 0
    if (
        both > SECOND_CORE.link_bytes
        or _place_vectors(at, first, planes, first_sizes) > MEMORY_BYTES
        or _place_vectors(at, both, planes, second_sizes) > SECOND_CORE.state_bytes - COUNTER_BYTES
    ):
        return None

    buffers = [at[name] for name in chain]
    sweeps = [
        sweep._replace(
            source=buffers[number],
            target=IN_LINK if number + 1 == split else buffers[number + 1],
            extra_tap=sweep.extra_tap and sweep.extra_tap + buffers[steps.first_across],
        )
        for number, sweep in enumerate(steps.sweeps)
    ]
    at["tile"], at["total"], at["filtered"] = buffers[0], buffers[1], buffers[len(sweeps)]
    at["picked"], at["finished"] = buffers[-2:]
    return Memory(count, load, split, at, sweeps, band_bytes)


def _buffer_names(patch: Patch, steps: Steps, split: int, count: int) -> list[str]:
    """Each step writes the first of its core's buffers that nothing is still to be read from."""
    last_extra = max((n for n, sweep in enumerate(steps.sweeps) if sweep.extra_tap), default=-1)
    names = ["tile" if split else "link"]
    for step in range(count - 1):
        busy = [names[-1]]
        if steps.first_across < step <= last_extra:
            busy.append(names[steps.first_across])
        # Bands cross the link and then join a total in the second core.
        on_second = step >= split or patch.in_bands
        free = next(name for name in _WORK_BUFFERS[on_second] if name not in busy)
        names.append("link" if step + 1 == split and not patch.in_bands else free)
    return names


def _place(addresses: dict[str, int], end: int, **sizes: int) -> int:
    for name, size in sizes.items():
        addresses[name] = round_up(end, VECTOR_BYTES)
        end = addresses[name] + size
    return round_up(end, VECTOR_BYTES)


def _place_vectors(addresses: dict[str, int], end: int, planes: int, sizes: dict[str, int]) -> int:
    """Buffers of working values. A second plane lies PLANE_DISTANCE after the first."""
    group = end
    for name, size in sizes.items():
        size = size and round_up(size, VECTOR_BYTES) + _GUARD_BYTES
        if planes == 2 and end + size > group + PLANE_DISTANCE:
            if size > PLANE_DISTANCE:
                return 2 * MEMORY_BYTES
            group = end = end + PLANE_DISTANCE
        addresses[name] = end
        end += size
    # A loop that halves its data reads twice as far as it writes.
    return end + _GUARD_BYTES + (planes - 1) * PLANE_DISTANCE
