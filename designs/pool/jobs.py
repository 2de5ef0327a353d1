"""From a block to a lane's job: its transfers, and the header and tables that tell the core all."""

import bisect
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from npu_ops.designs.lane_jobs import Job
from npu_ops.designs.pool import divisors, transfers
from npu_ops.designs.pool.blocks import Block, is_linear, share_out
from npu_ops.designs.pool.cuts import Fit, Stage, band_taps_of
from npu_ops.designs.pool.fitting import arrange, tile_cycles
from npu_ops.designs.pool.header import JOB_FIELDS
from npu_ops.designs.pool.memory import Memory, Needs
from npu_ops.designs.pool.reductions import ARGMAX, FIFO_BYTES, SIZES, SUM64
from npu_ops.designs.pool.spec import Axis, TapCounts
from npu_ops.designs.pool.tiles import Patch, index_offsets, steps_of
from npu_ops.designs.pool.transfers import Reading, Tensor
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.dma import QUEUE_DEPTH, Pattern
from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import ceildiv

_FIELD_WORDS = {name: word for word, name in enumerate(JOB_FIELDS)}


class Tiling(NamedTuple):
    patch: Patch
    needs: Needs
    memory: Memory

    def __str__(self) -> str:
        steps = "whole planes" if self.patch.whole_planes else "output rows"
        passes = f"{self.memory.split} of {len(self.memory.sweeps)} passes on the first core"
        return f"{steps} in tiles of {self.memory.steps_per_tile}, {passes}"


class _Template(NamedTuple):
    """What jobs have in common if they differ only in where they start and end."""

    header: Array
    run_ends: list[int]
    tile_cycles: int


