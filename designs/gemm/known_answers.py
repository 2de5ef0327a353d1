"""Small products and windows for each program, whose results NumPy works out."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.attention.blocks import block_attention
from npu_ops.designs.gemm.attention.plan import Attention
from npu_ops.designs.gemm.commands.coded import Expand, MultiplyRows
from npu_ops.designs.gemm.commands.element_wise import Rounding, Term
from npu_ops.designs.gemm.commands.rows import Normalise
from npu_ops.designs.gemm.commands.taps import Combine, Taps
from npu_ops.designs.gemm.epilogue.quantised import quantised_epilogue
from npu_ops.designs.gemm.epilogue.stages import OperandType, Stage, epilogue_for, scaling
from npu_ops.designs.gemm.few_rows.layout import MOST_ROWS, best_row_tiling
from npu_ops.designs.gemm.few_rows.plan import FewRows
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.maps.spec import Map, Window
from npu_ops.designs.gemm.maps.tiles import MapTiles
from npu_ops.designs.gemm.maps.tiling import best_tile
from npu_ops.designs.gemm.products.expansion import (
    GROUP_DEPTH,
    Codes,
    expansion_of,
    lay_out,
)
from npu_ops.designs.gemm.products.packing import Packer, Packing, packings_for
from npu_ops.designs.gemm.products.spec import Product
from npu_ops.designs.gemm.products.tiles import Tiles
from npu_ops.designs.gemm.products.tiling import best_in_place, best_tiling
from npu_ops.designs.gemm.rows.fused_norms import norm_tiles
from npu_ops.designs.gemm.rows.norms import Kind, Norm, NormTiles
from npu_ops.designs.gemm.scheduling.rounds import schedules
from npu_ops.hardware.formats import F32, I8, U8, Array, DType
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import ceildiv
from npu_ops.hardware.views import View
from npu_ops.toolchain.program import KnownAnswer

# Every edge is ragged, and small integers are exact in every multiplier.
_ROWS, _DEPTH, _COLUMNS = 19, 76, 52
_SHAPE, _AXES = (1, 1, _ROWS, _COLUMNS), (Axis.identity(1), Axis.identity(_ROWS))
_SCALE, _KEYS = 1 / 16, 411
_OUT = 2


def known_answers(kernel: Kernel) -> list[KnownAnswer]:
    """Products to f32 and to the inputs' type, and one for each command that those miss."""
    answers = [_product(kernel, F32, False), _product(kernel, kernel.dtype, True)]
    if kernel.multiplies_streams:
        answers.append(_packed(kernel))
    if kernel.runs(Taps):
        answers += (_window(kernel, each) for each in (Combine.LARGER, Combine.MULTIPLY_ADD))
    if kernel.dtype == I8:
        answers.append(_requantised(kernel))
    elif kernel.runs(Expand):
        answers.append(_expanded(kernel, _ROWS))
    if kernel.runs(MultiplyRows):
        answers.append(_expanded(kernel, MOST_ROWS))
    if kernel.runs(Normalise):
        answers.append(_layer_norm(kernel))
    if kernel.has_fused_softmax:
        answers.append(_attention(kernel))
    return answers if kernel.dtype == I8 else [*answers, _softmax(kernel)]


def _packed(kernel: Kernel) -> KnownAnswer:
    """The array packs both factors. It multiplies those, and then plain A by the packed B."""
    factors = np.random.default_rng(0).integers(-2, 3, (_ROWS + _COLUMNS, _DEPTH))
    expected, sums = factors[:_ROWS] @ factors[_ROWS:].T, kernel.sum_dtype
    arrays = [factors.astype(kernel.dtype), np.zeros((2, *_SHAPE[1:]), sums)]
    both, out = _views(arrays)
    a, b = both[:, :, :_ROWS], both[:, :, _ROWS:]
    epilogue = epilogue_for((), (), kernel.dtype, sums)
    plain = Product(a, b, *_AXES, _DEPTH, out[:1], epilogue, drift=_DEPTH)
    in_place = best_in_place(kernel, plain)
    steps, packed = [], []
    for view, packing in zip((a, b), packings_for(kernel, in_place.tiling), strict=True):
        sizes = view.shape[-2], _DEPTH
        arrays.append(np.zeros(packing.shape((1, sizes[0], 1, _DEPTH), kernel.dtype), U8))
        packed.append(packing.of(View.contiguous(len(arrays), arrays[-1].shape, U8)))
        steps.append(Packer(kernel, view, packed[-1], packing.role, sizes).rounds())
    streamed = plain._replace(a=packed[0], b=packed[1])
    listed = plain._replace(b=packed[1], out=out[1:])
    for product, estimate in (streamed, in_place), (listed, best_tiling(kernel, listed)):
        steps.append(Tiles(kernel, product, estimate.tiling).rounds(estimate.round_cycles))
    schedule = reduce(Schedule.then, (run for each in steps for run in schedules(kernel, each)))
    return KnownAnswer(schedule, arrays, lambda after: bool((after[1] == expected).all()))


