"""The tallest tile that a lane's cores have room for, and where its tables and buffers lie."""

import bisect
from functools import lru_cache
from typing import NamedTuple

from npu_ops.designs.headers import word_count
from npu_ops.designs.pool import header
from npu_ops.designs.pool.header import IN_LINK, SEGMENT, Addresses, Pass
from npu_ops.designs.pool.passes import written_bytes
from npu_ops.designs.pool.program import (
    COUNTER_BYTES,
    FIELD_DISTANCE,
    FIFO_BYTES,
    LEAST_BLOCKS,
    SECOND_CORE,
    SIZES,
)
from npu_ops.designs.pool.reductions import ARGMAX
from npu_ops.designs.pool.tiles import Tile, TileSpec, tile_of
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

# Loops do whole vectors, and so run past the end of a buffer by up to this much.
_GUARD_BYTES = (LEAST_BLOCKS + 2) * VECTOR_BYTES
_FIRST_BUFFERS, _SECOND_BUFFERS = ("a1", "b1", "c1"), ("a2", "b2", "c2")


class Layout(NamedTuple):
    tile: Tile
    rows_per_tile: int
    rows_per_load: int
    first_core_passes: int
    at: Addresses
    passes: list[Pass]  # with their buffers
    total_bytes: int
    row_cycles: float = 0  # a rough time for each output row


@lru_cache(maxsize=64)
def layout_of(spec: TileSpec) -> Layout | None:
    """The quickest way to share the passes between the cores that fits, if any does."""
    if max(spec.source_row_bytes, spec.columns.extent * spec.pixel_bytes) > SIZES.state_bytes:
        return None
    tile, best = tile_of(spec), None
    most = tile.most_rows
    for split, cycles in sorted(tile.cycles(most).items(), key=lambda item: item[::-1]):
        if best and best.row_cycles <= cycles:
            break
        rows = most
        if not _lay_out(tile, split, most):
            rows = bisect.bisect(range(1, most), False, key=lambda n: not _lay_out(tile, split, n))
        if rows:
            # After a short tile the cores would wait for each other, so all have the same height.
            rows = ceildiv(spec.most_rows, ceildiv(spec.most_rows, rows))
            cycles = tile.cycles(rows)[split]
            if (not best or cycles < best.row_cycles) and (layout := _lay_out(tile, split, rows)):
                best = layout._replace(row_cycles=cycles)
    return best


