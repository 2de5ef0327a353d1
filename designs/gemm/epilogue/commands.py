"""An epilogue's instructions as commands, with addresses for their values and parameters."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from npu_ops.designs.gemm.commands.control import Copy
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op, Rounding
from npu_ops.designs.gemm.commands.lists import Commands
from npu_ops.designs.gemm.epilogue.instructions import Instruction, Value
from npu_ops.designs.gemm.epilogue.stages import Epilogue
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.hardware.chips import NPU1, NPU2, VECTOR_BYTES, VECTOR_WORDS
from npu_ops.hardware.formats import U8

# aie::lut wants each run of so many entries twice in a row, and 16 bits for each.
_RUN_ENTRIES = {NPU1: 8, NPU2: 16}


def add_epilogue(
    commands: Commands,
    kernel: Kernel,
    epilogue: Epilogue,
    registers: Sequence[int],
    operands: Sequence[tuple[int, int]],
    target: int,
    size: int,
    source: int | None = None,
    done: int = 0,
) -> None:
    """For registers of `size` bytes. An operand is an address and, if it is a row, its period.

    Value 0 lies in the first register, or else at `source`. The first `done` instructions have run.
    """
    source = registers[0] if source is None else source
    if not epilogue.instructions and source != target:
        commands.add(Copy(target, source, 1, size, 0))
    tables = tuple(
        commands.aligned_table(_laid_out(kernel, each))
        for each in epilogue.instructions[done:]
        if each.parameters
    )
    places = source, *(address for address, _ in operands)
    places += (*(registers[register] for register in epilogue.registers[:-1]), target)
    periods = 0, *(period for _, period in operands)
    commands.words += _encoded(epilogue, places, periods, tables, size // VECTOR_BYTES, done)


def requantising_constants(
    commands: Commands, epilogue: Epilogue, operands: Sequence[int]
) -> tuple[int, int, int, int, Rounding]:
    """The last fields of a `RequantiseBlocks` that is the epilogue's first instruction."""
    _, (_, factors, offsets), _, parameters = epilogue.instructions[0]

    def row(given: Value | int) -> tuple[int, int]:
        if isinstance(given, Value):
            return operands[given.number - 1], VECTOR_BYTES
        vector = np.full(VECTOR_WORDS, given, "<i4")
        return commands.aligned_table(vector.tobytes()), 0

    return *row(factors), *row(offsets), Rounding(*np.frombuffer(parameters, "<i4").tolist())


def _laid_out(kernel: Kernel, instruction: Instruction) -> bytes:
    if instruction.op is not Op.LOOK_UP:
        return instruction.parameters
    runs = np.frombuffer(instruction.parameters, U8).reshape(-1, _RUN_ENTRIES[kernel.chip])
    return runs.astype("<u2").repeat(2, axis=0).tobytes()


@lru_cache(maxsize=64)
def _encoded(
    epilogue: Epilogue,
    places: tuple[int, ...],
    periods: tuple[int, ...],
    tables: tuple[int, ...],
    vectors: int,
    done: int,
) -> list[int]:
    commands, next_table = Commands(0), iter(tables)
    rows = {Value(number): period for number, period in enumerate(periods) if period}
    for target, each in zip(
        places[len(periods) + done :], epilogue.instructions[done:], strict=False
    ):
        op, arguments, shift, parameters = each
        a, b, c = (places[x.number] if isinstance(x, Value) else x for x in arguments)
        constants = sum(1 << n for n, x in enumerate(arguments) if not isinstance(x, Value))
        period = next(
            (rows[x] for x in each.values if x in rows), VECTOR_BYTES * (constants >> 1 & 1)
        )
        shift = next(next_table) if parameters else shift
        commands.map(op, ElementWise(target, a, b, c, constants, vectors, period, shift))
    return commands.words
