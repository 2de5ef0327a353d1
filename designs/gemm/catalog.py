"""Every program that `gemm` and `conv2d` can build: one for each type and precision."""

from npu_ops.designs.catalog import Operator
from npu_ops.designs.gemm.kernels import PRECISIONS, kernel_for
from npu_ops.designs.gemm.plan import program_for
from npu_ops.designs.gemm.variants import VARIANTS
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import FLOATS, I8, DType
from npu_ops.toolchain.program import ArrayProgram


def _programs(chip: Chip, dtype: DType) -> list[ArrayProgram]:
    kernels = dict.fromkeys(kernel_for(chip, dtype, precision) for precision in PRECISIONS)
    return [program_for(kernel) for kernel in kernels]


OPERATOR = Operator("gemm", ("gemm", "conv2d"), VARIANTS, (*FLOATS, I8), _programs)
