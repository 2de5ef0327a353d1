"""Turns the markers that the model of aie_api leaves into calls that LLVM treats as instructions.

Each marker becomes a call to an unknown intrinsic, which LLVM may hoist, merge or drop but cannot
look into, as on the chip. After pricing, the calls go to functions that compute the values.
"""

import re
from pathlib import Path
from typing import NamedTuple

from npu_ops.simulator.cost.constants import TRIPS_TO_PREFER_PIPELINING
from npu_ops.simulator.cost.ir import Statement, read_metadata, split_commas, value_of

# Stock Clang lacks Peano's min_iteration_count, so the build passes it as this hint.
TRIPS_HINT = "llvm.loop.pipeline.initiationinterval"

READS_MODES = frozenset({"narrow", "pack", "to_blocks", "float_product", "nonlinear", "get_mode"})

_HEADER = Path(__file__).parents[1] / "include" / "aie_api" / "model" / "instruction.h"
_PREFIX = "llvm.npu."
_MARKER = re.compile(r'call (.+?) asm "npu\.op", "[^"]*"\((.*)\)(?: #\d+)?((?:, !dbg !\d+)?).*')
_TYPE = re.compile(r"^(<\d+ x \w+>|\w+)")
# With these, what LLVM does to the kernels would depend on the host's processor.
_HOST_ATTRIBUTE = re.compile(r' "(?:target-\w+|tune-cpu|min-legal-vector-width)"="[^"]*"')
# LLVM infers these from the intrinsics. They are untrue once a function counts and can fault.
_INFERRED = re.compile(r" (?:memory\([^)]*\)|willreturn|speculatable)(?=.* \}$)", re.MULTILINE)
_MEMORY = {
    **dict.fromkeys(READS_MODES, "inaccessiblemem: read"),
    "set_mode": "inaccessiblemem: write",
    "load_blocks": "argmem: read",
    "store_blocks": "argmem: write",
    "load_table": "argmem: read",
}


class Operation(NamedTuple):
    name: str
    repeats: int


def operation_names() -> list[str]:
    text = _HEADER.read_text(encoding="utf-8")
    return re.findall(r"\w+", text.partition("enum class Op {")[2].partition("}")[0])


def operation_of(statement: Statement) -> Operation | None:
    if not statement.callee.startswith(_PREFIX):
        return None
    name, repeats, _ = statement.callee.removeprefix(_PREFIX).split(".")
    return Operation(name, int(repeats))


def declare_operations(ir: str) -> str:
    """For Clang's IR before it is optimised."""
    names = operation_names()
    callees: dict[tuple[str, ...], str] = {}
    additions: list[str] = []

    def as_call(marker: re.Match[str]) -> str:
        result, operands = marker[1], split_commas(marker[2])
        code, repeats, body = identity = tuple(map(value_of, operands[:3]))
        if identity not in callees:
            name = names[int(code)]
            callees[identity] = f"{name}.{repeats}.n{len(callees)}"
            types = [_TYPE.split(piece)[1] for piece in operands[3:]]
            additions.extend(_declaration(name, callees[identity], body, result, types))
        return f"call {result} @{_PREFIX}{callees[identity]}({', '.join(operands[3:])}){marker[3]}"

    lines = _MARKER.sub(as_call, _HOST_ATTRIBUTE.sub("", ir)).splitlines()
    return "\n".join([*_keep_long_loops_rolled(lines), *additions, ""])


def call_bodies(lines: list[str]) -> str:
    """For the priced IR: the intrinsics give way to their bodies."""
    kept = (line for line in lines if not (line.startswith("declare") and f"@{_PREFIX}" in line))
    ir = _INFERRED.sub(" nounwind", "\n".join(kept)).replace(f"@{_PREFIX}", "@npu_sim_")
    return re.sub(r"^define hidden (?=.*@npu_sim_)", "define internal ", ir, flags=re.MULTILINE)


def _declaration(name: str, callee: str, body: str, result: str, types: list[str]) -> list[str]:
    uncaptured = ", ".join("ptr nocapture" if each == "ptr" else each for each in types)
    memory = _MEMORY.get(name, "none")
    parameters = ", ".join(f"{each} %in{index}" for index, each in enumerate(types))
    lines = [
        f"declare {result} @{_PREFIX}{callee}({uncaptured}) nounwind willreturn memory({memory})",
        f'define hidden {result} @npu_sim_{callee}({parameters}) "no-builtins" {{',
        "entry:",
        f"  %out = alloca {result}, align 64",
    ]
    for index, each in enumerate(types):
        lines.append(f"  %at{index} = alloca {each}, align 64")
        lines.append(f"  store {each} %in{index}, ptr %at{index}, align 64")
    pointers = "".join(f", ptr %at{index}" for index in range(len(types)))
    lines.append(f"  call void {body}(ptr %out{pointers})")
    return [*lines, f"  %value = load {result}, ptr %out, align 64", f"  ret {result} %value", "}"]


def _keep_long_loops_rolled(lines: list[str]) -> list[str]:
    """Peano prefers pipelining to unrolling a loop that is promised many trips."""
    metadata = read_metadata(lines)
    rolled = f"!{len(metadata)}"
    long_hints = {
        node
        for node, text in metadata.items()
        if TRIPS_HINT in text
        and int(value_of(metadata.items_of(node)[1])) >= TRIPS_TO_PREFER_PIPELINING
    }

    def rolled_if_long(line: str) -> str:
        node, is_loop, _ = line.partition(" = distinct !{")
        is_long = is_loop and long_hints.intersection(metadata.items_of(node))
        return f"{line.removesuffix('}')}, {rolled}}}" if is_long else line

    return [*map(rolled_if_long, lines), f'{rolled} = !{{!"llvm.loop.unroll.disable"}}']
