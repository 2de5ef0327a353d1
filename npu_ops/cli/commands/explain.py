"""`npu-ops explain`."""

from pathlib import Path
from typing import Annotated

import typer

from npu_ops.cli.calls import Call, add_verb
from npu_ops.cli.times import DEFAULT_LOOPS, Loops
from npu_ops.cli.tracing import Target, call_tensors, compile_call
from npu_ops.hardware.chips import chip_named


def explain(
    call: Call,
    target: Target = "npu2",
    time: Annotated[bool, typer.Option(help="Simulate the call, to model its time.")] = True,
    loops: Loops = DEFAULT_LOOPS,
    timeline: Annotated[
        Path | None, typer.Option(help="Write the modelled run as JSON, for ui.perfetto.dev.")
    ] = None,
) -> None:
    """Show how a call would run. A tensor is a file, or a shape such as 1x3x224x224:bf16."""
    # These load xDSL, which no other part of the command line waits for.
    from npu_ops.cli.explanation import explain_call, explain_plans
    from npu_ops.simulator.device import can_time

    chip = chip_named("explain", target)
    if timeline and not time:
        raise ValueError("explain: --timeline cannot go with --no-time")
    if timeline or (time and can_time()):

        def make_call() -> None:
            call.function(**call_tensors(call), **call.options)

        typer.echo(explain_call(make_call, chip, loops, timeline))
    else:
        typer.echo(explain_plans(compile_call(call, chip).executable.plans))


def register(app: typer.Typer) -> None:
    add_verb(app, explain)
