"""The stages of a call. Most calls have one, and others pass partial results through scratch."""

from typing import NamedTuple

from npu_ops.designs.pool.blocks import is_linear
from npu_ops.designs.pool.cuts import Fit, Stage, choose_cut
from npu_ops.designs.pool.divisors import Divisors
from npu_ops.designs.pool.reductions import Conversions, Reduction
from npu_ops.designs.pool.spec import Axis, Pool
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import KIB
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

INDEX_BYTES = 8
# Adding this many rows takes a core about as long as reading one does.
_TAPS_PER_READ = 12
# DRAM moves about this much while the instructions of one job are issued.
_JOB_COST_BYTES = 64 * KIB


class Step(NamedTuple):
    """Places count partial results in scratch. The first source and last target are not there."""

    stage: Stage
    fit: Fit
    source: int = 0
    target: int = 0
    target_pieces: int = 1

    def target_row_elements(self, item_bytes: int) -> int:
        elements = self.stage.columns.outputs * self.stage.channels
        return elements if is_linear(self.stage, self.fit) else whole_words(elements, item_bytes)

    @property
    def target_end(self) -> int:
        rows = self.stage.planes * self.stage.rows.outputs * self.target_pieces
        return self.target + rows * self.target_row_elements(self.stage.reduction.partial_bytes)

    @property
    def cost_bytes(self) -> int:
        """About what it moves, where adding many rows counts as reading them again."""
        stage, cut = self.stage, self.fit.cut
        rows, strip = stage.rows, stage.columns._replace(outputs=cut.columns, taps=cut.column_taps)
        strips = ceildiv(stage.columns.outputs, cut.columns)
        strips *= ceildiv(stage.columns.taps, cut.column_taps)
        share = min(_TAPS_PER_READ, self.fit.rows_per_tile) if cut.in_bands else _TAPS_PER_READ
        read = max(rows.size, rows.outputs * min(rows.taps, rows.size) // share)
        read *= strips * min(strip.extent, stage.columns.size) * stage.source_item_bytes
        written = rows.outputs * stage.columns.outputs * cut.pieces(stage)
        moved = stage.planes * stage.channels * (read + written * stage.reduction.partial_bytes)
        if not cut.in_bands and cut.pieces(stage) == 1:
            return moved
        # Each piece of each strip is a job, and with bands so is each tile.
        jobs = strips * ceildiv(rows.taps, cut.row_taps) * ceildiv(stage.channels, cut.channels)
        jobs *= ceildiv(rows.outputs, self.fit.rows_per_tile) if cut.in_bands else 1
        return moved + jobs * _JOB_COST_BYTES


def whole_words(elements: int, item_bytes: int) -> int:
    return round_up(elements * item_bytes, WORD_BYTES) // item_bytes


def whole_call(pool: Pool, reduction: Reduction, kernel: Kernel) -> Stage:
    rows, columns = pool.rows, pool.columns
    if kernel == Kernel.FOLD:
        pixels = rows.size * columns.size
        rows, columns = Axis(pixels, taps=pixels), Axis(1)
        pool = pool._replace(rows=rows, columns=columns)
    elif kernel == Kernel.SEPARABLE:
        rows, columns = rows.condensed().trimmed(), columns.condensed().trimmed()
    result_bytes = INDEX_BYTES if pool.return_indices else pool.out_dtype.itemsize
    return Stage(
        reduction,
        Conversions.of(pool),
        kernel,
        pool.planes,
        pool.channels,
        rows,
        columns,
        source_item_bytes=pool.dtype.itemsize,
        source_row_elements=columns.size * pool.channels,
        target_item_bytes=max(result_bytes, reduction.partial_bytes),
        divisors=Divisors.of(pool),
    )


def first_step(stage: Stage, lanes: int) -> Step:
    """Strips start on words, so the source's rows may have to be padded."""
    fit = choose_cut(stage, lanes, may_merge=True)
    if fit.cut.in_strips:
        padded = whole_words(stage.source_row_elements, stage.source_item_bytes)
        stage = stage._replace(source_row_elements=padded)
    return Step(stage, fit, target_pieces=fit.cut.pieces(stage))


def later_step(stage: Stage, row_elements: int, lanes: int, source: int = 0) -> Step:
    stage = stage._replace(
        kernel=Kernel.SEPARABLE,
        source_item_bytes=stage.reduction.partial_bytes,
        source_row_elements=row_elements,
    )
    return Step(stage, choose_cut(stage, lanes, may_merge=False), source)


def direct_steps(stage: Stage, lanes: int) -> list[Step]:
    """The window, and then the merging of its pieces if it has been cut into some."""
    window = first_step(stage, lanes)
    pieces, rows, columns = window.target_pieces, stage.rows.outputs, stage.columns.outputs
    if pieces == 1:
        return [window]
    merge = stage._replace(
        rows=Axis(rows * pieces, rows, taps=pieces, stride=pieces), columns=Axis(columns, columns)
    )
    row_elements = window.target_row_elements(stage.reduction.partial_bytes)
    return [window, later_step(merge, row_elements, lanes)]
