"""`npu-ops simulate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npu_ops.cli.files import read_array, write_array, written_whole
from npu_ops.cli.times import time_and_parts
from npu_ops.hardware.errors import BuildError

if TYPE_CHECKING:
    from npu_ops.simulator.timing.playback import RunTiming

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
    time_only: Annotated[
        bool, typer.Option("--time-only", help="Only model its time, on zeros, and quickly.")
    ] = False,
) -> None:
    """Run someone else's design in the simulator, and model its time."""
    # This loads xDSL, which no other command should wait for.
    from npu_ops.simulator.foreign import ForeignDesign, Kernels

    loaded = ForeignDesign(design.name, design.read_text(encoding="utf-8", errors="replace"))
    code = Kernels(kernels or [], dict(map(_macro, defines or [])), include_folders or [])
    if time_only:
        if inputs or outputs:
            raise ValueError(f"{design.name}: --time-only takes no --in or --out")
        typer.echo(_modelled(loaded.time(None, code)))
        return
    outputs = outputs or []
    if len(outputs) != len(loaded.outputs):
        raise ValueError(
            f"{design.name}: the design writes {len(loaded.outputs)} array(s), "
            f"and --out is given {len(outputs)} time(s)"
        )
    if len({path.resolve() for path in outputs}) != len(outputs):
        raise ValueError(f"{design.name}: --out names one file twice")
    arrays = [read_array(path) for path in inputs or []]
    with ExitStack() as stack:
        drafts = [stack.enter_context(written_whole(path)) for path in outputs]
        results = loaded.run(arrays, code, runs)
        try:
            modelled = _modelled(loaded.time(arrays, code))
        except BuildError as error:
            modelled = f"no time is modelled: {error}"
        for draft, result in zip(drafts, results, strict=True):
            write_array(draft, result)
        del arrays  # Windows cannot replace an input that is still mapped
    for path, result in zip(outputs, results, strict=True):
        typer.echo(f"{path}: {result.dtype} {list(result.shape)}")
    typer.echo(f"simulated on {loaded.cores} core(s) of {loaded.chip.name}")
    typer.echo(modelled)


def _modelled(timing: "RunTiming") -> str:
    return f"modelled {time_and_parts(timing.total_us, timing.busy_us)}"


def _macro(definition: str) -> tuple[str, str]:
    name, has_value, value = definition.partition("=")
    return name, value if has_value else "1"


def register(app: typer.Typer) -> None:
    app.command()(simulate)
