"""`npu-ops run onnx`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from npu_ops.cli.files import check_writable, naming, read_array, write_array
from npu_ops.cli.options import DeviceName, Precision
from npu_ops.hardware.errors import NpuError
from npu_ops.hardware.formats import Array
from npu_ops.networks.report import reporting

if TYPE_CHECKING:
    from onnx import ValueInfoProto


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
    placement: Annotated[
        str | None, typer.Option(help="fastest or array. Default: fastest on an NPU.")
    ] = None,
    timed: Annotated[bool, typer.Option(help="Time it, on the array and the CPU.")] = False,
    table: Annotated[bool, typer.Option(help="Also print a line for each node.")] = False,
) -> None:
    """Run an ONNX model, and report where each node ran."""
    try:
        from npu_ops.onnx import Backend
    except ModuleNotFoundError as error:
        raise NpuError(f"this command needs {error.name}: pip install 'npu-ops[onnx]'") from None
    import onnx

    if out:
        check_writable(out)
    with naming("read the model in", model):
        proto = onnx.load(model)
    prepared = Backend.prepare(proto, device or "CPU", precision, placement)
    if inputs or out:
        arrays = [read_array(path) for path in inputs or ()]
    else:
        arrays = [_zeros(value) for value in prepared.inputs]
        print("No input was given, so the model runs on zeros.")
    if timed:
        prepared.run(arrays)  # The call that is timed should be a warm one.
    with reporting(timed=timed) as report:
        results = prepared.run(arrays)
    print(f"{report.table()}\n\n{report}" if table else report)
    for number, (name, result) in enumerate(zip(prepared.output_names, results, strict=True)):
        if not isinstance(result, np.ndarray):
            print(f"{name}: not a tensor, so it cannot be saved")
            continue
        print(f"{name}: {result.dtype} {result.shape}")
        if out:
            # ONNX's strings are Python objects, which a .npy file holds only as a pickle.
            saved = result.astype(str) if result.dtype.hasobject else result
            write_array(out.with_suffix(f".{number}.npy") if number else out, saved)


def _zeros(value: "ValueInfoProto") -> Array:
    """An axis of any size gets 1."""
    from npu_ops.onnx.inputs import declared_dtype, declared_shape

    dtype = declared_dtype(value)
    if dtype is None:
        raise ValueError(f"onnx: input {value.name!r} is not a tensor of numbers")
    return np.zeros([1 if size is None else size for size in declared_shape(value)], dtype)
