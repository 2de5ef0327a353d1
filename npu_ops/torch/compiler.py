"""The backend. AOTAutograd gives it graphs of ATen operators in which nothing is written twice."""

from __future__ import annotations

import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule

from npu_ops.networks.framework import Options
from npu_ops.networks.network import Network
from npu_ops.networks.patterns import with_layers
from npu_ops.networks.report import Report, reporting
from npu_ops.torch.attention_forms import join_attention
from npu_ops.torch.cache_arenas import UnsuitableCacheError
from npu_ops.torch.fast_paths import DECOMPOSITIONS
from npu_ops.torch.framework import PyTorch
from npu_ops.torch.kv_cache import window_caches
from npu_ops.torch.nodes import getter, translated
from npu_ops.torch.repeats import drop_repeats
from npu_ops.torch.transformers import LAYERS, term_of

_NAME = "npu_ops backend"
_log = logging.getLogger("npu_ops")


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` may hold "device", "precision", "frozen_weights", "placement" and "weight_bits".

    `mode` tunes PyTorch's own compiler, so it changes nothing here.
    """
    for name in options or {}:
        if name not in Options._fields:
            raise ValueError(
                f"{_NAME}: there is no option {name!r}; use {', '.join(Options._fields)}"
            )
    checked = Options(**options or {}).checked(_NAME)
    compiler = aot_autograd(
        inference_compiler=partial(_compile, checked),
        fw_compiler=partial(_compile_with_gradients, checked),
        bw_compiler=boxed_nop,
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled


def report(compiled: Callable[..., Any], *inputs: Any, timed: bool = True, **named: Any) -> Report:
    """Call a compiled model once, and tell where its nodes ran and whether that was faster.

    Parameters
    ----------
    compiled
        What `torch.compile(model, backend="npu_ops")` returned, or any function that calls it. Call
        it once before, so that the times are those of a warm call.
    *inputs, **named
        Its arguments.
    timed
        Whether to time the call. The model and each of its layers then also run in PyTorch.

    Returns
    -------
    Report
        It prints as a summary of one screen, and `report.table()` has a line for each node.

    Raises
    ------
    ValueError
        If the call ran no compiled graph.

    Examples
    --------
    >>> import torch
    >>> compiled = torch.compile(torch.nn.Linear(8, 8), backend="npu_ops")
    >>> with torch.no_grad():
    ...     npu.torch.report(compiled, torch.ones(4, 8), timed=False).array_share
    1.0
    """
    with reporting(timed=timed) as collected:
        compiled(*inputs, **named)
    if not collected.placements:
        raise ValueError(
            "report: the call ran no compiled graph; pass what torch.compile(model, "
            "backend='npu_ops') returned, and see that it is within PyTorch's recompile limit"
        )
    return collected


def _compile_with_gradients(
    options: Options, module: GraphModule, example_inputs: Sequence[Any]
) -> Callable[[list[Any]], Any]:
    _log.warning(
        "npu-ops: the model needs gradients, so little is fused and its backward pass runs in "
        "PyTorch; for inference, call it inside torch.no_grad()"
    )
    # Optimizers may write through `.data`, whatever the caller promised. The backward pass reads
    # the weights at full precision, so the forward pass must too.
    options = options._replace(frozen_weights=False, weight_bits=None)
    return _compile(options, module, example_inputs, is_inference=False)


def _compile(
    options: Options, module: GraphModule, example_inputs: Sequence[Any], is_inference: bool = True
) -> Callable[[list[Any]], Any]:
    inputs = [node.name for node in module.graph.find_nodes(op="placeholder")]
    metadata = TracingContext.get().fw_metadata
    weights = [inputs[index] for index in metadata.static_input_indices] if metadata else []
    attributes = {
        node.name: operator.attrgetter(node.target)(module)
        for node in module.graph.find_nodes(op="get_attr")
    }

    def runner(graph: Graph) -> Callable[[dict[str, Any]], Any]:
        output = graph.output_node()
        outputs, results = {node.name for node in output.all_input_nodes}, getter(output.args[0])
        framework = PyTorch(module, graph, weights, options)
        nodes = translated(graph, framework.views)
        nodes = with_layers(nodes, outputs, framework.constants, term_of, LAYERS)
        network = Network(nodes, outputs, framework, options)

        def run_network(values: dict[str, Any]) -> Any:
            network.run(values)
            return results(values)

        return run_network

    graph = _rewritten(module)
    has_caches = is_inference and window_caches(graph, options)
    usual, without_windows = runner(graph), cache(lambda: runner(_rewritten(module)))

    def run(arguments: list[torch.Tensor]) -> Any:
        values = dict(zip(inputs, arguments, strict=True), **attributes)
        arguments.clear()
        if not has_caches:
            return usual(values)
        with suppress(UnsuitableCacheError):
            return usual(values.copy())
        return without_windows()(values)

    # Arguments come as one list, so that each can be freed after its last use.
    vars(run)["_boxed_call"] = True
    return run


def _rewritten(module: GraphModule) -> Graph:
    """A copy, so that the module stays what PyTorch would run alone."""
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    join_attention(graph)
    drop_repeats(graph)
    return graph
