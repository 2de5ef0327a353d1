"""Variant tables: the ways to run an operator, as data, best row first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from npu_ops.hardware.chips import Chip
from npu_ops.runtime.plan import Choice

Spec = TypeVar("Spec")


@dataclass(frozen=True)
class Variant(Generic[Spec]):
    """An operator subclasses this to say which kernel and tiling a row stands for."""

    name: str
    summary: str
    refusal: Callable[[Spec, Chip], str | None]  # why the row does not apply, if it does not


Row = TypeVar("Row", bound=Variant[Any])


def choose(
    operator: str, table: Sequence[Row], spec: object, chip: Chip, forced: str | None = None
) -> tuple[Row, Choice] | str:
    """The first row that applies, of those by the forced name if there is one, or why none does."""
    passed_over: dict[str, str] = {}
    for row in table:
        if forced not in (None, row.name):
            continue
        reason = row.refusal(spec, chip)
        if reason is None:
            return row, Choice(row.name, passed_over)
        passed_over[row.name] = reason
    reasons = "; ".join(f"variant {name} {reason}" for name, reason in passed_over.items())
    return f"{operator}: on {chip.name}, {reasons}"
