"""What the passes over an FX graph share."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten

_ATTENTION_DEFAULTS = {"dropout_p": 0.0, "is_causal": False, "attn_mask": None, "scale": None}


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


def add_call(before: fx.Node, target: Any, *arguments: fx.Node) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, arguments)
    node.meta["val"] = target(*(each.meta["val"] for each in arguments))
    return node


def erase_if_unread(node: fx.Node) -> None:
    """And then likewise its inputs. Left unread, it would pass for a check, and cut the run."""
    if node.op == "call_function" and not (node.users or node._erased or node.is_impure()):
        sources = node.all_input_nodes
        node.graph.erase_node(node)
        for source in sources:
            erase_if_unread(source)
