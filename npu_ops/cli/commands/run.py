"""`npu-ops run`."""

from pathlib import Path
from typing import Annotated

import typer

from npu_ops.cli.calls import Call, add_verb
from npu_ops.cli.files import array_written
from npu_ops.cli.onnx_run import run_onnx
from npu_ops.cli.options import DeviceName
from npu_ops.cli.tensors import CallFiles


def run(
    call: Call,
    out: Annotated[Path, typer.Argument(help="Where the result goes: .npy, or a picture.")],
    device: DeviceName = None,
) -> None:
    """Run an operator on .npy files or pictures."""
    if call.run:
        call.run(out, device)
        return
    files = CallFiles(call)
    files.check_output(out)
    paths = {parameter: text for parameter, text in call.tensors.items() if text is not None}
    result = call.function(
        **{parameter: files.read(Path(text)) for parameter, text in paths.items()},
        **call.options,
        device=device,
    )
    if not isinstance(result, tuple):
        files.write(out, result)
        return
    values, indices = result
    with array_written(out.with_suffix(".indices.npy"), indices):
        files.write(out, values)


def register(app: typer.Typer) -> None:
    add_verb(app, run).command("onnx")(run_onnx)
