"""`npu-ops explain`."""

from collections.abc import Iterator

import typer

from npu_ops.cli.calls import Call, add_verb
from npu_ops.cli.recording import Target, record
from npu_ops.hardware.chips import KIB, L1_BYTES, MEM_TILE_BYTES, chip_named
from npu_ops.runtime.plan import Plan


def explain(call: Call, target: Target = "npu2") -> None:
    """Show how a call would run. A tensor is a file, or a shape such as 1x3x224x224:bf16."""
    recorded = record(call, chip_named(target))
    if not recorded:
        typer.echo("There is nothing for the array to do.")
    for plan, _ in recorded:
        for label, text in _facts(plan):
            typer.echo(f"{label:<13}{text}")
        typer.echo()


def _facts(plan: Plan) -> Iterator[tuple[str, str]]:
    # This loads xDSL, which no other part of the command line waits for.
    from npu_ops.toolchain.memory import memory_use

    program, schedules = plan.program, plan.schedules
    yield "variant", plan.choice.variant
    for name, reason in plan.choice.passed_over.items():
        yield "passed over", f"{name} {reason}"
    yield "program", f"{program.name} on {program.chip.name}"
    yield "tiling", plan.tiling
    yield "cores", f"{max((run.cores for run in schedules), default=0)} of {program.chip.cores}"
    used = memory_use(program)
    yield "core memory", f"{used.l1_bytes / KIB:.1f} of {L1_BYTES // KIB} KiB"
    yield "mem tile", f"{used.mem_tile_bytes / KIB:.1f} of {MEM_TILE_BYTES // KIB} KiB"
    transfers = sum(1 for run in schedules for _ in run.transfers())
    yield "dispatches", f"{len(schedules)}, with {transfers:,} transfers"
    needed = plan.needed_read_bytes + plan.needed_write_bytes
    yield "DRAM bytes", f"{sum(run.dram_bytes for run in schedules):,}, where {needed:,} are needed"


def register(app: typer.Typer) -> None:
    add_verb(app, explain)
