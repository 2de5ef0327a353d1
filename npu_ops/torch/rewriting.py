"""What the passes over an FX graph share."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten

_ATTENTION_DEFAULTS = {"dropout_p": 0.0, "is_causal": False, "attn_mask": None, "scale": None}
_LIGHT = aten.view, aten._unsafe_view, aten.clone, aten.expand, aten.unsqueeze, aten.slice


def arguments_of(attention: fx.Node) -> dict[str, Any]:
    names = "query", "key", "value", *_ATTENTION_DEFAULTS
    return _ATTENTION_DEFAULTS | dict(zip(names, attention.args, strict=False)) | attention.kwargs


def sizes_of(node: fx.Node) -> list[str]:
    """As text, since comparing symbolic sizes would add guards to the graph."""
    return [*map(str, node.meta["val"].shape)]


def is_same(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    """Symbolic sizes that are equal in the traced call gain a guard that they stay so."""

    def examples(values: Sequence[Any]) -> list[Any]:
        return [x.node.hint if isinstance(x, torch.SymInt) else x for x in values]

    is_known = None not in examples(sizes) and examples(sizes) == examples(others)
    return is_known and all(map(operator.eq, sizes, others))


def unsliced(node: Any) -> fx.Node:
    """With symbolic sizes, indexing leaves a slice of each whole axis."""
    while node.target is aten.slice.Tensor and node.args[2:] == (0, sys.maxsize):
        node = node.args[0]
    whole: fx.Node = node
    return whole


def erase_if_unread(node: fx.Node) -> None:
    """A view, a copy or a size, and then likewise its inputs. Left unread, it would cut the run."""
    is_size = node.op == "call_function" and isinstance(node.meta.get("val"), torch.SymInt)
    is_view = getattr(node.target, "overloadpacket", None) in _LIGHT
    if (is_size or is_view or node.target is operator.getitem) and not (node.users or node._erased):
        sources = node.all_input_nodes
        node.graph.erase_node(node)
        for source in sources:
            erase_if_unread(source)
