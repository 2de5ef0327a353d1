"""Finds out what a call would run, without running it."""

import re
from pathlib import Path
from typing import Annotated

import typer

from npu_ops.cli.calls import Call
from npu_ops.cli.tensors import CallFiles
from npu_ops.devices import every_call_on
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import Array, dtype_named
from npu_ops.operators.operands import empty
from npu_ops.runtime.recording import Recorded, Recorder

Target = Annotated[str, typer.Option(help="The chip: npu1 or npu2.")]

_SHAPE = re.compile(r"(\d+(?:x\d+)*)(?::(\w+))?")


def call_tensors(call: Call) -> dict[str, Array]:
    """Each tensor is a file, or a shape such as `1x3x224x224:bf16`, which stands for zeros."""
    files = CallFiles(call)
    tensors = {}
    for parameter, text in call.tensors.items():
        if text is None:
            continue
        if shape := _SHAPE.fullmatch(text):
            sizes = [int(size) for size in shape[1].split("x")]
            tensors[parameter] = empty(sizes, dtype_named(shape[2] or "f32"))
            tensors[parameter].fill(0)
        else:
            tensors[parameter] = files.read(Path(text))
    return tensors


def record(call: Call, chip: Chip) -> list[Recorded]:
    recorder = Recorder(chip)
    with every_call_on(recorder):
        call.function(**call_tensors(call), **call.options)
    return recorder.recorded
