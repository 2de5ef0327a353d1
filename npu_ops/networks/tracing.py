"""Traces a part's chains into the pipeline's graph, by calling the ordinary operators."""

from collections import ChainMap, Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from npu_ops.hardware.formats import FLOATS, Array
from npu_ops.networks import siblings
from npu_ops.networks.element_steps import Steps
from npu_ops.networks.flattening import (
    is_flattening,
    reading_channels_last,
    takes_rows_in_any_order,
    with_rows_channels_last,
)
from npu_ops.networks.framework import Options
from npu_ops.networks.graph import (
    PRODUCTS,
    QUANTISED_STEPS,
    RUNNING_RESULT,
    STEPS,
    VIEWS,
    Chain,
    Node,
    Refusal,
    Role,
)
from npu_ops.networks.products import BatchNorm, Product, check_is_float
from npu_ops.networks.quantised import Layer
from npu_ops.networks.weights import Weight, prepared, room_for
from npu_ops.operators.quantisation.tensors import as_quantised
from npu_ops.operators.staging import staged
from npu_ops.pipeline.graph import Graph
from npu_ops.pipeline.traced import Traced, outline
from npu_ops.runtime.weights import frozen_copy

# Rules and operators refuse their arguments with these. Tracing plans nothing, so no fault of a
# planner can pass for a refusal.
REFUSALS = (ValueError, TypeError, IndexError)


