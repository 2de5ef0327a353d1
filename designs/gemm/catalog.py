"""Every program that `gemm` and `conv2d` can build: one for each type, precision and family."""

from npu_ops.designs.catalog import Operator
from npu_ops.designs.gemm.kernels import PRECISIONS, Family, kernel_for
from npu_ops.designs.gemm.products.plan import program_for
from npu_ops.designs.gemm.products.variants import VARIANTS
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import FLOATS, I8, DType
from npu_ops.toolchain.program import ArrayProgram


def _programs(chip: Chip, dtype: DType) -> list[ArrayProgram]:
    kernels = dict.fromkeys(
        kernel_for(chip, dtype, precision, family) for precision in PRECISIONS for family in Family
    )
    return [program_for(kernel) for kernel in kernels]


OPERATOR = Operator("gemm", ("gemm", "conv2d"), VARIANTS, (*FLOATS, I8), _programs)
