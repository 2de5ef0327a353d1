"""Joins two fills of one shape from different operands, where those lie close in one arena.

A layer's offsets and factors are such a pair, as are a norm's weight and bias.
"""

from dataclasses import replace

import numpy as np

from npu_ops.designs.gemm.scheduling.ordering import Ordering
from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.schedule import (
    BUFFER,
    CONTROL,
    OFFSET,
    PORT,
    SIZES,
    STRIDES,
    Integers,
    Places,
    Schedule,
)


class Neighbours:
    def __init__(self, ordering: Ordering, tasks: Integers) -> None:
        """The tasks are those of one queue after another."""
        self._ordering, self._tasks = ordering, tasks
        buffers = tasks[:, BUFFER]
        differ = (buffers[:-1] != buffers[1:]) & (buffers[:-1] * buffers[1:] != CONTROL)
        (firsts,) = np.nonzero(differ & (tasks[:-1, SIZES.start] == 1))
        same = tasks[firsts] == tasks[firsts + 1]
        self._firsts = firsts[same[:, PORT] & same[:, SIZES.start :].all(axis=1)]
        self._buffers = buffers[self._firsts], buffers[self._firsts + 1]
        self.pairs = sorted(set(zip(*(each.tolist() for each in self._buffers), strict=True)))
        self._joined: dict[tuple[tuple[int, int, int], ...], Schedule] = {}

    def __call__(self, schedule: Schedule, places: Places) -> Schedule:
        distances = tuple(
            (one, other, places[other][1] - places[one][1])
            for one, other in self.pairs
            if one in places and other in places and places[one][0] == places[other][0]
        )
        if not distances:
            return schedule
        if distances not in self._joined:
            # Only layers that repeat have one plan, and they mostly have one distance too.
            self._joined = {distances: self._join(schedule, distances)}
        return self._joined[distances]

    def _join(self, schedule: Schedule, distances: tuple[tuple[int, int, int], ...]) -> Schedule:
        firsts, (ones, others) = self._firsts, self._buffers
        apart = self._tasks[firsts + 1, OFFSET] - self._tasks[firsts, OFFSET]
        hops = np.full(len(firsts), -1)
        for one, other, distance in distances:
            hops = np.where((ones == one) & (others == other), apart + distance, hops)
        fits = (hops >= 0) & (hops <= SHIM_TILE.max_stride_words)
        # Of pairs that share tasks, every other one is joined.
        firsts, hops = firsts[fits], hops[fits]
        leaders = np.maximum.accumulate(firsts * (np.diff(firsts, prepend=-2) > 1))
        chosen = (firsts - leaders) % 2 == 0
        if not chosen.any():
            return schedule
        tasks = self._tasks.copy()
        tasks[firsts[chosen], SIZES.start], tasks[firsts[chosen], STRIDES.start] = 2, hops[chosen]
        order = self._ordering.in_order(np.delete(tasks, firsts[chosen] + 1, axis=0))
        return replace(schedule, **order._asdict(), shortened=None)
