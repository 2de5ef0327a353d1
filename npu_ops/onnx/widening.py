"""Computes in float32 the bfloat16 nodes for which ONNX Runtime has no kernel."""

from functools import cache
from typing import Any

import onnx
from onnx import TensorProto, helper
from onnxruntime.capi._pybind_state import get_all_operator_schema, get_all_opkernel_def

from npu_ops.onnx.model import is_onnx, nested_graphs


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each result is rounded to bfloat16 again, as the node itself would round it."""
    typed, narrow = _typed(model)
    if not narrow:
        return model
    graphs = [*nested_graphs(typed.graph)]
    opsets = {each.domain: each.version for each in model.opset_import}
    # Writing a graph's nodes copies the graphs inside them, so the innermost go first.
    for number, graph in reversed([*enumerate(graphs)]):
        nodes = []
        for at, node in enumerate(graph.node):
            if narrow.isdisjoint(node.input) or _has_kernel(
                node.op_type, opsets.get(node.domain, 0)
            ):
                nodes.append(node)
            else:
                nodes += _between_casts(node, narrow, f".float32.{number}.{at}.")
        copied = onnx.GraphProto(node=nodes)
        graph.ClearField("node")
        graph.node.extend(copied.node)
    return typed


def _typed(model: onnx.ModelProto) -> tuple[onnx.ModelProto, set[str]]:
    """The model with its types inferred, and the names of its bfloat16 values.

    ONNX's inference stops at each of ONNX Runtime's own operators, so it is told their results.
    """
    told: set[str] = set()
    while True:
        model = onnx.shape_inference.infer_shapes(model)
        graphs = [*nested_graphs(model.graph)]
        types = {each.name: each.data_type for graph in graphs for each in graph.initializer}
        for graph in graphs:
            declared = (*graph.input, *graph.value_info, *graph.output)
            types |= {v.name: t for v in declared if (t := v.type.tensor_type.elem_type)}
        narrow = told | {name for name, kind in types.items() if kind == TensorProto.BFLOAT16}
        for graph in graphs:
            results = {name for node in graph.node for name in _narrow_results(node, narrow)}
            for name in sorted(results - narrow):
                told.add(name)
                graph.value_info.append(
                    helper.make_tensor_value_info(name, TensorProto.BFLOAT16, None)
                )
        if told <= narrow:
            return model, narrow


def _narrow_results(node: onnx.NodeProto, narrow: set[str]) -> list[str]:
    """Of one of ONNX Runtime's own operators: those that have the type of a bfloat16 input."""
    if is_onnx(node) or narrow.isdisjoint(node.input):
        return []
    if (schema := _schemas().get((node.domain, node.op_type))) is None:
        return []
    inputs = zip(node.input, schema.inputs, strict=False)
    kinds = {formal.typeStr for name, formal in inputs if name in narrow}
    outputs = zip(node.output, schema.outputs, strict=False)
    return [name for name, formal in outputs if name and formal.typeStr in kinds]


@cache
def _schemas() -> dict[tuple[str, str], Any]:
    return {(schema.domain, schema.name): schema for schema in get_all_operator_schema()}


def _between_casts(node: onnx.NodeProto, narrow: set[str], suffix: str) -> list[onnx.NodeProto]:
    before, after = [], []
    for at, name in enumerate(node.input):
        if name in narrow:
            node.input[at] = wide = f"{name}{suffix}{at}"
            before.append(helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
    for at, name in enumerate(node.output):
        if name in narrow:
            node.output[at] = wide = f"{name}{suffix}{at}"
            after.append(helper.make_node("Cast", [wide], [name], to=TensorProto.BFLOAT16))
    return [*before, node, *after]


@cache
def _has_kernel(operator: str, opset: int) -> bool:
    return any(
        (kernel.op_name, kernel.provider) == (operator, "CPUExecutionProvider")
        and kernel.version_range[0] <= opset <= kernel.version_range[1]
        and any("tensor(bfloat16)" in types for types in kernel.type_constraints.values())
        for kernel in get_all_opkernel_def()
    )
