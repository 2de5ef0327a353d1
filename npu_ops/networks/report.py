"""Where each node of a network ran, and why."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from npu_ops.networks.graph import Chain, Node
from npu_ops.runtime.profiling import Profile

_CPU_RUNS = 3
_LONG_RUN_US = 50_000


class Placement(NamedTuple):
    """The times of a fused chain stand with its first node."""

    node: str
    operator: str
    on_array: bool
    fused_into: str | None = None
    reason: str | None = None  # that it ran on the CPU
    modelled_us: float | None = None  # in the simulator
    measured_us: float | None = None  # on an NPU
    cpu_us: float | None = None  # measured, for the same nodes in the framework

    @property
    def array_us(self) -> float | None:
        return self.modelled_us if self.measured_us is None else self.measured_us

    @property
    def slower_than_cpu(self) -> bool:
        return bool(self.array_us and self.cpu_us and self.array_us > self.cpu_us)


@dataclass
class Report:
    timed: bool
    placements: list[Placement] = field(default_factory=list)
    context_switches: int = 0
    dispatches: int = 0
    total_us: float | None = None  # the array's runs and syncs, and the host's measured part
    cpu_us: float | None = None  # the whole model in its own framework
    array_multiply_adds: int = 0
    cpu_multiply_adds: int = 0
    untimed_us: float = field(default=0, repr=False)

    @property
    def array_share(self) -> float:
        """Of the multiply-adds."""
        return self.array_multiply_adds / max(1, self.array_multiply_adds + self.cpu_multiply_adds)

    def time(self, run: Callable[[], object]) -> None:
        """Add to `total_us` the time of the call, less what it did inside `untimed`."""
        untimed_us = self.untimed_us
        call_us = _time_us(run)
        if self.timed:
            self.total_us = (self.total_us or 0) + call_us - (self.untimed_us - untimed_us)

    def add_cpu_us(self, time_us: float) -> None:
        self.cpu_us = (self.cpu_us or 0) + time_us

    def add_run(self, counts: Profile) -> None:
        self.dispatches += counts.dispatches
        self.context_switches += counts.context_switches
        self.array_multiply_adds += counts.multiply_adds
        if self.timed and counts.modelled_us is not None:
            # The model's time replaces the simulator's own. The host's part is being measured.
            runs_us = counts.modelled_us - counts.busy_us["host"] + counts.sync_us
            self.total_us = (self.total_us or 0) + runs_us - counts.dispatch_us

    def add_on_cpu(self, node: Node, reason: str) -> None:
        self.placements.append(Placement(node.name, node.operator, False, reason=reason))

    def add_chain(
        self, chain: Chain, steps: Sequence[Profile], cpu_us: float | None, is_empty: bool
    ) -> None:
        if is_empty:
            for node in chain:
                self.add_on_cpu(node, "it left the array nothing to compute")
            return
        head, *fused = chain
        modelled_us = sum(step.modelled_us or 0 for step in steps) or None
        measured_us = sum(step.measured_us or 0 for step in steps) or None
        times_us = modelled_us, measured_us, cpu_us
        self.placements.append(Placement(head.name, head.operator, True, None, None, *times_us))
        self.placements += [Placement(n.name, n.operator, True, head.name) for n in fused]

    def __str__(self) -> str:
        measured = any(each.measured_us is not None for each in self.placements)
        source = "measured" if measured else "modelled"
        times = [f"Array, {source} us", "CPU, measured us"] if self.timed else []
        rows = [["Node", "Operator", "Ran on", *times, "Note"]]
        for each in self.placements:
            cells = [each.node, each.operator, "array" if each.on_array else "CPU"]
            if self.timed:
                cells += ["" if us is None else f"{us:,.0f}" for us in (each.array_us, each.cpu_us)]
            rows.append([*cells, _note(each, source)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        on_array = sum(each.on_array for each in self.placements)
        summary = (
            f"Nodes on the array: {on_array} of {len(self.placements)}. "
            f"Context switches: {self.context_switches}."
        )
        return "\n".join([*lines, summary])


_open: ContextVar[Report | None] = ContextVar("open_report", default=None)
open_report = _open.get


@contextmanager
def reporting(*, timed: bool) -> Iterator[Report]:
    """Collect the placements of the networks that this thread runs inside the block."""
    report = Report(timed)
    token = _open.set(report)
    try:
        yield report
    finally:
        _open.reset(token)


@contextmanager
def untimed() -> Iterator[None]:
    """Keep out of the open report what only a first call or a report does."""
    report, start = _open.get(), time.perf_counter()
    token = _open.set(None)
    try:
        yield
    finally:
        _open.reset(token)
        if report:
            report.untimed_us += (time.perf_counter() - start) * 1e6


def best_time_us(run: Callable[[], object]) -> float:
    times_us = [_time_us(run)]
    while len(times_us) < _CPU_RUNS and (len(times_us) < 2 or times_us[-1] < _LONG_RUN_US):
        times_us.append(_time_us(run))
    return min(times_us)


def _time_us(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e6


def _note(placement: Placement, source: str) -> str:
    if placement.fused_into:
        return f"fused into {placement.fused_into}"
    if placement.slower_than_cpu:
        return f"{source} slower than the CPU"
    return placement.reason or ""
