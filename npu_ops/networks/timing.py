"""Times calls on the host's clock, with the model's time in place of the simulator's own."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from npu_ops.runtime.plan import Plan
from npu_ops.runtime.profiling import Profile, profile

T = TypeVar("T")

_MOST_RUNS = 3
_LONG_RUN_US = 200_000
_LEAST_DISPATCH_US = 60
# Both chips run at about 1,800 cycles a microsecond. Planners double their counts, to stay within
# the driver's time-out, and take no account of what linking hides.
_PLANNED_CYCLES_PER_US = 3 * 1800


def now_us() -> float:
    return time.perf_counter() * 1e6


def on_array_us(counts: Profile) -> float | None:
    """Of the runs alone, modelled or measured."""
    if counts.modelled_us is None:
        return counts.measured_us
    return counts.modelled_us - counts.busy_us["host"]


def modelled_over_simulated_us(counts: Profile) -> float:
    """What to add to the clock's time. The host's part stays as it was measured."""
    if counts.modelled_us is None:
        return 0
    return (on_array_us(counts) or 0) + counts.sync_us - counts.dispatch_us


def least_array_us(plans: Sequence[Plan]) -> float:
    """An estimate that errs in the array's favour. A part that is not planned ahead has one run."""
    cycles = [schedule.cycles for plan in plans for schedule in plan.schedules] or [0]
    return sum(_LEAST_DISPATCH_US + each / _PLANNED_CYCLES_PER_US for each in cycles)


def best_time_us(run: Callable[[T], object], make_input: Callable[[], T]) -> float:
    """The first run may be cold, so there are at least two."""
    times_us: list[float] = []
    while len(times_us) < 2 or (len(times_us) < _MOST_RUNS and times_us[-1] < _LONG_RUN_US):
        given = make_input()
        with profile(timed=True) as counts:
            start_us = now_us()
            run(given)
            times_us.append(now_us() - start_us + modelled_over_simulated_us(counts))
    return min(times_us)


def cpu_time_us(
    make_runner: Callable[[], Callable[[T], object]], make_input: Callable[[], T]
) -> float | None:
    """None if the framework refuses, as ONNX Runtime lacks a few things that the array has."""
    try:
        return best_time_us(make_runner(), make_input)
    except ValueError:
        return None
