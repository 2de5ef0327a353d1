"""The passes that apply a window to a tile, and their cost. Their buffers are assigned later."""

from npu_ops.designs.pool.header import Pass, PassKind
from npu_ops.designs.pool.program import LEAST_BLOCKS, SKIPPED_BYTES
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import ceildiv, round_up

# A tree's first pass combines at most this many parts of the tile.
_FIRST_TREE_TAPS = 8
# One pass over this many taps is as quick as a pass for each half.
_FEW_TAPS = 5
# Rough cycles on npu1, for each vector and to start each loop. Only speed depends on them.
_VECTOR_CYCLES = {PassKind.NEIGHBOURS: 4, PassKind.FUSED_2X2: 5, PassKind.FUSED_3X3: 9}
_TAP_CYCLES, _LOOP_CYCLES = 2, 50


def across(taps: int, tap_bytes: int, wanted_bytes: int, row_bytes: int) -> list[Pass]:
    """Each pass joins two or three of the last one's windows, and perhaps one tap more.

    So time and rounding errors grow only with the logarithm of the window. The extra tap is an
    offset into the first pass's source.
    """
    if taps <= _FEW_TAPS:
        return [Pass(PassKind.DENSE, taps, tap_bytes, wanted_bytes, row_bytes)] * (taps > 1)
    parts = 2 if taps % 3 else 3
    part_bytes, extra_tap = taps // parts * tap_bytes, taps % parts * (taps - 1) * tap_bytes
    earlier = across(taps // parts, tap_bytes, wanted_bytes + (parts - 1) * part_bytes, row_bytes)
    return [*earlier, Pass(PassKind.DENSE, parts, part_bytes, wanted_bytes, row_bytes, extra_tap)]


def tree_width(pixels: int, pixel_bytes: int) -> int:
    """A power of two, so that halving ends at one pixel, and wide enough to fill a vector."""
    for_few_taps = 1 << (ceildiv(pixels, _FIRST_TREE_TAPS) - 1).bit_length()
    return max(for_few_taps, 1 << (max(1, VECTOR_BYTES // pixel_bytes).bit_length() - 1))


def tree(pixels: int, pixel_bytes: int, row_bytes: int) -> list[Pass]:
    """Reduces adjacent pixels, padded to a multiple of the tree's width, to one."""
    width = tree_width(pixels, pixel_bytes)
    left_bytes, taps = width * pixel_bytes, ceildiv(pixels, width)
    passes = [Pass(PassKind.PER_ROW, taps, left_bytes, left_bytes, row_bytes)] * (taps > 1)
    kind = PassKind.PER_ROW if VECTOR_BYTES % (2 * pixel_bytes) else PassKind.NEIGHBOURS
    while (left_bytes := left_bytes // 2) >= pixel_bytes:
        passes.append(Pass(kind, 2, left_bytes, left_bytes, last_row_bytes(passes, row_bytes)))
    return passes


def last_row_bytes(passes: list[Pass], in_tile: int = 0) -> int:
    """From one output row to the next, after these passes."""
    if not passes:
        return in_tile
    last = passes[-1]
    if last.kind == PassKind.PER_ROW:
        return round_up(last.first_row_bytes, VECTOR_BYTES)
    return last.first_row_bytes if last.kind == PassKind.NEIGHBOURS else last.row_bytes


def written_bytes(each: Pass, rows: int) -> int:
    return each.first_row_bytes + (rows - 1) * last_row_bytes([each])


def pass_cycles(each: Pass, rows: int) -> float:
    taps, row_vectors = each.taps + bool(each.extra_tap), each.first_row_bytes / VECTOR_BYTES
    starts, trips = 1.0, written_bytes(each, rows) / VECTOR_BYTES
    if each.kind == PassKind.PER_ROW:
        starts, trips = rows, ceildiv(each.first_row_bytes, VECTOR_BYTES)
        if rows > trips and rows >= LEAST_BLOCKS and each.row_bytes % VECTOR_BYTES == 0:
            starts, trips = trips, starts
    elif each.kind >= PassKind.FUSED_2X2 and each.row_bytes - each.first_row_bytes >= SKIPPED_BYTES:
        starts, trips = rows, row_vectors
    loops = 1 if each.kind in _VECTOR_CYCLES else taps // 2
    cycles = _VECTOR_CYCLES.get(each.kind) or _TAP_CYCLES * (taps + loops - 1)
    return starts * (loops * _LOOP_CYCLES + max(LEAST_BLOCKS, trips) * cycles)
