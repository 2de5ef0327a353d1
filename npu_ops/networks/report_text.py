"""A report as text: one screen that says whether the array pays, or a line for each node."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npu_ops.networks.report import Placement, Report

_MOST_LAYERS, _MOST_REASONS, _MOST_OPERATORS = 5, 6, 5
_NAME_CHARACTERS = 44


def summary(report: "Report") -> str:
    placements = report.placements
    lines = [
        f"Is it faster? {_answer(report)}",
        f"On the array: {report.array_share:.0%} of the multiply-adds, and "
        f"{sum(each.on_array for each in placements)} of {len(placements)} nodes. "
        f"Dispatches: {report.dispatches}. Context switches: {report.context_switches}.",
    ]
    if report.total_us and report.dispatches:
        lines.append(_where_time_goes(report, report.total_us))
    if report.advice:
        lines.append(f"What would help most: {report.advice}.")
    if layers := [p._replace(node=shortened(p.node)) for p in costliest(report)[:_MOST_LAYERS]]:
        lines += ["", "The costliest layers, each run alone:", table(report, layers)]
    if reasons := [*_reasons(placements)]:
        lines += ["", "On the CPU:", *reasons]
    return "\n".join([*lines, "", "report.table(), or --table, gives a line for each node."])


def table(report: "Report", placements: Sequence["Placement"]) -> str:
    source = source_of(report)
    times = [f"Array, {source} us", "CPU, measured us"] if report.timed else []
    rows = [["Node", "Operator", "Ran on", *times, "Note"]]
    for each in placements:
        cells = [each.node, each.operator, "array" if each.on_array else "CPU"]
        if report.timed:
            cells += ["" if us is None else f"{us:,.0f}" for us in (each.array_us, each.cpu_us)]
        rows.append([*cells, _note(each, source)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def costliest(report: "Report") -> list["Placement"]:
    """The layers that were timed on the array, the longest first."""
    layers = [each for each in report.placements if each.array_us]
    return sorted(layers, key=lambda each: -(each.array_us or 0))


def shortened(name: str) -> str:
    """Exporters name a node by its path, whose start is the same for most nodes."""
    kept = _NAME_CHARACTERS - len("...")
    return name if len(name) <= _NAME_CHARACTERS else f"...{name[-kept:]}"


def _where_time_goes(report: "Report", total_us: float) -> str:
    array_us = report.array_us or 0
    return (
        f"The array's runs take {array_us / 1e3:,.2f} ms. The host's copies, syncs and nodes "
        f"take {(total_us - array_us) / 1e3:,.2f} ms."
    )


def _answer(report: "Report") -> str:
    total_us, cpu_us = report.total_us, report.cpu_us
    if total_us is None and report.timed and report.dispatches:
        return "The simulator cannot model time on this machine; `npu-ops doctor` says why."
    if total_us is None:
        return "This call was not timed; pass timed=True, or --timed."
    total = f"{total_us / 1e3:,.2f} ms"
    if report.dispatches and source_of(report) == "modelled":
        total += " (the array's part is modelled)"
    if cpu_us is None:
        return f"It takes {total}, and the CPU cannot run it alone."
    times = f"{total}, and {cpu_us / 1e3:,.2f} ms on the CPU alone."
    if not report.dispatches:
        return f"No, as nothing ran on the array: {times}"
    if total_us < cpu_us:
        return f"Yes, {cpu_us / total_us:.1f} times as fast: {times}"
    return f"No, it takes {total_us / cpu_us:.1f} times as long: {times}"


def _reasons(placements: Sequence["Placement"]) -> Iterator[str]:
    """The commonest first, each with its commonest operators."""
    groups: dict[str | None, Counter[str]] = defaultdict(Counter)
    for each in placements:
        if not each.on_array:
            groups[each.reason][each.operator] += 1
    ranked = sorted(groups, key=lambda reason: -groups[reason].total())
    for reason in ranked[:_MOST_REASONS]:
        operators = groups[reason]
        named = [f"{count} {name}" for name, count in operators.most_common(_MOST_OPERATORS)]
        if others := sum(count for _, count in operators.most_common()[_MOST_OPERATORS:]):
            named.append(f"and {others} more")
        yield f"- {', '.join(named)}: {reason}"
    if others := sum(groups[reason].total() for reason in ranked[_MOST_REASONS:]):
        yield f"- {others} more, for other reasons"


def source_of(report: "Report") -> str:
    is_measured = any(each.measured_us is not None for each in report.placements)
    return "measured" if is_measured else "modelled"


def _note(placement: "Placement", source: str) -> str:
    if placement.fused_into:
        return f"fused into {placement.fused_into}"
    if placement.slower_than_cpu:
        return f"{source} slower than the CPU"
    return placement.reason or ""
