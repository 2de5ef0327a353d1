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
# An operator call that fuses with nothing, which gives its outputs.
Call: TypeAlias = Callable[[], Sequence[Array]]

# Stands for the input of a fused node, which never leaves the cores.
RUNNING_RESULT = object()
REARRANGES = "it only rearranges a tensor that the CPU makes or reads"


class Role(Enum):
    """What a rule's `describe` returns. The letters spell chains."""

    CONVOLUTION = "C"  # a products.Product
    MATMUL = "M"  # a products.Product
    POOL = "P"  # a Call
    LAYER = "L"  # a transformers.LayerCall
    INDEXING = "I"  # an Indexing
    MOVE = "G"  # a Call that only moves or converts elements
    BATCH_NORM = "N"  # a products.BatchNorm
    RESHAPE = "R"  # its input, reshaped
    TRANSPOSE = "T"  # its input, transposed or sliced, or a list of slices
    ACTIVATION = "A"  # a post-op
    ELEMENT_WISE = "E"  # a post-op
    QUANTISED_PRODUCT = "Q"  # a quantised.Layer
    QUANTISED_START = "s"  # a Layer that starts from a mean or a concatenation
    QUANTISED_STEP = "q"  # the Layer that it reads, made longer, or else a new one


PRODUCTS = (Role.CONVOLUTION, Role.MATMUL, Role.QUANTISED_PRODUCT)
HEADS = (*PRODUCTS, Role.LAYER, Role.POOL, Role.INDEXING)
VIEWS = (Role.RESHAPE, Role.TRANSPOSE)
STEPS = (Role.BATCH_NORM, Role.ACTIVATION, Role.ELEMENT_WISE)
QUANTISED_STEPS = (Role.QUANTISED_START, Role.QUANTISED_STEP)
# A matrix product's first element-wise step may be its bias.
_CHAIN = re.compile("CN?A?E?A?|M(N|R*E?)A?E?A?|[Qsq]q*|[NAE]{,4}")


class Indexing(NamedTuple):
    """The results of operators for which the host works on indices, so that the node runs alone."""

    results: Sequence[Array]  # traced
    finish: Callable[[Sequence[Array]], Sequence[Array]] = list  # from their values to its outputs


class ConstantView(NamedTuple):
    """It has no node, and is made only where its values are read."""

    origin: str
    make: Callable[[Values], Any]


class Rule(NamedTuple):
    """How one of a framework's operators runs on the array."""

    role: Role
    # From the node's arguments. It raises ValueError with the reason to stay on the CPU.
    describe: Callable[..., Any]
    weight_positions: tuple[int, ...] = ()  # a product's weight comes first
    parameter_positions: tuple[int, ...] = ()  # see `Node.parameters`


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # "" for one that nothing reads
    source: Any  # the framework's own node
    role: Role | None = None
    describe: Callable[[Values], Any] | None = None
    weights: tuple[str, ...] = ()
    # It writes to an input or draws random numbers, so no other node may move past it.
    has_effects: bool = False
    note: str | None = None  # on why it has no role
    pieces: tuple["Node", ...] = ()  # the framework's own nodes, if it stands for several
    # The inputs whose values the host reads, such as scales. New values need a new trace.
    parameters: tuple[str, ...] = ()
    # The nodes whose work it does too, and whose inputs it reads. On the CPU they run before it.
    absorbed: tuple["Node", ...] = ()
    # Inputs that only such nodes read, each with an axis whose size changes no traced step.
    elastic: tuple[tuple[str, int], ...] = ()

    @property
    def cpu_reason(self) -> str:
        """Why it is on the CPU, if the array has not refused it."""
        if self.role is None:
            return self.note or "the array has no such operator"
        if self.role in VIEWS:
            return REARRANGES
        return "it is too little work to send alone, and follows no product on the array"


class Refusal(NamedTuple):
    """Why a node that has a role must run on the CPU all the same."""

    node: Node
    reason: str


Chain: TypeAlias = tuple[Node, ...]


def fused_chains(
    nodes: Sequence[Node], outputs: Collection[str], refused: Collection[Node]
) -> list[Chain]:
    """Every node once, in running order. A chain runs where its last node stood."""
    reads = Counter([*outputs, *(name for node in nodes for name in node.inputs)])
    chains: dict[Node, Chain] = {}  # by last node
    growing: dict[str, Chain] = {}  # by its result, which only one node reads
    for node in nodes:
        if node.has_effects:
            # Another input may be the same memory, so no product may wait until after the write.
            growing.clear()
        chain: Chain = (node,)
        before = [growing[name] for name in node.inputs if name in growing and node not in refused]
        # Joining a product saves more traffic than joining other steps.
        for each in sorted(before, key=lambda each: each[0].role not in PRODUCTS):
            if _extends(each, node):
                chain = (*chains.pop(each[-1]), node)
                break
        chains[node] = chain
        grows = chain[0].role in PRODUCTS + STEPS + QUANTISED_STEPS and not any(node.outputs[1:])
        if grows and node not in refused and reads[node.outputs[0]] == 1:
            growing[node.outputs[0]] = chain
    return list(chains.values())


def _extends(chain: Chain, node: Node) -> bool:
    if node.role is None or any(node.outputs[1:]):
        return False
    takes_either = node.role in (Role.ELEMENT_WISE, Role.QUANTISED_STEP)
    if not takes_either and node.inputs[0] != chain[-1].outputs[0]:
        return False
    return bool(_CHAIN.fullmatch("".join(each.role.value for each in (*chain, node) if each.role)))
