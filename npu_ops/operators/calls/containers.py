"""Finds the arrays inside what a compiled function takes and returns."""

import dataclasses
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from npu_ops.pipeline.traced import Traced

Change = Callable[[Any], Any]


class Containers:
    """Other threads may be reading an argument's list or dictionary, so stand-ins go in a copy."""

    def __init__(self) -> None:
        # By each copy's id: the caller's container, the copy, and what the copy first held.
        self._copies: dict[int, tuple[Any, Any, list[Any]]] = {}

    def copied(self, change: Change, tree: Any) -> Any:
        """The tree with each leaf changed. Only the containers that this alters are new."""
        if isinstance(tree, tuple):
            return _rebuilt(tree, [self.copied(change, entry) for entry in tree])
        if type(tree) not in (list, dict):
            return change(tree)
        copy = tree.copy()
        for key, entry in _entries(tree):
            copy[key] = self.copied(change, entry)
        if _same(_contents(copy), _contents(tree)):
            return tree
        self._copies[id(copy)] = tree, copy, _contents(copy)
        return copy

    def changed(self) -> list[tuple[Any, Any]]:
        """Each container whose copy has been changed since it was made, with that copy."""
        copies = self._copies.values()
        return [(tree, copy) for tree, copy, held in copies if not _same(_contents(copy), held)]

    def copies(self) -> list[Any]:
        return [copy for _, copy, _ in self._copies.values()]

    def original(self, tree: Any) -> Any:
        return self._copies[id(tree)][0] if id(tree) in self._copies else tree


def replace_within(change: Change, tree: Any, seen: set[int]) -> Any:
    """Apply `change` to the tree and all that it holds, in place but for tuples."""
    if isinstance(tree, tuple):
        return _rebuilt(tree, [replace_within(change, entry, seen) for entry in tree])
    if type(tree) is not Traced and id(tree) not in seen and (entries := _entries(tree)):
        seen.add(id(tree))
        put: Any = operator.setitem if isinstance(tree, list | dict) else object.__setattr__
        for key, entry in entries:
            if (new := replace_within(change, entry, seen)) is not entry:
                put(tree, key, new)
    return change(tree)


def refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(contents)


def _entries(tree: Any) -> list[tuple[Any, Any]]:
    if isinstance(tree, list):
        return [*enumerate(tree)]
    if isinstance(tree, dict):
        return [*tree.items()]
    if isinstance(tree, SimpleNamespace):
        return [*vars(tree).items()]
    if dataclasses.is_dataclass(type(tree)):
        return [(each.name, getattr(tree, each.name, None)) for each in dataclasses.fields(tree)]
    return []


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _same(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _rebuilt(old: tuple[Any, ...], entries: list[Any]) -> Any:
    if _same(old, entries):
        return old
    return type(old)(*entries) if hasattr(old, "_fields") else type(old)(entries)
