"""The table of `npu-ops bench`, printed a row at a time because rows take seconds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from npu_ops.bench.timing import Result
from npu_ops.bench.workload import Workload
from npu_ops.runtime.device import Device


class _Column(NamedTuple):
    heading: str
    layout: str
    cell: Callable[[Result], str]


class Table:
    def __init__(
        self,
        workloads: Sequence[Workload],
        device: Device,
        is_modelled: bool,
        *,
        has_baselines: bool,
        has_host: bool,
    ) -> None:
        source = "modelled" if is_modelled else "measured"
        name_width = max(len(workload.name) for workload in workloads)
        self._columns = [
            _Column(device.name, f"<{name_width}", lambda each: each.workload.name),
            _Column(f"{source} us", ">11", lambda each: _number(each.time_us)),
            _Column("rate", ">10", _rate),
            _Column("roofline", ">8", lambda each: f"{each.share:.0%}"),
            _Column("target", "<22", _verdict),
        ]
        if is_modelled:
            self._columns.append(_Column("bound by", "<19", _bound))
        if has_baselines:
            self._columns.append(_Column("x baseline", ">10", _baseline))
        self._note = ""
        if has_host:
            self._columns += [
                _Column("NumPy to NumPy us", ">17", lambda each: _number(each.numpy_to_numpy_us)),
                _Column("CPU us", ">9", lambda each: _number(each.cpu_us)),
            ]
            self._note = f" NumPy to NumPy is the {source} run and the host's measured part."
            self._note += " CPU is measured."

    def row(self, result: Result, *, with_heading: bool) -> str:
        rows = [[column.heading for column in self._columns]] if with_heading else []
        rows.append([column.cell(result) for column in self._columns])
        layouts = [column.layout for column in self._columns]
        return "\n".join("  ".join(map(format, cells, layouts)).rstrip() for cells in rows)

    def summary(self, results: Sequence[Result]) -> str:
        verdicts = [each.is_met for each in results if each.is_met is not None]
        return f"Targets met: {sum(verdicts)} of {len(verdicts)}.{self._note}"


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def _rate(result: Result) -> str:
    return f"{result.tops:.2f} TOPS" if result.roofline.operations else f"{result.gb_s:.1f} GB/s"


def _verdict(result: Result) -> str:
    if not (limit := result.limit):
        return ""
    if result.times_limit is None:
        return f"{limit.text} with host"
    verdict = "met" if result.is_met else f"{result.times_limit:.2f}x over"
    return f"{limit.text}: {verdict}"


def _bound(result: Result) -> str:
    part = result.counts.bound
    return f"{part} {result.counts.busy_us[part] / result.time_us:.0%}" if part else ""


def _baseline(result: Result) -> str:
    return f"{result.times_baseline:.1f}" if result.times_baseline else ""
