"""The array program behind each kernel."""

from functools import cache, partial

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.gemm.design import gemm_design
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.known_answers import known_answers
from npu_ops.toolchain.program import ArrayProgram


@cache
def program_for(kernel: Kernel) -> ArrayProgram:
    return ArrayProgram(
        kernel.name,
        kernel.chip,
        design=partial(gemm_design, kernel),
        source=CORES_FOLDER / "gemm" / "gemm.cc",
        defines=kernel.defines,
        known_answers=partial(known_answers, kernel),
    )
