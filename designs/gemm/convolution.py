"""The runs of one convolution, as a product whose A the cores pick out of patches of the image.

Each column of the array takes a tile of output pixels, and each row of cores some of the filters.
Where filters are few, every core takes them all, and a quarter of its column's pixels.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.designs.gemm.flexible import Chunks, column_of, per_core
from npu_ops.designs.gemm.headers import Header, Window, epilogue_words
from npu_ops.designs.gemm.jobs import Column, Flow, Job, Offsets, schedules
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, Kernel
from npu_ops.designs.gemm.long_sums import partial_slices
from npu_ops.designs.gemm.patch_tiling import PatchTiling, overlap_step, patch_tiling
from npu_ops.designs.gemm.patches import Reach
from npu_ops.designs.gemm.shares import Cut, Share
from npu_ops.designs.gemm.spec import A_BUFFER, B_BUFFER, Convolution
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES


class _Tiles(NamedTuple):
    """One column's tiles in some rounds. They meet the image's edges alike."""

    down: tuple[Reach, ...]  # for each group of taps
    across: tuple[Reach, ...]
    starts: NDArray[np.int64]  # image, row and column of each one's first output


def convolution_schedules(
    kernel: Kernel, spec: Convolution
) -> tuple[PatchTiling, tuple[Schedule, ...]]:
    tiling = patch_tiling(kernel, spec)
    partial = partial_slices(kernel, spec)
    jobs = (
        job
        for tiles in _dealt(spec, tiling, kernel.chip.columns)
        for filters in tiling.filters.cuts(spec.filters)
        for job in _Rounds(spec, tiling, tiles, filters, partial).jobs()
    )
    return tiling, schedules(kernel, jobs, epilogue_words(spec.result, row_axes=2))


def _dealt(spec: Convolution, tiling: PatchTiling, columns: int) -> Iterator[list[_Tiles | None]]:
    """Deal the tiles out kind by kind, and gather the rounds in which no column changes kind."""
    kinds = []
    for (down, tops), (across, lefts) in product(
        tiling.down.kinds().items(), tiling.across.kinds().items()
    ):
        left, top, image = np.meshgrid(lefts, tops, np.arange(spec.images), indexing="ij")
        kinds.append(_Tiles(down, across, np.stack([image, top, left], axis=-1).reshape(-1, 3)))
    kind_of = np.repeat(np.arange(len(kinds)), [len(each.starts) for each in kinds])
    dealt = np.append(kind_of, np.full(-len(kind_of) % columns, -1)).reshape(-1, columns)
    changes = np.flatnonzero((dealt[1:] != dealt[:-1]).any(axis=1)) + 1
    starts = np.concatenate([each.starts for each in kinds])
    for first, end in pairwise([0, *changes.tolist(), len(dealt)]):
        yield [
            None
            if kind < 0
            else kinds[kind]._replace(
                starts=starts[first * columns + column : end * columns : columns]
            )
            for column, kind in enumerate(dealt[first].tolist())
        ]


class _Rounds:
    """Every pairing of some tiles with some blocks of filters."""

    def __init__(
        self,
        spec: Convolution,
        tiling: PatchTiling,
        tiles: list[_Tiles | None],
        filters: Cut,
        partial_slices: int,
    ) -> None:
        self._partial_slices = partial_slices
        self._spec, self._tiling, self._counts = spec, tiling, filters.counts
        self._chunks = Chunks(spec.channels, tiling.chunk, spec.dtype.itemsize)
        self._tiles = [
            each and each._replace(starts=np.repeat(each.starts, len(filters.starts), axis=0))
            for each in tiles
        ]
        assert tiles[0] is not None
        self._first_filters = np.tile(filters.starts, len(tiles[0].starts))

    def jobs(self) -> Iterator[Job]:
        down, across = self._tiling.down, self._tiling.across
        groups = product(range(len(down.first_taps)), range(len(across.first_taps)))
        rounds = range(len(self._first_filters))
        jobs = [self._job(rounds, *group) for group in groups]
        if len(jobs) == 1:
            yield from jobs
            return
        # The sums stay in the cores from each group of taps to the next.
        for index in rounds:
            yield from (job._replace(rounds=rounds[index : index + 1]) for job in jobs)

    def _job(self, rounds: range, group_down: int, group_across: int) -> Job:
        spec, down, across = self._spec, self._tiling.down, self._tiling.across
        top, left = down.first_taps[group_down], across.first_taps[group_across]
        taps = min(down.group, spec.down.taps - top), min(across.group, spec.across.taps - left)
        counts = per_core(self._counts)
        idle = Header(
            *(0, counts, (0,) * CORES_PER_COLUMN, counts),
            *(spec.channels, self._chunks.size, self._chunks.total),
            window=Window(0, *taps),
            begins=top == left == 0,
            ends=(top, left) == (down.first_taps[-1], across.first_taps[-1]),
            row_room=self._tiling.row_room,
            partial_slices=self._partial_slices,
        )
        columns = [
            self._column(
                idle, each.starts, (top, left), each.down[group_down], each.across[group_across]
            )
            if each
            else Column(idle)
            for each in self._tiles
        ]
        firsts = accumulate(self._counts, initial=0)
        rows = [
            self._weights(self._first_filters + first, count, (top, left), taps)
            for first, count in zip(firsts, self._counts, strict=False)
        ]
        return Job(rounds, columns, per_core(rows), self._tiling.job_cycles)

    def _column(
        self,
        idle: Header,
        starts: NDArray[np.int64],
        first_taps: tuple[int, int],
        high: Reach,
        wide: Reach,
    ) -> Column:
        spec, down, across = self._spec, self._tiling.down, self._tiling.across
        image_stride, row_stride, pixel_stride = spec.image_strides
        steps = [image_stride, spec.down.stride * row_stride, spec.across.stride * pixel_stride]
        corner = (
            down.first_pixel(first_taps[0], high) * row_stride
            + across.first_pixel(first_taps[1], wide) * pixel_stride
        )
        rows, stride = (high.pixels, down.step * row_stride), across.step * pixel_stride
        offsets, taps = starts @ np.array(steps) + corner, high.taps * wide.taps
        pixel_step = overlap_step(spec, across) if high.pixels and wide.pixels else 0
        # Pixels that overlap are sent once, as one run for each row.
        lines = [rows] if pixel_step else [rows, (wide.pixels, stride)]
        more_words = (wide.pixels - 1) * stride if pixel_step else 0
        patch = self._chunks.along_lines(A_BUFFER, offsets, lines, taps, more_words)
        share = Share(starts, (high.outputs, wide.outputs), self._first_filters, self._counts)
        window = Window(
            *(wide.outputs, high.taps, wide.taps, high.pixels, wide.pixels),
            *(-high.skipped, -wide.skipped, down.stride, across.stride),
            *(down.dilation, across.dilation, pixel_step),
        )
        header = idle._replace(rows=share.rows, window=window)
        return column_of(header, share, patch, spec.result)

    def _weights(
        self, first_filters: Offsets, count: int, first_taps: tuple[int, int], taps: tuple[int, int]
    ) -> Flow:
        if not count:
            return Flow()
        *tap_strides, pitch = self._spec.weight_strides
        corner = sum(first * stride for first, stride in zip(first_taps, tap_strides, strict=True))
        offsets = corner + first_filters * self._chunks.element_bytes // WORD_BYTES
        loops = tuple(zip(taps, tap_strides, strict=True))
        return self._chunks.across_lines(B_BUFFER, offsets, pitch, count, loops)
