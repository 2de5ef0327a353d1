"""Rewrites attention's keys and values, so that the array's shapes do not change with each token.

A cache that grows would need a new plan for every length. The array gets it padded at the front,
to one of a few lengths, with a mask that hides the padding.
"""

import sys
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from npu_ops.hardware.sizes import round_up
from npu_ops.torch.nodes import is_returned
from npu_ops.torch.transformers import ATTENTION

aten = torch.ops.aten

_LEAST_PADDED_KEYS = 128
_POSITIONS = 2  # the axis, of four


def steady_attention(module: fx.GraphModule) -> None:
    graph, masks = module.graph, dict[object, fx.Node]()
    for node in graph.find_nodes(op="call_function", target=ATTENTION):
        arguments: Any = node.args
        q, k, v, *options = arguments
        replaced = [k, v]
        grouped = [*filter(None, map(_before_repeating, replaced))]
        if len(grouped) == 2 and _sizes(grouped[0])[1] == _sizes(grouped[1])[1]:
            k, v = grouped
            node.args = q, k, v, *options
            for each in replaced:
                _erase_if_unread(each)
        is_plain = not any(options) and node.kwargs.keys() <= {"attn_mask", "scale"}
        if is_plain and k is not v and _appended(k) == _appended(v) > 0:
            _pad(node, k, v, masks)
    module.recompile()


def _sizes(node: fx.Node) -> list[str]:
    """As text, since comparing symbolic sizes would add guards to the graph."""
    return [*map(str, node.meta["val"].shape)]


def _before_repeating(merged: Any) -> fx.Node | None:
    """Hugging Face's models copy each head of k and v for every head of q that it serves."""
    if merged.target not in (aten.view.default, aten._unsafe_view.default):
        return None
    repeated = merged.args[0]
    repeated = repeated.args[0] if repeated.target is aten.clone.default else repeated
    if repeated.target is not aten.expand.default:
        return None
    spaced = _unsliced(repeated.args[0])
    if spaced.target is not aten.unsqueeze.default or spaced.args[1] != _POSITIONS:
        return None
    heads = _unsliced(spaced.args[0])
    first, middle, last = map(_sizes, (heads, repeated, merged))
    is_kept = first == middle[:2] + middle[3:] and first[:1] + first[2:] == last[:1] + last[2:]
    # PyTorch's kernel takes it on trust that features lie side by side, as they do in the copy.
    is_readable = str(heads.meta["val"].stride()[-1:]) == "(1,)"
    return heads if len(first) == 4 and is_kept and is_readable else None


def _unsliced(node: Any) -> fx.Node:
    """With symbolic sizes, indexing leaves a slice of each whole axis."""
    while node.target is aten.slice.Tensor and node.args[2:] == (0, sys.maxsize):
        node = node.args[0]
    whole: fx.Node = node
    return whole


def _erase_if_unread(node: fx.Node) -> None:
    """A view, a copy or a size, and then likewise its inputs. Left unread, it would cut the run."""
    kinds = aten.view, aten._unsafe_view, aten.clone, aten.expand, aten.unsqueeze, aten.slice
    is_size = node.op == "call_function" and isinstance(node.meta.get("val"), torch.SymInt)
    is_view = getattr(node.target, "overloadpacket", None) in kinds
    if (is_size or is_view) and not (node.users or node._erased):
        sources = node.all_input_nodes
        node.graph.erase_node(node)
        for source in sources:
            _erase_if_unread(source)


def _appended(node: fx.Node) -> int:
    """The fixed number of positions that it appends to an input and returns, or else 0."""
    match node.target, node.args:
        case aten.cat.default, ([fx.Node(op="placeholder") as old, fx.Node() as new], 2 | -2):
            before, added = old.meta["val"], new.meta["val"]
            is_alike = (before.ndim, before.dtype) == (4, added.dtype) and added.ndim == 4
            if is_alike and is_returned(node) and _sizes(new)[2].isdigit():
                return int(_sizes(new)[2])
    return 0


def _pad(attention: fx.Node, k: Any, v: Any, masks: dict[object, fx.Node]) -> None:
    graph, padded = attention.graph, []
    for whole in (k, v):
        old, new = whole.args[0]
        with graph.inserting_before(whole):
            room = graph.call_function(padded_cache, (old,))
            padded.append(graph.call_function(aten.cat.default, ([room, new], _POSITIONS)))
        padded[-1].meta = {"val": whole.meta["val"]}
        whole.target, whole.args = unpadded_cache, (padded[-1], old)
    mask, added = attention.kwargs.get("attn_mask"), int(_sizes(new)[2])
    if (key := (mask, _sizes(old)[2], added, old.meta["val"].dtype)) not in masks:
        with graph.inserting_before(attention):
            masks[key] = graph.call_function(padded_mask, (mask, old, added))
    attention.args = attention.args[0], *padded, *attention.args[3:]
    attention.update_kwarg("attn_mask", masks[key])


def _padding(old: Tensor) -> int:
    """At most half as much again, once the cache is long."""
    length = old.shape[_POSITIONS]
    return round_up(length, max(_LEAST_PADDED_KEYS, 1 << length.bit_length() >> 2)) - length


def padded_cache(old: Tensor) -> Tensor:
    return functional.pad(old, (0, 0, _padding(old), 0))


def unpadded_cache(whole: Tensor, old: Tensor) -> Tensor:
    return whole[:, :, _padding(old) :].clone(memory_format=torch.contiguous_format)


def padded_mask(mask: Tensor | None, old: Tensor, added: int) -> Tensor:
    mask = old.new_zeros(1, 1) if mask is None else mask
    mask = mask.expand(*mask.shape[:-1], old.shape[_POSITIONS] + added)
    return functional.pad(mask, (_padding(old), 0), value=-torch.inf)
