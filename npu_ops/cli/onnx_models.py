"""An ONNX model and its inputs, as `run`, `bench` and `build` take them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from npu_ops.cli.files import naming, read_array
from npu_ops.hardware.errors import NpuError
from npu_ops.hardware.formats import Array

if TYPE_CHECKING:
    from npu_ops.onnx import InferenceSession

Inputs = Annotated[
    list[Path] | None,
    typer.Option("--input", help="For a model: a .npy file for each input. Default: zeros."),
]
Dims = Annotated[
    list[str] | None,
    typer.Option(
        "--dim", metavar="NAME=SIZE", help="For a model on zeros: a dynamic axis. Default: 1."
    ),
]
ModelPrecision = Annotated[
    str | None, typer.Option(help="For a model: highest, the default, high or fast.")
]
PlacementName = Annotated[
    str | None, typer.Option(help="For a model: fastest or array. Default: fastest on an NPU.")
]
NodeTable = Annotated[bool, typer.Option(help="For a model: also print a line for each node.")]


def open_model(
    path: Path, device: str | None, precision: str | None, placement: str | None
) -> "InferenceSession":
    try:
        from npu_ops.onnx import InferenceSession
    except ModuleNotFoundError as error:
        raise NpuError(f"this command needs {error.name}: pip install 'npu-ops[onnx]'") from None
    import onnx

    with naming("read the model in", path):
        model = onnx.load(path)
    precision = "highest" if precision is None else precision
    return InferenceSession(model, device=device, precision=precision, placement=placement)


def model_inputs(
    session: "InferenceSession", files: Sequence[Path] | None, dims: Sequence[str] | None
) -> dict[str, Array]:
    """From the files, in the model's order. With None for them, zeros, and a line that says so."""
    if files is None:
        return _zeros(session, dims or ())
    if dims:
        raise ValueError("--dim cannot go with input files, which have their own shapes")
    names = [each.name for each in session.inputs]
    if len(files) != len(names):
        raise ValueError(f"onnx: {len(files)} inputs were given, and the model takes {names}")
    return dict(zip(names, map(read_array, files), strict=True))


def _zeros(session: "InferenceSession", dims: Sequence[str]) -> dict[str, Array]:
    from npu_ops.onnx.inputs import declared_dtype

    # A dynamic axis that the model does not name goes by its input and its position.
    shapes = [
        [f"{each.name}.{at}" if axis is None else axis for at, axis in enumerate(each.shape)]
        for each in session.get_inputs()
    ]
    sizes = {axis: 1 for shape in shapes for axis in shape if isinstance(axis, str)}
    for text in dims:
        if not (given := re.fullmatch(r"(.+)=(\d+)", text)):
            raise ValueError(f"--dim takes NAME=SIZE, such as batch=8, not {text!r}")
        if given[1] not in sizes:
            known = ", ".join(sizes) or "none"
            raise ValueError(f"--dim: the model has no dynamic axis {given[1]!r}; it has {known}")
        sizes[given[1]] = int(given[2])
    feeds = {}
    for value, shape in zip(session.inputs, shapes, strict=True):
        dtype = declared_dtype(value)
        if dtype is None or not value.type.tensor_type.HasField("shape"):
            raise ValueError(
                f"onnx: input {value.name!r} is not a tensor of numbers with a declared shape; "
                "give a .npy file for each input"
            )
        feeds[value.name] = np.zeros([sizes[a] if isinstance(a, str) else a for a in shape], dtype)
    chosen = "".join(f" --dim {name}={size}" for name, size in sizes.items())
    typer.echo(
        f"No input was given, so the model gets zeros{chosen and ', with'}{chosen}.", err=True
    )
    return feeds
