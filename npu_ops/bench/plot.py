"""The roofline plot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from npu_ops.bench.timing import Result
from npu_ops.hardware.chips import Chip
from npu_ops.simulator.cost.constants import ARRAYS

_ROOF_COLOUR = "0.25"
_MARKERS = "osD^v"
_PANEL_INCHES = 6.5, 5


def write_plot(results: Sequence[Result], path: Path) -> None:
    movers = [each for each in results if not each.roofline.operations]
    multipliers = [each for each in results if each.roofline.operations]
    panels = [
        pair for pair in ((_draw_movers, movers), (_draw_multipliers, multipliers)) if pair[1]
    ]
    width, height = _PANEL_INCHES
    figure = Figure((width * len(panels), height), layout="constrained")
    chip = results[0].roofline.chip
    figure.suptitle(f"npu-ops on {chip.name}, {results[0].source}")
    for axes, (draw, shown) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        axes.set(xscale="log", yscale="log")
        axes.grid(alpha=0.25)
        draw(axes, chip, shown)
        axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=110)


def _draw_movers(axes: Axes, chip: Chip, results: Sequence[Result]) -> None:
    shape = ARRAYS[chip]
    megabytes = [each.roofline.traffic_bytes / 1e6 for each in results]
    sweep = np.geomspace(min(megabytes) / 2, 2 * max(megabytes))
    for gb_s, style, label in (
        (shape.both_gb_s, "-", "reads and writes alike"),
        (shape.read_gb_s, "--", "reads only"),
    ):
        rates = 1000 * sweep / (shape.empty_run_us + 1000 * sweep / gb_s)
        axes.plot(sweep, rates, style, color=_ROOF_COLOUR, label=f"roofline, {label}")
    _draw_points(axes, results, megabytes, [each.gb_s for each in results])
    axes.set(xlabel="MB that must be read and written", ylabel="GB/s", title="Moving data")


def _draw_multipliers(axes: Axes, chip: Chip, results: Sequence[Result]) -> None:
    per_byte = [each.roofline.operations / each.roofline.traffic_bytes for each in results]
    sweep = np.geomspace(min(per_byte) / 2, 2 * max(per_byte), 200)
    peaks = sorted({each.roofline.peak_tops for each in results}, reverse=True)
    for peak, style in zip(peaks, ("-", "--"), strict=False):
        rates = np.minimum(peak, sweep * ARRAYS[chip].both_gb_s / 1000)
        axes.plot(sweep, rates, style, color=_ROOF_COLOUR, label=f"roofline, up to {peak:.3g} TOPS")
    _draw_points(axes, results, per_byte, [each.tops for each in results])
    axes.set(xlabel="operations for each byte that must move", ylabel="TOPS", title="Multiplying")


def _draw_points(
    axes: Axes, results: Sequence[Result], across: Sequence[float], up: Sequence[float]
) -> None:
    groups = np.array([each.workload.name.partition("/")[0] for each in results])
    for index, group in enumerate(dict.fromkeys(groups)):
        points = (np.array(each)[groups == group] for each in (across, up))
        marker = _MARKERS[index % len(_MARKERS)]
        axes.plot(*points, marker, alpha=0.75, markersize=5, label=group)
