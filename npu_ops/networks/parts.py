"""Cuts a network into parts for the array, and as few parts for the CPU as can be."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from npu_ops.networks.graph import (
    HEADS,
    PRODUCTS,
    QUANTISED_STEPS,
    STEPS,
    VIEWS,
    Chain,
    Node,
    Role,
    fused_chains,
)


class Part(NamedTuple):
    """Nodes that run together. On the CPU, each chain is one node."""

    on_array: bool
    chains: tuple[Chain, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # that a later part or the caller reads

    @property
    def nodes(self) -> list[Node]:
        return [node for chain in self.chains for node in chain]

    @property
    def pieces(self) -> list[Node]:
        """The nodes as their framework runs them."""
        return [*dict.fromkeys(piece for node in self.nodes for piece in node.pieces or [node])]

    @property
    def is_indexing(self) -> bool:
        return self.on_array and self.chains[0][0].role is Role.INDEXING


def part_of(chains: Sequence[Chain], read_later: Collection[str], *, on_array: bool) -> Part:
    nodes = [node for chain in chains for node in chain]
    made = dict.fromkeys(name for node in nodes for name in node.outputs if name)
    inputs = dict.fromkeys(name for node in nodes for name in node.inputs if name not in made)
    outputs = [name for name in made if name in read_later]
    return Part(on_array, tuple(chains), tuple(inputs), tuple(outputs))


def cut(nodes: Sequence[Node], outputs: Collection[str], refused: Collection[Node]) -> list[Part]:
    """The parts in running order."""
    chains = fused_chains(nodes, outputs, refused)
    on_array = _on_array(chains, outputs, refused)
    chains = [each for c in chains for each in ([c] if c in on_array else zip(c, strict=True))]
    parts, read_later = [], set(outputs)
    for group in reversed([*_groups(chains, on_array)]):
        parts.append(part_of(group, read_later, on_array=group[0] in on_array))
        read_later.update(parts[-1].inputs)
    return parts[::-1]


def _on_array(
    chains: Sequence[Chain], outputs: Collection[str], refused: Collection[Node]
) -> set[Chain]:
    """Products and pools, the light steps behind products, and the views that lead on to those."""
    on_array: set[Chain] = set()
    from_array: set[str] = set()
    from_products: set[str] = set()
    from_cpu: set[str] = set()
    # Light steps that also read what the CPU makes of the array's results.
    waiting: set[Chain] = set()
    for chain in chains:
        head, inputs = chain[0], {name for node in chain for name in node.inputs}
        follows = head.role in (*PRODUCTS, Role.LAYER) or not from_products.isdisjoint(inputs)
        is_view = head.role in VIEWS and head.inputs[0] in from_array
        is_light = (
            head.role in (*STEPS, *QUANTISED_STEPS, Role.MOVE)
            and follows
            and not any(head.outputs[1:])
        )
        if head not in refused and (head.role in HEADS or is_view or is_light):
            on_array.add(chain)
            if is_light and not from_cpu.isdisjoint(inputs):
                waiting.add(chain)
        made = {name for name in chain[-1].outputs if name}
        if chain in on_array and head.role is not Role.INDEXING:
            from_array |= made
            from_products |= made if follows else set()
        elif not (from_array.isdisjoint(inputs) and from_cpu.isdisjoint(inputs)):
            from_cpu |= made
    read_by_host, read_by_array = set(outputs), set[str]()
    for chain in reversed(chains):
        head, made = chain[0], {*chain[-1].outputs}
        # A light step is not worth a dispatch of its own.
        is_alone = chain in waiting and read_by_array.isdisjoint(made)
        if is_alone or (head.role in VIEWS and not read_by_host.isdisjoint(made)):
            on_array.discard(chain)
        is_on_host = chain not in on_array or head.role is Role.INDEXING
        (read_by_host if is_on_host else read_by_array).update(n for c in chain for n in c.inputs)
    return on_array


def _turns(
    chains: Sequence[Chain], on_array: Collection[Chain], last: int
) -> dict[int, list[Chain]]:
    """The array and the CPU take turns, and each chain runs in the latest turn that it can.

    Turns count back from `last`, and the array has the even ones.
    """
    turns: dict[int, list[Chain]] = defaultdict(list)
    first_read: dict[str, int] = defaultdict(int)
    latest = last
    for chain in reversed(chains):
        turn = max([latest, *(first_read[name] for name in chain[-1].outputs)])
        if chain[0].has_effects:
            turn = max([turn, *turns])
        turn += (turn + (chain not in on_array)) % 2
        if chain[0].has_effects:
            latest = turn
        turns[turn].append(chain)
        for name in (name for node in chain for name in node.inputs):
            first_read[name] = max(first_read[name], turn)

    return turns


def _groups(chains: Sequence[Chain], on_array: Collection[Chain]) -> Iterator[list[Chain]]:
    """The CPU has the last turn if that spares the array one."""
    choices = (_turns(chains, on_array, last) for last in (0, 1))
    turns = min(choices, key=lambda each: sum(turn % 2 == 0 for turn in each))

    def if_alone(chain: Chain) -> Chain | None:
        return chain if chain in on_array and chain[0].role is Role.INDEXING else None

    for turn in sorted(turns, reverse=True):
        yield from (list(group) for _, group in groupby(reversed(turns[turn]), if_alone))
