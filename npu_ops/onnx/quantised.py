"""Finds a quantised model's layers, in the forms that the quantisers write."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from npu_ops.hardware.formats import Array
from npu_ops.networks.graph import HEADS, QUANTISED_STEPS, Node, Role, Values
from npu_ops.networks.products import Product
from npu_ops.onnx.model import Model, attributes_of, is_onnx
from npu_ops.onnx.nodes import ancestors
from npu_ops.onnx.quantised_rules import (
    PRODUCTS,
    QDQ_PRODUCTS,
    QDQ_STARTS,
    STARTS,
    STEPS,
    QuantisedRule,
    dequantised,
    followed_by,
    operator_of,
)
from npu_ops.onnx.tables import TABLE
from npu_ops.operators.quantisation.tensors import BYTES

# Operators that only choose among their input's values, and the first opset with 8-bit forms.
_CHOOSING = {
    "MaxPool": 12,
    "Flatten": 9,
    "Pad": 11,
    "Reshape": 5,
    "Resize": 10,
    "Slice": 1,
    "Split": 2,
    "Squeeze": 1,
    "Transpose": 1,
    "Unsqueeze": 1,
}
# Quantisers leave these in floats, but the reshape may as well follow the QuantizeLinear.
_FLATTENED_MEANS = {("ReduceMean", each) for each in ("Flatten", "Reshape", "Squeeze")}
# A CPU does about this many in the 4 to 5 ms of a context switch to a float program and back.
_LEAST_FLOAT_MULTIPLY_ADDS = 2**28
_SWITCHES = "it works on floats in a quantised model, and would not repay two context switches"


def kept_in_bytes(model: Model, constants: Mapping[str, Array]) -> Model:
    """A Shape, and a pool or a reshape between DequantizeLinear and QuantizeLinear, take bytes."""
    makers: dict[str, onnx.NodeProto] = {}

    def parameters(node: onnx.NodeProto | None, operator: str) -> tuple[Any, ...] | None:
        if node is None or node.op_type != operator or len(node.input) != 3:
            return None
        scale, zero = (constants.get(name) for name in node.input[1:])
        if scale is None or zero is None or (scale.size, zero.size) != (1, 1):
            return None
        is_plain = zero.dtype in BYTES and scale.dtype == "float32" and 0 < scale.item() < math.inf
        return (scale.item(), zero.item(), zero.dtype) if is_plain else None

    def is_zero(name: str) -> bool:
        """Quantisers also quantise a Pad's constant."""
        if given := parameters(maker := makers.get(name), "DequantizeLinear"):
            return bool(maker and np.all(constants.get(maker.input[0]) == given[1]))
        return name in constants and not constants[name].any()

    nodes: list[onnx.NodeProto] = []
    for node in model.nodes:
        chooser = makers.get(node.input[0]) if node.input else None
        if chooser and is_onnx(chooser) and model.opset >= _CHOOSING.get(chooser.op_type, math.inf):
            source, after = makers.get(chooser.input[0]), parameters(node, "QuantizeLinear")
            before = parameters(source, "DequantizeLinear")
            is_part = chooser.op_type == "Split"
            if (
                source
                and before
                and after
                and not _makes_new_values(chooser, is_zero)
                and (is_part or len(chooser.output) == 1)
            ):
                result = node.output[0]
                codes = result if before == after else f"{result}/codes"
                # Splitting only changes addresses, so each part may as well have its own node.
                outputs = [codes if n == node.input[0] else f"{codes}/{n}" for n in chooser.output]
                on_bytes = _rewired(chooser, source.input[0], outputs, is_part)
                if chooser.op_type == "Pad":
                    on_bytes.input[2:3] = source.input[2:]
                if before == after:
                    node = on_bytes
                else:
                    nodes += on_bytes, _rewired(source, codes, [f"{result}/values"], True)
                    node = _rewired(node, f"{result}/values", [result], False)
            elif after and source and (source.op_type, chooser.op_type) in _FLATTENED_MEANS:
                codes = f"{node.output[0]}/codes"
                nodes.append(_rewired(node, chooser.input[0], [codes], False))
                node = _rewired(chooser, codes, [*node.output], True)
        elif chooser and node.op_type == "Shape" and parameters(chooser, "DequantizeLinear"):
            node = _rewired(node, chooser.input[0], [*node.output], False)
        nodes.append(node)
        makers |= dict.fromkeys(node.output, node)
    return model._replace(nodes=nodes)


def _rewired(node: onnx.NodeProto, x: str, outputs: list[str], renames: bool) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[0], copy.output[:] = x, outputs
    copy.name = outputs[0] if renames else node.name
    return copy


def _makes_new_values(node: onnx.NodeProto, is_zero: Callable[[str], bool]) -> bool:
    """A Resize does if it interpolates, or if it crops, as the crop may reach outside the image.

    A Pad does not if it adds zeros, which the zero point stands for.
    """
    attributes = attributes_of(node)
    if node.op_type == "Pad":
        return not all(is_zero(name) for name in node.input[2:3] if name)
    crops = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return crops or attributes.get("mode", "nearest") != "nearest"


