"""The ways to run a matrix product or a convolution, best first."""

from dataclasses import dataclass

from npu_ops.designs.gemm.jobs import ROUND_CYCLE_BUDGET
from npu_ops.designs.gemm.kernels import (
    CHUNK_BYTES,
    SQUARE_COLUMNS,
    SQUARE_DTYPES,
    SQUARE_ROWS,
    Kernel,
    multiplier_for,
)
from npu_ops.designs.gemm.long_sums import partial_slices
from npu_ops.designs.gemm.spec import Convolution, Gemm
from npu_ops.designs.gemm.tiling import square_tiling
from npu_ops.designs.variants import Variant
from npu_ops.hardware.chips import Chip


@dataclass(frozen=True)
class GemmVariant(Variant[Gemm]):
    square: bool = False
    b_by_column: bool = False


def kernel_for(spec: Gemm | Convolution, chip: Chip, *, square: bool = False) -> Kernel:
    multiplier = multiplier_for(chip, spec.dtype, spec.precision)
    epilogue = spec.result.epilogue.kind
    if isinstance(spec, Gemm):
        return Kernel(chip, spec.dtype, multiplier, epilogue, square, square and spec.b.transposed)
    # A network's convolutions share one program, as a switch can outlast all of their work.
    return Kernel(chip, spec.dtype, multiplier, "fused" if epilogue == "plain" else epilogue)


def _not_square(spec: Gemm, chip: Chip) -> str | None:
    if spec.dtype not in SQUARE_DTYPES:
        return "takes bfloat16 and int8"
    if spec.a.transposed:
        return "takes no transposed a"
    # Below these, most of the array would be idle.
    rows, columns = SQUARE_ROWS * chip.columns // 4, 2 * SQUARE_COLUMNS
    depth = CHUNK_BYTES // spec.dtype.itemsize
    if spec.rows < rows or spec.columns < columns or spec.depth < depth:
        return f"needs M of {rows}, N of {columns} and K of {depth} or more"
    for grid in spec.result.operands:
        if grid.one_column:
            return "takes no operand that broadcasts along N"
        if spec.b.transposed and grid.element_bytes == 2 and spec.columns % 2:
            return "takes no 16-bit operand with a transposed b and an odd N"
    kernel = kernel_for(spec, chip, square=True)
    if partial_slices(kernel, spec):
        return "has no room for the totals that so long a sum needs"
    if square_tiling(kernel, spec).round_cycles > ROUND_CYCLE_BUDGET:
        return "could pass the driver's time-out on so long a K"
    return None


def _not_skinny(spec: Gemm, chip: Chip) -> str | None:
    if spec.rows <= 16 or (spec.rows <= 64 and spec.columns >= 256):
        return None
    return "needs M of 16 or less, or of 64 or less with N of 256 or more"


GEMM_VARIANTS = (
    GemmVariant(
        "square",
        f"large bfloat16 and int8 products: {SQUARE_ROWS} x {SQUARE_COLUMNS} sums in each core",
        _not_square,
        square=True,
    ),
    GemmVariant(
        "skinny", "few rows: every core takes columns of its own", _not_skinny, b_by_column=True
    ),
    GemmVariant("tall", "any product: tiles sized at run time", lambda spec, chip: None),
)

CONVOLUTION_VARIANTS: tuple[Variant[Convolution], ...] = (
    Variant("patches", "conv2d: a tile's pixels serve all its taps", lambda spec, chip: None),
)
