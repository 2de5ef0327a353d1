"""The speeds that the operators are meant to reach."""

from collections.abc import Callable
from typing import NamedTuple

from npu_ops.bench.roofline import Roofline
from npu_ops.hardware.chips import NPU1

_US_PER_RUN_OF_ROWS = 1.2
_SCATTER_MARGIN = 1.2


class Limit(NamedTuple):
    text: str
    most_us: float
    whole_call: bool = False  # it is for the time from NumPy to NumPy, and not for the runs alone


# Given the work, and the baseline's time if there is one. None if it sets no limit for them.
Target = Callable[[Roofline, float | None], Limit | None]


def share(fraction: float) -> Target:
    return lambda work, _: Limit(f"{fraction:.0%}", work.least_us / fraction)


def dram_speed(work: Roofline, baseline_us: float | None) -> Limit | None:
    """90 % of the roofline from 32 MB of traffic, and 80 % from 8 MB."""
    if work.traffic_bytes < 8e6:
        return None
    return share(0.9 if work.traffic_bytes >= 32e6 else 0.8)(work, baseline_us)


def tops(npu1: float | None, npu2: float | None, fraction: float = 1) -> Target:
    def limit(work: Roofline, _: float | None) -> Limit | None:
        rate = npu1 if work.chip == NPU1 else npu2
        return Limit(f"{rate * fraction:.3g} TOPS", work.us_at(rate * fraction)) if rate else None

    return limit


def milliseconds(npu1: float | None, npu2: float | None) -> Target:
    def limit(work: Roofline, _: float | None) -> Limit | None:
        most_ms = npu1 if work.chip == NPU1 else npu2
        return Limit(f"{most_ms:g} ms", 1e3 * most_ms, whole_call=True) if most_ms else None

    return limit


def runs_of_rows(count: int) -> Target:
    """For a scatter in place: within 20 % of an empty run and 1.2 us a run of adjacent rows."""

    def limit(work: Roofline, _: float | None) -> Limit:
        most_us = _SCATTER_MARGIN * (work.empty_run_us + _US_PER_RUN_OF_ROWS * count)
        return Limit(f"{most_us:,.0f} us", most_us)

    return limit


def times_baseline(ratio: float) -> Target:
    return lambda _, us: Limit(f"{ratio:g}x baseline", us / ratio) if us else None
