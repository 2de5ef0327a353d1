"""Finds the CPU's nodes whose results depend only on shapes and frozen weights.

Examples are interpolated position embeddings and relative position biases. A call takes their
results from the last call, if those are the same.
"""

import operator
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import fx

from npu_ops.networks.graph import Node
from npu_ops.networks.parts import Part
from npu_ops.torch.nodes import is_view
from npu_ops.torch.transformers import ATTENTIONS


class Steady(NamedTuple):
    nodes: Sequence[Node]
    weights: Sequence[str]
    sizes: Sequence[str]
    results: Sequence[str]  # that other nodes read


def steady_nodes(part: Part, frozen: Collection[str]) -> Steady:
    def is_given(x: fx.Node) -> bool:
        """A buffer of integers is more likely a counter than a weight."""
        value = x.meta.get("val")
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return (is_float and x.name in frozen) or _is_size(x)

    found: dict[fx.Node, Node] = {}
    for node in part.pieces:
        source = node.source
        is_pure = _is_pure(source) and not node.has_effects
        is_tensor = isinstance(source.meta.get("val"), torch.Tensor | list | tuple)
        is_known = all(x in found or is_given(x) for x in source.all_input_nodes)
        # A view of a weight would keep its model alive.
        is_own = not (is_view(source) or _is_picked(source)) or source.args[0] in found
        if is_pure and is_tensor and is_known and is_own and _is_only_read(source):
            found[source] = node
    inputs = {x: None for source in found for x in source.all_input_nodes if x not in found}
    read = (source for source in found if not source.users.keys() <= found.keys())
    return Steady(
        [*found.values()],
        [x.name for x in inputs if not _is_size(x)],
        [x.name for x in inputs if _is_size(x)],
        [name for source in read for name in found[source].outputs if name],
    )


def _is_size(node: fx.Node) -> bool:
    return node.op == "placeholder" and isinstance(node.meta.get("val"), torch.SymInt)


def _is_pure(node: fx.Node) -> bool:
    is_aten = getattr(node.target, "namespace", "") == "aten" and not node.is_impure()
    return is_aten or _is_picked(node)


def _is_picked(node: fx.Node) -> bool:
    return node.op == "call_function" and node.target is operator.getitem


def _is_only_read(node: fx.Node) -> bool:
    """Whether nothing writes to its memory, and the caller never holds that."""
    return all(
        user.target in ATTENTIONS
        or (_is_pure(user) and (not (is_view(user) or _is_picked(user)) or _is_only_read(user)))
        for user in node.users
    )
