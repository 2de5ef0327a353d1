"""The sweeps that apply a window to a tile. Their buffers are assigned later."""

from npu_ops.designs.pool.header import Pass, PassKind
from npu_ops.designs.pool.spec import Axis
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import ceildiv, round_up

# A global window is first folded into this many rows at most, which are then combined.
_FOLD_ROWS = 8
# One pass over this many taps is as quick as a pass for each half.
_FEW_TAPS = 5


def _pass(kind: PassKind, taps: int, tap_bytes: int, first_row_bytes: int, row_bytes: int) -> Pass:
    return Pass(kind, 0, 0, taps, tap_bytes, first_row_bytes, row_bytes)


def target_row_bytes(sweep: Pass) -> int:
    """From one output row to the next, in the pass's target."""
    if sweep.kind == PassKind.PER_ROW:
        return round_up(sweep.first_row_bytes, VECTOR_BYTES)
    return sweep.first_row_bytes if sweep.kind == PassKind.NEIGHBOURS else sweep.row_bytes


def fused(side: int, pitch_bytes: int, wanted_bytes: int, step_bytes: int) -> list[Pass]:
    kind = PassKind.FUSED_2X2 if side == 2 else PassKind.FUSED_3X3
    return [_pass(kind, side, pitch_bytes, wanted_bytes, step_bytes)]


def down(
    rows: Axis, pitch_bytes: int, wanted_bytes: int, step_bytes: int, *, skips_rows: bool
) -> Pass:
    kind = PassKind.PER_ROW if skips_rows else PassKind.DENSE
    return _pass(kind, rows.taps, rows.dilation * pitch_bytes, wanted_bytes, step_bytes)


def across(columns: Axis, pixel_bytes: int, wanted_bytes: int, step_bytes: int) -> list[Pass]:
    """Each pass joins two or three of the last one's windows, and perhaps one tap more.

    So time and rounding errors grow only with the logarithm of the window. The extra tap is an
    offset into the first pass's source.
    """
    tap_bytes, taps = columns.dilation * pixel_bytes, columns.taps
    if taps <= _FEW_TAPS:
        return [_pass(PassKind.DENSE, taps, tap_bytes, wanted_bytes, step_bytes)]
    parts = 2 if taps % 3 else 3
    part = taps // parts
    last = _pass(PassKind.DENSE, parts, part * tap_bytes, wanted_bytes, step_bytes)
    wanted_bytes += (parts - 1) * last.tap_bytes
    return [
        *across(columns._replace(taps=part), pixel_bytes, wanted_bytes, step_bytes),
        last._replace(extra_tap=taps % parts * (taps - 1) * tap_bytes),
    ]


def fold_width(pixels: int, pixel_bytes: int) -> int:
    """A power of two, so that halving ends at one pixel, and wide enough to fill a vector."""
    for_few_rows = 1 << (ceildiv(pixels, _FOLD_ROWS) - 1).bit_length()
    return max(for_few_rows, 1 << (max(1, VECTOR_BYTES // pixel_bytes).bit_length() - 1))


def fold(pixels: int, pixel_bytes: int, step_bytes: int) -> list[Pass]:
    """Reduce a run of pixels, padded to whole rows of the fold's width, to one."""
    width = fold_width(pixels, pixel_bytes)
    row_bytes = width * pixel_bytes
    sweeps = [_pass(PassKind.PER_ROW, ceildiv(pixels, width), row_bytes, row_bytes, step_bytes)]
    unzips = VECTOR_BYTES % (2 * pixel_bytes) == 0
    while row_bytes > pixel_bytes:
        row_bytes //= 2
        kind = PassKind.NEIGHBOURS if unzips else PassKind.PER_ROW
        sweeps.append(_pass(kind, 2, row_bytes, row_bytes, target_row_bytes(sweeps[-1])))
    return sweeps
