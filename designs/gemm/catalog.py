"""Every program that `gemm` and `conv2d` can build."""

from npu_ops.designs.catalog import Operator
from npu_ops.designs.gemm.epilogue import EPILOGUE_KINDS
from npu_ops.designs.gemm.kernels import SQUARE_DTYPES, Kernel, multiplier_for
from npu_ops.designs.gemm.programs import program_for
from npu_ops.designs.gemm.spec import PRECISIONS
from npu_ops.designs.gemm.variants import CONVOLUTION_VARIANTS, GEMM_VARIANTS
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import FLOATS, I8, DType
from npu_ops.toolchain.program import ArrayProgram


def _programs(chip: Chip, dtype: DType) -> list[ArrayProgram]:
    multipliers = dict.fromkeys(multiplier_for(chip, dtype, precision) for precision in PRECISIONS)
    layouts = [(False, False)]
    if dtype in SQUARE_DTYPES:
        layouts += [(True, False), (True, True)]
    return [
        program_for(Kernel(chip, dtype, multiplier, epilogue, *layout))
        for multiplier in multipliers
        for layout in layouts
        for epilogue in EPILOGUE_KINDS
    ]


OPERATOR = Operator(
    "gemm", ("gemm", "conv2d"), (*GEMM_VARIANTS, *CONVOLUTION_VARIANTS), (*FLOATS, I8), _programs
)
