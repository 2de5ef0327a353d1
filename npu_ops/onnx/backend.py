"""`Backend`, and the model that it prepares."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper
from onnx.backend import base

from npu_ops.devices import DEVICE_NAMES
from npu_ops.networks.network import Framework, Network, Options
from npu_ops.networks.report import Report, reporting
from npu_ops.onnx.evaluator import evaluator_for
from npu_ops.onnx.inputs import checked_feeds, read_only
from npu_ops.onnx.nodes import translated, with_constants_kept

# ONNX's test runner knows two devices, and passes its tolerances to every backend.
_DEFAULT_DEVICE = "CPU"
_RUNNER_OPTIONS = {"rtol", "atol"}


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Options) -> None:
        graph, evaluator = model.graph, evaluator_for(model, options.device)
        self._options = options
        self._declared = {value.name: value for value in graph.input}
        self._initializers: dict[str, Any] = {
            name: read_only(value) for name, value in evaluator.rt_inits_.items()
        }
        self._nodes = translated(graph, evaluator)
        self.inputs = [value for value in graph.input if value.name not in self._initializers]
        self.output_names = [value.name for value in graph.output]
        self._outputs_type = base.namedtupledict("Outputs", self.output_names)
        nodes, self._constants = with_constants_kept(self._nodes, self._initializers)
        self._network = Network(nodes, self.output_names, self._constants, Framework(), options)

    @cached_property
    def _network_without_constants(self) -> Network:
        """For a run that replaces an initializer, which is only an input's default."""
        return Network(self._nodes, self.output_names, (), Framework(), self._options)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list, a dict by name, or one array. Outputs go by position or by name."""
        _refuse_options(kwargs)
        feeds = checked_feeds(self._by_name(inputs), self.inputs, self._declared)
        values = self._initializers | feeds
        keeps_defaults = self._initializers.keys().isdisjoint(feeds)
        (self._network if keeps_defaults else self._network_without_constants).run(values)
        return self._outputs_type(*(_handed_over(values[name]) for name in self.output_names))

    def report(self, inputs: Any, *, timed: bool = True) -> Report:
        """Run once, and tell where each node ran.

        With `timed`, each layer on the array also runs in ONNX's evaluator, for comparison.
        """
        with reporting(timed=timed) as collected:
            self.run(inputs)
        return collected

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        names = [value.name for value in self.inputs]
        if len(given) != len(names):
            raise ValueError(f"onnx: {len(given)} inputs were given, and the model takes {names}")
        return dict(zip(names, given, strict=True))


class Backend(base.Backend):
    """`device` is one of npu-ops's devices. "CPU", which ONNX's tools pass, is the default one."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in (_DEFAULT_DEVICE, *DEVICE_NAMES)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except ValueError:
            return False
        return True

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", precision: str = "highest", **kwargs: Any
    ) -> PreparedModel:
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"onnx: model is a {type(model).__name__}; read it with onnx.load")
        if model.graph.sparse_initializer:
            raise ValueError("onnx: the model has a sparse initializer; store it as a dense one")
        try:
            onnx.checker.check_model(model)
        except onnx.checker.ValidationError as error:
            raise ValueError(
                f"onnx: the model is invalid: {' '.join(str(error).split())}"
            ) from None
        inlined = onnx.inliner.inline_local_functions(model) if model.functions else model
        return PreparedModel(inlined, _options(device, precision, **kwargs))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        super().run_node(node, inputs, device, outputs_info, **kwargs)
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        sources, results = (
            [helper.make_empty_tensor_value_info(name) for name in names if name]
            for names in (node.input, node.output)
        )
        graph = helper.make_graph([node], node.op_type, sources, results)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return PreparedModel(model, _options(device, **kwargs)).run(inputs)


def _options(device: str, precision: str = "highest", **others: Any) -> Options:
    _refuse_options(others)
    name = None if device == _DEFAULT_DEVICE else device
    return Options(name, precision, frozen_weights=True).checked("onnx")


def _refuse_options(options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - _RUNNER_OPTIONS):
        raise TypeError(f"onnx: there is no option {unknown[0]!r}")


def _handed_over(value: Any) -> Any:
    """In C order, and never the model's own constant or the caller's input, which are read-only."""
    if isinstance(value, list):
        return [*map(_handed_over, value)]
    return np.require(value, requirements=["C", "W"]) if isinstance(value, np.ndarray) else value
