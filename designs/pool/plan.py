"""From a level's tiling to its plan."""

from npu_ops.designs.lane_jobs import Job, lane_schedules
from npu_ops.designs.pool.jobs import Jobs
from npu_ops.designs.pool.program import SIZES, program
from npu_ops.designs.pool.tiling import Tiling, busy_lanes
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.sizes import ceildiv
from npu_ops.runtime.plan import Choice, Plan


def plan_level(tiling: Tiling, chip: Chip, choice: Choice, needed_bytes: tuple[int, int]) -> Plan:
    """Its operands are the level's source and target. It needs to read and write `needed_bytes`."""
    lanes, total = busy_lanes(tiling.level, chip), sum(each.target.size for each in tiling.groups)
    queues: list[list[Job]] = [[] for _ in range(lanes)]
    done = 0
    # Each lane gets an equal part of the outputs: the next rows of the next strips.
    for group, layout in zip(tiling.groups, tiling.layouts, strict=True):
        jobs, row = Jobs(tiling.level, group, layout), 0
        row_size = jobs.target[0, 0].size
        while row * row_size < group.target.size:
            lane = (done + row * row_size) * lanes // total
            job, row = jobs.take(row, ceildiv(ceildiv((lane + 1) * total, lanes) - done, row_size))
            queues[lane].append(job)
        done += group.target.size
    work = program(tiling.level.reduction, chip), lane_schedules(chip, SIZES, queues)
    return Plan(*work, choice, _describe(tiling), *needed_bytes, starts_afresh=True)


def _describe(tiling: Tiling) -> str:
    (strips, _, columns, channels), layout = tiling.groups[0].target.shape, tiling.layouts[0]
    width = f"strips of {columns} output columns by {channels} channels"
    rows = "whole planes" if layout.tile.spec.whole_planes else "output rows"
    height = f"{rows} in tiles of {layout.rows_per_tile}"
    if layout.tile.tiles_per_row > 1:
        height = f"each window in {layout.tile.tiles_per_row} tiles of {layout.tile.span} rows"
    passes = f"{layout.first_core_passes} of {len(layout.passes)} passes on the first core"
    return f"{width if strips * len(tiling.groups) > 1 else 'full width'}, {height}, {passes}"
