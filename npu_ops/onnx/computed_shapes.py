"""Exporters work out the sizes for a Reshape or a Slice from shapes, in nodes of their own.

On the CPU those would cut a run at every layer. Joined to their reader, they read only shapes,
which are known while the array's part is being traced.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from npu_ops.networks.graph import Node, Values
from npu_ops.networks.patterns import joined_node
from npu_ops.onnx.arranging import sliced
from npu_ops.onnx.model import attributes_of
from npu_ops.onnx.nodes import ancestors
from npu_ops.onnx.rules import RULES

_READERS = "Pad", "Reshape", "Resize", "Slice", "Split"


def _nonzero(divisor: Any) -> Any:
    if not np.all(divisor):
        raise ValueError("its sizes are divided by zero")
    return divisor


def _filled(shape: Any, value: Any = None) -> Any:
    return np.full(shape, np.float32(0) if value is None else numpy_helper.to_array(value).flat[0])


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Gather": lambda sizes, indices, axis=0: np.take(sizes, indices, axis),
    "Slice": sliced,
    **{op: RULES[op].describe for op in ("Reshape", "Squeeze", "Transpose", "Unsqueeze")},
    "ConstantOfShape": _filled,
    "Concat": lambda *sizes, axis: np.concatenate(sizes, axis),
    "Cast": lambda sizes, to, **_: np.asarray(sizes, helper.tensor_dtype_to_np_dtype(to)),
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda sizes, divisor: (sizes / _nonzero(divisor)).astype(sizes.dtype),
    "Mod": lambda sizes, divisor, fmod=0: (np.fmod if fmod else np.mod)(sizes, _nonzero(divisor)),
}

# The nodes that make some sizes from the shapes of the array's tensors, in order.
_Recipe = Mapping[Node, None]


def with_computed_shapes(
    nodes: Sequence[Node], outputs: Collection[str], constants: Collection[str]
) -> list[Node]:
    sizes = {*constants}  # the values that depend on no tensor's elements
    from_array = {name for node in nodes if node.role for name in node.outputs}
    recipes: dict[str, _Recipe] = {}
    needs: dict[Node, _Recipe] = {}

    def behind(names: Sequence[str]) -> dict[Node, None]:
        return {each: None for name in names for each in recipes.get(name, ())}

    for node in nodes:
        if node.operator in _READERS and node.role and (recipe := behind(node.inputs[1:])):
            needs[node] = recipe
        if node.operator not in _ON_SIZES:
            continue
        reads_sizes = sizes.issuperset(node.inputs)
        if node.operator == "Shape" or reads_sizes:
            sizes.add(node.outputs[0])
        if node.operator == "Shape" and not reads_sizes:
            if node.inputs[0] in from_array:
                recipes[node.outputs[0]] = {node: None}
        elif all(node.source.input) and behind(node.inputs):
            recipes[node.outputs[0]] = behind(node.inputs) | {node: None}
    joined = {node: _joined(node, recipe) for node, recipe in needs.items()}
    # A node that is still needed by itself must not also run as a piece of another.
    while True:
        kept = ancestors([joined.get(node, node) for node in nodes], outputs)
        alone = {node.outputs for node in kept}
        shared = [node for node in joined if any(each.outputs in alone for each in needs[node])]
        if not shared:
            return kept
        for node in shared:
            del joined[node]


def _joined(reader: Node, recipe: _Recipe) -> Node:
    def describe(values: Values) -> Any:
        assert reader.describe
        known = {name: values[name] for name in node.inputs}
        for each in recipe:
            arguments = (known[name] for name in each.inputs)
            known[each.outputs[0]] = _ON_SIZES[each.operator](
                *arguments, **attributes_of(each.source)
            )
        return reader.describe(known)

    assert reader.role
    node = joined_node(reader.operator, reader.role, [*recipe, reader], reader.inputs[0], describe)
    return node
