"""Small products and windows for each program, whose results NumPy works out."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_ops.designs.gemm.commands import Combine
from npu_ops.designs.gemm.epilogue import OperandType, Stage, epilogue_for, scaling
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.map_spec import Map, Window
from npu_ops.designs.gemm.map_tiles import MapTiles
from npu_ops.designs.gemm.map_tiling import best_tile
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
    """One through a bias and gelu to f32, one to the inputs' type, and two windows."""
    products = [_known_answer(kernel, dtype) for dtype in dict.fromkeys((F32, kernel.dtype))]
    return [*products, *(_window(kernel, each) for each in (Combine.LARGER, Combine.MULTIPLY_ADD))]


def _window(kernel: Kernel, combine: Combine) -> KnownAnswer:
    """Of three pixels in a row, plus a number for each pixel, which the cores spread."""
    random, taps, pixels = np.random.default_rng(0), 3, _ROWS - 2
    x, weights, added = (
        random.integers(-2, 3, n) for n in ((_ROWS, _COLUMNS), (taps, _COLUMNS), (pixels, 1))
    )
    windows, sums = sliding_window_view(x, taps, axis=0), combine is Combine.MULTIPLY_ADD
    expected = ((windows * weights.T).sum(-1) if sums else windows.max(-1)) + added
    shape, dtype = (1, 1, pixels, _COLUMNS), kernel.dtype
    arrays = [x.astype(dtype), weights.astype(dtype), np.zeros(shape, F32), added.astype(F32)]
    x_view, weights_view, out, added_view = _as_views(arrays)
    axes = Axis.plain(1), Axis(_ROWS, taps, 1, 1, 0, pixels)
    window = Window(combine, *axes, weights=weights_view[0, 0] if sums else None)
    epilogue = epilogue_for((Stage("add", operand=0),), (OperandType(F32, False),), dtype, F32)
    job = Map(x_view, out, epilogue, (added_view.broadcast_to(shape),), window)
    tile, cycles = best_tile(kernel, job)
    (schedule,) = schedules(kernel, MapTiles(kernel, job, tile).rounds(cycles))
    return KnownAnswer(schedule, arrays, lambda after: np.array_equal(after[_OUT][0, 0], expected))


def _as_views(arrays: Sequence[Array]) -> list[View]:
    return [
        View.contiguous(number, (1, 1, 1, *array.shape)[-4:], array.dtype)
        for number, array in enumerate(arrays, start=1)
    ]


def _known_answer(kernel: Kernel, out_dtype: DType) -> KnownAnswer:
    random, dtype = np.random.default_rng(0), kernel.dtype
    a, b, bias = (
        random.integers(-2, 3, n) for n in ((_ROWS, _DEPTH), (_DEPTH, _COLUMNS), _COLUMNS)
    )
    shape = 1, 1, _ROWS, _COLUMNS
    arrays = [a.astype(dtype), b.astype(dtype), np.zeros(shape, out_dtype), bias.astype(F32)]
    a_view, b_view, out, bias_view = _as_views(arrays)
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
