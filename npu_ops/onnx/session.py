"""`InferenceSession`, with the interface of ONNX Runtime's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
from google.protobuf.message import DecodeError

from npu_ops.networks.framework import Options
from npu_ops.networks.network import Network
from npu_ops.networks.parts import part_of
from npu_ops.networks.report import Report, open_report, reporting
from npu_ops.onnx.framework import PROVIDERS, OnnxRuntime, settings_of
from npu_ops.onnx.inputs import checked_feeds, read_only
from npu_ops.onnx.layers import with_transformer_layers
from npu_ops.onnx.model import Model, taken_apart
from npu_ops.onnx.nodes import translated, weight_makers
from npu_ops.onnx.quantised import kept_in_bytes, with_quantised_layers
from npu_ops.onnx.tables import with_tables
from npu_ops.onnx.values import in_c_order, type_text
from npu_ops.toolchain.program import ArrayProgram


class NodeArg(NamedTuple):
    """An input or an output, as ONNX Runtime describes it."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """An ONNX model that runs on the array as far as it can, and otherwise in ONNX Runtime.

    Parameters
    ----------
    path_or_bytes
        A file's path, its bytes, or an `onnx.ModelProto`. External data needs the path.
    sess_options
        ONNX Runtime's `SessionOptions`. The parts on the CPU take its numbers of threads,
        execution mode, optimisation level and `use_deterministic_compute`.
    providers, provider_options
        Accepted as in ONNX Runtime, and unused: `device` and `placement` say where nodes run.
    device
        As for every operator: see `help(npu_ops)`.
    precision
        As for `gemm`, for the model's convolutions and matrix products.
    placement
        "fastest" leaves on the CPU what is quicker there, and is the default on an NPU. "array"
        sends the array all that it can take, and is the default in the simulator.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If the model cannot be read, or has a node that neither the array nor ONNX Runtime can run.

    Examples
    --------
    >>> import onnx.parser
    >>> model = onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["": 22]>
    ...     square (float[2, 2] x) => (float[2, 2] y) { y = MatMul (x, x) }
    ... ''')
    >>> session = npu.onnx.InferenceSession(model)
    >>> (y,) = session.run(None, {"x": np.ones((2, 2), np.float32)})
    >>> y.tolist()
    [[2.0, 2.0], [2.0, 2.0]]
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | onnx.ModelProto,
        sess_options: ort.SessionOptions | None = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: str | None = None,
        precision: str = "highest",
        placement: str | None = None,
    ) -> None:
        self._options = Options(
            device, precision, frozen_weights=True, placement=placement
        ).checked("onnx")
        self._settings = settings_of(sess_options)
        self._model = model = taken_apart(_loaded(path_or_bytes))
        self.inputs = [value for name, value in model.inputs.items() if name not in model.constants]
        self.output_names = [value.name for value in model.outputs]
        # By the names of the initializers that a run replaces.
        self._graphs = {frozenset[str](): _Graph(model, frozenset(), self._options, self._settings)}

    def get_inputs(self) -> list[NodeArg]:
        return [*map(_described, self.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        return [*map(_described, self._model.outputs)]

    def get_providers(self) -> list[str]:
        """Of the parts that ONNX Runtime runs."""
        return [*PROVIDERS]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: ort.RunOptions | None = None,
    ) -> list[Any]:
        """The outputs with these names, or all of them, for the inputs by name.

        `run_options` has no effect.
        """
        wanted = output_names or self.output_names
        if unknown := [name for name in wanted if name not in self.output_names]:
            raise ValueError(
                f"onnx: the model has no output {unknown[0]!r}; it gives {self.output_names}"
            )
        feeds = checked_feeds(input_feed, self.inputs, self._model.inputs)
        values = self._graph(feeds).run(feeds)
        return [_handed_over(values[name]) for name in wanted]

    def report(self, input_feed: Mapping[str, Any], *, timed: bool = True) -> Report:
        """Run once, and tell where each node ran.

        With `timed`, the model and each of its layers also run in ONNX Runtime, for comparison.
        """
        with reporting(timed=timed) as collected:
            self.run(None, input_feed)
        return collected

    def array_programs(self, input_feed: Mapping[str, Any]) -> list[ArrayProgram]:
        """Those that a run on these inputs needs. Nothing is built, or run on the array."""
        feeds = checked_feeds(input_feed, self.inputs, self._model.inputs)
        return self._graph(feeds).programs(feeds)

    def _graph(self, feeds: Mapping[str, Any]) -> _Graph:
        replaced = frozenset(name for name in feeds if name in self._model.constants)
        if replaced not in self._graphs:
            self._graphs[replaced] = _Graph(self._model, replaced, self._options, self._settings)
        return self._graphs[replaced]


class _Graph:
    """The model's network, with the weights that it computes from constants made once."""

    def __init__(
        self, model: Model, replaced: frozenset[str], options: Options, settings: Mapping[str, Any]
    ) -> None:
        self._constants = {n: value for n, value in model.constants.items() if n not in replaced}
        nodes = translated(kept_in_bytes(model, self._constants))
        outputs = {value.name for value in model.outputs}
        framework = OnnxRuntime(model, nodes, self._constants, settings)
        nodes = with_tables(nodes, outputs, self._constants, framework)
        nodes = with_quantised_layers(nodes, outputs)
        self._made_once = dict.fromkeys(weight_makers(nodes, self._constants))
        nodes = [node for node in nodes if node not in self._made_once]
        if self._made_once:
            read = outputs.union(*(node.inputs for node in nodes))
            made: dict[str, Any] = {}
            framework.on_cpu(part_of([(n,) for n in self._made_once], read, on_array=False))(made)
            self._constants.update({name: read_only(value) for name, value in made.items()})
        nodes = with_transformer_layers(nodes, outputs, self._constants, model.opset)
        self._network = Network(nodes, outputs, framework, options)
        self._network.prepare()

    def programs(self, feeds: dict[str, Any]) -> list[ArrayProgram]:
        return self._network.programs(self._constants | feeds)

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        if report := open_report():
            for node in self._made_once:
                report.add_on_cpu(node, "a constant, made once")
        values = self._constants | feeds
        self._network.run(values)
        return values


def _loaded(source: object) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if not isinstance(source, str | os.PathLike | bytes):
        raise TypeError(f"onnx: the model is a {type(source).__name__}; pass its path or its bytes")
    try:
        if isinstance(source, bytes):
            return onnx.load_model_from_string(source)
        return onnx.load(source, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        where = "these bytes" if isinstance(source, bytes) else os.fspath(source)
        raise ValueError(f"onnx: cannot read the model in {where}: {error}") from None


def _described(value: onnx.ValueInfoProto) -> NodeArg:
    axes = value.type.tensor_type.shape.dim
    shape = [
        a.dim_value if a.HasField("dim_value") and a.dim_value >= 0 else a.dim_param or None
        for a in axes
    ]
    return NodeArg(value.name, type_text(value.type), shape)


def _handed_over(value: Any) -> Any:
    """In C order, and never the model's own constant or the caller's input, which are read-only."""
    if isinstance(value, list):
        return [*map(_handed_over, value)]
    is_array = isinstance(value, np.ndarray)
    return np.require(in_c_order(value), requirements=["C", "W"]) if is_array else value
