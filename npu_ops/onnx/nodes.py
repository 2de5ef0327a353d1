"""From an ONNX graph to the nodes of a network."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

from npu_ops.networks.graph import HEADS, Node, Role, Values
from npu_ops.onnx.evaluator import attributes_of, nested_nodes, node_label, subgraphs
from npu_ops.onnx.inputs import read_only
from npu_ops.onnx.pooling import POOLS
from npu_ops.onnx.rules import RULES

# Before it, operands broadcast by other rules, and batch norm trains by default.
_FIRST_OPSET_TO_FUSE = 7
# The evaluator would give a result for a malformed one of these.
_CHECKED_BY_RULE = ("Conv", "ScatterND")
_EVALUATOR_ERRORS = (
    ArithmeticError,
    AssertionError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)
# What exporters leave between an initializer and the layer that takes it as a weight.
_WEIGHT_MAKERS = {
    *("Cast", "Concat", "Constant", "ConstantOfShape", "DequantizeLinear", "Identity"),
    *("Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}


def translated(graph: onnx.GraphProto, evaluator: ReferenceEvaluator) -> list[Node]:
    known = {value.name for value in (*graph.input, *graph.initializer)}
    nodes = []
    for proto, runner in zip(graph.node, evaluator.rt_nodes_, strict=True):
        inputs = [name for name in proto.input if name]
        inputs += sorted(known.intersection(_names_read_in_subgraphs(proto)))
        operator = f"{proto.domain}.{proto.op_type}".removeprefix(".")
        on_cpu = partial(_evaluate, proto, runner)
        node = Node(node_label(proto), operator, tuple(inputs), tuple(proto.output), on_cpu)
        rule = RULES.get(operator)
        if rule and (rule.role in HEADS or evaluator.opsets[""] >= _FIRST_OPSET_TO_FUSE):
            node = _with_rule(node, proto)
        elif rule:
            node = replace(node, cpu_reason=f"nothing fuses before opset {_FIRST_OPSET_TO_FUSE}")
        nodes.append(node)
        known.update(proto.output)
    return nodes


def with_constants_kept(
    nodes: Sequence[Node], initializers: Collection[str]
) -> tuple[list[Node], set[str]]:
    """Nodes that make constants run only once. Also gives the names of all constants."""
    constants, kept = set(initializers), []
    for node in nodes:
        if node.operator in _WEIGHT_MAKERS and constants.issuperset(node.inputs):
            constants.update(node.outputs)
            node = replace(node, on_cpu=_once(node.on_cpu), cpu_reason="a constant, made once")
        kept.append(node)
    return kept, constants


def _with_rule(node: Node, proto: onnx.NodeProto) -> Node:
    rule, attributes, names = RULES[node.operator], attributes_of(proto), list(proto.input)
    if rule.role is Role.STANDALONE and any(node.outputs[1:]):
        attributes["return_indices"] = True

    def describe(values: Values) -> Any:
        return rule.describe(*(values[name] if name else None for name in names), **attributes)

    weights = [name for at, name in enumerate(names) if name and at in rule.weight_positions]
    return replace(
        node,
        role=rule.role,
        describe=describe,
        weights=tuple(weights),
        # The evaluator's pooling is ours, so it is no CPU to compare with.
        comparable=node.operator not in POOLS,
    )


def _evaluate(proto: onnx.NodeProto, runner: Any, values: Values) -> Sequence[Any]:
    inputs = [values[name] if name else None for name in proto.input]
    context = {"context": {"": None, **values}} if runner.need_context() else {}
    try:
        if proto.op_type in _CHECKED_BY_RULE:
            RULES[proto.op_type].describe(*inputs, **attributes_of(proto))
        results: Sequence[Any] = runner.run(*inputs, **context)
    except _EVALUATOR_ERRORS as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        if cause.startswith("onnx: "):
            raise
        raise ValueError(f"onnx: {proto.op_type} {node_label(proto)!r} failed: {cause}") from error
    return results


def _names_read_in_subgraphs(proto: onnx.NodeProto) -> set[str]:
    graphs = subgraphs(proto)
    nested = [node for graph in graphs for node in nested_nodes(graph)]
    graphs += [graph for node in nested for graph in subgraphs(node)]
    outputs = {value.name for graph in graphs for value in graph.output}
    return outputs.union(*(node.input for node in nested)) - {""}


def _once(on_cpu: Callable[[Values], Sequence[Any]]) -> Callable[[Values], Sequence[Any]]:
    results: list[Any] = []

    def run(values: Values) -> Sequence[Any]:
        if not results:
            results[:] = [*map(read_only, on_cpu(values))]
        return results

    return run
