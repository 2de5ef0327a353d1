"""`npu-ops bench`."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npu_ops.cli.files import written_whole
from npu_ops.cli.options import DeviceName
from npu_ops.cli.times import DEFAULT_LOOPS, Loops
from npu_ops.devices import get_device
from npu_ops.hardware.chips import Chip

if TYPE_CHECKING:
    from npu_ops.bench.workload import Workload

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def bench(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(help="Only workloads with one of these in their name; * is any text."),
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
        Path | None, typer.Option(help="Draw the roofline: .png, .svg or .pdf.")
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only name the workloads.")] = False,
) -> None:
    """Time the operators on real and awkward shapes: measured on an NPU, otherwise modelled."""
    # These load every operator and xDSL, which no other command should wait for.
    from npu_ops.bench.baselines import baseline_us
    from npu_ops.bench.timing import Result, time_workload
    from npu_ops.cli.bench_table import Table
    from npu_ops.cli.explanation import explain_probed
    from npu_ops.simulator.device import Simulator

    target = get_device(device)
    chosen = _chosen(patterns or ["*"], target.chip)
    if only_list:
        typer.echo("\n".join(workload.name for workload in chosen))
        return
    is_modelled = isinstance(target, Simulator)
    if (baselines or explain) and not is_modelled:
        raise ValueError(f"bench: --baselines and --explain need --device sim:{target.chip.name}")
    if explain and as_json:
        raise ValueError("bench: --explain cannot go with --json")

    table = Table(chosen, target, is_modelled, has_baselines=bool(baselines), has_host=host)
    results: list[Result] = []
    with ExitStack() as stack:
        draft = stack.enter_context(written_whole(_checked_plot(plot))) if plot else None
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


def _checked_plot(path: Path) -> Path:
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"bench: --plot takes a {', '.join(_PLOT_SUFFIXES)} file, not {path}")
    if not find_spec("matplotlib"):
        raise ValueError("bench: --plot needs Matplotlib, which the extra npu-ops[plot] installs")
    return path


def register(app: typer.Typer) -> None:
    app.command()(bench)
