"""Lanes: one shim channel each way, wired straight to one core, two to a column.

Cores behind a mem-tile split move in lockstep, so their tails collide and a halo deadlocks them.
Lanes are independent, and together they carry twice what DRAM gives.

A lane runs jobs, each a header object and then data. `aie_cores/lane.h` is the core's side.
Work that is too heavy for one core passes through two in turn, each of which runs jobs that way.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npu_ops.hardware.chips import CORE_ROWS, SHIM_ROW, Chip
from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.schedule import Port
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.toolchain.program import KERNEL_OBJECT, Wiring

if TYPE_CHECKING:
    from npu_ops.toolchain.iron import Iron

# The first words of a core's state, as `lane::Control` lays them out.
_OUTPUTS, _INPUTS = 0, 1


class Lane(NamedTuple):
    feed: Port
    result: Port


class SecondCore(NamedTuple):
    """It takes the first core's output objects, which lie in its own memory, as its input."""

    link_bytes: int
    state_bytes: int


@dataclass(frozen=True)
class LaneSizes:
    """Every size in bytes is a multiple of 64, which keeps vectors aligned on npu2."""

    in_bytes: int
    out_bytes: int
    state_bytes: int
    stack_bytes: int = 2048
    in_depth: int = 2
    out_depth: int = 2
    second: SecondCore | None = None

    @property
    def cores(self) -> int:
        return 2 if self.second else 1

    @property
    def in_words(self) -> int:
        return self.in_bytes // WORD_BYTES

    @property
    def out_words(self) -> int:
        return self.out_bytes // WORD_BYTES

    @property
    def defines(self) -> dict[str, int]:
        defines = {
            "LANE_IN_BYTES": self.in_bytes,
            "LANE_OUT_BYTES": self.out_bytes,
            "LANE_STATE_BYTES": self.state_bytes,
        }
        if self.second:
            defines["LANE_LINK_BYTES"], defines["LANE_SECOND_STATE_BYTES"] = self.second
        return defines


@cache
def lanes(chip: Chip) -> tuple[Lane, ...]:
    """Across the columns first, so that a few jobs do not share a shim."""
    return tuple(
        Lane(
            Port(f"feed{column}_{channel}", column, channel, fills=True),
            Port(f"result{column}_{channel}", column, channel, fills=False),
        )
        for channel in range(SHIM_TILE.channels)
        for column in range(chip.columns)
    )


def words_type(byte_count: int) -> Any:
    """IRON's spelling of a buffer of words."""
    return np.ndarray.__class_getitem__(((byte_count // WORD_BYTES,), np.dtype[np.int32]))


def lane_design(chip: Chip, sizes: LaneSizes, iron: Iron) -> Wiring:
    input_type, output_type = words_type(sizes.in_bytes), words_type(sizes.out_bytes)
    link_type = words_type(sizes.second.link_bytes) if sizes.second else output_type
    first_core = _worker_maker(iron, sizes, "", input_type, link_type, sizes.state_bytes)
    if sizes.second:
        state_bytes = sizes.second.state_bytes
        second_core = _worker_maker(iron, sizes, "second_", link_type, output_type, state_bytes)

    workers, ports = [], {}
    for lane in lanes(chip):
        column, channel = lane.feed.column, lane.feed.channel
        name, shim = f"{column}_{channel}", iron.Tile(column, SHIM_ROW)
        feed = iron.ObjectFifo(input_type, depth=sizes.in_depth, name=lane.feed.fifo)
        result = iron.ObjectFifo(output_type, depth=sizes.out_depth, name=lane.result.fifo)
        # A shim holds no objects, but mlir-aie honours a core's depth only if the ends differ.
        ports[lane.feed] = feed.prod(depth=1, tile=shim, channel=channel)
        ports[lane.result] = result.cons(depth=1, tile=shim, channel=channel)
        if sizes.second:
            # A core reaches only the memory to its west, so that is where the link's objects lie.
            west, row = column - column % 2, CORE_ROWS[2 * channel + column % 2]
            link = iron.ObjectFifo(link_type, depth=2, name=f"link{name}")
            workers.append(first_core(name, feed, link, iron.Tile(west + 1, row)))
            workers.append(second_core(name, link, result, iron.Tile(west, row)))
        else:
            tile = iron.Tile(column, CORE_ROWS[2 * channel])
            workers.append(first_core(name, feed, result, tile))
    return Wiring(workers, ports)


def _worker_maker(
    iron: Iron, sizes: LaneSizes, prefix: str, input_type: Any, output_type: Any, state_bytes: int
) -> Callable[[str, Any, Any, Any], Any]:
    state_type = words_type(state_bytes)
    kernels = [
        iron.Kernel(f"lane_{prefix}start", KERNEL_OBJECT, [input_type, state_type]),
        iron.Kernel(f"lane_{prefix}take", KERNEL_OBJECT, [input_type, output_type, state_type]),
        iron.Kernel(f"lane_{prefix}emit", KERNEL_OBJECT, [output_type, state_type]),
    ]

    def run_job(feed: Any, result: Any, state: Any, start: Any, take: Any, emit: Any) -> None:
        start(feed.acquire(1), state)
        feed.release(1)
        for _ in iron.range_(state[_OUTPUTS]):
            output = result.acquire(1)
            for _ in iron.range_(state[_INPUTS]):
                take(feed.acquire(1), output, state)
                feed.release(1)
            emit(output, state)
            result.release(1)

    def worker(name: str, feed: Any, result: Any, tile: Any) -> Any:
        state = iron.Buffer(state_type, name=f"{prefix}state{name}")
        arguments = [feed.cons(), result.prod(), state, *kernels]
        return iron.Worker(run_job, arguments, tile=tile, stack_size=sizes.stack_bytes)

    return worker
