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

    SEPARABLE = auto()  # down the rows, and then across the columns
    FUSED = auto()  # both axes in one loop
    TREE = auto()  # halves the rows until one is left, for windows that do not overlap


@dataclass(frozen=True)
class PoolVariant(Variant[Pool]):
    kernel: Kernel = Kernel.SEPARABLE


def _window(side: int, pool: Pool, _: Chip) -> str | None:
    if (pool.rows.taps, pool.columns.taps) != (side, side):
        return f"needs a {side}x{side} window, not {pool.rows.taps}x{pool.columns.taps}"
    return None


def _whole_image(pool: Pool, _: Chip) -> str | None:
    is_global = pool.rows.is_global and pool.columns.is_global
    return None if is_global else "needs one window that is the whole image"


def _kind(kind: str, pool: Pool, _: Chip) -> str | None:
    if (kind == "max") == (pool.kind == "max"):
        return None
    return f"takes maxima, not {pool.kind}" if kind == "max" else "takes sums, not maxima"


def _fused(kind: str, side: int, pool: Pool, chip: Chip) -> str | None:
    if reason := _kind(kind, pool, chip) or _window(side, pool, chip):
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


def _fused_row(kind: str, side: int) -> PoolVariant:
    summary = f"{side}x{side} {kind} at strides 1 to 3, in one loop whose outputs share loads"
    return PoolVariant(f"{kind}-{side}x{side}", summary, partial(_fused, kind, side), Kernel.FUSED)


VARIANTS = (
    PoolVariant("1x1", "A 1x1 window at any stride", partial(_window, 1)),
    PoolVariant("global", "The whole image, reduced as a tree", _whole_image, Kernel.TREE),
    *(_fused_row(kind, side) for kind in ("max", "avg") for side in (2, 3)),
    PoolVariant("generic-max", "Any max, down and then across", partial(_kind, "max")),
    PoolVariant("generic-avg", "Any avg, rms or l2, down and then across", partial(_kind, "avg")),
)
