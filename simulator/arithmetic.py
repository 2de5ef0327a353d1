"""MLIR's scalar types and arith ops, as C++."""

import math
from collections.abc import Sequence

from npu_ops.simulator.mlir import MemRef, Op, unsupported

_WIDTHS = (8, 16, 32, 64)
_TYPES = {
    "i1": "bool",
    "index": "int64_t",
    "f32": "float",
    "f64": "double",
    **{f"{kind}{bits}": f"int{bits}_t" for kind in ("i", "si") for bits in _WIDTHS},
    **{f"ui{bits}": f"uint{bits}_t" for bits in _WIDTHS},
}

# Operands are a and b as they are, s0 and s1 as signed, and u0 and u1 as unsigned 64-bit numbers.
# Unsigned arithmetic wraps, and the assignment cuts the result to its own width.
_FORMS = {
    "addi": "{u0} + {u1}",
    "subi": "{u0} - {u1}",
    "muli": "{u0} * {u1}",
    "divsi": "{s0} / npu_sim::divisor({s1})",
    "remsi": "{s0} % npu_sim::divisor({s1})",
    "divui": "{u0} / npu_sim::divisor({u1})",
    "remui": "{u0} % npu_sim::divisor({u1})",
    "floordivsi": "npu_sim::floor_divide({s0}, {s1})",
    "ceildivsi": "-npu_sim::floor_divide(-{s0}, {s1})",
    "andi": "{u0} & {u1}",
    "ori": "{u0} | {u1}",
    "xori": "{u0} ^ {u1}",
    "shli": "{u0} << npu_sim::shift_count({u1}, {bits})",
    "shrui": "{u0} >> npu_sim::shift_count({u1}, {bits})",
    "shrsi": "{s0} >> npu_sim::shift_count({u1}, {bits})",
    "maxsi": "{s0} < {s1} ? {b} : {a}",
    "minsi": "{s0} < {s1} ? {a} : {b}",
    "maxui": "{u0} < {u1} ? {b} : {a}",
    "minui": "{u0} < {u1} ? {a} : {b}",
    "addf": "{a} + {b}",
    "subf": "{a} - {b}",
    "mulf": "{a} * {b}",
    "divf": "{a} / {b}",
    "negf": "-{a}",
    **dict.fromkeys(("index_cast", "extsi", "sitofp"), "{s0}"),
    **dict.fromkeys(("index_castui", "extui", "trunci", "uitofp"), "{u0}"),
    **dict.fromkeys(("extf", "truncf"), "{a}"),
    "fptosi": "int64_t({a})",
    "fptoui": "uint64_t({a})",
}

# In the order of MLIR's CmpIPredicate and CmpFPredicate.
_RELATIONS = ("<", "<=", ">", ">=")
_ORDERED = ["{a} == {b}", *(f"{{a}} {r} {{b}}" for r in (">", ">=", "<", "<="))]
_ORDERED += ["{a} < {b} || {a} > {b}"]
_UNORDERED = "__builtin_isunordered({a}, {b})"
_PREDICATES = {
    "cmpi": [
        "{a} == {b}",
        "{a} != {b}",
        *(f"{{{sign}0}} {relation} {{{sign}1}}" for sign in "su" for relation in _RELATIONS),
    ],
    "cmpf": [
        "false",
        *_ORDERED,
        f"!{_UNORDERED}",
        *(f"{_UNORDERED} || {form}" for form in _ORDERED),
        _UNORDERED,
        "true",
    ],
}


def cpp_type(mlir_type: MemRef | str) -> str:
    if isinstance(mlir_type, MemRef):
        return "npu_sim::BufferId"
    if mlir_type not in _TYPES:
        raise unsupported(f"the type {mlir_type} in a core's body")
    return _TYPES[mlir_type]


def constant(op: Op) -> str:
    kind, value = cpp_type(op.results[0].type), op["value"]
    if isinstance(value, int):
        return f"{kind}({value}LL)" if value > -(2**63) else f"{kind}(INT64_MIN)"
    if not isinstance(value, float):
        raise unsupported(f"an arith.constant of type {op.results[0].type}")
    if math.isnan(value):
        return f'{kind}(__builtin_nan(""))'
    return f"{kind}({value.hex().replace('inf', '__builtin_inf()')})"


def expression(op: Op, operands: Sequence[str]) -> str:
    """The value of an arith op, given its operands in C++."""
    name = op.name.removeprefix("arith.")
    if name == "select":
        return "{} ? {} : {}".format(*operands)
    form = _PREDICATES[name][op["predicate"]] if name in _PREDICATES else _FORMS.get(name)
    if form is None:
        raise unsupported(f"the op {op.name}")
    kind = cpp_type(op.operands[0].type)
    bits = 1 if kind == "bool" else int("".join(filter(str.isdigit, kind)) or 0)
    names = {"a": operands[0], "b": operands[-1], "bits": str(bits)}
    for index, operand in enumerate(operands):
        names[f"s{index}"] = f"-int64_t({operand})" if bits == 1 else f"int64_t({operand})"
        names[f"u{index}"] = f"uint64_t(uint{max(bits, 8)}_t({operand}))"
    value = form.format(**names)
    return f"({value}) & 1" if op.results[0].type == "i1" else value
