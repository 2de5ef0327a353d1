"""`Backend`, with the interface that ONNX's own tools call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from npu_ops.devices import DEVICE_NAMES
from npu_ops.networks.report import Report
from npu_ops.onnx.session import InferenceSession
from npu_ops.onnx.values import type_of

# ONNX's test runner knows two devices, and passes its tolerances to every backend.
_DEFAULT_DEVICE = "CPU"
_RUNNER_OPTIONS = {"rtol", "atol"}


class PreparedModel(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self.inputs, self.output_names = session.inputs, session.output_names
        self._names = [value.name for value in self.inputs]
        self._outputs_type = base.namedtupledict("Outputs", self.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list, a dict by name, or one array. Outputs go by position or by name."""
        _refuse_options(kwargs)
        return self._outputs_type(*self._session.run(None, _by_name(inputs, self._names)))

    def report(self, inputs: Any, *, timed: bool = True) -> Report:
        return self._session.report(_by_name(inputs, self._names), timed=timed)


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
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        precision: str = "highest",
        placement: str | None = None,
        **kwargs: Any,
    ) -> PreparedModel:
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"onnx: model is a {type(model).__name__}; read it with onnx.load")
        _refuse_options(kwargs)
        name = None if device == _DEFAULT_DEVICE else device
        return PreparedModel(
            InferenceSession(model, device=name, precision=precision, placement=placement)
        )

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
        names = [name for name in node.input if name]
        feeds = _by_name(inputs, names)
        sources = [helper.make_value_info(n, type_of(np.asarray(x))) for n, x in feeds.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], node.op_type, sources, results)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(feeds)


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(names):
        raise ValueError(f"onnx: {len(given)} inputs were given, and the model takes {names}")
    return dict(zip(names, given, strict=True))


def _refuse_options(options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - _RUNNER_OPTIONS):
        raise TypeError(f"onnx: there is no option {unknown[0]!r}")
