"""`npu-ops build`."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from npu_ops.cli.onnx_models import Dims, Inputs, ModelPrecision, model_inputs, open_model
from npu_ops.designs.catalog import Operator, operators
from npu_ops.devices import every_call_on
from npu_ops.hardware.chips import (
    KIB,
    L1_BYTES,
    MEM_TILE_BYTES,
    NPU2,
    PROGRAM_BYTES,
    Chip,
    chip_named,
)
from npu_ops.hardware.errors import BuildError
from npu_ops.hardware.formats import SHORT_NAMES
from npu_ops.runtime.detection import find_npu
from npu_ops.toolchain.artifacts import cached_build, level_that_works
from npu_ops.toolchain.bundle import add_to_bundle
from npu_ops.toolchain.driver import DEFAULT_OPT_LEVEL
from npu_ops.toolchain.installation import Toolchain, find_toolchain
from npu_ops.toolchain.memory import MemoryUse, memory_use
from npu_ops.toolchain.parallel import build_each
from npu_ops.toolchain.program import ArrayProgram
from npu_ops.toolchain.sources import write_sources


class Emit(StrEnum):
    XCLBIN = "xclbin"
    MLIR = "mlir"


def build(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[OP]...", help="As `npu-ops list` names them.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every operator.")] = False,
    model: Annotated[Path | None, typer.Option(help="Only what this ONNX model needs.")] = None,
    inputs: Inputs = None,
    dims: Dims = None,
    precision: ModelPrecision = None,
    target: Annotated[
        str | None, typer.Option(help="npu1 or npu2. The default is this machine's, or npu2.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="Only for this input type.")] = None,
    emit: Annotated[Emit, typer.Option(help="mlir needs no toolchain.")] = Emit.XCLBIN,
    out: Annotated[
        Path | None, typer.Option(help="A folder. Without it, xclbins go only to the cache.")
    ] = None,
    opt_level: Annotated[
        int | None,
        typer.Option("-O", min=1, max=2, help="The default is 2, or 1 where 2 failed a self-test."),
    ] = None,
) -> None:
    """Build array programs ahead of time, and report the memory that each takes."""
    chip = _chip(target)
    if model and (names or every or dtype):
        raise ValueError("build: --model cannot go with operators, --all or --dtype")
    if not model and (inputs or dims or precision):
        raise ValueError("build: --input, --dim and --precision need --model")
    if out is not None and out.exists() and not out.is_dir():
        raise ValueError(f"build: --out {out} is not a folder")
    if emit is Emit.XCLBIN and opt_level not in (None, DEFAULT_OPT_LEVEL) and out is None:
        raise ValueError(
            f"build: calls use -O{opt_level} only from a bundle; give --out, then NPU_OPS_BUNDLE"
        )
    if model:
        programs = _model_programs(model, chip, precision, inputs, dims)
    else:
        programs = _programs(_operators(names or [], every), chip, dtype)
    if not programs:
        typer.echo(f"No node of {model} runs on the array, so there is nothing to build.")
        return
    if emit is Emit.MLIR:
        out = out or Path("build", chip.name)
        builder = partial(_sources, opt_level or DEFAULT_OPT_LEVEL, out)
    else:
        builder = partial(_xclbin, find_toolchain(), opt_level, out)
    # Tracing holds the interpreter's lock, so threads would gain nothing for MLIR alone.
    used, failures = build_each(programs, builder, parallel=emit is Emit.XCLBIN)
    _report(used)
    counted = "1 program" if len(used) == 1 else f"{len(used)} programs"
    typer.echo(f"{counted} for {chip.name}, as {emit}, in {out or 'the cache'}")
    if failures:
        heading = f"build: {len(failures)} of {len(programs)} programs failed:"
        raise BuildError("\n  ".join([heading, *map(str, failures.values())]))


def _chip(target: str | None) -> Chip:
    if target is None:
        npu = find_npu()
        return npu.chip if npu else NPU2
    return chip_named("build", target)


def _operators(names: Sequence[str], every: bool) -> list[Operator]:
    known = {name: op for op in operators() for name in (op.name, *op.commands)}
    choices = ", ".join(known)
    if every == bool(names):
        raise ValueError(f"build: give either --model, --all or some of {choices}")
    for name in names:
        if name not in known:
            raise ValueError(f"build: there is no operator {name!r}; use one of {choices}")
    return operators() if every else [known[name] for name in names]


def _programs(chosen: Sequence[Operator], chip: Chip, dtype: str | None) -> list[ArrayProgram]:
    programs = [
        program
        for operator in chosen
        for taken in operator.dtypes
        if dtype in (None, taken.name, SHORT_NAMES.get(taken))
        for program in operator.programs(chip, taken)
    ]
    if not programs:
        offered = dict.fromkeys(taken.name for operator in chosen for taken in operator.dtypes)
        raise ValueError(f"build: no program takes {dtype!r}; use one of {', '.join(offered)}")
    return list(dict.fromkeys(programs))


def _model_programs(
    model: Path,
    chip: Chip,
    precision: str | None,
    inputs: Sequence[Path] | None,
    dims: Sequence[str] | None,
) -> list[ArrayProgram]:
    from npu_ops.bench.idle import IdleDevice

    # It plans as an NPU does, which cuts a large batch up to overlap copies with runs.
    device = IdleDevice(chip)
    device.asynchronous = True
    with every_call_on(device):
        session = open_model(model, None, precision, "array")
        return session.array_programs(model_inputs(session, inputs or None, dims))


def _sources(opt_level: int, out: Path, program: ArrayProgram) -> MemoryUse:
    write_sources(program, opt_level, out)
    return memory_use(program)


def _xclbin(
    tools: Toolchain, opt_level: int | None, out: Path | None, program: ArrayProgram
) -> MemoryUse:
    opt_level = opt_level or level_that_works(program, tools)
    files, _ = cached_build(program, tools, opt_level)
    if out is not None:
        add_to_bundle(out, program, files, [*tools.versions, f"-O{opt_level}"])
    return files.memory()


def _report(used: Mapping[ArrayProgram, MemoryUse]) -> None:
    limits = {"L1": L1_BYTES, "mem tile": MEM_TILE_BYTES, "code": PROGRAM_BYTES}
    columns = (Column(f"{name} / {size // KIB}", justify="right") for name, size in limits.items())
    table = Table(Column("program, in KiB", overflow="fold"), *columns, box=None)
    for program, sizes in used.items():
        table.add_row(program.name, *("-" if n is None else f"{n / KIB:.1f}" for n in sizes))
    Console(markup=False, highlight=False).print(table)


def register(app: typer.Typer) -> None:
    app.command()(build)
