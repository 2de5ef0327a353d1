"""Max and average pooling on the matrix program, which spares a graph two context switches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.taps import Combine
from npu_ops.designs.gemm.epilogue.stages import Stage, scaling
from npu_ops.designs.gemm.kernels import Family
from npu_ops.designs.gemm.maps.spec import Map, Window
from npu_ops.designs.gemm.maps.windows import word_of
from npu_ops.designs.pool.divisors import tap_counts
from npu_ops.designs.pool.spec import Pool
from npu_ops.hardware.formats import F32, FLOATS, I8, I32, U8, Array, DType
from npu_ops.hardware.sizes import ceildiv
from npu_ops.hardware.views import View
from npu_ops.operators.lines import lies_in_lines
from npu_ops.operators.maps.lowering import MapOperation, fits, narrow_type, programs_of, run_jobs
from npu_ops.operators.maps.window_steps import as_nhwc, from_nhwc, window_job
from npu_ops.operators.quantisation.tensors import as_signed
from npu_ops.pipeline.lowering import HostTask, Lowering, Operation, Refusal

# A window with more taps is pooled down the image first, and then across it.
_MOST_JOINED_TAPS = 64
# Past about this many taps in all, the lanes are quicker even with two context switches.
_MOST_TAPS = 2**28


def on_matrix_program(
    in_lanes: Operation, pool: Pool, channels_first: bool, operations: Sequence[Operation]
) -> Operation:
    """The same pooling on the program of the operations' products, if it can run there."""
    dtypes = {"max": (*FLOATS, I8, U8), "avg": FLOATS}.get(pool.kind, ())
    converts = pool.dtype != pool.out_dtype and pool.dtype not in FLOATS
    if pool.dtype in dtypes and not (pool.return_indices or converts):
        for dtype, precision in programs_of(operations):
            if dtype == narrow_type([pool.dtype]):
                return MatrixPooling(dtype, pool, channels_first, in_lanes, precision=precision)
    return in_lanes


@dataclass(frozen=True)
class MatrixPooling(MapOperation):
    pool: Pool
    channels_first: bool
    in_lanes: Operation

    @property
    def line_axis(self) -> int:
        return -3 if self.channels_first else -1

    @property
    def needs(self) -> Family:
        return Family.VISION

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> Sequence[View] | Refusal:
        x, kernel = as_nhwc(inputs[0], self.channels_first), self.kernel(lowering)
        axes = self._axes()
        taps = x.shape[0] * x.shape[-1] * math.prod(axis.outputs * axis.taps for axis in axes)
        # The host would have to turn a tensor that lies channels-first, and the lanes need not.
        is_turned = lowering.on_device(x) and not lies_in_lines(lowering, x)
        trial = Lowering(lowering.chip, lowering.buffers)
        if (
            is_turned
            or not 0 < taps <= _MOST_TAPS
            or not all(fits(kernel, job) for job, _ in self._jobs(trial, x))
        ):
            return self.in_lanes.lower(lowering, inputs, out)
        jobs = self._jobs(lowering, x, out and as_nhwc(out, self.channels_first))
        for job, _ in jobs:
            run_jobs(self.pool.operator, lowering, kernel, [job])
        return from_nhwc(jobs[-1][1], self.channels_first, inputs[0].ndim)

    def _axes(self) -> list[Axis]:
        """Without the taps that lie past the image in every window, as they may in ceil mode."""
        axes = []
        for axis in self.pool.rows, self.pool.columns:
            taps = min(axis.taps, max(1, ceildiv(axis.before + axis.size, axis.dilation)))
            axes.append(axis._replace(taps=taps, after=0))
        return axes

    def _jobs(self, lowering: Lowering, x: View, out: View | None = None) -> list[tuple[Map, View]]:
        pool = self.pool
        down, across = self._axes()
        window = Window(Combine.MULTIPLY_ADD, down, across)
        if pool.kind == "max":
            least = -math.inf if pool.dtype in FLOATS else np.iinfo(pool.dtype).min
            window = Window(Combine.LARGER, down, across, word_of(least, pool.dtype))
        stages, operands = self._division(lowering)
        return pool_jobs(
            pool.operator, lowering, x, window, stages, operands, pool.out_dtype, out=out
        )

    def _division(self, lowering: Lowering) -> tuple[tuple[Stage, ...], list[View]]:
        pool = self.pool
        if pool.kind != "avg":
            return (), []
        counts = (tap_counts(axis, pool.count_include_pad) for axis in (pool.rows, pool.columns))
        rows, columns = (np.repeat(each.taps, np.diff(each.ends, prepend=0)) for each in counts)
        if np.ptp(rows) == np.ptp(columns) == 0:
            return scaling(1 / int(rows[0] * columns[0])), []
        shares = lowering.empty((1, len(rows), len(columns), 1), F32)
        write = partial(_write_reciprocals, rows, columns)
        lowering.tasks.append(HostTask(write, (shares,), ()))
        return (Stage("mul", operand=0),), [shares]


def pool_jobs(
    operator: str,
    lowering: Lowering,
    x: View,
    window: Window,
    stages: tuple[Stage, ...],
    operands: Sequence[View],
    dtype: DType,
    *,
    is_quantised: bool = False,
    out: View | None = None,
) -> list[tuple[Map, View]]:
    """In order, each with its result."""
    job, jobs, (combine, down, across, *_) = partial(window_job, operator, lowering), [], window
    if window.taps > _MOST_JOINED_TAPS and min(down.taps, across.taps) > 1:
        between = x.dtype if combine is Combine.LARGER else I32 if is_quantised else F32
        jobs.append(job(x, window._replace(across=Axis.identity(across.size)), (), (), between))
        if is_quantised:
            zero_point = np.array([window.fill], I32).view(x.dtype)[0].item()
            window = window._replace(fill=as_signed(x.dtype, zero_point) * down.taps)
        x, window = jobs[0][1], window._replace(down=Axis.identity(down.outputs))
    return [*jobs, job(x, window, stages, operands, dtype, is_quantised=is_quantised, out=out)]


def _write_reciprocals(rows: Array, columns: Array, target: Array) -> None:
    target[0, :, :, 0] = 1 / np.outer(rows, columns)
