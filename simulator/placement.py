"""Gives a place to each tile that a design leaves open.

This is not mlir-aie's placer, so it may fit a design otherwise than aiecc would.
"""

from collections import Counter

from npu_ops.hardware.chips import CORE_ROWS, MEM_ROW, SHIM_ROW
from npu_ops.hardware.dma import CORE_TILE, MEM_TILE, SHIM_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.simulator.design import Design, Place, Tile

_ROWS = {SHIM_TILE: [SHIM_ROW], MEM_TILE: [MEM_ROW], CORE_TILE: list(CORE_ROWS)}


def place_tiles(design: Design) -> None:
    ends = [end for fifo in design.fifos.values() for end in fifo.ends]
    wanted = Counter((end.tile, end.produces) for end in ends)
    channels: Counter[tuple[Place, bool]] = Counter()
    taken: set[Place] = set()

    def crowding(tile: Tile, place: Place) -> tuple[int, ...]:
        if tile.limits is CORE_TILE:
            return (place in taken,)
        loads = [channels[place, out] + wanted[tile, out] for out in (False, True)]
        return max(loads), sum(loads)

    choices = {tile: _choices(design, tile) for tile in design.tiles.values()}
    for tile in sorted(choices, key=lambda tile: len(choices[tile])):
        place = min(choices[tile], key=lambda place: crowding(tile, place))
        tile.column, tile.row = place
        taken.add(place)
        channels.update({(place, out): wanted[tile, out] for out in (False, True)})

    for place, count in Counter(core.tile.place for core in design.cores).items():
        if count > 1:
            raise HardwareRuleError(f"{place} is given {count} cores")


def _choices(design: Design, tile: Tile) -> list[Place]:
    choices = [
        Place(column, row)
        for column in range(design.columns)
        for row in _ROWS[tile.limits]
        if tile.column in (None, column) and tile.row in (None, row)
    ]
    if not choices:
        raise HardwareRuleError(
            f"{design.columns} columns of {design.chip.name} have no {tile.limits.kind} "
            f"at ({tile.column}, {tile.row})"
        )
    return choices
