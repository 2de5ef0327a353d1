"""The passes through the array that take images from one view to another."""

import math
from collections.abc import Callable
from typing import NamedTuple

from npu_ops.designs.dropout.headers import RowLayout, Tiling
from npu_ops.designs.dropout.hole_table import HoleTables
from npu_ops.designs.dropout.holes import Holes
from npu_ops.designs.dropout.images import (
    Images,
    Reading,
    can_step,
    read_rows,
    word_runs,
    write_words,
)
from npu_ops.designs.dropout.tiles import tiling_for
from npu_ops.designs.gather_lists import GatherList
from npu_ops.hardware.dma import SHIM_TILE
from npu_ops.hardware.formats import U8, DType
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up
from npu_ops.hardware.views import Shape, View

Allocate = Callable[[Shape, DType], View]  # gives a contiguous temporary


class Pass(NamedTuple):
    source: View  # words
    rows: RowLayout
    target: View  # words
    out_bytes: int
    holes: HoleTables | None = None
    tiling: Tiling = Tiling()
    gather: GatherList | None = None  # in place, the only words that move


def keeps_order(source: Images, target: Images) -> bool:
    return source.dense and source.interleaved == target.interleaved and not source.mirrored


def copy_passes(
    source: Images, target: Images, fill: bytes, holes: Holes, allocate: Allocate, *, shuffles: bool
) -> list[Pass]:
    """There are none if the array cannot do it quickly."""
    before: list[Pass] = []
    after: list[Pass] = []
    if not (reading := source.reading()):
        if not (reordered := _with_rising_addresses(source, allocate)):
            return []
        before, source = reordered
        reading = source.reading()
    words, tiling = target.writing(), tiling_for(source, target) if shuffles else Tiling()
    if not (reading and words and tiling):
        return []

    out_bytes = target.view.nbytes
    if source.interleaved != target.interleaved:
        out_bytes = target.view.shape[0] * tiling.image_out_bytes
        if tiling.in_bytes < tiling.image_in_bytes and source.interleaved:
            words, after = _write_tiles(target, words, tiling.plane_bytes, allocate)
        elif tiling.in_bytes < tiling.image_in_bytes:
            copies, reading = _read_tiles(source, reading, tiling.plane_bytes, allocate)
            before += copies
    tables = HoleTables(source if source.interleaved else target, fill, holes)
    return [*before, Pass(*reading, words, out_bytes, tables, tiling), *after]


def _with_rising_addresses(source: Images, allocate: Allocate) -> tuple[list[Pass], Images] | None:
    """A copy of images that have a stride that is not positive, and the pass that makes it.

    Such a stride costs a transfer a step, so its axis goes outermost. One transfer then takes the
    same row from every image of a batch that is upside down.
    """
    view, lead = source.view, source.view.offset % WORD_BYTES
    if not source.has_rows or any(stride % WORD_BYTES for stride in view.strides[:3]):
        return None
    order = sorted(range(3), key=lambda axis: view.strides[axis] > 0)
    shape = (*view.shape[:3], round_up(lead + source.pitch_bytes - source.gap_bytes, WORD_BYTES))
    rows = View(view.buffer, view.offset - lead, shape, (*view.strides[:3], 1), U8)
    if not (reading := read_rows(rows := rows.transpose(*order, 3))):
        return None
    copy = allocate(rows.shape, U8)
    strides = (*(copy.strides[order.index(axis)] for axis in range(3)), *view.strides[3:])
    moved = View(copy.buffer, lead, view.shape, strides, view.dtype)
    return [_copy(_read_all(reading.words), copy)], source._replace(view=moved)


def _read_tiles(
    planar: Images, reading: Reading, run_bytes: int, allocate: Allocate
) -> tuple[list[Pass], Reading]:
    """How to read planes tile by tile, and any passes that must first put them in that order."""
    if (tiles := _in_tiles(planar.view, run_bytes)) and (direct := read_rows(tiles)):
        return [], direct
    view, plane_bytes = planar.view, planar.view[0, 0].nbytes
    shape = (*view.shape[:2], round_up(plane_bytes, run_bytes))
    planes = View(view.buffer, view.offset, shape, (*view.strides[:2], 1), U8)
    if view[0, 0].is_contiguous and (padded := read_rows(planes, -plane_bytes % run_bytes)):
        tiles = _packed_tiles(view, run_bytes, allocate)
        return [_copy(padded, tiles.swapaxes(1, 2))], _read_all(word_runs(tiles))
    packed = allocate(view.shape, view.dtype)
    passes, tiled = _read_tiles(Images(packed), reading, run_bytes, allocate)
    return [_copy(reading, packed), *passes], tiled


def _write_tiles(
    planar: Images, words: View, run_bytes: int, allocate: Allocate
) -> tuple[View, list[Pass]]:
    """Where to write planes tile by tile, and any pass that must then take them to their place."""
    view = planar.view
    if (tiles := _in_tiles(view, run_bytes)) and (direct := write_words(tiles, planar.owns_end)):
        return direct, []
    tiles = _packed_tiles(view, run_bytes, allocate)
    rows = RowLayout.plain(view[0, 0].nbytes, stride=tiles.shape[1] * run_bytes)
    return word_runs(tiles), [Pass(word_runs(tiles.swapaxes(1, 2)), rows, words, view.nbytes)]


def _in_tiles(planes: View, run_bytes: int) -> View | None:
    """Their bytes by image, tile and plane, if one descriptor can visit them in that order."""
    (count, channels), (image_step, plane_step) = planes.shape[:2], planes.strides[:2]
    tiles, rest = divmod(planes[0, 0].nbytes, run_bytes)
    fits = channels == 1 or (can_step(plane_step) and channels <= SHIM_TILE.max_wrap)
    in_words = not math.gcd(image_step * (count > 1), plane_step * (channels > 1)) % WORD_BYTES
    if rest or not (fits and in_words and planes[0, 0].is_contiguous):
        return None
    shape, strides = (count, tiles, channels, run_bytes), (image_step, run_bytes, plane_step, 1)
    return View(planes.buffer, planes.offset, shape, strides, U8)


def _packed_tiles(planes: View, run_bytes: int, allocate: Allocate) -> View:
    count, channels = planes.shape[:2]
    return allocate((count, ceildiv(planes[0, 0].nbytes, run_bytes), channels, run_bytes), U8)


def _copy(reading: Reading, temporary: View) -> Pass:
    return Pass(*reading, word_runs(temporary), temporary.nbytes)


def _read_all(words: View) -> Reading:
    return Reading(words, RowLayout.plain(words.nbytes))
