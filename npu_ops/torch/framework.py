"""Runs a part in PyTorch, and gives the array's results the strides that their readers rely on."""

import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves

from npu_ops.hardware.formats import Array
from npu_ops.networks.framework import Options, Runner, values_named
from npu_ops.networks.graph import VIEWS, Node, Role
from npu_ops.networks.parts import Part
from npu_ops.networks.report import open_report
from npu_ops.networks.weights import removing_with
from npu_ops.operators.calls.tensors import array_view, tensor_view
from npu_ops.torch.nodes import constant_views, evaluator, multiply_adds
from npu_ops.torch.rules import RULES
from npu_ops.torch.steady_values import steady_nodes
from npu_ops.torch.transformers import ATTENTION

# Stands for a size that depends on data, when strides are put in order.
_UNKNOWN_SIZE = 1024
# Larger results, such as casts of the weights, are not worth their memory.
_MOST_STEADY_BYTES = 2**24


class PyTorch:
    """`graph` is the module's, rewritten for the array. Their inputs and outputs correspond."""

    def __init__(
        self, module: fx.GraphModule, graph: fx.Graph, weights: Collection[str], options: Options
    ) -> None:
        self._module, self._graph, self._device = module, graph, options.device
        given = {*weights, *(node.name for node in graph.find_nodes(op="get_attr"))}
        self.views = constant_views(graph, given)
        self.constants = {*given, *self.views}
        self._frozen = self.constants if options.frozen_weights else ()
        examples = (node.meta.get("val") for node in graph.nodes if node.name in given)
        # Dynamo guards any other shape.
        self._has_symbolic_weights = any(map(has_free_symbols, filter(torch.is_tensor, examples)))
        self._axis_orders = {
            node.name: _axis_order(traced)
            for node in graph.nodes
            if (_role(node) in VIEWS or _takes_any_strides(_producer(node)))
            and isinstance(traced := node.meta.get("val"), torch.Tensor)
            and traced.layout is torch.strided
            and not all(_takes_any_strides(u) and u.target is not ATTENTION for u in node.users)
        }

    def on_cpu(self, part: Part) -> Runner:
        steady = steady_nodes(part, self._frozen)
        make_steady = self._runner(steady.nodes, {*part.inputs, *steady.results})
        others = [*filterfalse({*steady.nodes}.__contains__, part.pieces)]
        run_others = self._runner(others, {*part.inputs, *part.outputs, *steady.results})
        origins = [self.views[n].origin if n in self.views else n for n in steady.weights]
        last: dict[None, tuple[object, dict[str, Any], object]] = {}

        def run(values: dict[str, Any]) -> None:
            weights = [values[name] for name in origins]
            versions = self.versions(weights)
            key = self.places(weights), versions, [values[name] for name in steady.sizes]
            if (kept := last.get(None)) and kept[0] == key:
                values.update(kept[1])
            else:
                make_steady(values)
                results = {name: values[name] for name in steady.results}
                if versions is not None and _bytes_of(results.values()) <= _MOST_STEADY_BYTES:
                    last[None] = key, results, removing_with(map(self.owner, weights), last, None)
            run_others(values)

        return run if steady.nodes else run_others

    def _runner(self, nodes: Sequence[Node], kept: Collection[str]) -> Runner:
        views = {name for node in nodes for name in node.inputs if name in self.views}
        last_uses = {name: node for node in nodes for name in (*node.inputs, *node.outputs)}
        finished: dict[Node, list[str]] = {node: [] for node in nodes}
        for name in last_uses.keys() - kept:
            finished[last_uses[name]].append(name)
        steps = [
            (node, evaluator(node.source, unread, self._device), self._ordered(node), unread)
            for node, unread in finished.items()
        ]

        def run(values: dict[str, Any]) -> None:
            report = open_report()
            values.update(values_named(self, values, views))
            for node, evaluate, ordered, unread in steps:
                results = evaluate(values)
                if report:
                    report.cpu_multiply_adds += multiply_adds(node.source, values, results[0])
                values.update(zip(node.outputs, results, strict=False))
                for name in ordered:
                    values[name] = self._laid_out(name, values[name])
                for name in unread:
                    del values[name]

        return run

    def whole(self) -> Runner:
        graph = self._graph
        inputs = [node.name for node in graph.find_nodes(op="placeholder")]
        outputs = [getattr(node, "name", "") for node in graph.output_node().args[0]]  # type: ignore[union-attr]

        def run(values: dict[str, Any]) -> None:
            results = self._module.forward(*[values[name] for name in inputs])
            values.update(zip(outputs, results, strict=True))

        return run

    @contextmanager
    def trial(self, values: dict[str, Any]) -> Iterator[Callable[[], dict[str, Any]]]:
        """It spares the inputs that the graph writes to, and the random numbers to come."""
        copy = torch.ops.aten.copy_.default
        copies = self._module.graph.find_nodes(op="call_function", target=copy)
        written = [node.args[0].name for node in copies]
        with torch.random.fork_rng(devices=()):
            yield lambda: values | {name: values[name].clone() for name in written}

    def to_array(self, value: Any) -> Any:
        return array_view("an input", value) if isinstance(value, torch.Tensor) else value

    def from_array(self, name: str, array: Array) -> Any:
        return self._laid_out(name, tensor_view(array))

    def owner(self, weight: torch.Tensor) -> object:
        return weight.untyped_storage()

    def places(self, weights: Sequence[torch.Tensor]) -> Hashable:
        shapes = map(torch.Tensor.size, weights) if self._has_symbolic_weights else ()
        return *map(torch.Tensor.data_ptr, weights), *shapes

    def versions(self, weights: Sequence[torch.Tensor]) -> list[int] | None:
        try:
            return [*map(operator.attrgetter("_version"), weights)]
        except RuntimeError:  # A tensor that was made in inference mode has none.
            return None

    def _ordered(self, node: Node) -> list[str]:
        """Those of its outputs whose strides may need mending. A scalar has none."""
        return [n for n in node.outputs if self._axis_orders.get(n) and node.role not in VIEWS]

    def _laid_out(self, name: str, value: Any) -> Any:
        order = self._axis_orders.get(name)
        if order is None:
            return value
        # An axis of size 1 needs its stride too: PyTorch picks its results' layouts by them.
        strides = _dense_strides(value.shape, order)
        if value.stride() == strides:
            return value
        if value.permute(order).is_contiguous():
            return value.as_strided(value.shape, strides).detach()
        return value.new_empty_strided(value.shape, strides).copy_(value)


