"""Where a job's tables and buffers lie in the cores."""

from typing import NamedTuple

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
from npu_ops.designs.pool.tiles import Patch, Steps
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, round_up

# Loops do whole vectors, and so run past the end of a buffer by up to this much.
_GUARD_BYTES = (LEAST_BLOCKS + 2) * VECTOR_BYTES
_IDENTITY_BYTES = 2 * VECTOR_BYTES
_WORK_BUFFERS = ("first_a", "first_b", "first_c"), ("second_a", "second_b", "second_c")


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


def lay_out(patch: Patch, steps: Steps, needs: Needs, split: int, count: int) -> Memory | None:
    """For a tile of `count` output steps, if it fits."""
    item_bytes, planes = patch.reduction.item_bytes, patch.reduction.planes
    tile_steps = (count - 1) * steps.stride + steps.span
    step_bytes, padded_step = steps.elements * item_bytes, steps.elements * patch.source_item_bytes
    all_new = patch.in_bands or patch.kernel == Kernel.FOLD
    load = tile_steps if all_new else min(tile_steps, count * steps.stride)
    load = max(1, min(load, needs.load_bytes // max(steps.source_bytes, padded_step)))
    divided = count * steps.out_elements if needs.divisors_vary else 1

    written = [tile_steps * step_bytes, *_written_bytes(patch, steps, split, count)]
    chain = _buffer_names(patch, steps, split, len(written))
    band_bytes = written[1] if patch.in_bands else 0
    sizes = dict.fromkeys(("tile", *_WORK_BUFFERS[0], *_WORK_BUFFERS[1]), 0) | {"link": band_bytes}
    for name, size in zip(chain, written, strict=True):
        sizes[name] = max(sizes[name], size)
    if needs.any_passes:
        doubles = len(steps.sweeps) > steps.first_across + 1
        sizes |= dict.fromkeys(_WORK_BUFFERS[1][: 2 + doubles], max(written[max(1, split) :]))
        sizes |= dict.fromkeys(_WORK_BUFFERS[0][: max(0, split - 1)], written[1])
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


def _written_bytes(patch: Patch, steps: Steps, split: int, count: int) -> list[int]:
    """By each pass in turn, then by the picks, and last by the finish."""
    elements = count * steps.out_elements
    written = [each.first_row_bytes + (count - 1) * target_row_bytes(each) for each in steps.sweeps]
    # With nothing to pick, a result that is still in the link is copied out of it.
    if steps.picks.per_row or (split == len(steps.sweeps) and not patch.in_bands):
        written.append(elements * patch.reduction.item_bytes)
    return [*written, elements * patch.target_item_bytes]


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
