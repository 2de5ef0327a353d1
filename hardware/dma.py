"""What the DMA engines can do. The limits are the same on both chips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

QUEUE_DEPTH = 4
MAX_ITERATIONS = 64
MAX_TASK_RUNS = 256
MAX_LOCK_VALUE = 63


@dataclass(frozen=True)
class TileLimits:
    kind: str
    channels: int  # each way
    descriptors: int
    locks: int
    dimensions: int  # besides iteration
    max_length_words: int
    max_wrap: int
    max_stride_words: int


CORE_TILE = TileLimits("core tile", 2, 16, 16, 3, 2**14 - 1, 255, 2**13)
MEM_TILE = TileLimits("mem tile", 6, 48, 64, 4, 2**17 - 1, 1023, 2**17)
SHIM_TILE = TileLimits("shim tile", 2, 16, 16, 3, 2**32 - 1, 1023, 2**20)

Loop = tuple[int, int]  # count, stride in words
Four = tuple[int, int, int, int]
_ONCE: Loop = (1, 0)


class Pattern(NamedTuple):
    """The words that one shim descriptor visits, outermost dimension first, as IRON takes them."""

    offset: int
    sizes: Four
    strides: Four

    @property
    def words(self) -> int:
        iterations, planes, rows, run = self.sizes
        return iterations * planes * rows * run

    @property
    def end(self) -> int:
        """One past the highest word visited."""
        offset, (a, b, c, d), (a_step, b_step, c_step, d_step) = self
        last = (a - 1) * a_step + (b - 1) * b_step + (c - 1) * c_step + (d - 1) * d_step
        return offset + last + 1


def linear(offset: int, words: int) -> Pattern:
    # A scatter has one for each row, and this takes half as long as the class's own constructor.
    return tuple.__new__(Pattern, (offset, (1, 1, 1, words), (0, 0, 0, 1)))


def strided(offset: int, run_words: int, loops: Sequence[Loop]) -> list[Pattern]:
    """Legal shim patterns that visit a run of words under nested loops, in order.

    Loops come outermost first and may have any count and stride, zero and negative included.
    What no descriptor can express is unrolled, so each pattern past the first costs a transfer.
    """
    if run_words == 0 or any(count == 0 for count, _ in loops):
        return []
    (run_words, _), *outward = merged([(run_words, 1), *reversed(loops)])
    return list(_legal(offset, run_words, outward[::-1]))


def merged(outward: list[Loop]) -> list[Loop]:
    """Drop loops that run once, and join each loop that continues the one inside it."""
    joined = outward[:1]
    for count, stride in outward[1:]:
        inner_count, inner_stride = joined[-1]
        if stride == inner_count * inner_stride:
            joined[-1] = (count * inner_count, inner_stride)
        elif count > 1:
            joined.append((count, stride))
    return joined


def _legal(offset: int, run_words: int, loops: list[Loop]) -> Iterator[Pattern]:
    if pattern := _one_descriptor(offset, run_words, loops):
        yield pattern
        return
    (count, stride), *inner = loops
    iterable = _one_descriptor(offset, run_words, [(min(count, MAX_ITERATIONS), stride), *inner])
    step = MAX_ITERATIONS if iterable else 1
    for first in range(0, count, step):
        outer = [(min(step, count - first), stride)] if iterable else []
        yield from _legal(offset + first * stride, run_words, [*outer, *inner])


def _one_descriptor(offset: int, run_words: int, loops: list[Loop]) -> Pattern | None:
    if any(not 0 <= stride <= SHIM_TILE.max_stride_words for _, stride in loops):
        return None
    splits = [(_ONCE, loops)]
    if loops and loops[0][0] <= MAX_ITERATIONS:
        splits.append((loops[0], loops[1:]))
    for iteration, inner in splits:
        if dimensions := _three_dimensions(run_words, inner):
            (a, a_stride), (b, b_stride), (c, c_stride), (d, _) = iteration, *dimensions
            return Pattern(offset, (a, b, c, d), (a_stride, b_stride, c_stride, 1))
    return None


def _three_dimensions(run_words: int, loops: list[Loop]) -> tuple[Loop, Loop, Loop] | None:
    """Only the outermost of the three has no wrap field, and a linear run needs none."""
    wrap = SHIM_TILE.max_wrap
    match loops:
        case _ if any(stride == 0 for _, stride in loops):
            return None
        case []:
            return _ONCE, _ONCE, (run_words, 1)
        case [outer, middle] if max(run_words, middle[0]) <= wrap:
            return outer, middle, (run_words, 1)
        case [outer] if run_words <= wrap:
            return outer, _ONCE, (run_words, 1)
        case [outer]:
            piece = next(size for size in range(wrap, 0, -1) if run_words % size == 0)
            if run_words // piece <= wrap:
                return outer, (run_words // piece, piece), (piece, 1)
    return None
