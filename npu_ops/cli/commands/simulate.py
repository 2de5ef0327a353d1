"""`npu-ops simulate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from npu_ops.cli.files import read_array, write_array, written_whole

_Paths = list[Path] | None


def simulate(
    design: Annotated[Path, typer.Argument(help="An IRON design, as MLIR in generic form.")],
    kernels: Annotated[_Paths, typer.Argument(help="The C++ sources of its kernels.")] = None,
    inputs: Annotated[
        _Paths, typer.Option("--in", help="A .npy file for each argument that it reads, in order.")
    ] = None,
    outputs: Annotated[
        _Paths, typer.Option("--out", help="A .npy file for each that it writes, in order.")
    ] = None,
    defines: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")
    ] = None,
    include_folders: Annotated[_Paths, typer.Option("-I", help="Look for headers here.")] = None,
    runs: Annotated[
        int, typer.Option(min=1, help="Run it this many times on the same cores; keep the last.")
    ] = 1,
) -> None:
    """Run someone else's design in the simulator."""
    # This loads xDSL, which no other command should wait for.
    from npu_ops.simulator.foreign import ForeignDesign

    loaded = ForeignDesign(design.name, design.read_text(encoding="utf-8", errors="replace"))
    outputs = outputs or []
    if len(outputs) != len(loaded.outputs):
        raise ValueError(
            f"{design.name}: the design writes {len(loaded.outputs)} array(s), "
            f"and --out is given {len(outputs)} time(s)"
        )
    if len({path.resolve() for path in outputs}) != len(outputs):
        raise ValueError(f"{design.name}: --out names one file twice")
    macros = dict(map(_macro, defines or []))
    arrays = [read_array(path) for path in inputs or []]
    with ExitStack() as stack:
        drafts = [stack.enter_context(written_whole(path)) for path in outputs]
        results = loaded.run(arrays, kernels or [], macros, include_folders or [], runs)
        for draft, result in zip(drafts, results, strict=True):
            write_array(draft, result)
        del arrays  # Windows cannot replace an input that is still mapped
    for path, result in zip(outputs, results, strict=True):
        typer.echo(f"{path}: {result.dtype} {list(result.shape)}")
    typer.echo(f"simulated on {loaded.cores} core(s) of {loaded.chip.name}")


def _macro(definition: str) -> tuple[str, str]:
    name, has_value, value = definition.partition("=")
    return name, value if has_value else "1"


def register(app: typer.Typer) -> None:
    app.command()(simulate)
