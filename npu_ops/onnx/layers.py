"""Joins the pieces of a transformer's layers in an ONNX graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from npu_ops.hardware.formats import Array
from npu_ops.networks.graph import Node, Role
from npu_ops.networks.patterns import with_layers
from npu_ops.onnx.computed_shapes import with_computed_shapes
from npu_ops.onnx.nodes import FIRST_OPSET_TO_FUSE
from npu_ops.onnx.transformers import LAYERS, term_of

_GROWS = "the model has a KV cache, whose every length would need a new plan"
_OTHER_PROGRAM = "the model's products are quantised, and their array program has no such operator"


def with_transformer_layers(
    nodes: Sequence[Node], outputs: Collection[str], constants: Mapping[str, Array], opset: int
) -> list[Node]:
    if opset < FIRST_OPSET_TO_FUSE:
        return [*nodes]
    nodes = with_computed_shapes(nodes, outputs, constants)
    if any(node.role is Role.QUANTISED_PRODUCT for node in nodes):
        # A context switch at each norm would cost far more than a turn on the CPU.
        return [
            replace(node, role=None, note=_OTHER_PROGRAM) if node.role is Role.LAYER else node
            for node in nodes
        ]
    nodes = with_layers(nodes, outputs, constants, partial(term_of, constants, opset), LAYERS)
    made = {*constants, *(name for node in nodes for name in node.outputs)}
    caches = {
        node
        for node in nodes
        if node.operator == "Concat" and node.outputs[0] in outputs and node.inputs[0] not in made
    }
    if not caches or all(node.operator.lower() != "attention" for node in nodes):
        return nodes
    return [
        replace(node, role=None, note=_GROWS)
        if node in caches or node.operator.lower() == "attention"
        else node
        for node in nodes
    ]
