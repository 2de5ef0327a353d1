"""ONNX's reference evaluator, without the operators in which it gives wrong values."""

import math
from collections.abc import Iterator
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op
from onnx.reference.ops.op_batch_normalization import BatchNormalization_14

from npu_ops.onnx import pooling

# At these opsets the evaluator mixes the batch's own statistics into an inference.
_BATCH_NORM_FAULTY_OPSETS = range(7, 14)
# And at these it normalises one axis, where the operators take all from `axis` on as one.
_SOFTMAX_FAULTY_OPSETS = range(1, 13)
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


def evaluator_for(model: onnx.ModelProto, device: str | None) -> ReferenceEvaluator:
    for node in nested_nodes(model.graph):
        if node.op_type in pooling.POOLS and not node.domain:
            axes = len(attributes_of(node).get("kernel_shape", ()))
            pooling.check_axes(node_label(node), node.op_type, axes)
    replaced = [_pool(operator, device) for operator in pooling.POOLS]
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    if opsets.get("") in _BATCH_NORM_FAULTY_OPSETS:
        replaced.append(type("BatchNormalization", (BatchNormalization_14,), {}))
    if opsets.get("") in _SOFTMAX_FAULTY_OPSETS:
        replaced += map(_flattening_softmax, _SOFTMAXES)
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


def _flattening_softmax(operator: str) -> type[OpRun]:
    def run(self: OpRun, x: Any, **_: Any) -> tuple[Any, ...]:
        axis = attributes_of(self.onnx_node).get("axis", 1)
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        return (load_op("", operator).eval(rows, axis=1).reshape(x.shape),)

    return type(operator, (OpRun,), {"_run": run})


def _pool(operator: str, device: str | None) -> type[OpRun]:
    """Reached by a pool that the array refused, and by those in the branches of If and Loop."""

    def run(self: OpRun, x: Any, **attributes: Any) -> tuple[Any, ...]:
        label = node_label(self.onnx_node)
        attributes = {name: value for name, value in attributes.items() if value is not None}
        pooling.check_axes(label, operator, x.ndim - 2)
        if operator.endswith("LpPool"):
            return (pooling.lp_pool_on_cpu(x, **attributes),)
        if any(self.onnx_node.output[1:]):
            attributes["return_indices"] = True
        try:
            return tuple(pooling.POOLS[operator](x, **attributes)(device))
        except (TypeError, ValueError) as error:
            raise ValueError(f"onnx: {operator} {label!r} cannot run: {error}") from None

    return type(operator, (OpRun,), {"_run": run})
