"""From an FX graph of ATen operators to the nodes of a network."""

import math
import operator
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg
from torch.utils.flop_counter import flop_registry

from npu_ops.devices import get_device
from npu_ops.networks.graph import REARRANGES, ConstantView, Node, Role, Values
from npu_ops.operators.calls.tensors import tensor_view
from npu_ops.torch.rules import RULES
from npu_ops.torch.transformers import (
    ATTENTION,
    FLOAT_DTYPES,
    cached_attention,
    eager_attention,
    elastic_inputs,
    span_of,
)

aten = torch.ops.aten

_Getter = Callable[[Values], Any]

# How Dynamo spells the way to a submodule: L['self'].layer1[0].conv1, among others.
_PATH_PART = re.compile(r"\w+")
_PATH_NOISE = {"L", "G", "self", "fn", "getattr", "_modules"}
_VIEWED_DTYPES = (
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint32, torch.uint16, torch.uint8),
)
# From here on, the page faults of new memory cost more than a further dispatch would.
_LEAST_POOLED_BYTES = 2**21
_FAST_PATHS = dict.fromkeys(
    ("_native_multi_head_attention", "_transformer_encoder_layer_fwd"),
    "this form hides its linear layers; call torch.backends.mha.set_fastpath_enabled(False)",
)


def translated(graph: fx.Graph, left_out: Collection[str]) -> list[Node]:
    calls = [n for n in graph.nodes if n.op == "call_function" and n.name not in left_out]
    return [_call(node) for node in calls if not _is_unpacked_output(node)]


def constant_views(graph: fx.Graph, constants: Collection[str]) -> dict[str, ConstantView]:
    """Such as a linear layer's transposed weight, which no call needs once that is packed."""
    views: dict[str, ConstantView] = {}
    for node in graph.nodes:
        is_tensor = isinstance(node.meta.get("val"), torch.Tensor)
        if is_view(node) and is_tensor and len(node.all_input_nodes) == 1:
            source = node.all_input_nodes[0].name
            if (source in constants or source in views) and not is_returned(node):
                origin = views[source].origin if source in views else source
                make = views[source].make if source in views else operator.itemgetter(source)
                views[node.name] = ConstantView(
                    origin, partial(_view, evaluator(node), source, make)
                )
    return views


def _view(evaluate: _Getter, source: str, make_source: _Getter, values: Values) -> Any:
    return evaluate({source: make_source(values)})[0]


def evaluator(
    node: fx.Node, spare: Collection[str] = (), device: str | None = None
) -> Callable[[Values], Sequence[Any]]:
    """It gives the node's outputs, from PyTorch. No later node reads the `spare` values."""
    function: Any = _write_back if node.target is aten.copy_.default else node.target
    if node.target is aten.add.Tensor and _may_take_the_sum(node, spare):
        function = aten.add_.Tensor
    if node.target is aten.embedding.default and not is_returned(node):
        function = partial(_embedding, device)
    if type(function) is torch._ops.OpOverload:
        function = function._op
    call, is_unpacked = _bound(function, node), _is_unpacked(node)
    return call if is_unpacked else lambda values: (call(values),)


def _embedding(device: str | None, table: Tensor, indices: Tensor, *options: Any) -> Any:
    """A large result goes into a device buffer. Those are pooled, and need no further copy."""
    shape = *indices.shape, table.shape[-1]
    is_plain = _is_plain(table) and table.dtype in FLOAT_DTYPES
    if not is_plain or math.prod(shape) * table.itemsize < _LEAST_POOLED_BYTES:
        return aten.embedding.default(table, indices, *options)
    rows = tensor_view(get_device(device).memory.empty(shape, FLOAT_DTYPES[table.dtype]))
    torch.index_select(table.detach(), 0, indices.flatten(), out=rows.view(-1, shape[-1]))
    return rows


def _may_take_the_sum(node: fx.Node, spare: Collection[str]) -> bool:
    """Of a batch's embeddings, new memory would cost more than the addition."""
    first = node.args[0]
    if not isinstance(first, fx.Node) or first.name not in spare or len(first.users) > 1:
        return False
    if first.target not in (aten.embedding.default, aten.add.Tensor):
        return False
    pair = first.meta["val"], node.meta["val"]
    is_plain = all(map(_is_plain, pair)) and pair[0].is_floating_point()
    return is_plain and len({str((x.dtype, x.shape, x.stride())) for x in pair}) == 1


def getter(argument: Any) -> _Getter:
    if isinstance(argument, fx.Node):
        return operator.itemgetter(argument.name)
    sources: list[fx.Node] = []
    map_arg(argument, sources.append)
    if len(sources) > 1 and isinstance(argument, list | tuple) and sources == [*argument]:
        get_all = operator.itemgetter(*(source.name for source in sources))
        return get_all if isinstance(argument, tuple) else lambda values: [*get_all(values)]
    if sources:
        return lambda values: map_arg(argument, lambda source: values[source.name])
    return lambda _: argument


def multiply_adds(node: fx.Node, values: Values, result: Any) -> int:
    """Of a product or an attention that ran in PyTorch."""
    if node.target in (cached_attention, eager_attention):
        q, k, _, *others = getter(node.args)(values)
        keys = span_of(k, *others[2:4]).keys if node.target is cached_attention else k.shape[2]
        return int((q.numel() + result.numel()) * keys)
    kind = getattr(node.target, "overloadpacket", None)
    if kind is aten._scaled_dot_product_flash_attention_for_cpu:
        kind = aten._scaled_dot_product_flash_attention
    if kind not in flop_registry:
        return 0
    return int(_bound(partial(flop_registry[kind], out_val=result), node)(values)) // 2


