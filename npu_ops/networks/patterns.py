"""Finds the layers that a model or an exporter has written out in pieces."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from npu_ops.networks.graph import Node, Role, Values

# A node in words that both frameworks share: an operator, and then its arguments. Among those, text
# names a value, and anything else is a constant.
Term: TypeAlias = tuple[Any, ...]
# A term whose arguments are patterns too. Text is a variable, and a list offers alternatives.
Pattern: TypeAlias = Any

_COMMUTATIVE = ("add", "mul")
# Wide enough for a constant that was rounded to float16.
_TOLERANCE = 5e-4


class Layer(NamedTuple):
    """`describe` is a rule's, and takes the variables by name. The first input is `x`."""

    operator: str
    role: Role
    pattern: Pattern
    describe: Callable[..., Any]
    constants: tuple[str, ...] = ()  # the variables that may only be weights or numbers


class _Match(NamedTuple):
    variables: Mapping[str, Any]
    pieces: frozenset[Node]


def with_layers(
    nodes: Sequence[Node],
    outputs: Collection[str],
    constants: Collection[str],
    term_of: Callable[[Node], Term | None],
    layers: Sequence[Layer],
) -> list[Node]:
    """Each set of pieces becomes one node, if nothing else reads what passes between them."""
    terms = {node.outputs[0]: (node, term) for node in nodes if (term := term_of(node))}
    places = {node: place for place, node in enumerate(nodes)}
    readers: defaultdict[str, set[Node | None]] = defaultdict(set, {n: {None} for n in outputs})
    for node in nodes:
        for name in node.inputs:
            readers[name].add(node)

    def is_whole(last: Node, layer: Layer, match: _Match) -> bool:
        inner = {name for piece in match.pieces - {last} for name in piece.outputs if name}
        given = (match.variables.get(name) for name in layer.constants)
        between = nodes[min(map(places.__getitem__, match.pieces)) : places[last]]
        return (
            isinstance(match.variables["x"], str)
            and inner.isdisjoint(match.variables.values())
            and all(readers[name] <= match.pieces for name in inner)
            and all(each in constants for each in given if isinstance(each, str))
            and not any(node.has_effects for node in between)
        )

    kept, taken = [], set[Node]()
    for node in reversed(nodes):
        if node in taken:
            continue
        found = (
            (layer, match)
            for layer in (layers if node.outputs and node.outputs[0] in terms else ())
            for match in _matches(layer.pattern, node.outputs[0], terms, _Match({}, frozenset()))
            if is_whole(node, layer, match)
        )
        if first := next(found, None):
            taken |= first[1].pieces
            node = _joined(first[0], first[1].variables, sorted(first[1].pieces, key=places.get))  # type: ignore[arg-type]
        kept.append(node)
    return kept[::-1]


def joined_node(
    operator: str, role: Role, pieces: Sequence[Node], x: str, describe: Callable[[Values], Any]
) -> Node:
    made, last = {name for piece in pieces for name in piece.outputs}, pieces[-1]
    read = (name for piece in pieces for name in piece.inputs if name not in made)
    inputs = tuple(dict.fromkeys([x, *read]))
    pieces = [each for piece in pieces for each in piece.pieces or [piece]]
    return Node(
        last.name, operator, inputs, last.outputs, last.source, role, describe, pieces=(*pieces,)
    )


def _joined(layer: Layer, variables: Mapping[str, Any], pieces: Sequence[Node]) -> Node:
    def describe(values: Values) -> Any:
        given = {key: values[x] if isinstance(x, str) else x for key, x in variables.items()}
        return layer.describe(**given)

    return joined_node(layer.operator, layer.role, pieces, variables["x"], describe)


def _matches(
    pattern: Pattern, value: Any, terms: Mapping[str, tuple[Node, Term]], so_far: _Match
) -> Iterator[_Match]:
    if isinstance(pattern, list):
        for each in pattern:
            yield from _matches(each, value, terms, so_far)
    elif isinstance(pattern, str):
        known = so_far.variables.get(pattern, value)
        if type(known) is type(value) and known == value:
            yield so_far._replace(variables={**so_far.variables, pattern: value})
    elif not isinstance(pattern, tuple):
        is_near = type(pattern) is type(value) is float and math.isclose(
            pattern, value, rel_tol=0 if (2 * pattern).is_integer() else _TOLERANCE
        )
        if is_near or (type(pattern) is type(value) and pattern == value):
            yield so_far
    elif isinstance(value, str) and value in terms:
        node, (operator, *arguments) = terms[value]
        if (operator, len(arguments)) == (pattern[0], len(pattern) - 1):
            for order in [arguments, arguments[::-1]][: 1 + (operator in _COMMUTATIVE)]:
                found = [so_far._replace(pieces=so_far.pieces | {node})]
                for inner, argument in zip(pattern[1:], order, strict=True):
                    found = [m for each in found for m in _matches(inner, argument, terms, each)]
                yield from found
