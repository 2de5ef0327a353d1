"""Where each node of a network ran, and why."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from npu_ops.runtime.profiling import Profile, profile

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

    def add_call(
        self, nodes: Sequence[tuple[str, str]], counts: Profile, cpu_us: float | None = None
    ) -> None:
        """One call of an operator, from the name and the operator of each node that it ran."""
        if not counts.dispatches:
            reason = "it left the array nothing to compute"
            self.placements += [Placement(*node, False, reason=reason) for node in nodes]
            return
        head, *fused = nodes
        times_us = counts.modelled_us, counts.measured_us, cpu_us
        self.placements.append(Placement(*head, True, None, None, *times_us))
        self.placements += [Placement(*node, True, fused_into=head[0]) for node in fused]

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
        with profile(timed=False) as counts:
            yield report
        report.context_switches = counts.context_switches
    finally:
        _open.reset(token)


def best_time_us(run: Callable[[], object]) -> float:
    times_us = []
    for _ in range(_CPU_RUNS):
        start = time.perf_counter()
        run()
        times_us.append((time.perf_counter() - start) * 1e6)
        if times_us[-1] > _LONG_RUN_US:
            break
    return min(times_us)


def _note(placement: Placement, source: str) -> str:
    if placement.fused_into:
        return f"fused into {placement.fused_into}"
    if placement.slower_than_cpu:
        return f"{source} slower than the CPU"
    return placement.reason or ""
