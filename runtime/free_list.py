"""Shares one buffer out among tensors that come and go."""

import bisect

from npu_ops.hardware.sizes import round_up

# Tensors never share a cache line, as the CPU and the NPU may each be writing one of them.
ALIGNMENT_BYTES = 64


class FreeList:
    """First fit. A range that is given back joins its free neighbours."""

    def __init__(self, byte_count: int) -> None:
        self._free = [(0, byte_count)]  # the start and end of each range, in order

    def take(self, byte_count: int) -> int | None:
        """The offset of that many bytes, or None if there is no room."""
        size = aligned(byte_count)
        for index, (start, end) in enumerate(self._free):
            if (taken_to := start + size) <= end:
                self._free[index : index + 1] = [(taken_to, end)] if taken_to < end else []
                return start
        return None

    def give_back(self, start: int, byte_count: int) -> None:
        free, end = self._free, start + aligned(byte_count)
        first = last = bisect.bisect(free, (start, end))
        if last < len(free) and free[last][0] == end:
            end, last = free[last][1], last + 1
        if first and free[first - 1][1] == start:
            start, first = free[first - 1][0], first - 1
        free[first:last] = [(start, end)]


def aligned(byte_count: int) -> int:
    return round_up(byte_count or 1, ALIGNMENT_BYTES)
