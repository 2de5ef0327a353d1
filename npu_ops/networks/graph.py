"""A network as either framework describes it, and the chains of its nodes that fuse."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from npu_ops.hardware.formats import Array

# The framework's own values, by name.
Values: TypeAlias = Mapping[str, Any]
# An operator call that fuses with nothing, from a device's name to its outputs.
Standalone: TypeAlias = Callable[[str | None], Sequence[Array]]

# Stands for the input of a fused node, which never leaves the cores.
RUNNING_RESULT = object()


class Role(Enum):
    """What a rule's `describe` returns. The letters spell chains."""

    CONVOLUTION = "C"  # a products.Convolution
    MATMUL = "M"  # a products.MatrixProduct
    STANDALONE = "S"  # a Standalone
    BATCH_NORM = "N"  # a products.BatchNorm
    RESHAPE = "R"  # a products.Reshape
    ACTIVATION = "A"  # a post-op
    ELEMENT_WISE = "E"  # a post-op


PRODUCTS = (Role.CONVOLUTION, Role.MATMUL)
HEADS = (*PRODUCTS, Role.STANDALONE)
# A matrix product's first element-wise step may be its bias.
_CHAIN = re.compile("CN?A?E?A?|M(N|R?E?)A?E?A?")


class Rule(NamedTuple):
    """How one of a framework's operators runs on the array."""

    role: Role
    # From the node's arguments. It raises ValueError with the reason to stay on the CPU.
    describe: Callable[..., Any]
    weight_positions: tuple[int, ...] = ()  # a product's weight comes first


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # "" for one that nothing reads
    on_cpu: Callable[[Values], Sequence[Any]]
    role: Role | None = None
    describe: Callable[[Values], Any] | None = None
    weights: tuple[str, ...] = ()
    cpu_reason: str = "the array has no such operator"
    comparable: bool = True  # a report may run `on_cpu` too, to time it
    in_place: bool = False  # on the array, it overwrites one of the network's inputs


Chain: TypeAlias = tuple[Node, ...]


def fused_chains(nodes: Sequence[Node], outputs: Collection[str]) -> list[Chain]:
    """Every node once, in running order. A chain runs where its last node stood."""
    reads = Counter([*outputs, *(name for node in nodes for name in node.inputs)])
    chains: dict[Node, Chain] = {}  # by last node
    growing: dict[str, Chain] = {}  # by its result, which only one node reads
    for node in nodes:
        if node.in_place:
            # Another input may be the same memory, so no product may wait until after the write.
            growing.clear()
        chain: Chain = (node,)
        for name in node.inputs:
            if name in growing and _extends(growing[name], node):
                chain = (*chains.pop(growing[name][-1]), node)
                break
        chains[node] = chain
        if chain[0].role in PRODUCTS and reads[node.outputs[0]] == 1:
            growing[node.outputs[0]] = chain
    return list(chains.values())


def _extends(chain: Chain, node: Node) -> bool:
    if node.role is None or any(node.outputs[1:]):
        return False
    if node.role is not Role.ELEMENT_WISE and node.inputs[0] != chain[-1].outputs[0]:
        return False
    return bool(_CHAIN.fullmatch("".join(each.role.value for each in (*chain, node) if each.role)))
