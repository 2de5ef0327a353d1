"""Takes a command line's call down the pipeline as far as its plans, without running it."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from npu_ops.cli.calls import Call
from npu_ops.cli.tensors import CallFiles
from npu_ops.devices import every_call_on, get_device
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import Array, dtype_named
from npu_ops.operators.operands import asarray, empty
from npu_ops.pipeline.executable import Executable
from npu_ops.pipeline.graph import Graph, accepted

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


class CompiledCall(NamedTuple):
    names: list[str]  # of the graph's first inputs
    graph: Graph
    executable: Executable


def compile_call(call: Call, chip: Chip) -> CompiledCall:
    """For tensors that already lie in device buffers."""
    graph = Graph(get_device(f"sim:{chip.name}"))
    with every_call_on(graph.device):
        tensors = {name: graph.input(asarray(x)) for name, x in call_tensors(call).items()}
        with graph.tracing():
            result = call.function(**tensors, **call.options)
    results = result if isinstance(result, tuple) else [result]
    return CompiledCall([*tensors], graph, accepted(graph.compile(results)))