def _bytes_of(values: Iterable[Any]) -> int:
    return sum(each.nbytes for each in tree_leaves([*values]) if isinstance(each, torch.Tensor))


def _role(node: fx.Node) -> Role | None:
    rule = RULES.get(node.target)
    return rule.role if rule else None


def _producer(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def _takes_any_strides(node: fx.Node) -> bool:
    """Whether the node reads values alone, and gives a new, dense tensor."""
    if _role(node):
        return _role(node) not in VIEWS
    if not isinstance(node.target, torch._ops.OpOverload) or node.target._schema.is_mutable:
        return False
    is_pointwise = torch.Tag.pointwise in node.target.tags and not node.target.is_view
    return (is_pointwise and node.target.namespace == "aten") or (
        node.target is torch.ops.aten.cat.default
    )


def _axis_order(traced: torch.Tensor) -> list[int]:
    """Outermost first. Comparing symbolic strides themselves would add guards to the graph."""
    strides = [_example(stride) for stride in traced.stride()]
    sizes = [_example(size) for size in traced.shape]
    # An axis of size 1 has the stride of the axis just outside it.
    return sorted(range(traced.ndim), key=lambda axis: (-strides[axis], sizes[axis] <= 1))


def _dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def _example(size: int | torch.SymInt) -> int:
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _UNKNOWN_SIZE)))
