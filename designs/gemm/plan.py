"""From a spec to a plan."""

import math
from functools import lru_cache

from npu_ops.designs.gemm.convolution import convolution_schedules
from npu_ops.designs.gemm.products import product_schedules
from npu_ops.designs.gemm.programs import program_for
from npu_ops.designs.gemm.spec import Convolution, Gemm, Grid, Result, stored
from npu_ops.designs.gemm.variants import CONVOLUTION_VARIANTS, GEMM_VARIANTS, kernel_for
from npu_ops.designs.variants import choose
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.plan import Plan


@lru_cache(maxsize=128)
def plan_gemm(spec: Gemm, chip: Chip, forced: str | None) -> Plan:
    spec = _with_batch_as_rows(spec)
    variant, choice = choose("gemm", GEMM_VARIANTS, spec, chip, forced)
    kernel = kernel_for(spec, chip, square=variant.square)
    tiling, schedules = product_schedules(kernel, spec, b_by_column=variant.b_by_column)
    shape = (*spec.batch, spec.rows, spec.columns)
    unit = "column" if tiling.columns.ways == 1 else "core"
    lines = (
        stored(spec.batch, spec.a.batch_strides) * spec.rows
        + stored(spec.batch, spec.b.batch_strides) * spec.columns
    )
    return Plan(
        program_for(kernel),
        schedules,
        choice,
        f"{tiling.rows.tile} x {tiling.columns.tile} sums in each {unit}, "
        f"K in chunks of {tiling.chunk}",
        lines * spec.depth * spec.dtype.itemsize + spec.result.operand_bytes(shape),
        math.prod(shape) * spec.result.out.element_bytes,
        math.prod(shape) * spec.depth,
    )


@lru_cache(maxsize=128)
def plan_convolution(spec: Convolution, chip: Chip, forced: str | None) -> Plan:
    _, choice = choose("conv2d", CONVOLUTION_VARIANTS, spec, chip, forced)
    kernel = kernel_for(spec, chip)
    tiling, schedules = convolution_schedules(kernel, spec)
    down, across = spec.down, spec.across
    shape = (spec.images, down.outputs, across.outputs, spec.filters)
    depth = down.taps * across.taps * spec.channels
    pixels = spec.images * math.prod(
        min(axis.size, axis.outputs * axis.taps) for axis in (down, across)
    )
    pixel_bytes = spec.channels * spec.dtype.itemsize
    # A first layer's pixels may overlap.
    own_bytes = min(pixel_bytes, spec.image_strides[-1] * WORD_BYTES or pixel_bytes)
    read_bytes = pixels * own_bytes + depth * spec.filters * spec.dtype.itemsize
    unit = "column" if tiling.filters.ways == 1 else "core"
    return Plan(
        program_for(kernel),
        schedules,
        choice,
        f"{tiling.down.tile} x {tiling.across.tile} pixels by {tiling.filters.tile} filters "
        f"in each {unit}, channels in chunks of {tiling.chunk}",
        read_bytes + spec.result.operand_bytes(shape),
        math.prod(shape) * spec.result.out.element_bytes,
        math.prod(shape) * depth,
    )


def _with_batch_as_rows(spec: Gemm) -> Gemm:
    """Matrices that share one B and follow each other evenly are rows of one taller matrix."""
    while spec.batch and not spec.a.transposed:
        (*a_outer, a_stride), (*b_outer, b_stride) = spec.a.batch_strides, spec.b.batch_strides
        result, size, rows = spec.result, spec.batch[-1], spec.rows
        pairs = [(a_stride, spec.a.pitch)]
        pairs += [(g.strides[-2], g.strides[-1]) for g in (result.out, *result.operands)]
        even = rows == 1 or all(outer == rows * inner for outer, inner in pairs)
        if size > 1 and (b_stride or not a_stride or not even):
            break
        takes_batch_stride = rows == 1 and size > 1
        spec = spec._replace(
            batch=spec.batch[:-1],
            rows=size * rows,
            a=spec.a._replace(
                pitch=a_stride if takes_batch_stride else spec.a.pitch, batch_strides=tuple(a_outer)
            ),
            b=spec.b._replace(batch_strides=tuple(b_outer)),
            result=Result(
                _merged(result.out, takes_batch_stride),
                result.epilogue,
                result.bias and _merged(result.bias, takes_batch_stride),
                result.element_wise and _merged(result.element_wise, takes_batch_stride),
                result.scale and _merged(result.scale, takes_batch_stride),
            ),
        )
    return spec


def _merged(grid: Grid, takes_batch_stride: bool) -> Grid:
    *outer, batch_stride, row_stride = grid.strides
    return grid._replace(strides=(*outer, batch_stride if takes_batch_stride else row_stride))