def _layer_norm(kernel: Kernel) -> KnownAnswer:
    x = np.random.default_rng(0).integers(90, 99, (_ROWS, 96))
    expected = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    arrays = [x.astype(kernel.dtype), np.zeros(x.shape, kernel.dtype)]
    source, target = (view[0, 0] for view in _views(arrays))
    tiles = norm_tiles(kernel, Norm(Kind.LAYER_NORM, source, target))
    (schedule,) = schedules(kernel, tiles.rounds())
    return KnownAnswer(
        schedule, arrays, lambda after: np.allclose(after[1].astype(F32), expected, 0.005, 0.001)
    )


def _attention(kernel: Kernel) -> KnownAnswer:
    """Over several chunks of keys, the last of which is short."""
    random = np.random.default_rng(0)
    q, k, v = (random.integers(-2, 3, (n, _COLUMNS)) for n in (_ROWS, _KEYS, _KEYS))
    weights = np.exp(q @ k.T * _SCALE)
    expected = weights @ v / weights.sum(axis=1, keepdims=True)
    arrays = [x.astype(kernel.dtype) for x in (q, k, v, np.zeros_like(q))]
    q_view, k_view, v_view, out = _views(arrays)
    tiles = block_attention(kernel, Attention(q_view, k_view, v_view, out, None, _SCALE, False))
    assert tiles
    (schedule,) = schedules(kernel, tiles.rounds())
    return KnownAnswer(
        schedule, arrays, lambda after: np.allclose(after[3].astype(F32), expected, 0.01, 0.01)
    )


def _softmax(kernel: Kernel) -> KnownAnswer:
    """It takes a maximum and a sum of each row, and would overflow without the first."""
    x = np.random.default_rng(0).integers(-4, 5, (_ROWS, _COLUMNS))
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    arrays = [(x + 200 * (np.arange(_ROWS)[:, None] % 3 - 1)).astype(F32), np.zeros(x.shape, F32)]
    source, target = (view[0, 0] for view in _views(arrays))
    (schedule,) = schedules(kernel, NormTiles(kernel, Norm(Kind.SOFTMAX, source, target)).rounds())
    return KnownAnswer(schedule, arrays, lambda after: np.allclose(after[1], expected, 1e-6, 0))


def _requantised(kernel: Kernel) -> KnownAnswer:
    """From uint8 to uint8, with ties, a clamp and saturation, then a table and a new scale."""
    random, shift, low, zero_point = np.random.default_rng(0), 4, -56, 77
    a, b = random.integers(126, 131, (_ROWS, _DEPTH)), random.integers(-99, 99, (_DEPTH, _COLUMNS))
    table, unsigned, halved = random.permutation(256), Term(-128, -128, 1), Rounding(1, 0, 255, 3)
    stages = (
        Stage("requantise", (1, True, *Rounding(shift, low, 255 - zero_point, zero_point))),
        Stage("look_up", tuple(table.tolist())),
        Stage("recode", (*unsigned, *Term(0, 0, 0), *halved)),
    )
    codes = np.maximum(np.rint((a - 128) @ b / 2**shift), low) + zero_point
    expected = np.rint(table[codes.clip(0, 255).astype(int)] / 2) + 3
    arrays = [a.astype(U8), b.astype(I8), np.zeros(_SHAPE, U8)]
    a_view, b_view, out = _views(arrays)
    epilogue = quantised_epilogue(stages, (), U8)
    product = Product(a_view, b_view.swapaxes(-1, -2), *_AXES, _DEPTH, out, epilogue)
    return _answer(kernel, product, arrays, expected)


