"""Runs a part of a network on the array, as a graph that is traced once for each set of shapes."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npu_ops.devices import get_device
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.formats import BF16, F16, Array
from npu_ops.networks.framework import Framework, Options, values_named
from npu_ops.networks.graph import Chain, Node, Refusal, Role, Values
from npu_ops.networks.parts import Part, part_of
from npu_ops.networks.report import Report, open_report, untimed
from npu_ops.networks.timing import cpu_time_us
from npu_ops.networks.tracing import Tracer
from npu_ops.networks.weights import Weight, digest, removing_with
from npu_ops.pipeline import lowering
from npu_ops.pipeline.graph import Graph, accepted
from npu_ops.pipeline.models import GraphFunction
from npu_ops.runtime.device import Device
from npu_ops.runtime.plan import Plan
from npu_ops.runtime.profiling import HOST_BYTES_PER_US, Profile, profile

_MOST_SHAPES = 64


class _Traced(NamedTuple):
    function: GraphFunction
    heads: Sequence[Node]  # of each step's chain
    layers: Sequence[Sequence[Chain]]  # each chain, or those that run as one
    empty: Sequence[Node]  # the heads of the chains that have nothing to compute
    parts_seen: int  # when its programs were chosen
    plans: Sequence[Plan]


class _Model(NamedTuple):
    """One set of weights. PyTorch runs all modules of a class through one graph."""

    versions: Sequence[int]
    by_shapes: dict[Hashable, _Traced]
    watchers: object


class ArrayPart:
    """`operations` is shared by a network's parts, so that they can share their programs."""

    def __init__(
        self,
        part: Part,
        framework: Framework,
        options: Options,
        operations: dict[Part, list[lowering.Operation]],
    ) -> None:
        self._part, self._framework, self._options = part, framework, options
        self._operations = operations
        self._origins = {
            name: framework.views[name].origin if name in framework.views else name
            for name in part.inputs
            if name in framework.constants
        }
        self._weights = [*dict.fromkeys(self._origins.values())]
        self._inputs = [name for name in part.inputs if name not in framework.constants]
        self._parameters = {name for node in part.nodes for name in node.parameters}
        elastic = dict(each for node in part.pieces for each in node.elastic)
        self._elastic_axes = [*map(elastic.get, self._inputs)]
        self._models: dict[Hashable, _Model] = {}
        self.plans: Sequence[Plan] = ()  # of the latest call

    def __call__(self, values: dict[str, Any]) -> Refusal | None:
        framework, device = self._framework, get_device(self._options.device)
        given = [framework.to_array(values[name]) for name in self._inputs]
        model = self._model([*map(values.__getitem__, self._weights)])
        operands = {
            name: each
            for name, each in zip(self._inputs, given, strict=True)
            if _is_operand(each) and name not in self._parameters
        }
        are_operands = map(operands.__contains__, self._inputs)
        key = device, *map(_what_a_trace_depends_on, given, are_operands, self._elastic_axes)
        traced = model.by_shapes.get(key)
        arrays = [*operands.values()]
        if traced is None or traced.parts_seen != len(self._operations):
            with untimed():
                made = self._traced(device, given, operands, values, model.versions)
            if isinstance(made, Refusal):
                return made
            if len(model.by_shapes) == _MOST_SHAPES:
                model.by_shapes.clear()
            traced = model.by_shapes[key] = made
        self.plans = traced.plans
        if report := open_report():
            results = self._reported(report, traced, arrays, values)
        else:
            results = traced.function(*arrays)
        for name, result in zip(self._part.outputs, results, strict=True):
            values[name] = framework.from_array(name, result)
        return None

    def _model(self, weights: Sequence[Any]) -> _Model:
        framework = self._framework
        versions = framework.versions(weights) if self._options.frozen_weights else None
        if versions is None:
            versions = [digest(framework.to_array(weight)) for weight in weights]
        model = self._models.get(key := framework.places(weights))
        if model is None or model.versions != versions:
            watchers = removing_with(map(framework.owner, weights), self._models, key)
            model = self._models[key] = _Model(versions, {}, watchers)
        return model

    def _traced(
        self,
        device: Device,
        given: Sequence[Any],
        operands: Mapping[str, Array],
        values: Values,
        versions: Sequence[int],
    ) -> _Traced | Refusal:
        part, framework, graph = self._part, self._framework, Graph(device)
        version_of = dict(zip(self._weights, versions, strict=True))
        weights = {
            name: Weight(framework.to_array(x), framework.owner(x), version_of[self._origins[name]])
            for name, x in values_named(framework, values, self._origins).items()
        }
        named: dict[str, Any] = dict(zip(self._inputs, given, strict=True))
        inputs = {name: graph.input(each) for name, each in operands.items()}
        named |= inputs
        tracer = Tracer(graph, named, weights, self._options)
        if refusal := tracer.trace(part.chains, part.outputs):
            return refusal

        beside = [op for other, ops in [*self._operations.items()] if other != part for op in ops]
        function = GraphFunction(
            graph, [*inputs.values()], [named[n] for n in part.outputs], beside
        )
        compiled = function.compile(*operands.values())
        if isinstance(compiled, lowering.Refusal):
            return Refusal(tracer.heads[compiled.step], compiled.reason)
        self._operations.setdefault(part, [step.operation for step in graph.steps])
        empty = [chain[0] for chain in part.chains if not named[chain[-1].outputs[0]].size]
        seen = len(self._operations)
        return _Traced(function, tracer.heads, tracer.layers, empty, seen, compiled.plans)

    def _reported(
        self, report: Report, traced: _Traced, arrays: Sequence[Array], values: Values
    ) -> list[Array]:
        with untimed(), profile(timed=report.timed):
            plans = accepted(traced.function.compile(*arrays)).plans
            traced.function.device.build_all(plan.program for plan in plans)
        with profile(timed=report.timed) as counts:
            results = traced.function(*arrays)
        with untimed():
            report.add_run(counts)
            steps: dict[Node, list[Profile]] = {}
            cpu_us = cpu_times_us(self._framework, self._part, values) if report.timed else {}
            if report.timed:
                profiles = traced.function.profile_steps(*arrays, timed=True)
                for head, step in zip(traced.heads, profiles, strict=True):
                    steps.setdefault(head, []).append(step)
                self._add_savings(report, profiles, traced.function.device, values)
            for chains in traced.layers:
                nodes = tuple(node for chain in chains for node in chain)
                head, times_us = nodes[0], [cpu_us.get(chain[0]) for chain in chains]
                sum_us = None if None in times_us else sum(filter(None, times_us))
                report.add_chain(nodes, steps.get(head, ()), sum_us, head in traced.empty)
        return results

    def _add_savings(
        self, report: Report, steps: Sequence[Profile], device: Device, values: Values
    ) -> None:
        """A cheaper type or precision is taken to halve the time of the products."""
        to_array = self._framework.to_array
        if self._weights and not self._options.frozen_weights:
            hashed_bytes = sum(to_array(values[name]).nbytes for name in self._weights)
            advice = "frozen_weights=True, which spares hashing the weights in each call"
            report.savings_us[advice] += hashed_bytes / HOST_BYTES_PER_US
        products_us = sum(s.modelled_us or s.measured_us or 0 for s in steps if s.multiply_adds)
        given = (values[name] for name in (*self._inputs, *self._weights))
        dtypes = [getattr(to_array(each), "dtype", None) for each in given]
        if any(node.role is Role.QUANTISED_PRODUCT for node in self._part.nodes):
            return
        # On npu2 the precision gains more than a narrower type does, and the model stays as it is.
        if products_us and self._options.precision == "highest" and device.chip is NPU2:
            report.savings_us['precision="high", which costs a little accuracy'] += products_us / 2
        elif products_us and not any(dtype in (BF16, F16) for dtype in dtypes):
            report.savings_us["bfloat16 in place of float32"] += products_us / 2


def cpu_times_us(framework: Framework, part: Part, given: Values) -> Mapping[Node, float | None]:
    """Of each chain in the framework, by its head."""
    values, times_us = dict(given), {}
    for chain in part.chains:
        alone = part_of([(node,) for node in chain], chain[-1].outputs, on_array=False)
        times_us[chain[0]] = cpu_time_us(partial(framework.on_cpu, alone), lambda: values)
        if times_us[chain[0]] is None:
            break  # Later chains would lack their inputs.
    return times_us


def _is_operand(value: object) -> bool:
    """The array reads no int64, so such an input is a shape."""
    return isinstance(value, np.ndarray) and value.dtype != np.int64


def _what_a_trace_depends_on(value: Any, is_operand: bool, elastic_axis: int | None) -> Hashable:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if elastic_axis is not None:
        return value.shape[:elastic_axis], value.shape[elastic_axis:][1:], value.dtype
    return value.shape, value.dtype, None if is_operand else value.tobytes()
