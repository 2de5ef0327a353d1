"""Writes each job's transfers, and the header and tables that tell its cores all."""

import bisect
from itertools import pairwise

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.headers import words
from npu_ops.designs.lane_jobs import Access, Job
from npu_ops.designs.pool import divisors, header
from npu_ops.designs.pool.copies import compress_shifts
from npu_ops.designs.pool.divisors import MOST_ROW_DIVISORS, ONES
from npu_ops.designs.pool.header import FORMATS, Format, Gathering
from npu_ops.designs.pool.memory import Layout
from npu_ops.designs.pool.program import SIZES
from npu_ops.designs.pool.reductions import ARGMAX, MAXIMA
from npu_ops.designs.pool.strips import Level, StripGroup, accesses, rows_in_words, start_of
from npu_ops.designs.pool.tiling import CYCLE_MARGIN, JOB_CYCLES
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.dma import MAX_ITERATIONS, QUEUE_DEPTH
from npu_ops.hardware.formats import U8, Array, DType
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import as_operands

# One more drain swallows the tail of a job's last object.
_MOST_DRAINS = QUEUE_DEPTH - 1


class Jobs:
    """The jobs of one group of strips. Output rows count on through its planes and strips."""

    def __init__(self, level: Level, group: StripGroup, layout: Layout) -> None:
        source, target = as_operands(level.source, level.target)
        self.source = group.source.moved(source.buffer, source.offset - level.source.offset)
        self.target = group.target.moved(target.buffer, target.offset - level.target.offset)
        self.layout, self.rows, spec = layout, level.rows, layout.tile.spec
        planes, vary = group.target.shape[1] // level.rows.outputs, spec.column_divisors_vary
        row_taps = level.row_taps
        taps = level.column_taps.of(group.target_column, group.columns.outputs if vary else 1)
        if spec.whole_planes:
            # Each plane is one row, so divisors that vary down it go in the table of columns.
            self.source = self.source.reshape((1, planes, 1, self.source.size // planes))
            self.target = self.target.reshape((1, planes, 1, self.target.size // planes))
            self.rows, row_taps = Axis.identity(planes), row_taps._replace(ends=ONES.ends)
            if vary:
                row_taps, taps = ONES, np.outer(level.row_taps.of(0, level.rows.outputs), taps)
        if vary:
            taps = np.tile(np.repeat(taps, spec.channels), layout.rows_per_tile)
        self.ends = row_taps.ends
        self.divisors = divisors.row_table(spec.reduction, row_taps, None if vary else int(taps[0]))
        self.fields = _shared_fields(level, group, layout, self.rows.span, planes)
        self.header = _tables(level, layout, taps)

        # Bytes that stream past cost at most a cycle each, also where no window wants them.
        self.tile_cycles = int(CYCLE_MARGIN * layout.row_cycles * layout.rows_per_tile)
        plane_cycles = self._tiles_in(0, self.rows.outputs) * self.tile_cycles
        plane_cycles += self.rows.size * layout.tile.source_row_bytes
        self.most_rows = JOB_CYCLES * self.rows.outputs // plane_cycles

    def take(self, first: int, wanted_end: int) -> tuple[Job, int]:
        """A job from output row `first` to as near `wanted_end` as it can go, and its end."""
        end, strip_rows = self._end(first, wanted_end), self.target.shape[1]
        strips = range(first // strip_rows, ceildiv(end, strip_rows))
        low, high = first % strip_rows, (end - 1) % strip_rows + 1
        writes = accesses(self.target, strips, range(low, high))
        if len(writes) > _MOST_DRAINS:
            # A descriptor that needs all its dimensions for a strip repeats only so many times.
            self.most_rows = min(_MOST_DRAINS * MAX_ITERATIONS * strip_rows, end - first - 1)
            return self.take(first, end)

        # It reads from its first window's top to its last one's bottom, or all of several strips.
        rows, count, fields = self.rows, end - first, self.fields
        (plane, row), (last_plane, last_row) = (divmod(n, rows.outputs) for n in (low, high - 1))
        start, _ = rows.crop(row, row + 1)
        last_start, last_window = rows.crop(last_row, last_row + 1)
        stop = last_plane * rows.size + last_start + last_window.size
        if count > strip_rows:
            start, stop = 0, self.source.shape[1]
        read_rows, tiles = range(plane * rows.size + start, stop), self._tiles(row, count)
        reads, lead_bytes = accesses(self.source, strips, read_rows), 0
        if reads and self.source.is_contiguous:
            lead_bytes = start_of(self.source, strips, read_rows) % WORD_BYTES
        first_index = fields.first_index + strips.start * fields.indices_per_strip
        numbers = np.arange(fields.row_divisors) + bisect.bisect(self.ends, row)
        table = self.divisors.take(numbers, axis=0, mode="wrap")
        if row + count <= rows.outputs:
            # Rows count from this job's first, as a plane's may be too many for 32 bits.
            first_index += start * fields.indices_per_row
            table[:, 0] -= row
            (_, rows), start, row = rows.crop(row, row + count), 0, 0
        table[:, 0] = np.minimum(table[:, 0], rows.outputs)
        fields = fields._replace(
            first_index=first_index,
            first_plane_start=lead_bytes - start * fields.row_bytes,
            height=rows.size,
            top=rows.before,
            plane_rows=rows.outputs,
            first_row=row,
            total_rows=count,
            tiles=tiles * fields.tiles_per_row,
            input_objects=_objects(reads, SIZES.in_words),
            output_objects=_objects(writes, SIZES.out_words),
        )
        whole, own = self.header.copy(), np.append(words(fields), table)
        whole[: len(own)] = own
        cycles = tiles * self.tile_cycles + fields.input_objects * SIZES.in_bytes
        return Job(whole, reads, writes, cycles), end

    def _end(self, first: int, wanted: int) -> int:
        """A job is part of one strip or some whole strips, and its divisors fit their table."""
        (strips, strip_rows, *_), step = self.target.shape, rows_in_words(self.target)
        most_rows, row = self.most_rows, first % self.rows.outputs
        if len(self.ends) > MOST_ROW_DIVISORS:
            last = bisect.bisect(self.ends, row) + MOST_ROW_DIVISORS - 1
            planes, last = divmod(last, len(self.ends))
            most_rows = min(most_rows, planes * self.rows.outputs + self.ends[last] - row)
        most_rows = max(step, most_rows - most_rows % step)
        end = min(round_up(wanted, step), first + most_rows, strips * strip_rows)
        if first % strip_rows or end - first < strip_rows:
            return min(end, round_up(first + 1, strip_rows))
        return end - end % strip_rows

    def _tiles(self, row: int, count: int) -> int:
        """For `count` output rows from this row of a plane. A tall window's count as one."""
        height = self.rows.outputs
        planes, rest = divmod(row + count, height)
        if not planes:
            return self._tiles_in(row, rest)
        whole = (planes - 1) * self._tiles_in(0, height) if planes > 1 else 0
        return self._tiles_in(row, height) + whole + self._tiles_in(0, rest)

    def _tiles_in(self, first: int, end: int) -> int:
        """As the cores' `Cursor` goes: a tile's rows are in one plane and have one divisor."""
        inside = self.ends[bisect.bisect(self.ends, first) : bisect.bisect_left(self.ends, end)]
        edges = pairwise([first, *inside, end])
        return sum(ceildiv(high - low, self.layout.rows_per_tile) for low, high in edges)


def _shared_fields(
    level: Level, group: StripGroup, layout: Layout, window_rows: int, planes: int
) -> header.Job:
    tile, spec = layout.tile, layout.tile.spec
    return header.Job(
        at=layout.at,
        source_format=FORMATS.get(spec.source_dtype, Format.PARTIAL),
        source_item_bytes=spec.source_dtype.itemsize,
        row_bytes=tile.source_row_bytes,
        row_elements=tile.row_elements,
        rows_per_load=layout.rows_per_load,
        leading_segments=tile.padding.leading_segments,
        padding_segments=tile.padding.segments,
        rows_per_tile=layout.rows_per_tile,
        stride=tile.stride,
        span=tile.span,
        window_rows=window_rows,
        row_divisors=spec.row_divisors,
        tiles_per_row=tile.tiles_per_row,
        total_bytes=layout.total_bytes,
        passes=len(layout.passes),
        first_core_passes=layout.first_core_passes,
        pixel_bytes=spec.pixel_bytes,
        gathering=tile.gathering,
        gather_segments=tile.gather.segments,
        out_row_elements=tile.out_row_elements,
        column_divisor_step=2 * VECTOR_BYTES * spec.column_divisors_vary,
        empty_maximum=int(np.float32(_least(level.input_dtype)).view(np.uint32)),
        target_format=FORMATS.get(spec.target_dtype, Format.PARTIAL),
        target_item_bytes=spec.target_dtype.itemsize,
        indices_per_row=0 if spec.whole_planes else level.columns.size,
        planes_per_strip=planes,
        indices_per_strip=group.column_step,
        first_index=group.source_column,
    )


def _tables(level: Level, layout: Layout, column_taps: Array) -> Array:
    """The words of a header, but for its `Job` and its row divisors."""
    tile, at, reduction, dtype = layout.tile, layout.at, level.reduction, level.source.dtype
    if dtype == reduction.partial_dtype:
        padding = reduction.identity.to_bytes(dtype.itemsize, "little")
    else:
        padding = np.array(_least(dtype) if reduction in MAXIMA else 0, dtype).tobytes()
    tables = {
        at.passes: np.array(layout.passes, np.int64).astype(np.uint32),
        at.gather: tile.gather.table(layout.rows_per_tile),
        at.column_divisors: divisors.column_table(reduction, column_taps),
        at.padding_value: np.frombuffer(padding * (VECTOR_BYTES // len(padding)), U8),
        at.padding: tile.padding.table(layout.rows_per_load),
    }
    if tile.gathering == Gathering.COMPRESS:
        shifts = compress_shifts(tile.spec.pixel_bytes, level.columns.stride)
        tables[at.shifts] = np.array(shifts, np.uint32)
    if reduction == ARGMAX:
        tables[at.ranks] = ~tile.index_offsets(layout.rows_per_load, level.columns.size)
    memory = np.zeros(at.staging, U8)
    for address, table in tables.items():
        memory[address : address + table.nbytes] = table.reshape(-1).view(U8)
    return memory.view(np.uint32)


def _least(dtype: DType) -> float:
    return np.iinfo(dtype).min if dtype.itemsize == 1 else -np.inf


def _objects(accesses: list[Access], object_words: int) -> int:
    return ceildiv(sum(pattern.words for _, pattern in accesses), object_words)
