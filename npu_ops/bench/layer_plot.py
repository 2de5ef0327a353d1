"""A model's time by layer."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from npu_ops.networks.report import Report
from npu_ops.networks.report_text import costliest, shortened, source_of

_MOST_LAYERS = 50
_WIDTH_INCHES, _LAYER_INCHES, _MARGIN_INCHES = 9, 0.25, 1.8
_BAR = 0.4


def write_layer_plot(report: Report, name: str, path: Path) -> None:
    """The costliest of the layers that ran on the array, in running order."""
    timed = costliest(report)
    if not timed:
        raise ValueError("bench: no layer was timed on the array, so there is nothing to plot")
    shown = set(timed[:_MOST_LAYERS])
    layers = [each for each in report.placements if each in shown]
    size = _WIDTH_INCHES, _MARGIN_INCHES + _LAYER_INCHES * len(layers)
    figure = Figure(size, layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(layers))
    on_array = [each.array_us or 0 for each in layers]
    axes.barh(rows - _BAR / 2, on_array, _BAR, label=f"array, {source_of(report)}")
    axes.barh(rows + _BAR / 2, [each.cpu_us or 0 for each in layers], _BAR, label="CPU, measured")
    labels = [f"{shortened(each.node)} ({each.operator})" for each in layers]
    axes.set_yticks(rows, labels, fontsize="small", parse_math=False)
    axes.set(xlabel="microseconds, each layer run alone", ylim=(len(layers) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)
    which = "the" if len(layers) == len(timed) else f"the costliest {len(layers)} of {len(timed)}"
    figure.suptitle(f"{name}: {which} layers on the array", parse_math=False)
    figure.legend(loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=110)
