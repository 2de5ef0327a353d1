"""A simulator for studying speed. It keeps each run's timing, and its products are garbage."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import Array
from npu_ops.runtime.buffers import Memory
from npu_ops.runtime.plan import Plan
from npu_ops.simulator.cost.breakdown import Region, read_costs, take_regions
from npu_ops.simulator.device import Simulator
from npu_ops.simulator.image import Build, cached_image, read_image
from npu_ops.simulator.timing.playback import RunTiming, rates_of

# About 20 MB of timeline for each run.
MOST_SPANS = 200_000


class Probed(NamedTuple):
    plan: Plan
    runs: Sequence[RunTiming]
    regions: Sequence[Region]  # over all cores and runs
    code_bytes: int
    switch_us: float  # to its program, from another


class Probe(Simulator):
    """Its kernels are priced as ever, but skip their matrix products, which take most time here."""

    timed_build = Build.TIMED_WITHOUT_PRODUCTS

    def __init__(self, chip: Chip, memory: Memory, *, keeps_spans: bool = False) -> None:
        super().__init__(chip, memory)
        self.probed: list[Probed] = []
        self._rates = rates_of(chip, MOST_SPANS * keeps_spans).packed()
        self._runs: list[RunTiming] = []

    def run(self, plan: Plan, operands: Sequence[Array]) -> None:
        folder = cached_image(plan.program, self.timed_build).folder
        image, costs = read_image(folder), read_costs(folder)
        library = image.bodies[0][0]
        take_regions(costs, library)  # what earlier calls ran
        self._runs = []
        super().run(plan, operands)
        regions = take_regions(costs, library)
        self.probed.append(
            Probed(
                plan, self._runs, regions, costs.code_bytes(plan.program), image.layout.switch_us
            )
        )

    def _note(self, timing: RunTiming) -> None:
        self._runs.append(timing)

    def timeline(self) -> str:
        """All runs, back to back, in the Trace Event Format that ui.perfetto.dev opens."""
        groups: dict[str, int] = {}
        tracks: dict[tuple[str, str], dict[str, int]] = {}
        events: list[dict[str, Any]] = []
        for group, track, name, start_us, end_us in self._slices():
            if (group, track) not in tracks:
                process = groups.setdefault(group, len(groups) + 1)
                where = tracks[group, track] = {"pid": process, "tid": len(tracks) + 1}
                events += [
                    {"ph": "M", "name": "process_name", **where, "args": {"name": group}},
                    {"ph": "M", "name": "thread_name", **where, "args": {"name": track}},
                ]
            # In whole nanoseconds, or neighbours would overlap once a viewer has rounded them.
            start, end = round(start_us, 3), round(end_us, 3)
            times = {"ts": start, "dur": round(end - start, 3)}
            events.append({"ph": "X", "name": name, **tracks[group, track], **times})
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})

    def _slices(self) -> Iterator[tuple[str, str, str, float, float]]:
        names = {"sequencer": "issue", "cores": "work", "streams": "move"}
        start_us = 0.0
        for each in self.probed:
            for run in each.runs:
                first_us, end_us = start_us + run.lead_us, start_us + run.total_us
                yield "modelled runs", "runs", "dispatch", start_us, first_us
                yield "modelled runs", "runs", each.plan.program.name, first_us, end_us
                for group, track, begins, ends in run.spans:
                    yield group, track, names[group], first_us + begins, first_us + ends
                start_us = end_us
