"""Times calls on the host's clock, with the model's time in place of the simulator's own."""

import time
from collections.abc import Callable
from typing import TypeVar

from npu_ops.runtime.profiling import Profile, profile

T = TypeVar("T")

_MOST_RUNS = 3
_LONG_RUN_US = 200_000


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
