"""`npu-ops bench`."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npu_ops.cli.files import written_whole
from npu_ops.cli.onnx_models import (
    Dims,
    Inputs,
    ModelPrecision,
    NodeTable,
    PlacementName,
    model_inputs,
    open_model,
)
from npu_ops.cli.options import DeviceName
from npu_ops.cli.times import DEFAULT_LOOPS, Loops
from npu_ops.devices import get_device
from npu_ops.hardware.chips import Chip

if TYPE_CHECKING:
    from npu_ops.bench.workload import Workload
    from npu_ops.networks.report import Report

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_RUNS_ON_AN_NPU = 5


def bench(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL.onnx | PATTERN",
            help="A model, or only the workloads with one of these in their name; * is any text.",
        ),
    ] = None,
    device: DeviceName = None,
    baselines: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A folder of designs to compare with."),
    ] = None,
    host: Annotated[
        bool, typer.Option(help="Also measure the copies, and NumPy or PyTorch on the CPU.")
    ] = True,
    explain: Annotated[bool, typer.Option("--explain", help="Say where the time goes.")] = False,
    loops: Loops = DEFAULT_LOOPS,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw the roofline, or a model's time by layer: .png, .svg or .pdf."),
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only name the workloads.")] = False,
    inputs: Inputs = None,
    dims: Dims = None,
    precision: ModelPrecision = None,
    placement: PlacementName = None,
    table: NodeTable = False,
) -> None:
    """Time an ONNX model, or the operators: measured on an NPU, otherwise modelled."""
    patterns = patterns or ["*"]
    if any(pattern.lower().endswith(".onnx") for pattern in patterns):
        if len(patterns) > 1 or baselines or explain or as_json or only_list or not host:
            raise ValueError(
                "bench: a model goes alone, with no --baselines, --no-host, --explain, --json or "
                "--list; give its inputs with --input"
            )
        model = Path(patterns[0])
        with _plot_draft(plot) as draft:
            report = _model_report(model, device, precision, placement, inputs, dims)
            typer.echo(f"{report.table()}\n\n{report}" if table else report)
            if draft:
                from npu_ops.bench.layer_plot import write_layer_plot

                write_layer_plot(report, model.name, draft)
    elif inputs or dims or precision or placement or table:
        raise ValueError(
            "bench: --input, --dim, --precision, --placement and --table need a .onnx file"
        )
    elif only_list:
        typer.echo("\n".join(each.name for each in _chosen(patterns, get_device(device).chip)))
    else:
        _bench_workloads(patterns, device, baselines, host, explain, loops, as_json, plot)


def _model_report(
    model: Path,
    device: str | None,
    precision: str | None,
    placement: str | None,
    inputs: Sequence[Path] | None,
    dims: Sequence[str] | None,
) -> "Report":
    session = open_model(model, device, precision, placement)
    feeds = model_inputs(session, inputs or None, dims)
    session.run(None, feeds)  # The calls that are timed should be warm ones.
    # The simulator is slow, and its modelled time does not vary.
    runs = _RUNS_ON_AN_NPU if get_device(device).name == "npu" else 1
    return min((session.report(feeds) for _ in range(runs)), key=lambda each: each.total_us or 0)


def _bench_workloads(
    patterns: Sequence[str],
    device: str | None,
    baselines: Path | None,
    host: bool,
    explain: bool,
    loops: int,
    as_json: bool,
    plot: Path | None,
) -> None:
    # These load every operator and xDSL, which no other command should wait for.
    from npu_ops.bench.baselines import baseline_us
    from npu_ops.bench.timing import Result, time_workload
    from npu_ops.cli.bench_table import Table
    from npu_ops.cli.explanation import explain_probed
    from npu_ops.simulator.device import Simulator

    target = get_device(device)
    chosen = _chosen(patterns, target.chip)
    is_modelled = isinstance(target, Simulator)
    if (baselines or explain) and not is_modelled:
        raise ValueError(f"bench: --baselines and --explain need --device sim:{target.chip.name}")
    if explain and as_json:
        raise ValueError("bench: --explain cannot go with --json")

    table = Table(chosen, target, is_modelled, has_baselines=bool(baselines), has_host=host)
    results: list[Result] = []
    with _plot_draft(plot) as draft:
        for workload in chosen:
            result = time_workload(workload, target, with_host=host)
            if baselines:
                result.baseline_us = baseline_us(baselines, target.chip, workload.name)
            if not as_json:
                typer.echo(table.row(result, with_heading=explain or not results))
            if explain:
                typer.echo(f"\n{explain_probed(result.probed, result.counts, loops)}\n")
            results.append(result)
        if draft:
            from npu_ops.bench.plot import write_plot

            write_plot(results, draft)
    if as_json:
        typer.echo(json.dumps([result.as_json() for result in results], indent=2))
    else:
        typer.echo(table.summary(results))


def _chosen(patterns: Sequence[str], chip: Chip) -> list["Workload"]:
    from npu_ops.bench.workload import all_workloads

    offered = [workload for workload in all_workloads() if chip in workload.chips]
    chosen: dict[str, Workload] = {}
    for pattern in patterns:
        matches = {each.name: each for each in offered if fnmatchcase(each.name, f"*{pattern}*")}
        if not matches:
            raise ValueError(f"bench: no workload for {chip.name} matches {pattern!r}; see --list")
        chosen |= matches
    return list(chosen.values())


def _plot_draft(path: Path | None) -> AbstractContextManager[Path | None]:
    if path is None:
        return nullcontext()
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"bench: --plot takes a {', '.join(_PLOT_SUFFIXES)} file, not {path}")
    if not find_spec("matplotlib"):
        raise ValueError("bench: --plot needs Matplotlib, which the extra npu-ops[plot] installs")
    return written_whole(path)


def register(app: typer.Typer) -> None:
    app.command()(bench)
