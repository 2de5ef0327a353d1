"""Job headers. Each is declared once, as a NamedTuple, and its C++ struct is generated.

A field is 32 bits wide and is an `int`, a `bool`, an `Unsigned` or an `IntEnum`. It may also be
another header, or a fixed array such as `Annotated[Sequence[int], 4]`. A program passes
`declarations(...)` as one of its defines, and its core expands that macro where the types belong.
"""

from enum import IntEnum
from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

Unsigned = Annotated[int, "uint32_t"]


def words(header: Any) -> list[int]:
    """The header's fields, flattened in order."""
    flat: list[int] = []
    for field in header:
        if type(field) is not int and isinstance(field, (tuple, list)):
            flat += words(field)
        else:
            flat.append(field)
    return flat


@cache
def word_count(kind: Any) -> int:
    if get_origin(kind) is Annotated and kind != Unsigned:
        element, length = _array(kind)
        return length * word_count(element)
    return sum(map(word_count, _fields(kind).values())) if hasattr(kind, "_fields") else 1


@cache
def declarations(*kinds: type) -> str:
    """C++ for these enums and headers, on one line. A type must follow those that it holds.

    The member `EVERY_OTHER` of an enum becomes `kEveryOther`.
    """
    return " ".join(_enum(kind) if issubclass(kind, IntEnum) else _struct(kind) for kind in kinds)


def _enum(kind: type[IntEnum]) -> str:
    members = (f"k{member.name.title().replace('_', '')} = {member.value}" for member in kind)
    return f"enum class {kind.__name__} : int32_t {{ {', '.join(members)} }};"


def _struct(kind: type) -> str:
    members = (f"{_member(name, field)};" for name, field in _fields(kind).items())
    return f"struct {kind.__name__} {{ {' '.join(members)} }};"


def _member(name: str, kind: Any) -> str:
    if kind == Unsigned:
        return f"uint32_t {name}"
    if get_origin(kind) is Annotated:
        element, length = _array(kind)
        return _member(f"{name}[{length}]", element)
    return f"{'int32_t' if kind in (int, bool) else kind.__name__} {name}"


def _fields(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _array(kind: Any) -> tuple[Any, int]:
    sequence, length = get_args(kind)
    return get_args(sequence)[0], length
