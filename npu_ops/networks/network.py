"""Runs a network's chains: on the array as far as each will go, and the rest in its framework."""

from collections import ChainMap
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from npu_ops.designs.gemm.spec import PRECISIONS
from npu_ops.devices import get_device
from npu_ops.hardware.formats import Array
from npu_ops.networks import products
from npu_ops.networks.graph import (
    HEADS,
    PRODUCTS,
    RUNNING_RESULT,
    Chain,
    Node,
    Role,
    Values,
    fused_chains,
)
from npu_ops.networks.report import Placement, Report, best_time_us, open_report
from npu_ops.networks.weights import PreparedWeights
from npu_ops.operators.arguments import one_of
from npu_ops.operators.post_ops import Activation, OnProgram
from npu_ops.runtime.profiling import profile

# Rules and operators refuse their arguments with these, before anything is written.
_REFUSALS = (ValueError, TypeError, IndexError)
_UNFUSED = (
    "it fuses only behind a product, as the one reader of its result, in the order "
    "batch norm, activation, element-wise step, activation"
)


class Options(NamedTuple):
    device: str | None = None
    precision: str = "highest"
    frozen_weights: bool = False

    def checked(self, caller: str) -> "Options":
        """A bad option must fail here. Later, it would pass for a reason to stay on the CPU."""
        get_device(self.device)
        if not isinstance(self.frozen_weights, bool):
            raise TypeError(f"{caller}: frozen_weights is {self.frozen_weights!r}, not a bool")
        return self._replace(precision=one_of(caller, "precision", self.precision, PRECISIONS))


class Framework:
    """How a framework holds its values. This one holds NumPy arrays."""

    def from_array(self, array: Array) -> Any:
        return array

    def laid_out(self, name: str, value: Any) -> Any:
        """A node's output, in the order in memory that its readers rely on."""
        return value

    def owner(self, weight: Any) -> object:
        """What lives for as long as the weight's memory does."""
        return weight

    def version(self, weight: Any) -> int | None:
        """A count of the writes that the framework has seen, or None if it keeps none."""
        return 0


class _Attempt(NamedTuple):
    nodes: Chain = ()  # that ran on the array
    results: Sequence[Array] = ()
    refusal: str | None = None  # of the next node


class Network:
    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Collection[str],
        constants: Collection[str],
        framework: Framework,
        options: Options,
    ) -> None:
        """`constants` names the values that are worth preparing once."""
        self._constants, self._framework, self._options = constants, framework, options
        self._chains = fused_chains(nodes, outputs)
        self._weights = {node: PreparedWeights() for node in nodes if node.role in PRODUCTS}
        # A program with an epilogue runs plainer products too, so products stay on the last one.
        self._program = [OnProgram("fused")] if len(self._weights) > 1 else []

        last_uses = {
            name: chain
            for chain in self._chains
            for node in chain
            for name in (*node.inputs, *node.outputs)
            if name not in outputs
        }
        self._finished: dict[Chain, list[str]] = {chain: [] for chain in self._chains}
        for name, chain in last_uses.items():
            self._finished[chain].append(name)

    def run(self, values: dict[str, Any]) -> None:
        """Add the outputs to `values`, and drop each other value after its last use."""
        report = open_report()
        for chain in self._chains:
            if report is None:
                attempt = self._on_array(chain, values)
            else:
                attempt = self._reported(report, chain, values)
            if attempt.nodes:
                results = [*map(self._framework.from_array, attempt.results)]
                self._store(attempt.nodes[-1], results, values)
            self._on_cpu(chain[len(attempt.nodes) :], values)
            for name in self._finished[chain]:
                values.pop(name, None)

    def _on_cpu(self, nodes: Chain, values: dict[str, Any]) -> None:
        for node in nodes:
            self._store(node, node.on_cpu(values), values)

    def _store(self, node: Node, results: Sequence[Any], values: dict[str, Any]) -> None:
        for name, result in zip(node.outputs, results, strict=False):
            if name:
                values[name] = self._framework.laid_out(name, result)

    def _on_array(self, chain: Chain, values: dict[str, Any]) -> _Attempt:
        """Shapes and types are known only now, so this is where a chain is cut short."""
        if chain[0].role not in HEADS:
            return _Attempt(refusal=_UNFUSED if chain[0].role else chain[0].cpu_reason)
        refusal = None
        for length in range(len(chain), 0, -1):
            try:
                return _Attempt(chain[:length], self._bound(chain[:length], values)(), refusal)
            except _REFUSALS as error:
                refusal = str(error)
        return _Attempt(refusal=refusal)

    def _bound(self, chain: Chain, values: dict[str, Any]) -> Callable[[], Sequence[Array]]:
        """The chain's one operator call, with its weights prepared."""
        device, precision, _ = self._options
        layer = _described(chain[0], values)
        if chain[0].role is Role.STANDALONE:
            return partial(layer, device)
        products.check_product(layer)
        inner = dict.fromkeys((node.outputs[0] for node in chain), RUNNING_RESULT)
        steps = [_described(node, ChainMap(inner, values)) for node in chain[1:]]
        norm = steps.pop(0) if steps and chain[1].role is Role.BATCH_NORM else None
        prepared = self._prepared(chain, layer, norm, values)

        def call() -> list[Array]:
            result = products.run_product(layer, prepared, steps + self._program, precision, device)
            for step in steps:
                if isinstance(step, Activation) and step.hard:
                    self._program = [OnProgram(step.name)]
            return [result]

        return call

    def _prepared(
        self, chain: Chain, layer: products.Product, norm: products.BatchNorm | None, values: Values
    ) -> products.Prepared | None:
        head = chain[0]
        names = head.weights + chain[1].weights if norm else head.weights[:1]
        prepare = partial(products.prepare, layer, norm, self._options.device)
        if not all(name in self._constants for name in names):
            return prepare() if norm else None
        versions = [self._framework.version(values[name]) for name in names]
        trusted = self._options.frozen_weights and None not in versions
        memory = get_device(self._options.device).memory
        settings = memory, norm and norm.epsilon, versions if trusted else None
        owner = self._framework.owner(values[names[0]])
        sources = products.weight_sources(layer, norm)
        return self._weights[head].get(owner, sources, settings, prepare, compare=not trusted)

    def _reported(self, report: Report, chain: Chain, values: dict[str, Any]) -> _Attempt:
        if report.timed and chain[0].role in PRODUCTS:
            # Keep what only a first call does out of the reported time.
            with suppress(*_REFUSALS):
                self._bound(chain, values)
        with profile(timed=report.timed) as counts:
            attempt = self._on_array(chain, values)
        fused, left = attempt.nodes, chain[len(attempt.nodes) :]
        if fused:
            cpu_us = None
            if report.timed and fused[0].comparable:
                cpu_us = best_time_us(lambda: self._on_cpu(fused, dict(values)))
            report.add_call([(node.name, node.operator) for node in fused], counts, cpu_us)
        for node in left:
            reason = attempt.refusal if node is left[0] else f"{left[0].name} ran on the CPU"
            report.placements.append(Placement(node.name, node.operator, False, reason=reason))
        return attempt


def _described(node: Node, values: Values) -> Any:
    assert node.describe is not None
    return node.describe(values)