def _expanded(kernel: Kernel, rows: int) -> KnownAnswer:
    """With a weight in 4 bits, which has scales and zero points."""
    random, groups = np.random.default_rng(0), (_COLUMNS, ceildiv(_DEPTH, GROUP_DEPTH))
    a, scales = random.integers(-2, 3, (rows, _DEPTH)), random.integers(1, 3, groups)
    values, zero_points = (random.integers(0, 16, n) for n in ((_COLUMNS, _DEPTH), groups))
    group = np.arange(_DEPTH) // GROUP_DEPTH
    expected = a @ ((values - zero_points[:, group]) * scales[:, group]).T
    codes = Codes(kernel.dtype, 4, values.astype(U8), scales.astype(kernel.dtype), zero_points)
    packing = Packing.of_b(_COLUMNS)._replace(expansion=(expansion := expansion_of(codes)))
    b = np.zeros(packing.shape((_COLUMNS, 1, _DEPTH), kernel.dtype), U8)
    lay_out(b[:, 0], codes, expansion)
    arrays = [a.astype(kernel.dtype), b, np.zeros((1, 1, rows, _COLUMNS), F32)]
    a_view, b_view, out = _views(arrays)
    epilogue = epilogue_for((), (), kernel.dtype, F32)
    axes = Axis.identity(1), Axis.identity(rows)
    product = Product(a_view, packing.of(b_view[None]), *axes, _DEPTH, out, epilogue)
    # Sums of small integers are exact, so the short path needs no room for their roundings.
    product = product._replace(drift=_DEPTH * (rows <= MOST_ROWS))
    return _answer(kernel, product, arrays, expected)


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
    x_view, weights_view, out, added_view = _views(arrays)
    axes = Axis.identity(1), Axis(_ROWS, pixels, taps)
    window = Window(combine, *axes, weights=weights_view[0, 0] if sums else None)
    epilogue = epilogue_for((Stage("add", operand=0),), (OperandType(F32, False),), dtype, F32)
    job = Map(x_view, out, epilogue, (added_view.broadcast_to(shape),), window)
    tile, cycles = best_tile(kernel, job)
    (schedule,) = schedules(kernel, MapTiles(kernel, job, tile).rounds(cycles))
    return KnownAnswer(schedule, arrays, lambda after: np.array_equal(after[_OUT][0, 0], expected))


def _product(kernel: Kernel, out_dtype: DType, transposes_b: bool) -> KnownAnswer:
    random, dtype = np.random.default_rng(0), kernel.dtype
    a, b, bias = (
        random.integers(-2, 3, n) for n in ((_ROWS, _DEPTH), (_DEPTH, _COLUMNS), _COLUMNS)
    )
    stored = (b.T if transposes_b else b).astype(dtype, order="C")
    arrays = [a.astype(dtype), stored, np.zeros(_SHAPE, out_dtype), bias.astype(F32)]
    a_view, b_view, out, bias_view = _views(arrays)
    expected = (a @ b) * _SCALE + bias
    stages = *scaling(_SCALE), Stage("add", operand=0)
    is_gated = kernel.has_gate and out_dtype == dtype
    if out_dtype == F32 or is_gated:
        stages += (Stage("gelu"),)
        expected = expected * np.vectorize(math.erfc)(-expected / math.sqrt(2)) / 2
    else:
        expected = (np.rint(expected) if out_dtype.kind == "i" else expected).astype(out_dtype)
    product = Product(
        *(a_view, b_view if transposes_b else b_view.swapaxes(-1, -2), *_AXES, _DEPTH, out),
        epilogue_for(stages, (OperandType(F32, is_row=True),), dtype, out_dtype).on(kernel),
        (bias_view.broadcast_to(_SHAPE),),
    )
    return _answer(kernel, product, arrays, expected, 0.6 * 2**-7 if is_gated else 1e-6)


def _views(arrays: Sequence[Array]) -> list[View]:
    return [
        View.contiguous(number, (1, 1, 1, *array.shape)[-4:], array.dtype)
        for number, array in enumerate(arrays, start=1)
    ]


def _answer(
    kernel: Kernel, product: Product, arrays: list[Array], expected: Array, tolerance: float = 1e-6
) -> KnownAnswer:
    if product.out.shape[-2] <= MOST_ROWS and (few := best_row_tiling(kernel, product)):
        rounds = FewRows(kernel, product, few).rounds()
    else:
        _, cycles, tiling = best_tiling(kernel, product)
        rounds = Tiles(kernel, product, tiling).rounds(cycles)
    (schedule,) = schedules(kernel, rounds)

    def holds(after: Sequence[Array]) -> bool:
        got, wanted = (each.astype(np.float64) for each in (after[_OUT], expected))
        return np.allclose(got, wanted, rtol=tolerance, atol=1e-30)

    return KnownAnswer(schedule, arrays, holds)
