"""`npu-ops run onnx`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from npu_ops.cli.files import check_writable, write_array
from npu_ops.cli.onnx_models import Dims, NodeTable, PlacementName, model_inputs, open_model
from npu_ops.cli.options import DeviceName, Precision
from npu_ops.networks.report import reporting


def run_onnx(
    model: Annotated[Path, typer.Argument(help="A .onnx file.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(help="A .npy file for each input, in order. Default: zeros."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A .npy file. Further outputs go to NAME.1.npy and so on.")
    ] = None,
    device: DeviceName = None,
    precision: Precision = "highest",
    placement: PlacementName = None,
    dims: Dims = None,
    timed: Annotated[bool, typer.Option(help="Time it, on the array and the CPU.")] = False,
    table: NodeTable = False,
) -> None:
    """Run an ONNX model, and report where each node ran."""
    if out:
        check_writable(out)
    session = open_model(model, device, precision, placement)
    # What zeros give is not worth saving, so --out wants the model's inputs.
    feeds = model_inputs(session, inputs or ([] if out else None), dims)
    if timed:
        session.run(None, feeds)  # The call that is timed should be a warm one.
    with reporting(timed=timed) as report:
        results = session.run(None, feeds)
    print(f"{report.table()}\n\n{report}" if table else report)
    for number, (name, result) in enumerate(zip(session.output_names, results, strict=True)):
        if not isinstance(result, np.ndarray):
            print(f"{name}: not a tensor, so it cannot be saved")
            continue
        print(f"{name}: {result.dtype} {result.shape}")
        if out:
            # ONNX's strings are Python objects, which a .npy file holds only as a pickle.
            saved = result.astype(str) if result.dtype.hasobject else result
            write_array(out.with_suffix(f".{number}.npy") if number else out, saved)