def with_quantised_layers(nodes: Sequence[Node], outputs: Collection[str]) -> list[Node]:
    """Quantised products, and what may fuse behind them, absorb their DequantizeLinear nodes."""
    dequantisers = {n.outputs[0]: n for n in nodes if operator_of(n) == "DequantizeLinear"}

    def behind(name: str) -> str:
        return dequantisers[name].inputs[0] if name in dequantisers else name

    readers = (node for node in nodes if operator_of(node) != "DequantizeLinear")
    reads = Counter(map(behind, [*outputs, *(name for node in readers for name in node.inputs)]))
    running: set[str] = set()  # the results that one more node could be fused behind
    later: set[str] = set()  # all that is made from a quantised product's result
    changed = []
    for node in nodes:
        operator = operator_of(node)
        follows = any(behind(name) in running for name in node.inputs)
        is_later = not later.isdisjoint(node.inputs)
        reads_dequantised = any(name in later and name in dequantisers for name in node.inputs)
        requantises = reads_dequantised and operator == "QuantizeLinear"
        is_qdq = node.role in HEADS and dequantisers.keys() >= {*node.inputs[:2]}
        if operator == TABLE:
            node = replace(node, role=Role.QUANTISED_STEP) if is_later else node
        elif rule := PRODUCTS.get(operator) or (is_qdq and QDQ_PRODUCTS.get(operator)):
            node = _quantised(node, Role.QUANTISED_PRODUCT, rule, dequantisers)
        elif (is_later and (rule := STARTS.get(operator))) or (
            is_later
            and node.role
            and (rule := QDQ_STARTS.get(operator))
            and dequantisers.keys() >= {*node.inputs[: len(rule.operands)]}
        ):
            node = _quantised(node, Role.QUANTISED_START, rule, dequantisers)
        elif (follows or requantises or (is_later and "QLinear" in operator)) and (
            rule := STEPS.get(operator)
        ):
            node = _quantised(node, Role.QUANTISED_STEP, rule, dequantisers)
        elif (follows or reads_dequantised) and node.role in (Role.ACTIVATION, Role.ELEMENT_WISE):
            node = _quantised(node, Role.QUANTISED_STEP, _as_step(node), dequantisers)
        if node.role in (Role.QUANTISED_PRODUCT, *QUANTISED_STEPS) and reads[node.outputs[0]] == 1:
            running.add(node.outputs[0])
        if is_later or node.role is Role.QUANTISED_PRODUCT:
            later.update(node.outputs)
        changed.append(node)
    if any(node.role is Role.QUANTISED_PRODUCT for node in changed):
        changed = [*map(_if_worth_a_switch, changed)]
    return ancestors(changed, outputs)


def _called(function: Callable[..., Any], node: Node, read: Callable[[str], Any]) -> Any:
    inputs = (read(name) if name else None for name in node.source.input)
    return function(*inputs, **attributes_of(node.source))


def _as_step(node: Node) -> QuantisedRule:
    """From a float operator's own rule."""
    describe, names = node.describe, [*node.source.input]
    assert describe

    def step(*inputs: Any, **_: Any) -> Any:
        return followed_by(lambda given: describe(dict(zip(names, given, strict=True))), [*inputs])

    return QuantisedRule(step, (0,) if node.role is Role.ACTIVATION else (0, 1))


def _quantised(
    node: Node, role: Role, rule: QuantisedRule, dequantisers: Mapping[str, Node]
) -> Node:
    def describe(values: Values) -> Any:
        def read(name: str) -> Any:
            if name in absorbed:
                return _called(dequantised, absorbed[name], values.__getitem__)
            return values[name]

        return _called(rule.describe, node, read)

    names = [*node.source.input]
    operator = operator_of(node)
    is_float = operator == "QuantizeLinear" or (node.role is not None and operator not in STEPS)
    absorbed = {name: dequantisers[name] for name in names if is_float and name in dequantisers}
    sources = [absorbed[name].inputs if name in absorbed else (name,) for name in names]
    operands = [sources[at][0] for at in rule.operands if at < len(sources)]
    inputs = tuple(name for each in sources for name in each if name)
    return replace(
        node,
        role=role,
        describe=describe,
        inputs=inputs,
        weights=tuple(operands[1:2]) if role is Role.QUANTISED_PRODUCT else (),
        parameters=tuple(name for name in inputs if name not in operands),
        absorbed=tuple(absorbed.values()),
    )


def _if_worth_a_switch(node: Node) -> Node:
    if node.role not in HEADS or node.role in (Role.QUANTISED_PRODUCT, Role.INDEXING):
        return node
    usual = node.describe
    assert usual

    def describe(values: Values) -> Any:
        layer = usual(values)
        if isinstance(layer, Product):
            depth = (
                layer.weight.size // max(1, layer.shape[1]) if layer.window else layer.x.shape[-1]
            )
            is_worth = math.prod(layer.shape) * depth >= _LEAST_FLOAT_MULTIPLY_ADDS
        else:
            is_worth = values[node.inputs[0]].dtype in BYTES
        if not is_worth:
            raise ValueError(_SWITCHES)
        return layer

    return replace(node, describe=describe)