class JobMaker:
    """For one stage and one of its targets."""

    def __init__(
        self, stage: Stage, fit: Fit, source: Tensor, target: Tensor, constants: dict[str, int]
    ) -> None:
        self._stage, self._fit, self._linear = stage, fit, is_linear(stage, fit)
        self.first_tiling: Tiling | None = None
        self._source, self._target = source, target
        self._constants = constants | {
            "source_format": source.format,
            "source_item_bytes": source.item_bytes,
            "target_format": target.format,
            "target_item_bytes": target.item_bytes,
        }
        self._templates: dict[object, _Template] = {}

    def jobs(self, lanes: int) -> Iterator[Job]:
        for block in share_out(self._stage, self._fit, lanes, self._target.item_bytes):
            yield from self._jobs_of(block)

    def _jobs_of(self, block: Block) -> Iterator[Job]:
        writes = transfers.writing(self._stage, block, self._target, linear=self._linear)
        # One more drain swallows the tail of the last object.
        if len(writes) >= QUEUE_DEPTH:
            for half in block.halves():
                yield from self._jobs_of(half)
            return
        read = transfers.reading(self._stage, self._fit.cut, block)
        tiling = self._tiling(block, read)
        self.first_tiling = self.first_tiling or tiling
        template = self._template(block, tiling)
        fields = self._walk(block, read, tiling.patch)
        fields["input_objects"] = _objects(read.patterns, SIZES.in_words)
        fields["output_objects"] = _objects(writes, SIZES.out_words)
        fields["first_run"] = bisect.bisect(template.run_ends, block.skipped_rows)
        tiles = _tile_count(template.run_ends, tiling.memory.steps_per_tile, fields)
        fields["tiles"] = fields["bands"] * tiles
        yield Job(
            _with_fields(template.header, fields),
            self._source.accesses(read.patterns),
            self._target.accesses(writes),
            fields["tiles"] * template.tile_cycles + fields["input_objects"] * SIZES.in_bytes,
        )

    def _tiling(self, block: Block, read: Reading) -> Tiling:
        stage, rows = self._stage, read.rows
        band_taps = band_taps_of(stage, self._fit.cut, len(block.channels), rows.taps)
        patch = Patch(
            stage.reduction,
            stage.conversions,
            stage.kernel,
            Axis(0, 1, band_taps, rows.stride, rows.dilation),
            read.columns,
            len(block.channels),
            whole_planes=False,
            in_bands=self._fit.cut.in_bands,
            source_item_bytes=self._source.item_bytes,
            source_row_bytes=read.row_bytes,
            lead_bytes=read.lead_bytes,
            target_item_bytes=self._target.item_bytes,
            target_row_elements=transfers.written_row_elements(
                block, self._target, linear=self._linear
            ),
        )
        vary_across = stage.divisors.vary_across
        if self._may_take_whole_planes(block, read, patch):
            planes = patch._replace(rows=rows, whole_planes=True, in_bands=False)
            needs = Needs(block.images, 1, vary_across or stage.divisors.vary_down)
            if memory := arrange(planes, needs):
                return Tiling(planes, needs, memory)
        least = rows.outputs if patch.in_bands else 1
        for load_bytes in (FIFO_BYTES, 0):
            needs = Needs(rows.outputs, stage.runs, vary_across, load_bytes)
            if (memory := arrange(patch, needs)) and memory.steps_per_tile >= least:
                return Tiling(patch, needs, memory)
        raise AssertionError("the cut leaves room for a tile of any block")

    def _may_take_whole_planes(self, block: Block, read: Reading, patch: Patch) -> bool:
        is_whole = block.total_rows == block.images * self._stage.rows.outputs
        rows = self._stage.rows
        is_whole &= read.rows in (rows, Axis(rows.outputs, rows.outputs))
        has_spare = patch.target_row_elements != len(block.columns) * patch.channels
        is_small = block.images > 1 and 0 < read.plane_bytes <= FIFO_BYTES
        # A plane's divisors travel as whole products, which 64-bit sums would overflow.
        return is_whole and is_small and not has_spare and patch.reduction != SUM64

    def _walk(self, block: Block, read: Reading, patch: Patch) -> dict[str, int]:
        rows, width = read.rows, self._stage.columns.size
        fields = {
            "first_plane_start": read.first_plane_start,
            "plane_bytes": read.plane_bytes,
            "first_index": read.origin[0] * width + read.origin[1],
            "first_row": block.skipped_rows,
        }
        if patch.whole_planes:
            fields |= dict.fromkeys(("height", "total_rows", "plane_rows"), block.images)
            return fields | {"top": 0, "bands": 1, "last_band_taps": 0, "indices_per_row": 0}
        last_band, last_tap = divmod(rows.taps - 1, patch.rows.taps)
        # A fold's last band ends in padding, and so needs no fewer taps.
        is_fold = patch.kernel == Kernel.FOLD
        return fields | {
            "height": rows.size,
            "total_rows": block.total_rows,
            "plane_rows": rows.outputs,
            "top": rows.before,
            "bands": last_band + 1,
            "last_band_taps": steps_of(patch).sweeps[0].taps if is_fold else last_tap + 1,
            "indices_per_row": width,
        }

    def _template(self, block: Block, tiling: Tiling) -> _Template:
        patch, needs, memory = tiling
        divisors = self._stage.divisors
        rows = block.rows if divisors.vary_down else len(block.rows)
        key = patch, needs, block.images, rows, divisors.vary_across and block.columns
        if not (template := self._templates.get(key)):
            fields, tables = _shared(patch, needs, self._stage.columns.size)
            header = _with_fields(tables.view(np.uint32), self._constants | fields)
            runs, columns = self._divisors(block, tiling)
            _put(header.view(np.uint8), fields["runs"], runs)
            _put(header.view(np.uint8), fields["column_divisors"], columns)
            cycles = tile_cycles(patch, memory.steps_per_tile)
            template = self._templates[key] = _Template(header, runs[:, 0].tolist(), cycles)
        return template

    def _divisors(self, block: Block, tiling: Tiling) -> tuple[Array, Array]:
        patch, needs, memory = tiling
        rows, columns = self._stage.divisors
        row_runs, taps = rows.within(block.rows), columns.taps[:1]
        if needs.divisors_vary:
            taps = np.repeat(columns.of(block.columns), patch.channels)
            taps = np.resize(taps, patch.target_row_elements)
            if patch.whole_planes:
                taps = np.outer(rows.of(block.rows), taps).ravel()
                row_runs = TapCounts(row_runs.ends[-1:], np.ones(1, np.int64))
            taps = np.tile(taps, memory.steps_per_tile)
        if patch.whole_planes:
            row_runs = row_runs._replace(ends=np.array([block.images]))
        alike = None if needs.divisors_vary else int(taps[0])
        runs = divisors.run_table(patch.reduction, row_runs, alike)
        return runs, divisors.column_table(patch.reduction, taps)


