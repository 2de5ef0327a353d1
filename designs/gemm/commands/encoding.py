"""Numbers the commands of all groups, and declares them to the cores."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from npu_ops.designs.gemm.commands import coded, control, element_wise, matrix, rows, taps
from npu_ops.designs.headers import declarations, word_count, words

COMMANDS: tuple[Any, ...] = (
    *control.COMMANDS,
    *matrix.COMMANDS,
    *element_wise.COMMANDS,
    *taps.COMMANDS,
    *rows.COMMANDS,
    *coded.COMMANDS,
)
OPCODES = {kind: opcode for opcode, kind in enumerate(COMMANDS, start=len(element_wise.Op) + 1)}

_NESTED = frozenset(kind for kind in COMMANDS if word_count(kind) != len(kind._fields))


def encoded(command: NamedTuple) -> list[int]:
    return [OPCODES[type(command)], *(words(command) if type(command) in _NESTED else command)]


def command_defines(kinds: Iterable[type]) -> dict[str, str]:
    """For a program that runs these commands, and the element-wise ones."""
    return {
        "COMMANDS": declarations(*control.TYPES, *element_wise.TYPES, *taps.TYPES, *COMMANDS),
        "CASES": " ".join(f"GEMM_CASE({OPCODES[kind]}, {kind.__name__})" for kind in kinds),
        "TRANSFER_OPCODE": str(OPCODES[control.Transfer]),
    }
