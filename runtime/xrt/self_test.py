"""A program's known answers, run on first use, because core compilers have miscompiled before."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from npu_ops.hardware.errors import DeviceError
from npu_ops.hardware.schedule import Schedule
from npu_ops.runtime.buffers import Region
from npu_ops.runtime.xrt.memory import PinnedMemory
from npu_ops.runtime.xrt.runs import RunError
from npu_ops.runtime.xrt.stack import NpuStack
from npu_ops.toolchain.artifacts import Artifacts, note_miscompiled
from npu_ops.toolchain.cache import CacheError, cached, checksum, forget, is_cached
from npu_ops.toolchain.driver import DEFAULT_OPT_LEVEL, SAFE_OPT_LEVEL
from npu_ops.toolchain.program import ArrayProgram, KnownAnswer

Run = Callable[[Schedule, Sequence[Region]], object]

_log = logging.getLogger("npu_ops")


def tested_artifacts(
    program: ArrayProgram,
    artifacts_for: Callable[..., Artifacts],
    stack: NpuStack,
    memory: PinnedMemory,
    execute: Callable[[Path, Schedule, Sequence[Region]], object],
    *,
    afresh: bool,
) -> Artifacts:
    """Those of a build that passes, which is a less optimised one if need be.

    A pass is remembered for that xclbin, chip and stack, until a test made `afresh` fails.
    """

    def fault_of(xclbin: Path) -> str | None:
        record = f"self-test-{program.name}", [checksum(xclbin), stack.chip, stack.versions]
        if is_cached(*record) and not afresh:
            return None
        answers = program.known_answers()
        # Twice over, as cores keep their state from one run to the next.
        for number, answer in 2 * list(enumerate(answers, start=1)):
            if fault := _fault(answer, memory, partial(execute, xclbin)):
                forget(*record)
                return f"{fault} in self-test {number} of {len(answers)}"
        # A machine that runs from a bundle needs no cache, and then tests once per process.
        with suppress(CacheError):
            cached(*record, build=lambda _: None)
        return None

    artifacts = artifacts_for(program)
    fault = fault_of(artifacts.xclbin)
    if fault and artifacts.opt_level == DEFAULT_OPT_LEVEL:
        _log.warning(
            "npu-ops: %s %s, so it is rebuilt at -O1 and may be slower", program.name, fault
        )
        artifacts = artifacts_for(program, SAFE_OPT_LEVEL)
        if not (fault := fault_of(artifacts.xclbin)):
            note_miscompiled(program)
    if fault:
        level = " at -O1" if artifacts.opt_level else ""
        advice = "" if level else "; a bundle from `npu-ops build -O1` may pass"
        raise DeviceError(
            f"npu: {program.name} {fault}{level}, so it is refused{advice}. Please send the "
            "npu-ops maintainers the report that `npu-ops doctor --run` writes"
        )
    return artifacts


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
