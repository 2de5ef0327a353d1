"""Runs a part of a model in ONNX Runtime, as one session."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from npu_ops.hardware.formats import Array
from npu_ops.networks.framework import Runner
from npu_ops.networks.graph import ConstantView, Node, Values
from npu_ops.networks.parts import Part, part_of
from npu_ops.networks.report import Report, open_report, untimed
from npu_ops.onnx import values as ort_values
from npu_ops.onnx.model import Model, is_onnx, nested_graphs
from npu_ops.onnx.multiply_adds import PRODUCTS, multiply_adds, sized_by
from npu_ops.onnx.quantised_rules import typed_like
from npu_ops.onnx.widening import widened

PROVIDERS = ("CPUExecutionProvider",)
# Those of a caller's session options that each part's session takes.
_SETTINGS = (
    "intra_op_num_threads",
    "inter_op_num_threads",
    "execution_mode",
    "graph_optimization_level",
    "use_deterministic_compute",
)
# Larger constants stay outside a part's model, which protobuf limits to 2 GB.
_LARGEST_INLINE_BYTES = 4096
# Shape inference reads lists of sizes, such as a Split's, and only from inside the model.
_LARGEST_INLINE_SIZES_BYTES = 2**20
_FATAL_ONLY = 4
# ONNX Runtime's messages hold a status code, and places in its own source.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |/onnxruntime_src/\S+ [^(]*\(.*?\)( const)? "
)


def settings_of(options: ort.SessionOptions | None) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, ort.SessionOptions):
        raise TypeError(f"onnx: sess_options is {options!r}, not a SessionOptions")
    return {name: getattr(options, name) for name in _SETTINGS}


class OnnxRuntime:
    def __init__(
        self,
        model: Model,
        nodes: Sequence[Node],
        constants: dict[str, Array],
        settings: Mapping[str, Any],
    ) -> None:
        self._settings = settings
        self.constants, self._model, self._nodes = constants, model, nodes
        self.views: dict[str, ConstantView] = {}
        self._initializers = dict(constants)  # without those that are made from them later
        self._node_count = len(nodes)
        self._makers = {name: node for node in nodes for name in node.outputs}
        self._types = {name: value.type for name, value in model.inputs.items()}

    def on_cpu(self, part: Part) -> Runner:
        nodes = {each.outputs: each for node in part.nodes for each in (*node.absorbed, node)}
        part = part_of([(node,) for node in nodes.values()], part.outputs, on_array=False)
        runner = self._runner(part)

        def run(values: dict[str, Any]) -> None:
            runner(values)
            if report := open_report():
                with untimed():
                    self._count_multiply_adds(report, part, values)

        return run

    def whole(self) -> Runner:
        """ONNX Runtime fuses a quantised product only if it sees how its weight is made."""
        outputs = [value.name for value in self._model.outputs]
        part = part_of([(node,) for node in self._nodes], outputs, on_array=False)
        return OnnxRuntime(self._model, self._nodes, self._initializers, self._settings)._runner(
            part
        )

    def trial(self, values: dict[str, Any]) -> AbstractContextManager[Callable[[], dict[str, Any]]]:
        return nullcontext(values.copy)

    def _runner(self, part: Part) -> Runner:
        inputs = [name for name in part.inputs if name not in self.constants]
        outputs, label = list(part.outputs), _label(part.nodes)
        with _failing_as(label):
            session = self._session(part, inputs)
        types = {each.name: ort_values.parsed_type(each.type) for each in session.get_outputs()}
        self._types |= types
        as_ort_values = any(map(ort_values.needs_ort_value, types.values()))

        def run(values: dict[str, Any]) -> None:
            feeds = {n: ort_values.fed(values[n], as_ort_value=as_ort_values) for n in inputs}
            with _failing_as(label):
                if as_ort_values:
                    results = map(ort_values.fetched, session.run_with_ort_values(outputs, feeds))
                else:
                    results = session.run(outputs, feeds)
            values.update(zip(outputs, results, strict=True))

        return run

    def to_array(self, value: Any) -> Any:
        return value

    def from_array(self, name: str, array: Array) -> Array:
        return array

    def owner(self, weight: Array) -> object:
        return weight

    def places(self, weights: Sequence[Array]) -> None:
        """A model has one set of weights."""

    def versions(self, weights: Sequence[Array]) -> list[int]:
        """Constants are read-only."""
        return [0] * len(weights)

    def _count_multiply_adds(self, report: Report, part: Part, values: Values) -> None:
        """A copy of the part gives the shapes, which are otherwise hidden inside its session."""
        products = [node for node in part.pieces if node.source.op_type in PRODUCTS]
        names = dict.fromkeys(name for node in products for name in sized_by(node.source))
        probes = [helper.make_node("Shape", [name], [f"shape of {name}"]) for name in names]
        nodes = [Node(p.output[0], "Shape", (p.input[0],), (p.output[0],), p) for p in probes]
        if nodes:
            chains, shapes = [(node,) for node in (*part.pieces, *nodes)], dict(values)
            self._runner(part_of(chains, [node.name for node in nodes], on_array=False))(shapes)
            for node in products:
                sizes = (shapes[f"shape of {name}"].tolist() for name in sized_by(node.source))
                report.cpu_multiply_adds += multiply_adds(node.source, *sizes)

    def _type(self, name: str) -> onnx.TypeProto:
        """ONNX Runtime tells the types of its results. The array's follow from its inputs'."""
        if name in self.constants:
            return ort_values.type_of(self.constants[name])
        if name in self._types:
            return self._types[name]
        node = self._makers[name]
        if name != node.outputs[0] and node.operator == "MaxPool":
            return helper.make_tensor_type_proto(TensorProto.INT64, None)
        source = typed_like(node)
        while isinstance(source, str) and source in self._makers and source not in self._types:
            source = typed_like(self._makers[source])
        if isinstance(source, int):
            return helper.make_tensor_type_proto(source, None)
        return helper.make_tensor_type_proto(self._type(source).tensor_type.elem_type, None)

    def _session(self, part: Part, inputs: Sequence[str]) -> ort.InferenceSession:
        constants = {name: self.constants[name] for name in part.inputs if name in self.constants}
        graph = helper.make_graph(
            _named(part.pieces),
            "part",
            [helper.make_value_info(name, self._type(name)) for name in inputs],
            [helper.make_empty_tensor_value_info(name) for name in part.outputs],
            [_initializer(name, value) for name, value in constants.items()],
        )
        model = onnx.ModelProto(graph=graph)
        model.MergeFrom(self._model.header)
        _stamp_oldest_opset(model)

        options = ort.SessionOptions()
        for name, value in self._settings.items():
            setattr(options, name, value)
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A model's many sessions must not each keep memory. And on a busy machine, their spinning
        # costs several times their work.
        if len(part.pieces) < self._node_count:
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        large = {
            n: ort_values.fed(x, as_ort_value=True) for n, x in constants.items() if _is_large(x)
        }
        if large:
            options.add_external_initializers([*large], [*large.values()])
        serialised = widened(model).SerializeToString()
        session = ort.InferenceSession(serialised, options, PROVIDERS, enable_fallback=0)
        session.constants_in_use = large  # ONNX Runtime does not keep their memory alive itself.
        return session


def _is_large(constant: Array) -> bool:
    may_be_sizes = constant.ndim == 1 and constant.dtype.kind == "i"
    largest = _LARGEST_INLINE_SIZES_BYTES if may_be_sizes else _LARGEST_INLINE_BYTES
    return constant.nbytes > largest and not constant.dtype.hasobject


def _initializer(name: str, constant: Array) -> TensorProto:
    if not _is_large(constant):
        return numpy_helper.from_array(constant, name)
    kind = helper.np_dtype_to_tensor_dtype(constant.dtype)
    tensor = TensorProto(name=name, data_type=kind, dims=constant.shape)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="in memory")
    return tensor


def _named(nodes: Sequence[Node]) -> Sequence[onnx.NodeProto]:
    """So that ONNX Runtime's errors name them. It refuses two nodes of one name."""
    graph = onnx.GraphProto(node=[node.source for node in nodes])
    taken = {node.name for node in graph.node}
    for copy, node in zip(graph.node, nodes, strict=True):
        if node.name not in taken:
            copy.name = node.name
    return [*graph.node]


