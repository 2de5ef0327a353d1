"""Runs a node for which the host works on indices. They may change, so each call is traced."""

from typing import Any

from npu_ops.devices import get_device
from npu_ops.networks.array_part import cpu_times_us
from npu_ops.networks.framework import Framework, Options, values_named
from npu_ops.networks.graph import Refusal
from npu_ops.networks.parts import Part
from npu_ops.networks.report import open_report, untimed
from npu_ops.networks.tracing import REFUSALS
from npu_ops.pipeline import lowering
from npu_ops.pipeline.graph import Graph
from npu_ops.runtime.profiling import profile


def run_indexing(
    part: Part, framework: Framework, options: Options, values: dict[str, Any]
) -> Refusal | None:
    (node,), report = part.nodes, open_report()
    assert node.describe is not None
    graph = Graph(get_device(options.device))
    given = values_named(framework, values, part.inputs)
    try:
        with graph.tracing():
            traced, finish = node.describe({n: framework.to_array(x) for n, x in given.items()})
    except REFUSALS as error:
        return Refusal(node, str(error))
    compiled = graph.compile(traced)
    if isinstance(compiled, lowering.Refusal):
        return Refusal(node, compiled.reason)
    with profile(timed=bool(report and report.timed)) as counts:
        results = finish(compiled.run(graph.device, graph.arrays))
    if report:
        with untimed():
            is_compared = report.timed and not node.has_effects
            cpu_us = cpu_times_us(framework, part, values).get(node) if is_compared else None
            report.add_run(counts)
            report.add_chain((node,), [counts], cpu_us, not counts.dispatches)
    for name, result in zip(node.outputs, results, strict=False):
        values[name] = framework.from_array(name, result)
    return None
