"""Tiles, which must all be pinned, and the things that sit on them."""

from dataclasses import dataclass

from npu_ops.hardware.chips import CORE_ROWS, MEM_ROW, SHIM_ROW
from npu_ops.hardware.dma import CORE_TILE, MEM_TILE, SHIM_TILE, TileLimits
from npu_ops.hardware.errors import HardwareRuleError

_KIND_OF_ROW = {SHIM_ROW: SHIM_TILE, MEM_ROW: MEM_TILE, **dict.fromkeys(CORE_ROWS, CORE_TILE)}


@dataclass(frozen=True)
class Tile:
    col: int
    row: int

    def __str__(self) -> str:
        return f"tile ({self.col}, {self.row})"


class Endpoint:
    """Where a FIFO ends: a worker, a link or a shim. IRON declares a logical tile for each."""

    def __init__(self, owner: str, tile: Tile | None, kind: TileLimits) -> None:
        if tile is None:
            raise HardwareRuleError(f"{owner} is not pinned; give it a {kind.kind} as tile=")
        if _KIND_OF_ROW.get(tile.row) is not kind:
            raise HardwareRuleError(f"{owner} needs a {kind.kind}, and {tile} is not one")
        self.tile = tile
        self.kind = kind
