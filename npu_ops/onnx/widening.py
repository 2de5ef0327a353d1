"""Computes in float32 the bfloat16 nodes for which ONNX Runtime has no kernel."""

from functools import cache

import onnx
from onnx import TensorProto, helper
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from npu_ops.onnx.model import nested_graphs


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each result is rounded to bfloat16 again, as the node itself would round it."""
    typed = onnx.shape_inference.infer_shapes(model)
    graphs = [*nested_graphs(typed.graph)]
    types = {each.name: each.data_type for graph in graphs for each in graph.initializer}
    for graph in graphs:
        declared = (*graph.input, *graph.value_info, *graph.output)
        types |= {v.name: t for v in declared if (t := v.type.tensor_type.elem_type)}
    narrow = {name for name, kind in types.items() if kind == TensorProto.BFLOAT16}
    if not narrow:
        return model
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
