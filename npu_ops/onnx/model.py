"""Takes a model apart into its constants and its nodes, in running order."""

import heapq
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from npu_ops.hardware.formats import Array
from npu_ops.onnx.inputs import read_only


class Model(NamedTuple):
    header: onnx.ModelProto  # its versions and functions, with no graph
    inputs: dict[str, onnx.ValueInfoProto]  # an initializer among them is only a default
    outputs: list[onnx.ValueInfoProto]
    constants: dict[str, Array]
    nodes: list[onnx.NodeProto]

    @property
    def opset(self) -> int:
        return next((each.version for each in self.header.opset_import if is_onnx(each)), 0)


def taken_apart(model: onnx.ModelProto) -> Model:
    """Only the graph is ever copied or serialised, as its weights may be over protobuf's 2 GB."""
    graph = model.graph
    if not graph.output:
        raise ValueError("onnx: the model has no outputs")
    constants = {each.name: _array(each) for each in graph.initializer}
    constants |= {each.values.name: _dense(each) for each in graph.sparse_initializer}
    nodes = []
    for node in graph.node:
        if is_onnx(node) and node.op_type == "Constant" and "value" in attributes_of(node):
            constants[node.output[0]] = _array(attributes_of(node)["value"])
        else:
            nodes.append(node)
    # A function may use a domain that the model itself does not import.
    opsets = {each.domain: each for part in (*model.functions, model) for each in part.opset_import}
    light = helper.make_model(
        helper.make_graph(nodes, graph.name, graph.input, graph.output),
        ir_version=model.ir_version,
        opset_imports=[*opsets.values()],
        functions=model.functions,
    )
    if light.functions:
        # The inliner drops the defaults of a function's attributes, so ONNX Runtime runs those.
        kept = [(each.domain, each.name) for each in light.functions if each.attribute_proto]
        light = onnx.inliner.inline_selected_functions(light, kept, exclude=True)
    header = onnx.ModelProto(
        # Before version 4, each initializer also had to be an input.
        ir_version=max(light.ir_version, 4),
        opset_import=light.opset_import,
        functions=light.functions,
    )
    inputs, outputs = {each.name: each for each in light.graph.input}, [*light.graph.output]
    constants = {name: read_only(value) for name, value in constants.items()}
    nodes = _in_running_order(light.graph.node, {*inputs, *constants}, outputs)
    return Model(header, inputs, outputs, constants, nodes)


def is_onnx(entry: onnx.NodeProto | onnx.OperatorSetIdProto) -> bool:
    return entry.domain in ("", "ai.onnx")


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
    }


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from nested_graphs(subgraph)


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and then what its subgraphs read from outside themselves."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(each.values.name for each in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        read = {each.name for each in graph.output}.union(*map(names_read, graph.node))
        names += sorted(read - own)
    return names


def _in_running_order(
    nodes: Sequence[onnx.NodeProto], given: set[str], outputs: Sequence[onnx.ValueInfoProto]
) -> list[onnx.NodeProto]:
    """Some tools leave nodes out of order. Those that are in order stay so."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output}
    reads = [*map(names_read, nodes)]
    if missing := {each.name for each in outputs}.union(*reads) - given - makers.keys():
        raise ValueError(f"onnx: the model is invalid: nothing makes {min(missing)!r}")
    sorter = TopologicalSorter(
        {at: [makers[name] for name in read if name in makers] for at, read in enumerate(reads)}
    )
    try:
        sorter.prepare()
    except CycleError:
        raise ValueError("onnx: the model is invalid: its nodes form a cycle") from None
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, at)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return [nodes[at] for at in order]


def _array(tensor: onnx.TensorProto) -> Array:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError(
            f"onnx: the data of {tensor.name!r} is in another file; pass the model's path to "
            "InferenceSession, or read it with onnx.load(path)"
        )
    return numpy_helper.to_array(tensor)


def _dense(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = _array(sparse.values), _array(sparse.indices)
    dense = np.zeros(sparse.dims, values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = (
        values
    )
    return dense
