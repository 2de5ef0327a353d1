"""`npu-ops export`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from npu_ops.cli.calls import Call, add_verb
from npu_ops.cli.tracing import Target
from npu_ops.hardware.chips import chip_named


def export(
    call: Call,
    out: Annotated[Path, typer.Option(help="A folder that is new or empty.")],
    target: Target = "npu2",
) -> None:
    """Write a call as files for a C++ host. A tensor is a file, or a shape such as 64x64:bf16."""
    # This loads the toolchain, which most commands need not wait for.
    from npu_ops.cli.exported import MANIFEST, write_export

    chip, out = chip_named("export", target), out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"export: {out} is in use; name a folder that is new or empty")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".npu-ops-") as draft:
        manifest = write_export(call, chip, Path(draft))
        fixed = _fixed_tensors(call, {place["name"] for place in manifest["inputs"]})
        out.mkdir(exist_ok=True)
        # The manifest comes last, so a folder that has one is whole.
        for path in sorted(Path(draft).iterdir(), key=lambda path: path.name == MANIFEST):
            path.rename(out / path.name)
    typer.echo(out / MANIFEST)
    if fixed:
        typer.echo(f"The files hold the given values of: {', '.join(fixed)}")


def _fixed_tensors(call: Call, inputs: set[str]) -> list[str]:
    """Those that the host works on, whose values therefore end up in the files."""
    fixed = {name: text for name, text in call.tensors.items() if text and name not in inputs}
    for name, text in fixed.items():
        if not Path(text).is_file():
            raise ValueError(
                f"export: the files would hold the values of {name}, so give a file and not a shape"
            )
    return list(fixed)


def register(app: typer.Typer) -> None:
    add_verb(app, export)
