"""Small products for each program, whose results NumPy works out."""

import math
from collections.abc import Sequence

import numpy as np

from npu_ops.designs.gemm.epilogue import OperandType, Stage, epilogue_for, scaling
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.schedule import schedules
from npu_ops.designs.gemm.spec import Axis, Product
from npu_ops.designs.gemm.tiles import Tiles
from npu_ops.designs.gemm.tiling import best_tiling
from npu_ops.hardware.formats import F32, Array, DType
from npu_ops.hardware.views import View
from npu_ops.toolchain.program import KnownAnswer

# Every edge is ragged, and small integers are exact in every multiplier.
_ROWS, _DEPTH, _COLUMNS = 19, 76, 52
_SCALE = 1 / 16
_OUT = 2


def known_answers(kernel: Kernel) -> list[KnownAnswer]:
    """One through a bias and gelu to f32, and one to the inputs' type."""
    return [_known_answer(kernel, dtype) for dtype in dict.fromkeys((F32, kernel.dtype))]


def _known_answer(kernel: Kernel, out_dtype: DType) -> KnownAnswer:
    random, dtype = np.random.default_rng(0), kernel.dtype
    a, b, bias = (
        random.integers(-2, 3, n) for n in ((_ROWS, _DEPTH), (_DEPTH, _COLUMNS), _COLUMNS)
    )
    shape = 1, 1, _ROWS, _COLUMNS
    arrays = [a.astype(dtype), b.astype(dtype), np.zeros(shape, out_dtype), bias.astype(F32)]
    a_view, b_view, out, bias_view = (
        View.contiguous(number, (1, 1, 1, *array.shape)[-4:], array.dtype)
        for number, array in enumerate(arrays, start=1)
    )
    expected = (a @ b) * _SCALE + bias
    stages = *scaling(_SCALE), Stage("add", operand=0)
    if out_dtype == F32:
        stages += (Stage("gelu"),)
        expected = expected * np.vectorize(math.erfc)(-expected / math.sqrt(2)) / 2
    else:
        expected = (np.rint(expected) if out_dtype.kind == "i" else expected).astype(out_dtype)
    product = Product(
        *(a_view, b_view.swapaxes(-1, -2), Axis.plain(1), Axis.plain(_ROWS), _DEPTH, out),
        epilogue_for(stages, (OperandType(F32, is_row=True),), dtype, out_dtype),
        (bias_view.broadcast_to(shape),),
    )
    _, cycles, tiling = best_tiling(kernel, product)
    (schedule,) = schedules(kernel, Tiles(kernel, product, tiling).rounds(cycles))

    def holds(after: Sequence[Array]) -> bool:
        got, wanted = (each.astype(np.float64) for each in (after[_OUT], expected))
        return np.allclose(got, wanted, rtol=1e-6, atol=1e-30)

    return KnownAnswer(schedule, arrays, holds)
