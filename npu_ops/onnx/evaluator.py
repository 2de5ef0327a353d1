"""ONNX's reference evaluator, without the operators in which it gives wrong values."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from npu_ops.hardware.formats import Array
from npu_ops.networks.report import open_report
from npu_ops.onnx import pooling
from npu_ops.onnx.corrections import corrections_for
from npu_ops.runtime.profiling import profile


def evaluator_for(model: onnx.ModelProto, device: str | None) -> ReferenceEvaluator:
    for node in nested_nodes(model.graph):
        if node.op_type in pooling.POOLS and not node.domain:
            axes = len(attributes_of(node).get("kernel_shape", ()))
            pooling.check_axes(node_label(node), node.op_type, axes)
    opset = next((each.version for each in model.opset_import if not each.domain), 0)
    functions = corrections_for(opset) | dict.fromkeys(pooling.POOLS, partial(_pool, device))
    replaced = [_evaluator_class(*each) for each in functions.items()]
    try:
        return ReferenceEvaluator(model, new_ops=replaced)
    except (RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"onnx: ONNX's evaluator cannot load the model: {cause}") from error


def node_label(node: onnx.NodeProto) -> str:
    return str(node.name or node.output[0])


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]


def nested_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node):
            yield from nested_nodes(subgraph)


def _evaluator_class(operator: str, function: Callable[..., Any]) -> type[OpRun]:
    def run(self: OpRun, *inputs: Array, **_: Any) -> tuple[Array, ...]:
        # The evaluator's own attributes have the newest opset's defaults.
        results = function(self.onnx_node, *inputs, **attributes_of(self.onnx_node))
        return tuple(results) if isinstance(results, Sequence) else (results,)

    return type(operator, (OpRun,), {"_run": run})


def _pool(device: str | None, node: onnx.NodeProto, x: Array, **attributes: Any) -> Sequence[Array]:
    """Reached by a pool that the array refused, and by those in the branches of If and Loop."""
    label, operator, report = node_label(node), node.op_type, open_report()
    pooling.check_axes(label, operator, x.ndim - 2)
    if operator.endswith("LpPool"):
        return [pooling.lp_pool_on_cpu(x, **attributes)]
    if any(node.output[1:]):
        attributes["return_indices"] = True
    try:
        with profile(timed=report is not None and report.timed) as counts:
            results = pooling.POOLS[operator](x, **attributes)(device)
    except (TypeError, ValueError) as error:
        raise ValueError(f"onnx: {operator} {label!r} cannot run: {error}") from None
    if report is not None:
        report.add_call([(label, operator)], counts)
    return results
