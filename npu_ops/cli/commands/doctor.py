"""`npu-ops doctor`."""

import json
import platform
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from npu_ops.designs.catalog import all_programs, operators
from npu_ops.devices import get_device
from npu_ops.hardware.chips import CHIPS, NPU2, Chip
from npu_ops.hardware.errors import NpuError
from npu_ops.runtime.detection import find_npu
from npu_ops.runtime.xrt.device import XrtDevice
from npu_ops.runtime.xrt.diagnosis import OPEN_FIX, Finding, prerequisites
from npu_ops.simulator.compiler import host_compiler
from npu_ops.toolchain.artifacts import Artifacts, artifacts_for, chosen_bundle
from npu_ops.toolchain.bundle import BundleError, bundled_names, from_bundle
from npu_ops.toolchain.cache import cache_folder
from npu_ops.toolchain.driver import BuiltFiles
from npu_ops.toolchain.installation import (
    MissingToolError,
    find_iron,
    find_toolchain,
    install_lines,
)
from npu_ops.toolchain.program import ArrayProgram
from npu_ops.toolchain.real_iron import real_iron
from npu_ops.toolchain.tools import ToolError, run_tool

_SLOW_MODES = ("powersaver", "balanced")
_REPORT = Path("npu-ops-report.json")
_LOG_CHARACTERS = 8000


def doctor(
    as_json_text: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    run: Annotated[
        bool, typer.Option("--run", help="Also build and test one program of each operator.")
    ] = False,
    out: Annotated[Path, typer.Option(help="Where --run writes its report.")] = _REPORT,
) -> None:
    """Check what the NPU and the simulator need, and say how to mend what is missing."""
    found = findings()
    report, trials = as_json(found), []
    if run:
        npu = find_npu()
        chip = npu.chip if npu else NPU2
        # The file is opened first, so that a path that cannot be written wastes no build.
        with out.open("w", encoding="utf-8") as file:
            trials = [_trial(op.programs(chip, op.dtypes[0])[0]) for op in operators()]
            report["programs"] = trials
            print(json.dumps(report, indent=1), file=file)
    if as_json_text:
        typer.echo(json.dumps(report, indent=1))
    else:
        _show([*found, *map(_verdict, trials)])
    if any("install" in trial for trial in trials):
        typer.echo("Nothing was built. Install the tools above, and run this again.", err=True)
    elif run:
        typer.echo(f"Please send {out} to the npu-ops maintainers.", err=True)
    if any("error" in trial for trial in trials):
        raise typer.Exit(1)


def _show(found: Sequence[Finding]) -> None:
    width = max(len(finding.subject) for finding in found)
    for subject, state, fix in found:
        typer.echo(f"{'FIX' if fix else 'ok':4}{subject:{width}}  {state}")
        if fix:
            typer.echo(f"{'':{4 + width}}  -> {fix}")


def _trial(program: ArrayProgram) -> dict[str, Any]:
    """The build comes first and alone, as it is worth reporting from a machine with no NPU."""
    trial: dict[str, Any] = {"name": program.name, "chip": program.chip.name}
    try:
        trial["build"] = _build_record(program, artifacts_for(program))
        device = get_device("npu")
        assert isinstance(device, XrtDevice)
        trial["build"] = _build_record(program, device.prepare(program, afresh=True))
    except MissingToolError as error:
        trial.update(error=error.problem, install=error.install_lines)
    except NpuError as error:
        trial["error"] = str(error)
        if isinstance(error, ToolError):
            trial["tool_output"] = error.output[-_LOG_CHARACTERS:]
    return trial


def _build_record(program: ArrayProgram, artifacts: Artifacts) -> dict[str, Any]:
    if artifacts.opt_level is None:
        return {"bundle": str(artifacts.xclbin.parent)}
    files = BuiltFiles(artifacts.xclbin.parent, program.name)
    return {"opt_level": artifacts.opt_level, **files.memory()._asdict(), "notes": files.notes()}


def _verdict(trial: dict[str, Any]) -> Finding:
    if "error" in trial:
        state = "built, but has not passed its self-test" if "build" in trial else "did not build"
        return Finding(trial["name"], state, trial["error"])
    level = trial["build"].get("opt_level")
    return Finding(trial["name"], f"passed its self-test{f' at -O{level}' if level else ''}")


