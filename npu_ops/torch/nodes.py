"""From an FX graph of ATen operators to the nodes of a network."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg

from npu_ops.networks.graph import Node, Role, Values
from npu_ops.operators.tensors import array_view
from npu_ops.torch.rules import RULES, SCATTERS

aten = torch.ops.aten

# How Dynamo spells the way to a submodule: L['self'].layer1[0].conv1, among others.
_PATH_PART = re.compile(r"\w+")
_PATH_NOISE = {"L", "G", "self", "fn", "getattr", "_modules"}
_FAST_PATHS = dict.fromkeys(
    ("_native_multi_head_attention", "_transformer_encoder_layer_fwd"),
    "it hides its linear layers; call torch.backends.mha.set_fastpath_enabled(False)",
)


def translated(module: fx.GraphModule) -> list[Node]:
    return [
        _call(node) if node.op == "call_function" else _attribute(module, node)
        for node in module.graph.nodes
        if node.op in ("call_function", "get_attr") and not _is_unpacked_output(node)
    ]


def constants(graph: fx.Graph, weights: Iterable[str]) -> set[str]:
    """The parameters, buffers and constants, and views of them."""
    names = set(weights)
    for node in graph.nodes:
        if node.op == "get_attr" or (
            _is_view(node) and all(source.name in names for source in node.all_input_nodes)
        ):
            names.add(node.name)
    return names


def _attribute(module: fx.GraphModule, node: fx.Node) -> Node:
    value = operator.attrgetter(str(node.target))(module)
    return Node(node.name, "constant", (), (node.name,), lambda _: [value], cpu_reason="a constant")


def _call(node: fx.Node) -> Node:
    inputs: list[str] = []
    map_arg((node.args, node.kwargs), lambda source: inputs.append(source.name))
    outputs = _outputs(node)
    name = _shortened(getattr(node.target, "__name__", str(node.target)).partition(".")[0])
    described = partial(Node, _label(node), name, tuple(inputs), outputs, partial(_on_cpu, node))
    rule = RULES.get(node.target)
    if rule is None or (rule.role is Role.RESHAPE and not _follows_a_product(node)):
        reason = "a view, which moves no data" if _is_view(node) else _FAST_PATHS.get(name)
        return described(cpu_reason=reason) if reason else described()

    extras = {}
    if rule.role is Role.STANDALONE and any(outputs[1:]):
        extras["return_indices"] = True
    if in_place := node.target in SCATTERS and _may_overwrite_its_table(node):
        extras["in_place"] = True
    weights = [node.args[at] for at in rule.weight_positions]
    return described(
        rule.role,
        partial(_apply, partial(rule.describe, **extras), node, _as_array),
        tuple(weight.name for weight in weights if isinstance(weight, fx.Node)),
        comparable=not in_place,
        in_place=in_place,
    )


def _apply(
    function: Callable[..., Any], node: fx.Node, convert: Callable[[Any], Any], values: Values
) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), lambda source: convert(values[source.name]))
    return function(*args, **kwargs)


def _as_array(value: Any) -> Any:
    return array_view("an input", value) if isinstance(value, torch.Tensor) else value


def _on_cpu(node: fx.Node, values: Values) -> Sequence[Any]:
    function = _write_back if node.target is aten.copy_.default else node.target
    assert callable(function)
    result = _apply(function, node, lambda value: value, values)
    return result if _is_unpacked(node) else [result]


def _write_back(target: torch.Tensor, source: torch.Tensor, *options: bool) -> torch.Tensor:
    """A scatter that ran in place leaves nothing to copy."""
    if target.layout is source.layout is torch.strided:
        places = {(t.data_ptr(), t.dtype, t.shape, t.stride()) for t in (target, source)}
        if len(places) == 1 and target.is_neg() == source.is_neg() and not source.is_complex():
            torch.autograd.graph.increment_version(target)
            return target
    return target.copy_(source, *options)


def _is_unpacked(node: fx.Node) -> bool:
    """Whether the node gives a tuple, and one reader picks each entry that is used."""
    picked = {user.args[1] for user in node.users if user.target is operator.getitem}
    return node.target in RULES and bool(picked) and len(picked) == len(node.users)


def _is_unpacked_output(node: fx.Node) -> bool:
    return node.target is operator.getitem and _is_unpacked(node.all_input_nodes[0])


def _outputs(node: fx.Node) -> tuple[str, ...]:
    if not _is_unpacked(node):
        return (node.name,)
    names = {user.args[1]: user.name for user in node.users if user.users}
    return tuple(names.get(index, "") for index in range(len(node.meta["val"])))


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def _follows_a_product(node: fx.Node) -> bool:
    rule = RULES.get(node.all_input_nodes[0].target)
    return rule is not None and rule.role is Role.MATMUL


def _may_overwrite_its_table(node: fx.Node) -> bool:
    """Whether the model scatters into one of its inputs, whose old values nothing else reads."""
    table = node.all_input_nodes[0]
    others = [user for user in table.users if user is not node]
    return (
        table.op == "placeholder"
        and [(user.target, user.args) for user in others] == [(aten.copy_.default, (table, node))]
        and not _is_returned(node)
    )


def _is_returned(node: fx.Node) -> bool:
    """Whether the caller may come to hold the node's memory."""
    return any(
        user.op == "output"
        or (
            (_is_view(user) or getattr(user.target, "namespace", "") != "aten")
            and _is_returned(user)
        )
        for user in node.users
    )


def _label(node: fx.Node) -> str:
    """The node's name, after that of the submodule that it came from."""
    stack = list(node.meta.get("nn_module_stack", {}).values())
    parts = _PATH_PART.findall(stack[-1][0]) if stack else []
    path = ".".join(part for part in parts if part not in _PATH_NOISE)
    return _shortened(f"{path}/{node.name}" if path else node.name)


def _shortened(name: str) -> str:
    return name.replace("_native_batch_norm_legit_no_training", "batch_norm")
