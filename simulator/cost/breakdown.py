"""Where a program's cycles go: what its blocks cost, and how often a run executed them."""

import ctypes
import json
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from npu_ops.toolchain.program import ArrayProgram

COUNTERS = "npu_sim_block_counts"
_FILE = "costs.json"


class PricedBlock(NamedTuple):
    region: int  # blocks of one loop, or of one function outside its loops, share it
    function: str
    place: str  # file:line
    is_head: bool  # of its region
    cycles: int
    entry_cycles: int
    bound: str
    slots: str  # how many cycles of each it takes


class CoreCosts(NamedTuple):
    blocks: Sequence[PricedBlock]
    function_bytes: dict[str, int]  # estimated, library routines included
    kernel_code: dict[str, dict[str, int]]  # the bytes of each symbol that each kernel needs

    def code_bytes(self, program: ArrayProgram) -> int:
        """Of the fullest core, which holds only what its own kernels need."""
        from npu_ops.toolchain.iron import BUILT_IN, Kernel

        def core_bytes(arguments: Sequence[object]) -> int:
            needed = (self.kernel_code[each.name] for each in arguments if isinstance(each, Kernel))
            return sum(ChainMap(*needed).values())

        return max(core_bytes(worker.arguments) for worker in program.design(BUILT_IN).workers)

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(self), encoding="utf-8")


def read_costs(folder: Path) -> CoreCosts:
    blocks, *sizes = json.loads((folder / _FILE).read_bytes())
    return CoreCosts([PricedBlock(*block) for block in blocks], *sizes)


class Region(NamedTuple):
    """A loop without the loops in it, or a function without its loops."""

    function: str
    place: str
    starts: int
    trips: int  # over all starts
    cycles: int
    interval: int | None  # of a loop of one block
    bound: str
    slots: str


def take_regions(costs: CoreCosts, library: Path) -> list[Region]:
    """What all cores of a loaded library have run since the last call, costliest first."""
    pairs = (ctypes.c_uint64 * 2) * len(costs.blocks)
    counters = pairs.in_dll(ctypes.CDLL(str(library)), COUNTERS)
    members = defaultdict(list)
    for block, (runs, starts) in zip(costs.blocks, counters, strict=True):
        members[block.region].append((block, runs, starts))
    ctypes.memset(counters, 0, ctypes.sizeof(counters))
    regions = (_region(blocks) for blocks in members.values())
    return sorted((each for each in regions if each.cycles), key=lambda each: -each.cycles)


def _region(blocks: list[tuple[PricedBlock, int, int]]) -> Region:
    head, trips, starts = next(each for each in blocks if each[0].is_head)
    spent = Counter[PricedBlock]()
    for block, runs, entries in blocks:
        spent[block] += block.cycles * runs + block.entry_cycles * entries
    costliest = spent.most_common(1)[0][0]
    interval = head.cycles if starts and len(blocks) == 1 else None
    counts = starts or trips, trips, spent.total(), interval
    return Region(head.function, head.place, *counts, costliest.bound, costliest.slots)


def format_regions(regions: Iterable[Region]) -> str:
    rows = list(regions)
    total = sum(row.cycles for row in rows)
    lines = [
        f"{'share':>6} {'starts':>9} {'trips':>7} {'interval':>8} {'per trip':>8}  where: bound"
    ]
    lines += [
        f"{row.cycles / total:6.1%} {row.starts:9} {row.trips / row.starts:7.1f} "
        f"{row.interval or '':8} {row.cycles / row.trips:8.1f}  "
        f"{row.function} {row.place}: {row.bound} [{row.slots}]"
        for row in rows
    ]
    return "\n".join(lines)
