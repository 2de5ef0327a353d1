"""A program's known answers, run on first use, because core compilers have miscompiled before."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from npu_ops.hardware.errors import DeviceError
from npu_ops.hardware.formats import Array
from npu_ops.hardware.schedule import Schedule
from npu_ops.runtime.buffers import Region
from npu_ops.runtime.xrt.diagnosis import NpuStack
from npu_ops.runtime.xrt.memory import PinnedMemory
from npu_ops.toolchain.cache import cached, checksum
from npu_ops.toolchain.program import ArrayProgram, KnownAnswer

Run = Callable[[Schedule, Sequence[Region]], object]


def self_test(
    program: ArrayProgram, xclbin: Path, stack: NpuStack, memory: PinnedMemory, run: Run
) -> None:
    """Pass or raise. Only a pass is remembered, for this xclbin on this chip and these versions."""

    def test(_: Path) -> None:
        answers = program.known_answers()
        # Twice over, as cores keep their state from one run to the next.
        for number, answer in 2 * list(enumerate(answers, start=1)):
            if not answer.holds(_operands_after(answer, memory, run)):
                raise DeviceError(
                    f"npu: {program.name} gave wrong values in self-test {number} of "
                    f"{len(answers)}, so it is refused; please report this to the npu-ops "
                    "maintainers with the output of `npu-ops doctor --json`"
                )

    cached(f"self-test-{program.name}", [checksum(xclbin), stack.chip, stack.versions], test)


def _operands_after(answer: KnownAnswer, memory: PinnedMemory, run: Run) -> list[Array]:
    blocks = [memory.pinned(operand.nbytes) for operand in answer.operands]
    arrays = [
        np.asarray(block).view(operand.dtype).reshape(operand.shape)
        for block, operand in zip(blocks, answer.operands, strict=True)
    ]
    for array, operand in zip(arrays, answer.operands, strict=True):
        np.copyto(array, operand)
    run(answer.schedule, [block.whole() for block in blocks])
    return arrays
