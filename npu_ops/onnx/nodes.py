"""From an ONNX graph to the nodes of a network."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from npu_ops.networks.graph import HEADS, Node, Role, Rule, Values
from npu_ops.networks.windows import OTHER_AXES
from npu_ops.onnx.model import Model, attributes_of, is_onnx, names_read, subgraphs
from npu_ops.onnx.pooling import maximum_with_indices
from npu_ops.onnx.rules import RULES
from npu_ops.onnx.scattering import REDUCTIONS
from npu_ops.onnx.transformers import FIRST_OPSET_OF_ONE_AXIS

# Before it, operands broadcast by other rules, and batch norm trains by default.
FIRST_OPSET_TO_FUSE = 7
# Operators whose results change from run to run, or are not tensors.
_NEVER_CONSTANT = re.compile("Bernoulli|Dropout|Multinomial|Random|Optional|Sequence")


def translated(model: Model) -> list[Node]:
    """The nodes that the model's outputs depend on."""
    checker = onnx.checker.C.CheckerContext()
    checker.ir_version, checker.opset_imports = model.header.ir_version, {"": model.opset}
    nodes = [_node(proto, model, checker) for proto in model.nodes]
    return ancestors(nodes, [value.name for value in model.outputs])


def weight_makers(nodes: Sequence[Node], constants: Collection[str]) -> list[Node]:
    """The nodes that turn constants into other constants that the array may read."""
    known = set(constants)
    makers: dict[Node, None] = {}
    for node in nodes:
        is_pure = not (subgraphs(node.source) or _NEVER_CONSTANT.search(node.operator))
        is_known = is_onnx(node.source) or node.operator.endswith("uantizeLinear")
        if (
            is_pure
            and is_known
            and (node.role not in HEADS or node.role is Role.LAYER)
            and known.issuperset(node.inputs)
        ):
            known.update(node.outputs)
            makers[node] = None
    readers = [node for node in nodes if node.role and node not in makers]
    return ancestors([*makers], [name for node in readers for name in node.inputs])


def ancestors(nodes: Sequence[Node], names: Collection[str]) -> list[Node]:
    needed, kept = set(names), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _node(proto: onnx.NodeProto, model: Model, checker: Any) -> Node:
    opset = model.opset
    operator = proto.op_type if is_onnx(proto) else f"{proto.domain}.{proto.op_type}"
    label = proto.name or next(filter(None, proto.output), operator)
    node = Node(label, operator, tuple(names_read(proto)), tuple(proto.output), proto)
    rule = RULES.get(operator)
    if operator == "MaxPool" and any(node.outputs[1:]):
        rule = Rule(Role.INDEXING, maximum_with_indices)
    if rule is None:
        return node
    if rule.role is Role.LAYER and any(node.outputs[1:]):
        return replace(node, note="it gives its statistics or its cache too")
    if rule.role not in HEADS and opset < FIRST_OPSET_TO_FUSE:
        return replace(node, note=f"nothing fuses before opset {FIRST_OPSET_TO_FUSE}")
    try:
        if is_onnx(proto):
            onnx.checker.check_node(proto, checker)
    except onnx.checker.ValidationError as error:
        return replace(node, note=" ".join(str(error).split()))

    attributes, names = attributes_of(proto), list(proto.input)
    if operator == "Softmax" and opset < FIRST_OPSET_OF_ONE_AXIS:
        attributes.setdefault("axis", 1)
    if operator == "ReduceMean":
        # Most others are pieces of norms, and each refusal would cost the first run another trace.
        axes: Any = model.constants.get(names[1]) if names[1:] else attributes.get("axes")
        if np.shape(axes) != (2,):
            return replace(node, note=OTHER_AXES)
    if operator == "Split":
        attributes["num_outputs"] = len(node.outputs)
    # ONNX Runtime would take an unknown reduction for none.
    if (reduction := attributes.get("reduction", "none")) not in REDUCTIONS:
        raise ValueError(
            f"onnx: {operator} {label!r} has the reduction {reduction!r}, which is not one of "
            + ", ".join(REDUCTIONS)
        )

    def describe(values: Values) -> Any:
        return rule.describe(*(values[name] if name else None for name in names), **attributes)

    weights, parameters = (
        tuple(name for at, name in enumerate(names) if name and at in positions)
        for positions in (rule.weight_positions, rule.parameter_positions)
    )
    return replace(node, role=rule.role, describe=describe, weights=weights, parameters=parameters)