@lru_cache(maxsize=16)
def _shared(patch: Patch, needs: Needs, image_width: int) -> tuple[dict[str, int], Array]:
    """The fields and tables that depend on the patch alone."""
    steps, memory = steps_of(patch), arrange(patch, needs)
    assert memory
    per_tile, per_load, split, at, sweeps, band_bytes = memory
    tables = np.zeros(at["staging"], np.uint8)
    _put(tables, at["passes"], np.array(sweeps, np.int32))
    _put(tables, at["padding"], steps.padding.table(per_load))
    _put(tables, at["picks"], steps.picks.table(per_tile))
    if patch.reduction == ARGMAX:
        _put(tables, at["index_table"], ~index_offsets(patch, steps, per_load, image_width))

    fields = at | steps.picker.compression()
    for name, pieces in (("padding", steps.padding), ("picks", steps.picks)):
        fields[f"{name}.table"] = at[name]
        fields[f"{name}.leading"] = pieces.leading
        fields[f"{name}.per_row"] = pieces.per_row
    return fields | {
        "table_objects": ceildiv(len(tables), SIZES.in_bytes) - 1,
        "second_table_bytes": at["padding"],
        "row_bytes": steps.source_bytes,
        "rows_per_tile": per_tile,
        "stride": steps.stride,
        "span": steps.span,
        "band_bytes": band_bytes,
        "rows_per_load": per_load,
        "row_elements": steps.elements,
        "first_core_passes": split,
        "pass_count": len(sweeps),
        "pixel_bytes": patch.pixel_bytes,
        "picking": steps.picker.picking,
        "out_row_elements": steps.out_elements,
        "column_divisor_step": 2 * VECTOR_BYTES if needs.divisors_vary else 0,
    }, tables


def _tile_count(run_ends: list[int], rows_per_tile: int, fields: dict[str, int]) -> int:
    """In one band, as `Walk` goes: no tile crosses the end of a run, which a plane's end is too."""

    def tiles(first: int, end: int) -> int:
        edges = [first, *(edge for edge in run_ends if first < edge < end), end]
        return sum(ceildiv(high - low, rows_per_tile) for low, high in pairwise(edges))

    first, height = fields["first_row"], fields["plane_rows"]
    planes, rest = divmod(first + fields["total_rows"], height)
    if planes == 0:
        return tiles(first, rest)
    return tiles(first, height) + (planes - 1) * tiles(0, height) + tiles(0, rest)


def _with_fields(header: Array, fields: dict[str, int]) -> Array:
    """A copy. Names that are not a job's fields are left out."""
    header = header.copy()
    for name in fields.keys() & _FIELD_WORDS.keys():
        header[_FIELD_WORDS[name]] = fields[name] % 2**32
    return header


def _put(memory: Array, address: int, table: Array) -> None:
    memory[address : address + table.nbytes] = table.reshape(-1).view(np.uint8)


def _objects(patterns: list[Pattern], object_words: int) -> int:
    return ceildiv(sum(pattern.words for pattern in patterns), object_words)
