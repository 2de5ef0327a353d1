"""Which accesses to memory, and to the core's modes, the compiler must keep in order."""

from typing import NamedTuple

from npu_ops.simulator.cost.ir import Function, Statement, integer
from npu_ops.simulator.cost.loops import base_and_offset
from npu_ops.simulator.cost.markers import READS_MODES, operation_of

_MODES = "modes"


class Access(NamedTuple):
    writes: bool
    roots: frozenset[str]  # what the pointer may be derived from
    is_private: bool  # no pointer with other roots reaches the same memory
    base: str
    span: range | None  # bytes from the base
    scopes: frozenset[str]  # of restrict parameters of functions that were inlined
    apart_from: frozenset[str]


def access_of(statement: Statement) -> Access | None:
    operation = operation_of(statement)
    name = operation.name if operation else statement.opcode
    if name == "set_mode" or name in READS_MODES:
        nothing = frozenset[str]()
        return Access(name == "set_mode", frozenset([_MODES]), True, _MODES, None, nothing, nothing)
    if name in ("load", "store"):
        pointer, size = statement.values[1], statement.bits // 8
    elif name in ("load_blocks", "store_blocks", "load_table"):
        pointer, size = statement.values[0], 0
    elif statement.callee.startswith("llvm.mem"):
        pointer, size = statement.values[0], integer(statement.values[2]) or 0
    else:
        return None
    function = statement.block.function
    roots = roots_of(function, pointer)
    base, offset = base_and_offset(function, pointer)
    return Access(
        not name.startswith("load"),
        roots,
        all(root in function.restricted or is_local(function, root) for root in roots),
        base,
        range(offset, offset + size) if size else None,
        frozenset(function.metadata.items_of(statement.attached.get("alias.scope"))),
        frozenset(function.metadata.items_of(statement.attached.get("noalias"))),
    )


def is_local(function: Function, root: str) -> bool:
    """On the stack, or a constant."""
    statement = function.defined.get(root)
    return statement.opcode == "alloca" if statement else not root.startswith("%")


def roots_of(function: Function, pointer: str) -> frozenset[str]:
    reached, roots = [pointer], set()
    for value in reached:
        statement = function.defined.get(value)
        sources = _derived_from(statement) if statement else []
        reached += [source for source in sources if source not in reached]
        if not sources:
            roots.add(value)
    return frozenset(roots)


def _derived_from(statement: Statement) -> list[str]:
    if statement.opcode == "phi":
        return list(statement.incoming.values())
    if statement.opcode == "select":
        return statement.values[1:]
    if statement.opcode == "getelementptr":
        return statement.values[1:2]
    return statement.values[:1] if statement.callee.startswith("llvm.ptrmask") else []


def conflict(a: Access, b: Access, *, in_one_trip: bool) -> bool:
    """Between trips Peano proves nothing about two accesses to one buffer."""
    if not (a.writes or b.writes) or _scoped_apart(a, b) or _scoped_apart(b, a):
        return False
    if a.roots.isdisjoint(b.roots):
        return not (a.is_private or b.is_private)
    if in_one_trip and a.base == b.base and a.span and b.span:
        return a.span.start < b.span.stop and b.span.start < a.span.stop
    return True


def _scoped_apart(a: Access, b: Access) -> bool:
    return not a.scopes.isdisjoint(b.apart_from)
