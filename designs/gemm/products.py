"""The runs of one matrix product."""

import math
from collections.abc import Iterator
from itertools import accumulate, product

import numpy as np

from npu_ops.designs.gemm.flexible import Chunks, Product
from npu_ops.designs.gemm.headers import epilogue_words
from npu_ops.designs.gemm.jobs import Job, schedules
from npu_ops.designs.gemm.kernels import COLUMN_STEP, CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.long_sums import partial_slices
from npu_ops.designs.gemm.shares import Cut, Share, spread
from npu_ops.designs.gemm.spec import Gemm
from npu_ops.designs.gemm.square import SquareProduct
from npu_ops.designs.gemm.tiling import Tiling, flexible_tiling, square_tiling
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES


def product_schedules(
    kernel: Kernel, spec: Gemm, *, b_by_column: bool = False
) -> tuple[Tiling, tuple[Schedule, ...]]:
    if kernel.square:
        tiling = square_tiling(kernel, spec)
    else:
        tiling = flexible_tiling(kernel, spec, b_by_column=b_by_column)
    jobs = _jobs(kernel, spec, tiling, b_by_column)
    return tiling, schedules(kernel, jobs, epilogue_words(spec.result, row_axes=1))


def _jobs(kernel: Kernel, spec: Gemm, tiling: Tiling, b_by_column: bool) -> Iterator[Job]:
    partial = partial_slices(kernel, spec)
    for rows, columns in product(tiling.rows.cuts(spec.rows), tiling.columns.cuts(spec.columns)):
        shape = (*spec.batch, len(rows.starts), len(columns.starts))
        *batch, row_block, column_block = np.indices(shape).reshape(len(shape), -1)
        starts = np.stack([*batch, rows.starts[row_block]], axis=1)
        whole = Share(starts, rows.counts[:1], columns.starts[column_block], columns.counts)
        a, b = (starts[:, :-1] @ np.array(m.batch_strides, np.int64) for m in (spec.a, spec.b))
        chunks = Chunks(spec.depth, tiling.chunk, spec.dtype.itemsize)
        flexible = Product(spec, chunks, a, b, tiling.row_room, tiling.row_steps, partial)
        if b_by_column:
            flows = flexible.skinny(_side_by_side(whole))
        elif kernel.square:
            flows = SquareProduct(spec, a, b).flows(_one_below_another(whole, rows))
        else:
            flows = flexible.tall(_one_below_another(whole, rows))
        yield Job(range(math.prod(shape)), *flows, tiling.round_cycles)


def _one_below_another(whole: Share, rows: Cut) -> list[Share]:
    shares = []
    for first, count in zip(accumulate(rows.counts, initial=0), rows.counts, strict=False):
        starts = whole.starts.copy()
        starts[:, -1] += first
        shares.append(whole._replace(starts=starts, extents=(count,)))
    return shares


def _side_by_side(whole: Share) -> list[Share]:
    """Each column's stream brings its own part of B, so those parts are made even."""
    total, columns = sum(whole.counts), len(whole.counts) // CORES_PER_COLUMN
    shares, first = [], 0
    # A wide B binds by its streams, so its parts need only be whole words, in any type.
    step = WORD_BYTES if total > len(whole.counts) * COLUMN_STEP else COLUMN_STEP
    for count in spread(total, columns, step):
        counts = spread(count, CORES_PER_COLUMN, COLUMN_STEP)
        shares.append(whole._replace(first_columns=whole.first_columns + first, counts=counts))
        first += count
    return shares
