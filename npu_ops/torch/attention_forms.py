"""Brings the forms in which models spell attention to the one that the array takes as a step."""

import operator
from functools import partial, reduce
from typing import Any

import torch
from torch import fx

from npu_ops.torch.masks import before_broadcasting
from npu_ops.torch.rewriting import add_call, arguments_of, erase_if_unread, sizes_of, unsliced
from npu_ops.torch.transformers import ATTENTIONS, FLOAT_DTYPES, eager_attention

aten = torch.ops.aten

_RESHAPES = aten.view.default, aten._unsafe_view.default
_REARRANGEMENTS = *_RESHAPES, aten.clone.default, aten.permute.default, aten.transpose.int


def join_attention(graph: fx.Graph) -> None:
    for softmax in graph.find_nodes(op="call_function", target=aten._softmax.default):
        _join_pieces(softmax)
    for node in graph.nodes:
        if node.target in ATTENTIONS:
            _read_grouped_heads(node)
            _take_over_factor(node)
            _shrink_mask(node)


def _join_pieces(softmax: fx.Node) -> None:
    """`softmax(q @ k.mT * scale + masks) @ v`, in four axes, if nothing else reads the weights."""
    pieces, last = [softmax], softmax
    while len(last.users) == 1 and last.target is not aten.bmm.default:
        previous, (last,) = last, last.users
        is_passed_on = last.target in (*_RESHAPES, aten.expand.default) or _is_copy(last)
        if last.args[0] is not previous or not (is_passed_on or last.target is aten.bmm.default):
            return
        pieces.append(last)
    if last.target is not aten.bmm.default or softmax.args[1] not in (-1, 3):
        return

    node: Any = softmax.args[0]
    while _is_copy(node):
        pieces.insert(0, node)
        node = node.args[0]
    masks, scale = list[fx.Node](), 1.0
    while node.target is aten.add.Tensor and isinstance(node.args[1], fx.Node) and not node.kwargs:
        pieces.insert(0, node)
        masks.insert(0, node.args[1])
        node = node.args[0]
    while node.target in (aten.mul.Tensor, aten.div.Tensor) and _is_factor(node.args[1]):
        pieces.insert(0, node)
        scale *= node.args[1] if node.target is aten.mul.Tensor else 1 / node.args[1]
        node = node.args[0]
    if node.target not in _RESHAPES or (first := node.args[0]).target is not aten.bmm.default:
        return
    pieces[:0] = first, node
    operands = [*map(_before_batching, (*first.args, last.args[1]))]
    (result, *others), scores = last.users, sizes_of(node)
    if None in operands or others or any(len(piece.users) > 1 for piece in pieces):
        return
    q, turned, v = operands
    assert q and turned and v
    if turned.target is not aten.transpose.int or {n % 4 for n in turned.args[1:]} != {2, 3}:  # type: ignore[operator]
        return
    k: Any = turned.args[0]
    dtype = q.meta["val"].dtype
    if (
        dtype in FLOAT_DTYPES
        and all(each.meta["val"].dtype == dtype for each in (v, *masks))
        and all(piece.meta["val"].dtype in (dtype, torch.float32) for piece in pieces)
        and all(sizes_of(each)[:2] == scores[:2] for each in (q, k, v))
        and sizes_of(softmax) == scores == [*sizes_of(q)[:3], sizes_of(k)[2]]
        and sizes_of(pieces[-2]) == sizes_of(first)
        and result.target in _RESHAPES
        and sizes_of(result) == [*scores[:3], sizes_of(v)[3]]
    ):
        mask = reduce(partial(add_call, result, aten.add.Tensor), masks) if masks else None
        _replace([*pieces, result], (q, k, v), {"attn_mask": mask, "scale": scale})


