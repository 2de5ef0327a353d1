"""A program's known answers, run on first use, because core compilers have miscompiled before."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from npu_ops.hardware.errors import DeviceError
from npu_ops.hardware.schedule import Schedule
from npu_ops.runtime.buffers import Region
from npu_ops.runtime.xrt.memory import PinnedMemory
from npu_ops.runtime.xrt.runs import RunError
from npu_ops.runtime.xrt.stack import NpuStack
from npu_ops.toolchain.cache import CacheError, cached, checksum, is_cached
from npu_ops.toolchain.program import ArrayProgram, KnownAnswer

Run = Callable[[Schedule, Sequence[Region]], object]


def self_test(
    program: ArrayProgram, xclbin: Path, stack: NpuStack, memory: PinnedMemory, run: Run
) -> None:
    """Pass or raise. Only a pass is remembered, for this xclbin on this chip and these versions."""
    record = f"self-test-{program.name}", [checksum(xclbin), stack.chip, stack.versions]
    if is_cached(*record):
        return
    answers = program.known_answers()
    # Twice over, as cores keep their state from one run to the next.
    for number, answer in 2 * list(enumerate(answers, start=1)):
        if fault := _fault(answer, memory, run):
            raise DeviceError(
                f"npu: {program.name} {fault} in self-test {number} of {len(answers)}, so it is "
                "refused; a bundle from `npu-ops build -O1` may pass. Please report this to the "
                "npu-ops maintainers with the output of `npu-ops doctor --json`"
            )
    # A machine that runs from a bundle needs no cache, and then tests once per process.
    with suppress(CacheError):
        cached(*record, build=lambda _: None)


def _fault(answer: KnownAnswer, memory: PinnedMemory, run: Run) -> str | None:
    with suppress(RunError):
        return _wrong_values(answer, memory, run)
    try:
        return _wrong_values(answer, memory, run)
    except RunError as error:
        return f"failed twice ({str(error).removeprefix('npu: ')})"


def _wrong_values(answer: KnownAnswer, memory: PinnedMemory, run: Run) -> str | None:
    blocks = [memory.pinned(operand.nbytes) for operand in answer.operands]
    arrays = [
        np.asarray(block).view(operand.dtype).reshape(operand.shape)
        for block, operand in zip(blocks, answer.operands, strict=True)
    ]
    for array, operand in zip(arrays, answer.operands, strict=True):
        np.copyto(array, operand)
    run(answer.schedule, [block.whole() for block in blocks])
    return None if answer.holds(arrays) else "gave wrong values"