def _call(node: fx.Node) -> Node:
    inputs: list[str] = []
    map_arg((node.args, node.kwargs), lambda source: inputs.append(source.name))
    outputs = _outputs(node)
    name = _shortened(getattr(node.target, "__name__", str(node.target)).partition(".")[0])
    described = partial(Node, _label(node), name, tuple(inputs), outputs, node)
    rule = RULES.get(node.target)
    if rule is None:
        note = REARRANGES if is_view(node) else _FAST_PATHS.get(name)
        return described(has_effects=_has_effects(node), note=note)

    if not all(_is_plain(source.meta.get("val")) for source in node.all_input_nodes):
        return described(note="an input is not a plain tensor on the CPU")
    if rule.role is Role.LAYER and any(outputs[1:]):
        return described(note="its statistics are read too, as they are for gradients")
    extras = {}
    if rule.role is Role.POOL and any(outputs[1:]):
        extras["return_indices"] = True
    if in_place := rule.role is Role.INDEXING and _may_overwrite_its_table(node):
        extras["in_place"] = True
    weights = [node.args[at] for at in rule.weight_positions]
    return described(
        rule.role,
        _bound(partial(rule.describe, **extras), node),
        tuple(weight.name for weight in weights if isinstance(weight, fx.Node)),
        has_effects=in_place,
        elastic=elastic_inputs(node),
    )


def _bound(function: Callable[..., Any], node: fx.Node) -> _Getter:
    """To the node's arguments. A token makes a hundred such calls, so they waste no time."""
    if len(node.args) == 2 and not node.kwargs:
        first, second = map(getter, node.args)
        return lambda values: function(first(values), second(values))
    arguments, options = [*map(getter, node.args)], getter(dict(node.kwargs))
    return lambda values: function(*[get(values) for get in arguments], **options(values))


def _is_plain(traced: object) -> bool:
    """Whether it is a number, or a tensor that NumPy can view."""
    if not isinstance(traced, torch.Tensor):
        return True
    is_dense = traced.device.type == "cpu" and traced.layout is torch.strided
    return is_dense and traced.dtype in _VIEWED_DTYPES and not traced.is_neg()


def _has_effects(node: fx.Node) -> bool:
    """A node that nothing reads is a check or a write. A custom operator may do anything."""
    return not node.users or node.is_impure() or getattr(node.target, "namespace", "aten") != "aten"


def is_write_or_draw(node: fx.Node) -> bool:
    """PyTorch counts checks as impure too, and attention, which might have dropout."""
    is_check = getattr(node.target, "__name__", "").startswith("_assert")
    is_plain = is_check or (node.target is ATTENTION and not any(node.args[3:4]))
    return node.op == "call_function" and not is_plain and node.is_impure()


def _write_back(target: torch.Tensor, source: torch.Tensor, *options: bool) -> torch.Tensor:
    """A scatter that ran in place leaves nothing to copy."""
    is_dense = target.layout is source.layout is torch.strided
    if is_dense and target.data_ptr() == source.data_ptr():
        places = {(t.dtype, t.shape, t.stride()) for t in (target, source)}
        if len(places) == 1 and target.is_neg() == source.is_neg() and not source.is_complex():
            torch.autograd.graph.increment_version(target)
            return target
    return target.copy_(source, *options)


def _is_unpacked(node: fx.Node) -> bool:
    """Whether the node gives a tuple, and one reader picks each entry that is used."""
    picked = {user.args[1] for user in node.users if user.target is operator.getitem}
    is_known = node.target in RULES or (
        isinstance(node.target, FunctionType) and node.target.__module__.startswith("npu_ops.")
    )
    return is_known and bool(picked) and len(picked) == len(node.users)


def _is_unpacked_output(node: fx.Node) -> bool:
    return node.target is operator.getitem and _is_unpacked(node.all_input_nodes[0])


def _outputs(node: fx.Node) -> tuple[str, ...]:
    if not _is_unpacked(node):
        return (node.name,)
    names = {user.args[1]: user.name for user in node.users if user.users}
    return tuple(names.get(index, "") for index in range(len(node.meta["val"])))


def is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def _may_overwrite_its_table(node: fx.Node) -> bool:
    """Whether the model scatters into one of its inputs, whose old values nothing else reads."""
    table = node.all_input_nodes[0]
    others = [user for user in table.users if user is not node]
    return (
        table.op == "placeholder"
        and [(user.target, user.args) for user in others] == [(aten.copy_.default, (table, node))]
        and not is_returned(node)
    )


def is_returned(node: fx.Node) -> bool:
    """Whether the caller may come to hold the node's memory."""
    return any(
        user.op == "output"
        or (
            (is_view(user) or getattr(user.target, "namespace", "") != "aten") and is_returned(user)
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
    name = name.replace("_scaled_dot_product_flash_attention_for_cpu", "attention")
    name = name.replace("cached_attention", "attention").replace("eager_attention", "attention")
    return name.replace("_native_batch_norm_legit_no_training", "batch_norm")
