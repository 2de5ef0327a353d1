"""Joins the plans of steps that share an array program into as few runs as can be."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.hardware.dma import QUEUE_DEPTH
from npu_ops.hardware.schedule import (
    BUFFER,
    CONTROL,
    OFFSET,
    PORT,
    Integers,
    Places,
    Port,
    Schedule,
)
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.pipeline.arenas import Holds, Place
from npu_ops.pipeline.stages import Stage
from npu_ops.runtime.budget import within_budget
from npu_ops.runtime.plan import Plan

# A buffer of one part, a buffer of the next, and how many words later the second starts.
_Overlap = tuple[int, int, int]


class _PlacedSchedule(NamedTuple):
    schedule: Schedule
    moves: Places  # in the run's buffers
    alone: bool  # its own plan is already split for the time-out


def link(stage: Stage, places: Mapping[int, Place], *, repeatable: bool) -> Plan:
    """One plan, whose operands are the stage's arenas."""
    parts: list[_PlacedSchedule] = []
    for task in stage.on_array:
        moves, constants = {}, {}
        for operand in task.plan.reads | task.plan.writes:
            view = task.operands[operand]
            arena, offset = places[view.buffer]
            first_word = offset // WORD_BYTES + view.first_word
            moves[operand + 1] = stage.arenas.index(arena) + 1, first_word
            if arena.holds is not Holds.ACTIVATIONS and operand not in task.plan.writes:
                constants[operand + 1] = moves[operand + 1]
        for schedule in task.plan.schedules:
            shortest = schedule.shortened(schedule, constants) if schedule.shortened else schedule
            parts.append(_PlacedSchedule(shortest, moves, len(task.plan.schedules) > 1))
    plans = tuple(task.plan for task in stage.on_array)
    return replace(
        plans[0],
        schedules=tuple(map(_joined, within_budget(parts, _cost))),
        needed_read_bytes=sum(plan.needed_read_bytes for plan in plans),
        needed_write_bytes=sum(plan.needed_write_bytes for plan in plans),
        multiply_adds=sum(plan.multiply_adds for plan in plans),
        starts_afresh=repeatable,
        parts=plans,
    )


def _cost(part: _PlacedSchedule) -> tuple[float, float]:
    return float("inf") if part.alone else part.schedule.cycles, len(part.schedule.tasks)


def _joined(parts: Sequence[_PlacedSchedule]) -> Schedule:
    """A part's last waits are a barrier, ahead of which go only the next part's early tasks."""
    if len(parts) == 1 and all(move == (buffer, 0) for buffer, move in parts[0].moves.items()):
        return parts[0].schedule
    schedules = [part.schedule for part in parts]
    # Layers that repeat have one schedule, and meet their neighbours in the same way.
    barrier_of, early_of = cache(_barrier), cache(_early_tasks)
    early = [np.zeros(len(schedules[0].tasks), np.bool_)]
    early += (early_of(a.schedule, b.schedule, _overlaps(a, b)) for a, b in pairwise(parts))
    task_counts, wait_counts, barriers = np.array(
        [(len(each.tasks), len(each.awaited), barrier_of(each)) for each in schedules]
    ).T
    first_tasks, first_waits = (n.cumsum() - n for n in (task_counts, wait_counts))
    of_task, of_wait = (np.repeat(np.arange(len(parts)), n) for n in (task_counts, wait_counts))
    is_early = np.concatenate(early)
    order = np.argsort(2 * of_task - is_early, kind="stable")

    awaited = np.concatenate([each.awaited for each in schedules]) + first_tasks[of_wait]
    started = np.concatenate([each.started for each in schedules]) + first_tasks[of_wait]
    in_barrier = np.arange(len(awaited)) >= (first_waits + barriers)[of_wait]
    started += in_barrier * np.bincount(of_task[is_early], minlength=len(parts) + 1)[of_wait + 1]
    finished_by = np.concatenate([each.finished_by for each in schedules]) + first_waits[of_task]
    ports, tasks, parameters = _relocated(parts, of_task)
    linked = Schedule(
        ports,
        tasks[order],
        np.argsort(order, kind="stable")[awaited],
        started,
        finished_by[order],
        parameters,
        max(schedule.scratch_words for schedule in schedules),
        max(schedule.cores for schedule in schedules),
        sum(schedule.cycles for schedule in schedules),
    )
    drains_padding = all(schedule.drains_padding for schedule in schedules)
    return _without_waits_for_padding(linked, first_tasks[-1]) if drains_padding else linked


