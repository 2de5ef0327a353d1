"""Where each node of a network ran, and why."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from npu_ops.networks import report_text
from npu_ops.networks.graph import Chain, Node
from npu_ops.networks.timing import modelled_over_simulated_us, now_us, on_array_us
from npu_ops.runtime.profiling import Profile

T = TypeVar("T")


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
    array_us: float | None = None  # the runs' part of that
    cpu_us: float | None = None  # the whole model in its own framework
    array_multiply_adds: int = 0
    cpu_multiply_adds: int = 0
    placement: str | None = None
    savings_us: dict[str, float] = field(default_factory=lambda: defaultdict(float), repr=False)
    untimed_us: float = field(default=0, repr=False)

    @property
    def array_share(self) -> float:
        """Of the multiply-adds."""
        return self.array_multiply_adds / max(1, self.array_multiply_adds + self.cpu_multiply_adds)

    @property
    def advice(self) -> str | None:
        """The option that would save the most time, by a rough estimate."""
        savings_us = dict(self.savings_us)
        could_move = self.dispatches and self.placement != "fastest"
        if could_move and self.total_us and self.cpu_us and self.total_us > self.cpu_us:
            advice = 'placement="fastest", which keeps on the CPU what is quicker there'
            savings_us[advice] = self.total_us - self.cpu_us
        return max(savings_us, key=savings_us.__getitem__, default=None)

    def table(self) -> str:
        """A line for each node."""
        return report_text.table(self, self.placements)

    def __str__(self) -> str:
        return report_text.summary(self)

    def time(self, run: Callable[[], T]) -> T:
        """Add to `total_us` the time of the call, less what it did inside `untimed`."""
        start_us = now_us() - self.untimed_us
        result = run()
        if self.dispatches and self.array_us is None:
            self.total_us = None  # With no cost model, the clock shows only the simulator's speed.
        elif self.timed:
            self.total_us = (self.total_us or 0) + now_us() - self.untimed_us - start_us
        return result

    def add_cpu_us(self, time_us: float | None) -> None:
        if time_us is not None:
            self.cpu_us = (self.cpu_us or 0) + time_us

    def add_run(self, counts: Profile) -> None:
        self.dispatches += counts.dispatches
        self.context_switches += counts.context_switches
        self.array_multiply_adds += counts.multiply_adds
        if self.timed:
            self.total_us = (self.total_us or 0) + modelled_over_simulated_us(counts)
            if (run_us := on_array_us(counts)) is not None:
                self.array_us = (self.array_us or 0) + run_us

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
    report, start_us = _open.get(), now_us()
    token = _open.set(None)
    try:
        yield
    finally:
        _open.reset(token)
        if report:
            report.untimed_us += now_us() - start_us