def _lay_out(tile: Tile, split: int, rows: int) -> Layout | None:
    """For tiles of so many output rows, with `split` passes on the first core, if that fits."""
    spec, reduction, adds_tiles = tile.spec, tile.spec.reduction, tile.tiles_per_row > 1
    item_bytes, results = reduction.item_bytes, rows * tile.out_row_elements
    row_bytes = tile.row_elements * item_bytes
    padded_row_bytes = tile.row_elements * spec.source_dtype.itemsize
    load = min(tile.input_rows(rows), max(rows * tile.stride, tile.span - tile.shared_rows))
    load = max(1, min(load, FIFO_BYTES // max(tile.source_row_bytes, padded_row_bytes)))

    # Each step writes a buffer that the next one reads: the load, the passes, the sum of a tall
    # window's tiles, the gather or a copy out of the link, and the conversion.
    steps = [tile.input_rows(rows) * row_bytes, *(written_bytes(one, rows) for one in tile.passes)]
    if adds_tiles:
        steps.insert(split, steps[split])
    if tile.gather.segments or len(steps) == split + 1:
        steps.append(results * item_bytes)
    steps.append(results * spec.target_dtype.itemsize)
    if steps[split] + _GUARD_BYTES > SECOND_CORE.link_bytes // reduction.fields:
        return None
    names = _buffer_names(tile, split, len(steps))
    first = dict.fromkeys(("tile", *_FIRST_BUFFERS), 0)
    second = dict.fromkeys(_SECOND_BUFFERS, 0)
    for name, size in zip(names, steps, strict=True):
        if name != "link":
            sizes = first if name in first else second
            sizes[name] = max(sizes[name], size)
    first["kept"] = 0 if split else tile.shared_rows * row_bytes
    second["lost"] = steps[split] * (adds_tiles and reduction.adds_floats)

    at = {"link": IN_LINK}
    divided = results if spec.column_divisors_vary else 1
    for_both = _place(
        at,
        WORD_BYTES * (word_count(header.Job) + spec.row_divisors * word_count(header.RowDivisor)),
        passes=WORD_BYTES * word_count(Pass) * len(tile.passes),
        gather=SEGMENT.itemsize * tile.gather.table_length(rows),
        shifts=WORD_BYTES * word_count(header.Shift) * header.COMPRESS_SHIFTS,
        column_divisors=2 * round_up(divided * item_bytes, VECTOR_BYTES),
    )
    padded = tile.padding.leading_bytes + load * padded_row_bytes + _GUARD_BYTES
    for_first = _place(
        at,
        for_both,
        padding_value=VECTOR_BYTES,
        padding=SEGMENT.itemsize * tile.padding.table_length(load),
        ranks=load * row_bytes if reduction == ARGMAX else 0,
        staging=load * tile.source_row_bytes + VECTOR_BYTES + SIZES.in_bytes,
        padded=padded if tile.padding.segments else 0,
    )
    if not (
        for_both <= SECOND_CORE.link_bytes
        and _place_values(at, for_first, SIZES.state_bytes, reduction.fields, first)
        and _place_values(at, for_both, SECOND_CORE.state_bytes, reduction.fields, second)
    ):
        return None

    buffers, passes = [at[name] for name in names], []
    for number, one in enumerate(tile.passes):
        step = number + (adds_tiles and number >= split)
        extra_tap = one.extra_tap and one.extra_tap + buffers[tile.passes_down]
        passes.append(Pass(*one[:5], extra_tap, *buffers[step : step + 2]))
    at.update(tile=buffers[0], total=buffers[split + 1], windows=buffers[len(passes) + adds_tiles])
    at.update(results=buffers[-2], output=buffers[-1])
    addresses = Addresses(*(at[name] for name in Addresses._fields))
    return Layout(tile, rows, load, split, addresses, passes, steps[split] * adds_tiles)


def _buffer_names(tile: Tile, split: int, steps: int) -> list[str]:
    """Each step writes the first of its core's buffers that nothing is still to be read from."""
    last_extra = max((n for n, one in enumerate(tile.passes, 1) if one.extra_tap), default=0)
    names = ["tile" if split else "link"]
    for step in range(1, steps):
        busy = names[-1:] + names[tile.passes_down : tile.passes_down + (step <= last_extra)]
        own = _FIRST_BUFFERS if step < split else _SECOND_BUFFERS
        names.append("link" if step == split else next(name for name in own if name not in busy))
    return names


def _place(at: dict[str, int], end: int, **sizes: int) -> int:
    for name, size in sizes.items():
        at[name] = round_up(end, VECTOR_BYTES)
        end = at[name] + size
    return round_up(end, VECTOR_BYTES)


def _place_values(
    at: dict[str, int], end: int, state_bytes: int, fields: int, sizes: dict[str, int]
) -> bool:
    """Buffers of working values, whose second fields lie FIELD_DISTANCE on. Whether they fit."""
    first_fields_start = end
    for name, size in sizes.items():
        size = size and round_up(size, VECTOR_BYTES) + _GUARD_BYTES
        if fields == 2 and end + size > first_fields_start + FIELD_DISTANCE:
            if size > FIELD_DISTANCE:
                return False
            first_fields_start = end = end + FIELD_DISTANCE
        at[name] = end
        end += size
    # A loop that halves its data reads twice as far as it writes.
    return end + _GUARD_BYTES + (fields - 1) * FIELD_DISTANCE <= state_bytes - COUNTER_BYTES
