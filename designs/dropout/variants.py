"""The ways to run a dropout. All share one array program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from npu_ops.designs.dropout.canvas import fill_fits
from npu_ops.designs.dropout.holes import Holes
from npu_ops.designs.dropout.in_place import in_place
from npu_ops.designs.dropout.passes import Pass, gathered, shuffled, streamed
from npu_ops.designs.dropout.tiles import tile_pixels
from npu_ops.designs.dropout.views import View
from npu_ops.designs.variants import Variant
from npu_ops.hardware.chips import Chip


class Dropout(NamedTuple):
    source: View
    target: View
    fill: bytes  # one element, or one for each channel
    same_memory: bool = False


@dataclass(frozen=True)
class DropoutVariant(Variant[Dropout]):
    passes: Callable[[View, View, bytes, Holes], list[Pass]]


def rewritable(view: View, fill: bytes) -> bool:
    return view.has_rows and view.nested and fill_fits(view, fill)


def keeps_order(source: View, target: View) -> bool:
    return source.dense and source.interleaved == target.interleaved and not source.mirrored


def can_run(source: View, target: View) -> bool:
    """Whether the array can make a target that it can write from this source."""
    readable = source.reading() or gathered(source)
    return bool(readable) and (keeps_order(source, target) or tile_pixels(source, target) > 0)


def _in_place_refusal(call: Dropout, _: Chip) -> str | None:
    return None if call.same_memory else "needs out=images, in a device buffer, with rows in order"


def _stream_refusal(call: Dropout, _: Chip) -> str | None:
    return None if keeps_order(call.source, call.target) else "cannot reorder or skip elements"


def _shuffle_refusal(call: Dropout, _: Chip) -> str | None:
    return None if tile_pixels(call.source, call.target) else "has no tile that fits a core"


IN_PLACE = DropoutVariant(
    "in-place",
    "rewrites only the rows that have holes",
    _in_place_refusal,
    lambda _, target, fill, holes: [in_place(target, fill, holes)] if holes else [],
)

VARIANTS = (
    IN_PLACE,
    DropoutVariant("stream", "copies rows and fills the holes", _stream_refusal, streamed),
    DropoutVariant(
        "shuffle",
        "also switches layout, picks and reorders channels, or mirrors",
        _shuffle_refusal,
        shuffled,
    ),
)