def _replace(pieces: list[fx.Node], arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    result, graph = pieces[-1], pieces[-1].graph
    with graph.inserting_before(result):
        attention = graph.call_function(eager_attention, arguments, options)
        picked = graph.call_function(operator.getitem, (attention, 0))
    attention.meta, picked.meta = result.meta | {"val": (result.meta["val"],)}, result.meta
    result.replace_all_uses_with(picked)
    sources = [source for piece in pieces for source in piece.all_input_nodes]
    for piece in reversed(pieces):
        graph.erase_node(piece)
    for source in sources:
        erase_if_unread(source)


def _is_copy(node: fx.Node) -> bool:
    is_cast = node.target is aten._to_copy.default and node.meta["val"].is_cpu
    return is_cast or node.target is aten.clone.default


def _is_factor(value: object) -> bool:
    return isinstance(value, int | float) and 2**-30 < abs(value) < 2**30


def _before_batching(node: Any) -> fx.Node | None:
    """`matmul` expands an operand, and merges its leading axes."""
    if node.target not in _RESHAPES:
        return None
    merged, node = sizes_of(node), node.args[0]
    node = node.args[0] if node.target is aten.clone.default else node
    if node.target is not aten.expand.default or sizes_of(node) != sizes_of(node.args[0]):
        return None
    source: fx.Node = node.args[0]
    return source if len(sizes_of(source)) == 4 and sizes_of(source)[2:] == merged[1:] else None


def _take_over_factor(attention: fx.Node) -> None:
    """A factor of q joins the scale, so that Q, K and V can be one product."""
    given = arguments_of(attention)
    node, scale, features = given["query"], given["scale"], sizes_of(given["query"])[-1]
    while len(node.users) == 1 and node.target in _REARRANGEMENTS:
        node = node.args[0]
    if len(node.users) > 1 or node.target is not aten.mul.Tensor or not _is_factor(node.args[1]):
        return
    if scale is None and features.isdigit() and int(features):
        scale = int(features) ** -0.5
    before, after = node.args[0].meta["val"], node.meta["val"]
    if scale is not None and (before.dtype, str(before.stride())) == (
        after.dtype,
        str(after.stride()),
    ):
        attention.update_kwarg("scale", scale * node.args[1])
        node.replace_all_uses_with(node.args[0])
        node.graph.erase_node(node)


def _shrink_mask(attention: fx.Node) -> None:
    if (mask := arguments_of(attention)["attn_mask"]) is None:
        return
    smaller = before_broadcasting(mask)
    sizes, whole = sizes_of(smaller), sizes_of(mask)
    if (len(sizes), sizes[-1:]) == (len(whole), whole[-1:]):
        attention.update_kwarg("attn_mask", smaller)
    erase_if_unread(mask)
    erase_if_unread(smaller)


def _read_grouped_heads(attention: fx.Node) -> None:
    arguments: Any = attention.args
    q, k, v, *options = arguments
    grouped = [*filter(None, map(_before_repeating, (k, v)))]
    if len(grouped) == 2 and sizes_of(grouped[0])[1] == sizes_of(grouped[1])[1]:
        attention.args = q, *grouped, *options
        erase_if_unread(k)
        erase_if_unread(v)


def _before_repeating(merged: Any) -> fx.Node | None:
    """Hugging Face's models copy each head of k and v for every head of q that it serves."""
    if merged.target not in _RESHAPES:
        return None
    repeated = merged.args[0]
    repeated = repeated.args[0] if repeated.target is aten.clone.default else repeated
    if repeated.target is not aten.expand.default:
        return None
    spaced = unsliced(repeated.args[0])
    if spaced.target is not aten.unsqueeze.default or spaced.args[1] != 2:
        return None
    heads = unsliced(spaced.args[0])
    first, middle, last = map(sizes_of, (heads, repeated, merged))
    is_kept = first == middle[:2] + middle[3:] and first[:1] + first[2:] == last[:1] + last[2:]
    # PyTorch's kernel takes it on trust that features lie side by side, as they do in the copy.
    is_readable = str(heads.meta["val"].stride()[-1:]) == "(1,)"
    return heads if len(first) == 4 and is_kept and is_readable else None
