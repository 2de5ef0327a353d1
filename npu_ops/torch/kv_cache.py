"""Finds the attentions that append to a KV cache, and gives all their layers one window on it.

One node on the CPU then opens the window, and each layer's node writes and reads through it.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from npu_ops.networks.framework import Options
from npu_ops.torch.cache_windows import Sight, growing_cache, static_cache
from npu_ops.torch.nodes import is_returned, is_write_or_draw
from npu_ops.torch.rewriting import arguments_of, erase_if_unread, is_same, unsliced
from npu_ops.torch.transformers import ATTENTIONS, FLOAT_DTYPES, cached_attention

aten = torch.ops.aten


class _Write(NamedTuple):
    """Of new keys or values. A cache that grows has no positions."""

    node: fx.Node
    old: fx.Node
    new: fx.Node
    positions: fx.Node | None


class _Layer(NamedTuple):
    attention: fx.Node
    writes: tuple[_Write, _Write]
    mask: fx.Node | None
    sight: Sight

    @property
    def sizes(self) -> list[Any]:
        old, new = (each.meta["val"] for each in self.writes[0][1:3])
        return [self.writes[0].positions is None, new.dtype, *old.shape, *new.shape]


def window_caches(graph: fx.Graph, options: Options) -> bool:
    """Whether it found any."""
    groups: list[list[_Layer]] = []
    for node in graph.nodes:
        if is_write_or_draw(node):
            break  # It could not be undone if a later cache turned out not to suit.
        if node.target in ATTENTIONS and (layer := _layer(node)):
            group = next((each for each in groups if is_same(each[0].sizes, layer.sizes)), None)
            groups.append([layer]) if group is None else group.append(layer)
    return any([_open(graph, group, options) for group in groups])  # noqa: C419


def _layer(attention: fx.Node) -> _Layer | None:
    given = arguments_of(attention)
    (k, keys), (v, values) = _first_rows(given["key"]), _first_rows(given["value"])
    first, second = _write(k, attention), _write(v, attention)
    gives_one = all(user.args[1] == 0 for user in attention.users if user.users)
    if not (first and second and gives_one) or k is v or keys != values or given["dropout_p"]:
        return None
    if given["is_causal"] and given["attn_mask"]:
        return None
    layer = _Layer(attention, (first, second), given["attn_mask"], Sight(given["is_causal"], keys))
    is_alike = is_same(layer.sizes, layer._replace(writes=(second, first)).sizes)
    return layer if is_alike and (first.positions or keys is None) else None


def _first_rows(node: fx.Node) -> tuple[fx.Node, Any]:
    """The whole, and how many of its positions the node is a slice of."""
    match (node := unsliced(node)).target, node.args:
        case aten.slice.Tensor, (fx.Node() as whole, 2, 0, int() | fx.Node() as count):
            return unsliced(whole), count
    return node, None


def _write(node: fx.Node, attention: fx.Node) -> _Write | None:
    match node.target, node.args:
        case aten.cat.default, ([fx.Node() as old, fx.Node() as new], 2 | -2) if is_returned(node):
            index = None
        case (aten.index_copy.default, (fx.Node() as old, 2 | -2, fx.Node() as index, new)) | (
            aten.index_put.default,
            (fx.Node() as old, [None, None, fx.Node() as index], new),
        ):
            pass
        case _:
            return None
    assert isinstance(new, fx.Node)
    before, added, after = (each.meta["val"] for each in (old, new, node))
    is_plain = all(x.is_cpu and x.dtype == after.dtype in FLOAT_DTYPES for x in (before, added))
    if not is_plain or added.ndim != 4 or after.ndim != 4:
        return None
    others = [user for user in node.users if not _leads_only_to(attention, user)]
    if index is None:
        is_given = old.op == "placeholder" or before.ndim == 1
        fits = is_given and all(_leads_only_to(node.graph.output_node(), user) for user in others)
    else:
        positions = index.meta["val"]
        shape = *before.shape[:2], *positions.shape, before.shape[3]
        fits = positions.dtype is torch.int64 and is_same(added.shape, shape)
        fits = fits and _is_in_place(old, node, others)
    return _Write(node, old, new, index) if fits else None


def _leads_only_to(reader: fx.Node, node: fx.Node) -> bool:
    """Through slices, such as the one that keeps a sliding window."""
    is_slice = node.target is aten.slice.Tensor
    return node is reader or (is_slice and all(_leads_only_to(reader, user) for user in node.users))


def _is_in_place(table: fx.Node, write: fx.Node, readers: Sequence[fx.Node]) -> bool:
    """Whether the table is new, or an input that takes the result, and nothing else reads it."""
    others = [user for user in table.users if user is not write]
    if table.target is aten.zeros.default:
        return not others and all(user.op == "output" for user in readers)
    copies = [(user.target, user.args) for user in others] == [(aten.copy_.default, (table, write))]
    return table.op == "placeholder" and copies and readers == others


def _open(graph: fx.Graph, layers: Sequence[_Layer], options: Options) -> bool:
    writes = [write for layer in layers for write in layer.writes]
    views = [*dict.fromkeys((layer.mask, layer.sight) for layer in layers)]
    added = writes[0].new.meta["val"]
    if writes[0].positions is None:
        function, places = growing_cache, [_size(graph, size) for size in added.shape]
    else:
        function, places = static_cache, [*dict.fromkeys(write.positions for write in writes)]  # type: ignore[assignment]
    masks, sights = map(list, zip(*views, strict=True))
    old = [write.old for write in writes]
    arguments = options.device, options.frozen_weights, old, places, masks, sights, added.dtype
    needed: list[fx.Node] = []
    fx.map_arg(arguments, needed.append)
    first = min(write.node for write in writes)
    if None in places or not _move_before(first, needed):
        return False

    with graph.inserting_before(first):
        opened = graph.call_function(function, arguments)
        count = 2 + len(views) + len(writes)
        opened.meta["val"] = (None,) * count
        window, span, *rest = (
            graph.call_function(operator.getitem, (opened, n)) for n in range(count)
        )
    for number, layer in enumerate(layers):
        mask = rest[views.index((layer.mask, layer.sight))]
        _attend(graph, layer, (window, 2 * number, span, mask))
    for write, tensor in zip(writes, rest[len(views) :], strict=True):
        for copy in [user for user in write.node.users if user.target is aten.copy_.default]:
            copy.replace_all_uses_with(tensor)
            graph.erase_node(copy)
        tensor.meta = write.node.meta
        write.node.replace_all_uses_with(tensor)
        graph.erase_node(write.node)
    for node in rest:
        erase_if_unread(node)
    return True


def _attend(graph: fx.Graph, layer: _Layer, cache: tuple[Any, ...]) -> None:
    attention, given = layer.attention, arguments_of(layer.attention)
    new = (write.new for write in layer.writes)
    options = given["scale"], attention.target is not ATTENTIONS[0]
    with graph.inserting_before(attention):
        node = graph.call_function(cached_attention, (given["query"], *new, *cache, *options))
    node.meta = attention.meta | {"val": attention.meta["val"][0]}
    for user in [*attention.users]:
        user.replace_all_uses_with(node)
        graph.erase_node(user)
    graph.erase_node(attention)
    for name in ("key", "value"):
        erase_if_unread(given[name])


def _size(graph: fx.Graph, size: Any) -> int | fx.Node | None:
    """As an argument: a number, or the input that gives it."""
    if str(size).isdigit():
        return int(str(size))
    inputs = graph.find_nodes(op="placeholder")
    return next((node for node in inputs if str(node.meta.get("val")) == str(size)), None)


def _move_before(anchor: fx.Node, nodes: Iterable[fx.Node]) -> bool:
    """With all that they are made from. False if any of that is made from an attention."""
    sources, pending = set[fx.Node](), [*nodes]
    while pending:
        if (node := pending.pop()) not in sources and node >= anchor:
            sources.add(node)
            pending += node.all_input_nodes
    if anchor in sources or any(node.target in (*ATTENTIONS, cached_attention) for node in sources):
        return False
    for node in sorted(sources):
        anchor.prepend(node)
    return True
