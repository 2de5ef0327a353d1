"""Opens the window through which a run sees a KV cache.

The window ends at the newest position. It has one of a few lengths and slides by a row for each
token, so the next token is the same run with another address for one buffer. Ahead of a head's
first position it reaches the unused rows of the head before, which a mask hides.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from npu_ops.devices import get_device
from npu_ops.hardware.sizes import round_up
from npu_ops.limits import MAX_KEYS
from npu_ops.torch.cache_arenas import GrowingArena, StaticArena, UnsuitableCacheError

_LEAST_PADDED_KEYS = 128
_POSITIONS = 2  # the axis, of four
# A masked value above this could overflow a score, or cost its neighbours in a bfp16 block their
# accuracy.
_MOST_MASKED = 2.0**10


class Sight(NamedTuple):
    """What an attention sees of the cache, besides its mask."""

    is_causal: bool
    keys: int | None  # how many of the first ones, if not all


class Span(NamedTuple):
    """Rows of a window. One that slides needs none, as its mask has the number of keys."""

    first_new: int
    keys: int  # that attention reads


def growing_cache(
    device: str | None,
    is_frozen: bool,
    old: Sequence[Tensor],
    added_shape: Sequence[int],
    masks: Sequence[Tensor | None],
    sights: Sequence[Sight],
    dtype: torch.dtype,
) -> tuple[Any, ...]:
    """The window, its span, a mask for each sight, and then the longer tensors.

    Their new rows are still to be written. `is_frozen` promises that PyTorch counts all writes.
    """
    memory, (batch, heads, added, width) = get_device(device).memory, added_shape
    length = old[0].shape[_POSITIONS] if old[0].ndim > 1 else 0
    end, keys = length + added, _padded(length) + added
    seen = [_seen(*each, length, end, keys, dtype) for each in zip(masks, sights, strict=True)]
    source = GrowingArena.holding(memory, old)
    arena, common = source.spare(keys) if source else (None, 0)
    if arena is None:
        # An odd number of rows also spreads the heads over DRAM's channels.
        rows = (1 << (max(keys - 1, _LEAST_PADDED_KEYS) - 1).bit_length()) + 1
        # Short prompts get no room to grow, as a large batch of them may never need it.
        rows = keys if rows > 4 * keys else rows
        arena = GrowingArena(memory, (len(old), batch, heads, rows, width), dtype)
    if source:
        arena.copy_rows(source, slice(common if is_frozen else 0, length))
    elif length:
        arena.copy_tensors(old)
    return arena.window(end - keys), None if length else Span(0, keys), *seen, *arena.lend(end)


def static_cache(
    device: str | None,
    is_frozen: bool,
    tables: Sequence[Tensor],
    indices: Sequence[Tensor],
    masks: Sequence[Tensor | None],
    sights: Sequence[Sight],
    dtype: torch.dtype,
) -> tuple[Any, ...]:
    """As `growing_cache`. The tables stay the tensors that they are, but their memory moves."""
    memory, rows = get_device(device).memory, tables[0].shape[_POSITIONS]
    positions, *others = map(Tensor.tolist, indices)
    length, added = min(positions, default=-1), len(positions)
    end, keys = length + added, min(_padded(length) + added, rows)
    is_run = length >= 0 and end <= rows and positions == [*range(length, end)]
    if not is_run or any(each != positions for each in others):
        raise UnsuitableCacheError
    pairs = [*zip(masks, sights, strict=True)]
    arena = StaticArena.holding(memory, tables)
    unchecked = arena.unchecked_rows(tables, end) if arena else slice(end, rows)
    slides = all(
        _ends_at(end, *each, rows) and not (each[1].is_causal and length) for each in pairs
    )
    is_checked = slides and _can_be_masked(tables, unchecked)
    seen: Sequence[Tensor | bool]
    if is_checked or (slides and keys == end):
        seen = [_seen(*each, length, end, keys, dtype) for each in pairs]
        shift, span = end - keys, None if length else Span(0, keys)
    elif all(sight.keys is None for sight in sights):
        # The window stays where the tables are, so each position needs a plan of its own.
        seen = [sight.is_causal if mask is None else mask for mask, sight in pairs]
        shift, span = 0, Span(length, rows)
    else:
        raise UnsuitableCacheError
    arena = arena or StaticArena.adopting(memory, tables)
    arena.note_write(tables, end, is_checked and is_frozen)
    return arena.window(shift), span, *seen, *tables


def _padded(length: int) -> int:
    """At most half as much again, once the cache is long."""
    return round_up(length, max(_LEAST_PADDED_KEYS, 1 << length.bit_length() >> 2))


def _can_be_masked(tables: Sequence[Tensor], rows: slice) -> bool:
    """The window covers unused rows, which hold anything if they came from `torch.empty`."""
    parts = (table[:, :, rows] for table in tables if rows.start < rows.stop)
    return all(part.numel() == 0 or part.abs().amax() <= _MOST_MASKED for part in parts)


def _ends_at(end: int, mask: Tensor | None, sight: Sight, rows: int) -> bool:
    """Whether attention reads a static cache's first keys, and sees none of the others."""
    keys = rows if sight.keys is None else min(sight.keys, rows)
    if keys <= end or mask is None or mask.shape[-1] != keys:
        return keys == end or (keys > end and sight.is_causal)
    rest = mask[..., end:]
    if rest.max().item() == -math.inf:
        return True
    # Some models hide a key by the lowest finite number, which needs another key to outweigh it.
    lead = mask[..., :end].amax(-1).float() - rest.amax(-1)
    return bool((lead > torch.finfo(mask.dtype).max / 2).all())


def _seen(
    mask: Tensor | None, sight: Sight, length: int, end: int, keys: int, dtype: torch.dtype
) -> Tensor | bool:
    """The window's mask, or else whether attention is causal."""
    if (sight.is_causal and length) or keys > MAX_KEYS:
        raise UnsuitableCacheError
    if mask is None and not length:
        return sight.is_causal
    # A mask goes with every token, so that one that needs no padding needs no plan of its own.
    mask = torch.zeros(1, 1, dtype=dtype) if mask is None else mask[..., :end]
    return functional.pad(mask.expand(*mask.shape[:-1], end), (keys - end, 0), value=-math.inf)
