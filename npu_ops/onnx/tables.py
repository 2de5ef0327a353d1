"""Finds the element-wise functions of one 8-bit tensor, such as SiLU, that are several nodes long.

Such a function has only 256 results, which ONNX Runtime works out once. As a table it is one node,
so it fuses behind a product even where its nodes read their input twice.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from npu_ops.hardware.formats import F32, Array, DType
from npu_ops.networks.framework import Framework
from npu_ops.networks.graph import Node, Values
from npu_ops.networks.parts import part_of
from npu_ops.networks.quantised import Layer
from npu_ops.onnx.nodes import ancestors
from npu_ops.onnx.quantised_rules import Dequantised, started_from
from npu_ops.operators.post_ops import Lookup
from npu_ops.operators.quantisation.tensors import BYTES, result_parameters

TABLE = "a function of 8 bits"

# These take less time without a table.
_LINEAR = frozenset({"QuantizeLinear", "DequantizeLinear", "Clip", "Relu", "Identity"})
_FUNCTIONS = _LINEAR | {
    *("Abs", "Add", "Celu", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish"),
    *("LeakyRelu", "Log", "Max", "Min", "Mish", "Mul", "Neg", "Pow", "Reciprocal", "Selu"),
    *("Sigmoid", "Softplus", "Softsign", "Sqrt", "Sub", "Tanh"),
    *("QLinearAdd", "QLinearLeakyRelu", "QLinearMul", "QLinearSigmoid"),
}
_DOMAINS = "", "ai.onnx", "com.microsoft"


def with_tables(
    nodes: Sequence[Node],
    outputs: Collection[str],
    constants: Mapping[str, Array],
    framework: Framework,
) -> list[Node]:
    """A table has the operator `TABLE`, and no role yet. It absorbs the nodes that it replaces."""
    inner = {node for function in _functions(nodes, constants, ()).values() for node in function}
    # A tensor that must be stored anyway starts functions of its own.
    stored = {*outputs, *(name for node in nodes if node not in inner for name in node.inputs)}
    stored.update(n.inputs[0] for n in inner if _dequantises(n) and n.outputs[0] in stored)
    functions = _functions(nodes, constants, stored)

    def changed(node: Node) -> Node:
        function = functions.get(node.outputs[0], ())
        is_linear = all(each.source.op_type in _LINEAR for each in function)
        if is_linear or not _result_of(node, constants):
            return node
        return _table(function, constants, framework)

    return ancestors([*map(changed, nodes)], outputs)


def _functions(
    nodes: Sequence[Node], constants: Mapping[str, Array], stored: Collection[str]
) -> dict[str, tuple[Node, ...]]:
    """For each value that is a function of one 8-bit tensor, the nodes that make it from that."""
    numbers = {name for name, value in constants.items() if value.ndim <= 1 and value.size == 1}
    made: dict[str, tuple[str, tuple[Node, ...]]] = {}
    codes: set[str] = set()
    for node in nodes:
        if node.source.op_type not in _FUNCTIONS or node.source.domain not in _DOMAINS:
            continue
        if _dequantises(node) and numbers.issuperset(node.inputs) and node.inputs:
            numbers.add(node.outputs[0])
            made[node.outputs[0]] = "", (node,)
            continue
        reads_codes = _dequantises(node) or node.source.op_type.startswith("QLinear")
        sources = [
            made[name] if name in made and not (name in codes and name in stored) else (name, ())
            for name in node.inputs
            if name in made or name not in numbers
        ]
        roots = {root for root, _ in sources} - {""}
        if len(roots) == 1 and (reads_codes or all(before for _, before in sources)):
            before = dict.fromkeys(each for _, function in sources for each in function)
            made[node.outputs[0]] = roots.pop(), (*before, node)
        if _result_of(node, constants):
            codes.add(node.outputs[0])
    return {name: function for name, (root, function) in made.items() if root}


def _dequantises(node: Node) -> bool:
    return bool(node.source.op_type == "DequantizeLinear")


def _result_of(node: Node, constants: Mapping[str, Array]) -> tuple[Array, Array] | None:
    """The scale and the zero point of its result, if that is in 8 bits."""
    operator, names = node.source.op_type, [*node.source.input]
    count = 8 if operator in ("QLinearAdd", "QLinearMul") else 5 if "QLinear" in operator else 3
    if (operator != "QuantizeLinear" and "QLinear" not in operator) or len(names) != count:
        return None
    scale, zero_point = map(constants.get, names[-2:])
    if scale is None or zero_point is None or scale.dtype != F32 or zero_point.dtype not in BYTES:
        return None
    return scale, zero_point


def _table(function: Sequence[Node], constants: Mapping[str, Array], framework: Framework) -> Node:
    *absorbed, last = function
    part = part_of([(node,) for node in function], last.outputs, on_array=False)
    (root,) = (name for name in part.inputs if name not in constants)
    parameters = tuple(name for name in part.inputs if name != root)

    @cache
    def lookup(dtype: DType) -> Lookup:
        values: dict[str, Any] = {root: np.arange(256, dtype=np.uint8).view(dtype)}
        framework.on_cpu(part)(values)
        result = _result_of(last, constants)
        assert result
        return Lookup(*result_parameters(*result), values[last.outputs[0]].tobytes())

    def describe(values: Values) -> Layer:
        x = values[root]
        if x.dtype not in BYTES:
            raise ValueError(f"it reads {x.dtype}, and a table only 8 bits")
        layer = x if isinstance(x, Layer) else started_from(Dequantised(x))
        if not layer.product.shape and any(constants[name].ndim for name in parameters):
            raise ValueError("a constant gives its result another axis")
        return layer.looked_up(lookup(x.dtype))

    return replace(
        last,
        operator=TABLE,
        inputs=(root, *parameters),
        role=None,
        describe=describe,
        parameters=parameters,
        absorbed=tuple(absorbed),
    )
