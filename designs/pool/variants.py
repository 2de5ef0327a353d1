"""The variant table of pooling, best row first."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from npu_ops.designs.pool.reductions import reduction_for
from npu_ops.designs.pool.spec import Pool
from npu_ops.designs.variants import Variant
from npu_ops.hardware.chips import VECTOR_BYTES, Chip

# From this stride on, skipping rows saves more than fusing the two axes does.
_FUSED_STRIDE_LIMIT = 4


class Kernel(Enum):
    """How a core applies the window to a tile."""

    PICK = auto()
    FOLD = auto()
    FUSED = auto()
    SEPARABLE = auto()


@dataclass(frozen=True)
class PoolVariant(Variant[Pool]):
    kernel: Kernel


def _window(side: int, pool: Pool, _: Chip) -> str | None:
    if pool.window != (side, side):
        return f"needs a {side}x{side} window, not {pool.rows.taps}x{pool.columns.taps}"
    return None


def _whole_image(pool: Pool, _: Chip) -> str | None:
    if pool.rows.is_global and pool.columns.is_global:
        return None
    return "needs one window that is the whole image"


def _maximum(pool: Pool, _: Chip) -> str | None:
    return None if pool.kind == "max" else f"takes maxima, not {pool.kind}"


def _sum(pool: Pool, _: Chip) -> str | None:
    return "takes sums, not maxima" if pool.kind == "max" else None


def _fused(side: int, maximum: bool, pool: Pool, chip: Chip) -> str | None:
    if reason := (_maximum if maximum else _sum)(pool, chip) or _window(side, pool, chip):
        return reason
    if pool.return_indices:
        return "gives no indices"
    if (pool.rows.dilation, pool.columns.dilation) != (1, 1):
        return "takes no dilation"
    if pool.rows.stride >= _FUSED_STRIDE_LIMIT:
        return f"needs a row stride below {_FUSED_STRIDE_LIMIT}, not {pool.rows.stride}"
    most_channels = VECTOR_BYTES // (side - 1) // reduction_for(pool).item_bytes
    if pool.channels > most_channels:
        return f"slides at most {most_channels} channels through a register, not {pool.channels}"
    return None


_SHARED = "in one loop, sharing loads between neighbouring outputs"

VARIANTS = (
    PoolVariant("1x1", "A 1x1 window at any stride", partial(_window, 1), Kernel.PICK),
    PoolVariant("global", "The whole image, folded in halves", _whole_image, Kernel.FOLD),
    PoolVariant(
        "max-2x2", f"2x2 max at strides 1 to 3, {_SHARED}", partial(_fused, 2, True), Kernel.FUSED
    ),
    PoolVariant(
        "max-3x3", f"3x3 max at strides 1 to 3, {_SHARED}", partial(_fused, 3, True), Kernel.FUSED
    ),
    PoolVariant(
        "avg-2x2", f"2x2 sum at strides 1 to 3, {_SHARED}", partial(_fused, 2, False), Kernel.FUSED
    ),
    PoolVariant(
        "avg-3x3", f"3x3 sum at strides 1 to 3, {_SHARED}", partial(_fused, 3, False), Kernel.FUSED
    ),
    PoolVariant("generic-max", "Any max, down and then across", _maximum, Kernel.SEPARABLE),
    PoolVariant("generic-avg", "Any avg, rms or l2, down and then across", _sum, Kernel.SEPARABLE),
)
