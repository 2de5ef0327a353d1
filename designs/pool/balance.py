"""What a tile costs each of a lane's two cores, which tells how to share the passes out.

The figures are rough cycles on npu1, from the cost model's intervals. Only speed depends on them.
"""

from npu_ops.designs.pool.header import Pass, PassKind, Picking
from npu_ops.designs.pool.passes import target_row_bytes
from npu_ops.designs.pool.reductions import SKIPPED_BYTES
from npu_ops.designs.pool.tiles import Patch, Steps
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import VECTOR_BYTES

# The scalar work of either core, for each tile.
TILE_CYCLES = 700
# For each vector or piece.
_COPY_CYCLES = 2
_PAD_CYCLES = 6
_PICK_CYCLES = {Picking.AS_IS: 6, Picking.EVERY_OTHER: 8, Picking.COMPRESS: 16}
_PASS_CYCLES = {PassKind.NEIGHBOURS: 4, PassKind.FUSED_2X2: 5, PassKind.FUSED_3X3: 9}
_TAP_CYCLES = 2


def splits(patch: Patch, steps: Steps) -> list[tuple[float, int]]:
    """The busier core's cycles for one output step, and the first core's passes. Best first."""
    vectors = patch.reduction.item_bytes / VECTOR_BYTES
    load = steps.stride * (
        _COPY_CYCLES * steps.source_bytes / VECTOR_BYTES
        + _PAD_CYCLES * steps.padding.per_row
        + patch.conversions.load_cycles * steps.elements * vectors
    )
    finish = steps.out_elements * (
        patch.conversions.finish_cycles * vectors
        + _COPY_CYCLES * patch.target_item_bytes / VECTOR_BYTES
    )
    planes = patch.reduction.planes
    finish += planes * _PICK_CYCLES[steps.picker.picking] * steps.picks.per_row
    passes = [planes * _pass_cycles(sweep) for sweep in steps.sweeps]
    return sorted(
        (max(load + sum(passes[:split]), sum(passes[split:]) + finish), split)
        for split in _possible_splits(patch, steps)
    )


def _possible_splits(patch: Patch, steps: Steps) -> set[int]:
    """One buffer crosses the link, so passes that share a source stay together."""
    if patch.in_bands:
        return {1}
    if patch.kernel == Kernel.FOLD:
        return {0, 1}
    return {0, min(steps.first_across, len(steps.sweeps)), len(steps.sweeps)}


def _pass_cycles(sweep: Pass) -> float:
    taps = max(2, sweep.taps + bool(sweep.extra_tap))
    each = _PASS_CYCLES.get(sweep.kind) or _TAP_CYCLES * (taps + (taps - 2) // 2)
    swept_bytes = target_row_bytes(sweep)
    if sweep.kind in (PassKind.FUSED_2X2, PassKind.FUSED_3X3):
        swept_bytes = min(swept_bytes, sweep.first_row_bytes + SKIPPED_BYTES)
    return each * swept_bytes / VECTOR_BYTES
