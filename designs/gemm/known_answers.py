"""A small product for each program, whose result NumPy works out."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from npu_ops.designs.gemm.epilogue import (
    Epilogue,
    Instruction,
    Op,
    Register,
    Stages,
    requantizing,
    scaling,
)
from npu_ops.designs.gemm.kernels import SQUARE_COLUMNS, SQUARE_ROWS, Kernel
from npu_ops.designs.gemm.products import product_schedules
from npu_ops.designs.gemm.spec import OPERAND_BUFFER, OUT_BUFFER, Gemm, Grid, Matrix, Result
from npu_ops.hardware.formats import F32, I8, I32, Array, DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.toolchain.program import KnownAnswer

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "fused": np.abs,
    "soft_relu": lambda x: np.logaddexp(0, x),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "sqrt": lambda x: np.sqrt(np.where(x < 0, np.nan, x)),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
}
_SCALE = 1 / 16


def known_answers(kernel: Kernel) -> list[KnownAnswer]:
    """One with a 32-bit result, and for a plain program one of the input's type too."""
    integers, plain = kernel.dtype == I8, kernel.epilogue == "plain"
    dtypes = [I32 if integers else F32, kernel.dtype] if plain else [F32]
    return [_known_answer(kernel, dtype) for dtype in dict.fromkeys(dtypes)]


def _known_answer(kernel: Kernel, out_dtype: DType) -> KnownAnswer:
    # Every edge is ragged, and small integers are exact in every multiplier.
    rows, columns, depth = (
        (SQUARE_ROWS + 3, SQUARE_COLUMNS + 4, 260) if kernel.square else (19, 52, 44)
    )
    random = np.random.default_rng(0)
    a, b, bias = (random.integers(-2, 3, n) for n in ((rows, depth), (depth, columns), columns))
    out = np.zeros((rows, columns), out_dtype)
    stored_b = np.ascontiguousarray(b.T if kernel.b_transposed else b)
    operands = [a.astype(kernel.dtype), stored_b.astype(kernel.dtype), out, bias.astype(F32)]
    a_pitch, b_pitch, out_pitch = (array.strides[0] // WORD_BYTES for array in operands[:3])

    expected = (a @ b).astype(np.float64)
    result = Result(Grid(OUT_BUFFER, out.itemsize, (out_pitch,)))
    if kernel.epilogue != "plain":
        expected = _ACTIVATIONS[kernel.epilogue](expected * _SCALE + bias)
        result = result._replace(epilogue=_epilogue(kernel), bias=Grid(OPERAND_BUFFER, 4, (0,)))
    elif out_dtype == I8:
        expected = np.rint(expected * _SCALE)
        result = result._replace(epilogue=requantizing(_SCALE))

    matrices = Matrix(False, a_pitch), Matrix(kernel.b_transposed, b_pitch)
    precision = kernel.multiplier.precision
    spec = Gemm(kernel.dtype, precision, (), rows, columns, depth, *matrices, result)
    _, (schedule,) = product_schedules(kernel, spec)

    def holds(after: Sequence[Array]) -> bool:
        got = after[OUT_BUFFER - 1].astype(np.float64)
        return np.allclose(got, expected, rtol=1e-6, atol=1e-30, equal_nan=True)

    return KnownAnswer(schedule, operands, holds)


def _epilogue(kernel: Kernel) -> Epilogue:
    hard = None if kernel.epilogue == "fused" else kernel.epilogue
    to_float = (Instruction(Op.FROM_INTEGER),) if kernel.dtype == I8 else ()
    stages = Stages(
        alpha=to_float + scaling(_SCALE),
        bias=(Instruction(Op.ADD, right=Register.OPERAND),),
        first_activation=(Instruction(Op.HARD if hard else Op.ABS),),
    )
    return Epilogue(stages, hard)
