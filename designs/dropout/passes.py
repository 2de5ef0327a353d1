"""The passes over the data that take images from one view to another."""

from typing import Any, NamedTuple

import numpy as np

from npu_ops.designs.dropout.canvas import Canvas, Segments
from npu_ops.designs.dropout.holes import Holes
from npu_ops.designs.dropout.streams import Rows, Stream, Walk, read_rows, runs, write_rows
from npu_ops.designs.dropout.tiles import Tiles, tiles_for
from npu_ops.designs.dropout.views import View
from npu_ops.hardware.dma import SHIM_TILE, Loop
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up


class Pass(NamedTuple):
    rows: Rows
    target: Stream
    out_bytes: int
    painting: tuple[Canvas, Segments] | None = None
    tiles: Tiles = Tiles()


def streamed(source: View, target: View, fill: bytes, holes: Holes) -> list[Pass]:
    """For views that keep their elements in the same order."""
    return [_copy(source, target)._replace(painting=_painting(target, fill, holes))]


def shuffled(source: View, target: View, fill: bytes, holes: Holes) -> list[Pass]:
    """For views that do not. Each pass but the last writes a buffer of its own.

    A tile is a run from each plane. Where the DMA cannot visit those runs, because planes are not
    whole words or lie too far apart, a further pass moves between the planes and packed tiles.
    """
    tiles = tiles_for(source, target)
    before: list[Pass] = []
    after: list[Pass] = []
    rows, stream = _reading(source), _writing(target)
    if tiles.plane_bytes < source.pixels * source.element_bytes:
        if target.interleaved and not source.interleaved:
            before, rows = _read_tiles(source, tiles.plane_bytes)
        elif source.interleaved and not target.interleaved:
            stream, after = _write_tiles(target, tiles.plane_bytes)
    painting = _painting(source if source.interleaved else target, fill, holes)
    out_bytes = source.images[0] * source.channels[0] // tiles.channels * tiles.image_out_bytes
    return [*before, Pass(rows, stream, out_bytes, painting, tiles), *after]


def gathered(source: View) -> tuple[Pass, View] | None:
    """A pass that makes a copy with rising addresses, and that copy, if the DMA can do it quickly.

    A stride that is not positive costs a transfer a step, so such axes go outermost: one transfer
    then takes the same row from every image of a batch that is upside down.
    """
    axes = {"images": source.images, "channels": source.planes, "rows": source.rows}
    order = sorted((name for name in axes if axes[name][0] > 1), key=lambda name: axes[name][1] > 0)
    if not source.has_rows or any(axes[name][1] % WORD_BYTES for name in order):
        return None
    row_bytes = source.columns[0] * source.unit_bytes - source.gap_bytes
    skipped = source.unit_origin - source.unit_origin % WORD_BYTES
    stride = round_up(source.unit_origin + row_bytes, WORD_BYTES) - skipped
    rows = read_rows(skipped, stride, [axes[name] for name in order], 0)
    if rows is None:
        return None
    moved: dict[str, Any] = {"origin": source.origin - skipped}
    for name in reversed(order):
        moved[name] = (axes[name][0], stride)
        stride *= axes[name][0]
    words = rows.stream.words
    whole = Rows(rows.stream, 0, words * WORD_BYTES, 0)
    return Pass(whole, Stream([Walk(0, words)]), whole.row_bytes), source._replace(**moved)


def _tile_loops(planar: View, run_bytes: int) -> list[Loop] | None:
    """The loops that visit planes tile by tile, if one descriptor can."""
    plane_bytes, gaps = runs(planar.element_bytes, [planar.rows, planar.columns])
    channels, stride = planar.channels
    reach = SHIM_TILE.max_stride_words * WORD_BYTES
    steppable = stride % WORD_BYTES == 0 and 0 < stride <= reach and channels <= SHIM_TILE.max_wrap
    whole_words = planar.images[0] == 1 or planar.images[1] % WORD_BYTES == 0
    if gaps or plane_bytes % run_bytes or not (whole_words and (steppable or channels == 1)):
        return None
    return [planar.images, (plane_bytes // run_bytes, run_bytes), planar.channels]


def _planes_in_tiles(planar: View, run_bytes: int) -> tuple[Stream, Stream]:
    """A buffer of packed tiles: visited plane by plane, and as it lies."""
    images, channels, run = planar.images[0], planar.channels[0], run_bytes // WORD_BYTES
    tiles = ceildiv(planar.pixels * planar.element_bytes, run_bytes)
    loops = (images, tiles * channels * run), (channels, run), (tiles, channels * run)
    by_plane = Walk(0, run, loops)
    return Stream([by_plane]), Stream([Walk(0, by_plane.words)])


def _read_tiles(planar: View, run_bytes: int) -> tuple[list[Pass], Rows]:
    loops = _tile_loops(planar, run_bytes)
    if loops and (rows := read_rows(planar.origin, run_bytes, loops, 0)):
        return [], rows
    plane_bytes, gaps = runs(planar.element_bytes, [planar.rows, planar.columns])
    pad_bytes = -plane_bytes % run_bytes
    planes = read_rows(planar.origin, plane_bytes, [planar.images, planar.channels], pad_bytes)
    if gaps or planes is None:
        packed = planar.packed(interleaved=False)
        passes, rows = _read_tiles(packed, run_bytes)
        return [_copy(planar, packed), *passes], rows
    by_plane, by_tile = _planes_in_tiles(planar, run_bytes)
    tile_bytes = by_tile.words * WORD_BYTES
    return [Pass(planes, by_plane, tile_bytes)], Rows(by_tile, 0, tile_bytes, 0)


def _write_tiles(planar: View, run_bytes: int) -> tuple[Stream, list[Pass]]:
    loops = _tile_loops(planar, run_bytes)
    if loops and (stream := write_rows(planar.origin, run_bytes, loops, planar.owns_end)):
        return stream, []
    by_plane, by_tile = _planes_in_tiles(planar, run_bytes)
    plane_bytes = planar.pixels * planar.element_bytes
    planes = (planar.images[0] * planar.channels[0], round_up(plane_bytes, run_bytes))
    rows = Rows(by_plane, 0, plane_bytes, 0, (planes,))
    return by_tile, [Pass(rows, _writing(planar), planar.nbytes)]


def _copy(source: View, target: View) -> Pass:
    return Pass(_reading(source), _writing(target), target.nbytes)


def _painting(view: View, fill: bytes, holes: Holes) -> tuple[Canvas, Segments]:
    """For the stream of a view's units, with no gaps between rows."""
    pitch_bytes = view.columns[0] * view.unit_bytes
    total = view.images[0] * view.planes[0] * view.rows[0] * pitch_bytes
    everything = Segments(*np.array([[0], [total], [0]], np.int64))
    return Canvas(view, pitch_bytes, fill, holes, keeps_gaps=False), everything


def _reading(view: View) -> Rows:
    rows = view.reading()
    assert rows, "the variant table admits only sources that the array can read"
    return rows


def _writing(view: View) -> Stream:
    stream = view.writing()
    assert stream, "the variant table admits only targets that the array can write"
    return stream
