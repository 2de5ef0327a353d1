"""Times one workload: modelled in the simulator, and measured on an NPU."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from npu_ops.bench.idle import IdleDevice
from npu_ops.bench.roofline import Roofline, roofline_of
from npu_ops.bench.targets import Limit
from npu_ops.bench.workload import Call, Case, Workload
from npu_ops.devices import every_call_on
from npu_ops.runtime.buffers import HostMemory
from npu_ops.runtime.device import Device
from npu_ops.runtime.profiling import Profile, profile
from npu_ops.simulator.device import Simulator
from npu_ops.simulator.timing.probe import Probe, Probed

_REPEATS = 5
_ENOUGH_US = 300_000


@dataclass
class Result:
    workload: Workload
    roofline: Roofline
    counts: Profile
    probed: Sequence[Probed] = field(default=(), repr=False)
    baseline_us: float | None = None
    numpy_to_numpy_us: float | None = None
    cpu_us: float | None = None

    @property
    def source(self) -> str:
        return "modelled" if self.counts.measured_us is None else "measured"

    @property
    def time_us(self) -> float:
        return self.counts.measured_us or self.counts.modelled_us or 0

    @property
    def share(self) -> float:
        return self.roofline.least_us / self.time_us

    @property
    def tops(self) -> float:
        return self.roofline.operations / self.time_us / 1e6

    @property
    def gb_s(self) -> float:
        return self.roofline.traffic_bytes / self.time_us / 1e3

    @property
    def times_baseline(self) -> float | None:
        return self.baseline_us / self.time_us if self.baseline_us else None

    @property
    def limit(self) -> Limit | None:
        """Of its tightest target."""
        limits = (target(self.roofline, self.baseline_us) for target in self.workload.targets)
        return min(filter(None, limits), key=lambda limit: limit.most_us, default=None)

    @property
    def times_limit(self) -> float | None:
        """None if it has no target, or one for a time that was not taken."""
        if not (limit := self.limit):
            return None
        time_us = self.numpy_to_numpy_us if limit.whole_call else self.time_us
        return None if time_us is None else time_us / limit.most_us

    @property
    def is_met(self) -> bool | None:
        return None if self.times_limit is None else self.times_limit <= 1

    def as_json(self) -> dict[str, Any]:
        return {
            "workload": self.workload.name,
            "chip": self.roofline.chip.name,
            "source": self.source,
            "time_us": self.time_us,
            "roofline_us": self.roofline.least_us,
            "roofline_share": self.share,
            "gb_s": self.gb_s,
            "tops": self.tops,
            "bound": self.counts.bound,
            "busy_us": self.counts.busy_us,
            "target": self.limit and self.limit.text,
            "target_us": self.limit and self.limit.most_us,
            "target_met": self.is_met,
            "baseline_us": self.baseline_us,
            "times_baseline": self.times_baseline,
            "numpy_to_numpy_us": self.numpy_to_numpy_us,
            "cpu_us": self.cpu_us,
            "needed_bytes": self.roofline.traffic_bytes,
            "dram_bytes": self.counts.dram_bytes,
            "dispatches": self.counts.dispatches,
        }


def time_workload(workload: Workload, device: Device, *, with_host: bool) -> Result:
    with every_call_on(device):
        case = workload.prepare()
    if isinstance(device, Simulator):
        counts, probed = modelled(case.call, device, overlap=False)
    else:
        counts, probed = _measured(case.call, device), []
    result = Result(workload, roofline_of(device.chip, [counts], workload.peak), counts, probed)
    if with_host:
        result.numpy_to_numpy_us = _numpy_to_numpy_us(case.call, device, result)
        result.cpu_us = _cpu_us(case)
    return result


def modelled(call: Call, device: Device, *, overlap: bool) -> tuple[Profile, list[Probed]]:
    probe = Probe(device.chip, device.memory)
    probe.asynchronous = overlap
    counts, probed = _profiled(call, probe), probe.probed
    # As in a loop, the call follows its own last program.
    if probed[0].plan.program != probed[-1].plan.program:
        counts.context_switches += 1
        counts.add_modelled(probed[0].switch_us, {"context switch": probed[0].switch_us})
    return counts, probed


def _measured(call: Call, device: Device) -> Profile:
    """With no copies beside the runs, as those would count in their time."""
    was_asynchronous, device.asynchronous = device.asynchronous, False
    try:
        runs = [_profiled(call, device) for _ in range(1 + _REPEATS)]
    finally:
        device.asynchronous = was_asynchronous
    return min(runs[1:], key=lambda run: run.measured_us or 0)


def _profiled(call: Call, device: Device) -> Profile:
    with every_call_on(device), profile() as counts:
        call()
    return counts


def _numpy_to_numpy_us(call: Call, device: Device, result: Result) -> float:
    if not result.probed:
        with every_call_on(device):
            return _best_us(call)
    # The host's part is measured here, in place of the model's charge for it.
    idle = IdleDevice(device.chip, device.memory)
    idle.asynchronous = True
    timings = []
    assert isinstance(device.memory, HostMemory)
    with every_call_on(idle), device.memory.pooled():
        for _ in range(_REPEATS):
            idle.meanwhile_us = []
            timings.append((_once_us(call), idle.meanwhile_us))
    host_us, meanwhile_us = min(timings)
    counts, probed, hidden_us = result.counts, result.probed, 0.0
    if any(meanwhile_us):
        counts, probed = modelled(call, device, overlap=True)
        runs_us = (sum(run.total_us for run in each.runs) for each in probed)
        hidden_us = sum(map(min, meanwhile_us, runs_us))
    array_us = (counts.modelled_us or 0) - counts.busy_us["host"]
    return array_us + counts.sync_us + host_us - hidden_us


def _cpu_us(case: Case) -> float | None:
    try:
        call = case.on_cpu()
    except ModuleNotFoundError:  # PyTorch is an extra
        return None
    return _best_us(call)


def _best_us(call: Call) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) < _REPEATS and sum(times) < _ENOUGH_US):
        times.append(_once_us(call))
    return min(times)


def _once_us(call: Call) -> float:
    start = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start)