def _stamp_oldest_opset(model: onnx.ModelProto) -> None:
    """ONNX stamps new models with an opset that ONNX Runtime may not have yet.

    The opset before it means the same, unless it is the one in which a node was last changed.
    """
    newest = onnx.defs.onnx_opset_version()
    nodes = [node for graph in nested_graphs(model.graph) for node in graph.node if is_onnx(node)]
    for opset in filter(is_onnx, model.opset_import):
        if opset.version == newest and not model.functions:
            known = [node.op_type for node in nodes if onnx.defs.has(node.op_type)]
            opset.version = max(
                [newest - 1, *(onnx.defs.get_schema(op).since_version for op in known)]
            )


def _label(nodes: Sequence[Node]) -> str:
    first = f"{nodes[0].operator} {nodes[0].name!r}"
    return first if len(nodes) == 1 else f"the {len(nodes)} nodes from {first} on"


@contextmanager
def _failing_as(label: str) -> Iterator[None]:
    try:
        yield
    # The errors of ONNX and ONNX Runtime have no base class of their own.
    except Exception as error:
        if not type(error).__module__.startswith("onnx"):
            raise
        cause = " ".join(_NOISE.sub("", str(error)).split())
        raise ValueError(f"onnx: {label} cannot run in ONNX Runtime: {cause}") from None
