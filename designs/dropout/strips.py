"""Where to cut images that the array can take in strips of columns, but not whole."""

from itertools import product

from npu_ops.designs.dropout.tiles import most_tile_pixels
from npu_ops.designs.dropout.views import View
from npu_ops.hardware.sizes import WORD_BYTES, ceildiv, round_up

# For less, another run would take longer than the host takes to copy it.
_MIN_STRIP_BYTES = 2**21
_MIN_STRIP_COLUMNS = 32


def strip_edges(source: View | None, target: View) -> list[int]:
    """Columns from 0 to the width, or none if the images are best left whole."""
    width = target.columns[0]
    if width < _MIN_STRIP_COLUMNS or target.nbytes < _MIN_STRIP_BYTES:
        return []
    if not target.writing():
        # Only the few columns that share words with other arrays then go through the host.
        for start, spare in product(range(WORD_BYTES), repeat=2):
            if _can_write(target, start, width - spare):
                return sorted({0, start, width - spare, width})
    elif source and source.mirrored and source.interleaved == target.interleaved:
        # A core mirrors only rows that fit a tile.
        most = most_tile_pixels(source, target)
        if _MIN_STRIP_COLUMNS <= most < width <= most * target.nbytes // _MIN_STRIP_BYTES:
            step = round_up(ceildiv(width, ceildiv(width, most)), WORD_BYTES)
            return [*range(0, width, step), width] if _can_write(target, 0, step) else []
    return []


def _can_write(view: View, start: int, stop: int) -> bool:
    step = view.columns[1]
    origin = view.origin + start * step
    return bool(
        view._replace(columns=(stop - start, step), origin=origin, owns_end=False).writing()
    )
