"""Answers a name that is unknown with the nearest that is known."""

from collections.abc import Iterable
from difflib import get_close_matches


def no_attribute(module: str, name: str, known: Iterable[str]) -> AttributeError:
    nearest = get_close_matches(name, [each for each in known if not each.startswith("_")], n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return AttributeError(f"module {module!r} has no attribute {name!r}{hint}")