def _relocated(
    parts: Sequence[_PlacedSchedule], of_task: Integers
) -> tuple[tuple[Port, ...], Integers, NDArray[np.uint32]]:
    """The schedules' parameters lie back to back, and they all share the scratch behind them."""
    distinct = list(dict.fromkeys(part.schedule for part in parts))
    *firsts, scratch = accumulate((len(each.parameters) for each in distinct), initial=0)
    first_parameter = dict(zip(distinct, firsts, strict=True))
    ports: dict[Port, int] = {}
    own_tasks = {schedule: schedule.tasks.copy() for schedule in distinct}
    for schedule, own in own_tasks.items():
        numbers = [ports.setdefault(port, len(ports)) for port in schedule.ports]
        own[:, PORT] = np.array(numbers, np.int64)[own[:, PORT]]
        control, size = own[:, BUFFER] == CONTROL, len(schedule.parameters)
        shift = np.where(own[:, OFFSET] < size, first_parameter[schedule], scratch - size)
        own[:, OFFSET] += control * shift

    buffers = range(1 + max(max(part.moves, default=CONTROL) for part in parts))
    moves = np.array([[part.moves.get(n, (CONTROL, 0)) for n in buffers] for part in parts])
    tasks = np.concatenate([own_tasks[part.schedule] for part in parts])
    tasks[:, BUFFER], shift = moves[of_task, tasks[:, BUFFER]].T
    tasks[:, OFFSET] += shift
    return tuple(ports), tasks, np.concatenate([each.parameters for each in distinct])


def _barrier(schedule: Schedule) -> int:
    """The first wait for a drain once all tasks have started."""
    is_late = (schedule.started == len(schedule.tasks)) & ~schedule.fills[schedule.awaited]
    return int(np.append(is_late, True).argmax())


def _overlaps(before: _PlacedSchedule, after: _PlacedSchedule) -> tuple[_Overlap, ...]:
    earlier, later = before.schedule.extents, after.schedule.extents
    return tuple(
        (one, other, other_start - start)
        for one, (arena, start) in before.moves.items()
        for other, (other_arena, other_start) in after.moves.items()
        if arena == other_arena and -later.get(other, 0) < other_start - start < earlier.get(one, 0)
    )


def _early_tasks(
    before: Schedule, after: Schedule, overlaps: Sequence[_Overlap]
) -> NDArray[np.bool_]:
    """Those that can be queued ahead of the barrier, so that the cores idle less.

    They are the headers, the weights, and whatever else the unfinished tasks leave alone.
    """
    pending = before.finished_by >= _barrier(before)
    theirs, their_ends = before.tasks[pending], before.ends[pending]
    leading = slice(after.started[0] if len(after.started) else 0)
    ours, ends, fills = after.tasks[leading], after.ends[leading], after.fills[leading]
    is_held = (ours[:, BUFFER] == CONTROL) & (ends > len(after.parameters))
    is_held &= not (before.drains_padding and after.drains_padding)
    for one, other, shift in overlaps:
        meets = (theirs[:, BUFFER] == one) & (ours[:, BUFFER, None] == other)
        meets &= ~(before.fills[pending] & fills[:, None])
        meets &= theirs[:, OFFSET] < ends[:, None] + shift
        meets &= ours[:, OFFSET, None] + shift < their_ends
        is_held |= meets.any(axis=1)
    # Where a fill must wait, there is time for the drains afterwards.
    is_held |= ~fills & (is_held & fills).any()

    taken = dict(zip(before.ports, np.bincount(theirs[:, PORT]).tolist(), strict=False))
    room = [
        QUEUE_DEPTH - taken.get(p, 0) - (after.drains_padding and not p.fills) for p in after.ports
    ]
    early = np.zeros(len(after.tasks), np.bool_)
    for task, (port, held) in enumerate(zip(ours[:, PORT].tolist(), is_held.tolist(), strict=True)):
        early[task] = goes = room[port] > 0 and not held
        room[port] = room[port] - 1 if goes else 0  # A port's transfers keep their order.
    return early


def _without_waits_for_padding(linked: Schedule, last_part: int) -> Schedule:
    """A barrier awaits only the results, and their padding is proved by its port's next wait."""
    tasks, awaited, finished_by = linked.tasks, linked.awaited.copy(), linked.finished_by.copy()
    by_port = np.argsort(tasks[:, PORT], kind="stable")
    is_padding = (tasks[:, BUFFER] == CONTROL) & ~linked.fills
    (places,) = np.nonzero(is_padding[by_port] & (by_port < last_part))
    padding, next_tasks = by_port[places], by_port[(places + 1) % len(tasks)]
    awaited[finished_by[padding]] = by_port[places - 1]
    finished_by[padding] = finished_by[next_tasks]
    lasts = padding[(tasks[padding, PORT] != tasks[next_tasks, PORT]) | (next_tasks < padding)]
    finished_by[lasts] = len(awaited) + np.arange(len(lasts))
    started = np.append(linked.started, np.full(len(lasts), len(tasks)))
    awaited = np.append(awaited, lasts)
    return replace(linked, awaited=awaited, started=started, finished_by=finished_by)
