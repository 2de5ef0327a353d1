"""Joins the plans of steps that share an array program into as few runs as can be."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from npu_ops.hardware.dma import QUEUE_DEPTH, Pattern
from npu_ops.hardware.schedule import CONTROL, Port, Schedule, Transfer, Wait
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.pipeline.arenas import Place
from npu_ops.pipeline.lowering import ArrayTask
from npu_ops.pipeline.stages import Footprint, Stage
from npu_ops.runtime.budget import within_budget
from npu_ops.runtime.plan import Plan


class _Part(NamedTuple):
    schedule: Schedule
    moves: Mapping[int, tuple[int, int]]  # from its buffers to the run's, with an offset in words
    ready: frozenset[int]  # its buffers that may be read while the part before it still runs
    alone: bool  # its own plan is already split for the time-out


def link(stage: Stage, places: Mapping[int, Place], *, repeatable: bool) -> Plan:
    """One plan, whose operands are the stage's arenas."""
    parts: list[_Part] = []
    for index, task in enumerate(stage.on_array):
        moves = {}
        for operand in task.plan.reads | task.plan.writes:
            view = task.operands[operand]
            arena, offset = places[view.buffer]
            first_word = offset // WORD_BYTES + view.first_word
            moves[operand + 1] = stage.arenas.index(arena) + 1, first_word
        ready = _ready_buffers(task, stage.on_array[index - 1]) if index else frozenset()
        schedules = task.plan.schedules
        parts += (_Part(schedule, moves, ready, len(schedules) > 1) for schedule in schedules)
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


def _ready_buffers(task: ArrayTask, previous: ArrayTask) -> frozenset[int]:
    both = Footprint([previous, task])
    ready = (index + 1 for index in task.plan.reads if not both.writes(task.operands[index]))
    return frozenset([CONTROL, *ready])


def _cost(part: _Part) -> tuple[float, float]:
    return float("inf") if part.alone else part.schedule.cycles, len(part.schedule.transfers())


def _joined(parts: Sequence[_Part]) -> Schedule:
    """Each part ends by awaiting all its transfers, which is the barrier before the next."""
    if len(parts) == 1 and all(move == (buffer, 0) for buffer, move in parts[0].moves.items()):
        return parts[0].schedule
    schedules = [part.schedule for part in parts]
    parameters = np.concatenate([schedule.parameters for schedule in schedules])
    steps: list[Transfer | Wait] = []
    barrier: list[Wait] = []  # the last waits of the part before, which are still to be added
    unfinished: Counter[Port] = Counter()  # the tasks that those waits finish
    first_parameter = first_task = 0
    for part in parts:
        transfers = _relocated(part, first_parameter, len(parameters))
        early = _early_fills(part, unfinished) if barrier else {}
        steps += [*(transfers[task] for task in early), *barrier]
        later = count(len(early))
        numbers = [
            first_task + (early[n] if n in early else next(later)) for n in range(len(transfers))
        ]

        barrier, unfinished, task = [], Counter(), 0
        for step in part.schedule.steps:
            if isinstance(step, Transfer):
                if task not in early:
                    steps.append(transfers[task])
                task += 1
                continue
            wait = Wait(numbers[step.task], tuple(sorted([numbers[n] for n in step.finished])))
            if task == len(transfers) and (barrier or not transfers[step.task].port.fills):
                barrier.append(wait)
                unfinished.update(transfers[n].port for n in step.finished)
            else:
                steps.append(wait)
        first_parameter += len(part.schedule.parameters)
        first_task += len(transfers)
    return Schedule(
        (*steps, *barrier),
        parameters,
        max(schedule.scratch_words for schedule in schedules),
        max(schedule.cores for schedule in schedules),
        sum(schedule.cycles for schedule in schedules),
    )


def _relocated(part: _Part, first_parameter: int, first_scratch: int) -> list[Transfer]:
    """The parts' parameters lie back to back, and they all share the scratch behind them."""
    own_parameters, transfers = len(part.schedule.parameters), []
    for port, buffer, (offset, sizes, strides) in part.schedule.transfers():
        if buffer != CONTROL:
            buffer, shift = part.moves[buffer]
        else:
            shift = first_parameter if offset < own_parameters else first_scratch - own_parameters
        transfers.append(Transfer(port, buffer, Pattern(offset + shift, sizes, strides)))
    return transfers


def _early_fills(part: _Part, unfinished: Counter[Port]) -> dict[int, int]:
    """The headers and weights that can be queued ahead of the barrier, so that cores idle less.

    It maps each such task to its place among them.
    """
    room: dict[Port, int] = {}
    early: dict[int, int] = {}
    leading = takewhile(lambda step: isinstance(step, Transfer), part.schedule.steps)
    for task, (port, buffer, pattern) in enumerate(part.schedule.transfers()[: len([*leading])]):
        is_scratch = buffer == CONTROL and pattern.end > len(part.schedule.parameters)
        left = room.get(port, QUEUE_DEPTH - unfinished[port])
        if left and port.fills and buffer in part.ready and not is_scratch:
            early[task] = len(early)
            room[port] = left - 1
        else:
            room[port] = 0  # A port's transfers keep their order.
    return early