def findings() -> list[Finding]:
    npu, bundle = find_npu(), chosen_bundle()
    needs = list(prerequisites(npu))
    if bundle:
        # With no NPU to run it, a bundle may be for either chip.
        verdicts = (_bundle(bundle, chip) for chip in ([npu.chip] if npu else CHIPS.values()))
        programs = [min(verdicts, key=lambda finding: bool(finding.fix))]
    else:
        programs = _toolchain()
    return [*needs, *_open_npu(needs), *programs, _compiler(), _cache()]


def as_json(found: Sequence[Finding]) -> dict[str, Any]:
    return {
        "machine": {
            "system": platform.platform(),
            "python": platform.python_version(),
            **{package: version(package) for package in ("npu-ops", "numpy")},
        },
        "checks": [{**finding._asdict(), "ok": not finding.fix} for finding in found],
    }


def _open_npu(needs: Sequence[Finding]) -> Iterator[Finding]:
    if missing := [finding.subject for finding in needs if finding.fix]:
        fix = f"first follow the advice above for: {', '.join(missing)}"
        for subject in ("firmware", "power mode"):
            yield Finding(subject, "unknown until the NPU opens", fix)
        return
    try:
        device = get_device("npu")
    except NpuError as error:
        yield Finding("XRT", f"cannot open the NPU: {error.__cause__}", OPEN_FIX)
        return
    assert isinstance(device, XrtDevice)
    versions, mode = device.stack.versions, device.stack.power_mode()
    yield Finding("XRT", f"{versions['xrt']}, which calls the device {versions['device']}")
    yield Finding("firmware", versions["firmware"])
    faster = "for full speed, run `sudo xrt-smi configure --pmode performance`"
    yield Finding("power mode", mode, faster if mode.casefold() in _SLOW_MODES else None)


def _toolchain() -> list[Finding]:
    try:
        tools = find_toolchain()
        real_iron()
    except MissingToolError as error:
        found = [] if error.tool == "mlir-aie" else [Finding("mlir-aie", str(find_iron()))]
        for tool, line in error.install_lines.items():
            state = error.problem if tool == error.tool else "not looked for"
            found.append(Finding(tool, state, line))
        return [*found, Finding("bundle", "not in use; with NPU_OPS_BUNDLE, no compiler is needed")]
    except NpuError as error:
        return [Finding("mlir-aie", str(error), "install mlir-aie and Peano again, in this Python")]
    release, aiecc, peano = tools.versions
    pairing = {
        True: f"Peano is the build that mlir-aie {release} pins",
        False: f"Peano is not the build that mlir-aie {release} pins, and is untested with it",
        None: "not checked; your mlir-aie's utils/peano-requirements.txt names its Peano",
    }[tools.is_pinned_pair]
    fix = install_lines(release)["Peano"] if tools.is_pinned_pair is False else None
    found = [Finding("mlir-aie", f"{release}; {aiecc}"), Finding("Peano", peano)]
    return [*found, Finding("pair", pairing, fix)]


def _bundle(folder: Path, chip: Chip) -> Finding:
    """It may hold only some of the programs."""
    programs = all_programs(chip)
    try:
        names = bundled_names(folder, chip)
        held = [from_bundle(folder, program) for program in programs if program.name in names]
    except BundleError as error:
        return Finding("bundle", error.problem, error.fix)
    return Finding("bundle", f"{folder} holds {len(held)} of {len(programs)} programs")


def _compiler() -> Finding:
    try:
        banner = run_tool("the simulator", [*host_compiler().command, "--version"])
    except NpuError as error:
        problem = str(error).partition("; ")[0]
        return Finding("C++ compiler", problem, "install GCC or Clang, or name one in CXX")
    return Finding("C++ compiler", banner.partition("\n")[0])


def _cache() -> Finding:
    folder = cache_folder()
    try:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        state = f"cannot write to {folder}: {error.strerror}"
        return Finding("cache", state, "set NPU_OPS_CACHE to a folder that you can write to")
    return Finding("cache", str(folder))


def register(app: typer.Typer) -> None:
    app.command()(doctor)