class Tracer:
    """`arrays` has the part's other inputs, and gains each chain's results."""

    def __init__(
        self, graph: Graph, arrays: dict[str, Any], weights: Mapping[str, Weight], options: Options
    ) -> None:
        self._graph, self._arrays, self._weights = graph, arrays, weights
        self._precision, self._memory = options.precision, graph.device.memory
        self._bits = options.weight_bits
        self._settings = self._memory, graph.device.chip.name, self._precision, self._bits
        self._arena = room_for(self._memory, weights.values(), self._settings)
        self.heads: list[Node] = []  # of the chain that made each of the graph's steps
        self.layers: list[Sequence[Chain]] = []  # each chain, or those that ran as one
        self._has_convolution = False
        self._flattened: dict[Any, Array] = {}  # the images behind each such matrix

    def trace(self, chains: Sequence[Chain], outputs: Collection[str] = ()) -> Refusal | None:
        # Elsewhere a later reshape is too likely to need a copy of the columns.
        has_layers = any(chain[0].role is Role.LAYER for chain in chains)
        groups = siblings.sibling_groups(chains, self._weights, outputs) if has_layers else {}
        joined: set[Chain] = set()
        with self._graph.tracing():
            if has_layers:
                self._stage_shared_inputs(chains)
            for chain in chains:
                if chain in groups and self._add_joined(groups[chain]):
                    joined.update(groups[chain])
                    self.layers.append(groups[chain])
                if chain not in joined:
                    if refusal := self._add(chain):
                        return refusal
                    self.layers.append([chain])
                self.heads += [chain[0]] * (len(self._graph.steps) - len(self.heads))
        return None

    def _stage_shared_inputs(self, chains: Sequence[Chain]) -> None:
        """Otherwise each layer would have the host copy the mask and the rotary angles again."""
        reads = Counter(name for chain in chains for node in chain for name in {*node.inputs})
        for name, x in self._arrays.items():
            is_shared = reads[name] > 1 and isinstance(x, Traced) and x.dtype in FLOATS and x.size
            if is_shared and x.known.strides[-1:] == (x.itemsize,):
                self._arrays[name] = staged(x)

    def _add(self, chain: Chain) -> Refusal | None:
        node = head = chain[0]
        layer: Any
        try:
            layer = self._first_step(head) if head.role in STEPS else self._described(head)
            for at, node in enumerate(chain[1:], start=1):
                try:
                    layer = self._fused(layer, head, chain[at - 1].outputs[0], node)
                except REFUSALS:
                    if node.role not in (*STEPS, Role.QUANTISED_STEP):
                        raise
                    # It may still run as a step of its own, as where it broadcasts the result.
                    return self._add(chain[:at]) or self._add(chain[at:])
            node = head
            if head.role is Role.QUANTISED_PRODUCT:
                results = [self._with_packed_integers(layer, head).run(self._precision)]
            elif head.role in PRODUCTS:
                results = [self._with_packed_weight(layer, head).run(self._precision)]
            elif head.role in QUANTISED_STEPS:
                results = [layer.run(self._precision)]
            elif head.role is Role.LAYER:
                results = layer(self._precision)
            elif head.role in STEPS:
                results = [layer.run()]
            elif head.role in VIEWS:
                results = layer if isinstance(layer, list) else [layer]
                source: Any = self._arrays.get(head.inputs[0])
                is_reshaped = head.role is Role.RESHAPE and isinstance(source, Traced)
                if self._has_convolution and is_reshaped and is_flattening(source, layer):
                    self._flattened[layer] = source
            else:
                results = layer()
        except REFUSALS as error:
            return Refusal(node, str(error))
        self._arrays.update(zip(chain[-1].outputs, results, strict=False))
        return None

    def _add_joined(self, chains: Sequence[Chain]) -> bool:
        """False if they must run apart, where any refusal will name its node."""
        products, device = [], self._graph.device
        try:
            for chain in chains:
                products.append(self._described(chain[0]))
                for previous, node in pairwise(chain):
                    products[-1] = self._fused(products[-1], chain[0], previous.outputs[0], node)
        except REFUSALS:
            return False
        if not siblings.can_join(products):
            return False

        def prepare() -> tuple[Any, Array | None]:
            bias = siblings.joined_bias(products)
            whole = products[0]._replace(weight=siblings.joined_weight(products))
            weight = whole.packed_weight(self._precision, device.name, self._bits)
            return weight, bias if bias is None else frozen_copy(self._memory, bias)

        read = (name for chain in chains for node in chain for name in node.inputs)
        weights = [self._weights[name] for name in read if name in self._weights]
        layouts = tuple((each.weight.strides, each.bias is None) for each in products)
        weight, bias = prepared(weights, (self._settings, layouts), prepare)
        results = siblings.run_joined(products, weight, bias, self._precision)
        self._arrays.update(zip((chain[-1].outputs[0] for chain in chains), results, strict=True))
        return True

    def _first_step(self, node: Node) -> Any:
        candidates = node.inputs if node.role is Role.ELEMENT_WISE else node.inputs[:1]
        traced = [name for name in candidates if isinstance(self._arrays.get(name), Traced)]
        if not traced:
            raise ValueError("its input is a constant or an index")
        check_is_float(x := self._arrays[traced[0]])
        return self._fused(Steps(x, x.shape), node, traced[0], node)

    def _described(self, node: Node, **fused: Any) -> Any:
        assert node.describe is not None
        weights = {name: self._weight(node, name) for name in node.inputs if name in self._weights}
        return node.describe(ChainMap(fused, weights, self._arrays))

    def _weight(self, node: Node, name: str) -> Array:
        """What a run reads as it is must lie on the device, so that no call has to copy it."""
        weight = self._weights[name]
        is_converted = node.role is Role.BATCH_NORM or name in (*node.weights[:1], *node.parameters)
        if is_converted or weight.array.dtype not in FLOATS:
            return weight.array
        return prepared([weight], self._settings, lambda: frozen_copy(self._memory, weight.array))

    def _fused(self, product: Any, head: Node, result: str, node: Node) -> Any:
        if node.role is Role.QUANTISED_STEP:
            return self._described(node, **{result: product})
        if node.role is Role.RESHAPE:
            reshaped = self._described(node, **{result: outline(product.shape)})
            return product._replace(shape=reshaped.shape)
        step = self._described(node, **{result: RUNNING_RESULT})
        if node.role is Role.ACTIVATION:
            numbers = (self._weights[name].array for name in node.inputs if name in self._weights)
            if node.pieces and any(each.ndim > len(product.shape) for each in numbers):
                raise ValueError("one of its constants gives the result an axis")
            return product.with_activation(step)
        if node.role is Role.ELEMENT_WISE:
            names = [*head.weights[1:], *(name for name in node.inputs if name != result)]
            if _scales_columns(product, step, head) and all(n in self._weights for n in names):
                # As the product's own scale, it leaves room for the residual that follows it.
                zeros = np.zeros(step.operand.shape)
                norm = BatchNorm(step.operand, None, zeros, zeros, 1.0)
                return self._with_batch_norm(product, norm, names)
            return product.with_element_wise(step)
        return self._with_batch_norm(
            product, step, head.weights[1:] * (head.role in PRODUCTS) + node.weights
        )

    def _with_batch_norm(
        self, product: Product | Steps, norm: BatchNorm, names: Sequence[str]
    ) -> Product | Steps:
        own: tuple[Array | None, float] = None, 0.0
        if isinstance(product, Product):
            product.check_batch_norm()
            own = product.bias, product.beta
        channels = getattr(product, "sums_shape", product.shape)[1:2]
        if any(each is not None and each.shape != channels for each in norm[:-1]):
            raise ValueError("its statistics are not one for each channel")
        if not all(name in self._weights for name in names):
            raise ValueError("its statistics, or the product's bias, are not constants")

        def prepare() -> list[Array]:
            return [frozen_copy(self._memory, each) for each in norm.scale_and_bias(*own)]

        given = tuple(each is None for each in (own[0], *norm))
        settings = self._settings, norm.epsilon, own[1], given
        scale, bias = prepared([self._weights[name] for name in names], settings, prepare)
        return product.with_scale_and_bias(scale, bias)

    def _with_packed_weight(self, product: Product, head: Node) -> Product:
        stride = product.transposed and product.transposed.stride
        settings = head.role, self._bits, product.blocks and product.blocks.key, stride
        return self._packed(product, head, settings, self._precision, self._bits)

    def _with_packed_integers(self, layer: Layer, head: Node) -> Layer:
        packed = self._packed(layer.product, head, layer.weight_parameters, "highest", None)
        return layer._replace(product=packed)

    def _packed(
        self, product: Product, head: Node, settings: Hashable, precision: str, bits: int | None
    ) -> Product:
        self._has_convolution |= product.window is not None
        if (weight := self._weights.get(head.weights[0])) is None:
            return product
        x, values = map(as_quantised, (product.x, product.weight))
        images = self._flattened.get(x.values) if isinstance(x.values, Traced) else None
        device, channels = self._graph.device, 0
        if images is not None and takes_rows_in_any_order(product):
            product, channels = reading_channels_last(product, images), images.shape[1]

        def prepare() -> Any:
            ordered = with_rows_channels_last(product, channels) if channels else product
            return ordered.packed_weight(precision, device.name, bits)

        key = self._memory, device.chip.name, precision, product.groups, channels, settings
        packed = prepared([weight._replace(array=np.asarray(values.values))], key, prepare)
        return product._replace(weight=packed)


def _scales_columns(product: Product | Steps, step: Any, head: Node) -> bool:
    """Whether the step multiplies a plain linear layer's result by a row of weights."""
    if not isinstance(product, Product) or step.name != "mul" or product.window:
        return False
    rows = [step.operand, *[product.bias] * (product.bias is not None)]
    return (
        not product.post_ops
        and product.scale is None
        and product.alpha == 1
        and len(rows) == len(head.weights)  # so any bias is the head's own
        and product.x.ndim == product.weight.ndim == 2
        and all(isinstance(each, np.ndarray) and each.dtype == product.x.dtype for each in rows)
        and all(each.shape == product.shape[-1:] == product.sums_shape[1:] for each in rows)
    )
