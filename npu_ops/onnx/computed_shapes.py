"""Exporters work out a Reshape's sizes from the shapes of other tensors, in nodes of their own.

On the CPU those would cut a run at every layer. Joined to the Reshape, they read only shapes, which
are known while the array's part is being traced.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from npu_ops.networks.graph import Node, Role, Values
from npu_ops.networks.patterns import joined_node
from npu_ops.onnx.model import attributes_of
from npu_ops.onnx.nodes import ancestors


def _sliced(sizes: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = (1,)) -> Any:
    return sizes[starts[0] : ends[0] : steps[0]]


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Gather": lambda sizes, indices, axis=0: np.take(sizes, indices, axis),
    "Slice": _sliced,
    "Squeeze": lambda sizes, axes=None: np.squeeze(sizes, axes if axes is None else tuple(axes)),
    "Unsqueeze": lambda sizes, axes: np.expand_dims(sizes, tuple(axes)),
    "Concat": lambda *sizes, axis: np.concatenate(sizes, axis),
    "Add": np.add,
    "Mul": np.multiply,
}


def with_computed_shapes(nodes: Sequence[Node], outputs: Collection[str]) -> list[Node]:
    from_array = {name for node in nodes if node.role for name in node.outputs}
    # For each list of sizes, the nodes that make it from the shapes of the array's tensors.
    recipes: dict[str, dict[Node, None]] = {}
    for node in nodes:
        if node.operator in _ON_SIZES and node.inputs and all(node.source.input):
            earlier = {each: None for name in node.inputs for each in recipes.get(name, ())}
            if earlier or (node.operator == "Shape" and node.inputs[0] in from_array):
                recipes[node.outputs[0]] = earlier | {node: None}
    joined = {
        node: _joined(node, recipes[node.inputs[-1]])
        for node in nodes
        if node.operator == "Reshape" and node.role and node.inputs[-1] in recipes
    }
    # A node that is still needed by itself must not also run as a piece of another.
    while True:
        kept = ancestors([joined.get(node, node) for node in nodes], outputs)
        alone = set(kept)
        whole = {node: each for node, each in joined.items() if alone.isdisjoint(each.pieces)}
        if len(whole) == len(joined):
            return kept
        joined = whole


def _joined(reshape: Node, recipe: Mapping[Node, None]) -> Node:
    def describe(values: Values) -> Any:
        assert reshape.describe
        known = {name: values[name] for name in node.inputs}
        for each in recipe:
            arguments = (known[name] for name in each.inputs)
            known[each.outputs[0]] = _ON_SIZES[each.operator](
                *arguments, **attributes_of(each.source)
            )
        return reshape.describe(known)

    node = joined_node(
        reshape.operator, Role.RESHAPE, [*recipe, reshape], reshape.inputs[0], describe
    )
    return node
