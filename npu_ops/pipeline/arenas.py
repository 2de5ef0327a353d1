"""Gathers a graph's buffers in a few arenas, as a run has only four besides its control words."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import NamedTuple

from npu_ops.hardware.chips import HOST_BUFFERS
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import View
from npu_ops.limits import MAX_TENSOR_BYTES
from npu_ops.pipeline.lowering import ArrayTask, HostTask, Lowering
from npu_ops.runtime.free_list import FreeList

MOST_ARENAS = HOST_BUFFERS - 1
# A larger buffer gets an arena to itself, as a few of them would overflow a shared one.
_MOST_SHARED_BYTES = MAX_TENSOR_BYTES // 8
_MOST_KEPT_INPUT_BYTES = 2**26


class Holds(Enum):
    INPUT = auto()  # a caller's array, where it lies
    WEIGHTS = auto()  # packed, where they lie
    RESULT = auto()  # which the caller keeps
    STAGED = auto()  # tensors that the host writes or reads
    ACTIVATIONS = auto()  # tensors that only the array sees, so they are never synced


class Arena(NamedTuple):
    holds: Holds
    number: int = -1  # tells it from others of its kind


class Place(NamedTuple):
    arena: Arena
    offset: int  # in bytes


def assign_arenas(
    graph: Lowering, given: Mapping[int, Place], results: Collection[int]
) -> dict[int, Arena]:
    """Each buffer's arena. `given` has the places of the callers' buffers.

    Where one plan would still reach too many, its smallest operands are copied into one that it
    uses anyway.
    """
    host_tasks = (task for task in graph.tasks if isinstance(task, HostTask))
    seen_by_host = {view.buffer for task in host_tasks for view in task.reads + task.writes}
    arenas = {}
    for number, buffer in enumerate(graph.buffers):
        if number in given:
            arenas[number] = given[number].arena
        elif number in results:
            arenas[number] = Arena(Holds.RESULT, number)
        else:
            holds = Holds.STAGED if number in seen_by_host else Holds.ACTIVATIONS
            arenas[number] = Arena(holds, number if buffer.nbytes > _MOST_SHARED_BYTES else -1)
    runs = [task for task in graph.tasks if isinstance(task, ArrayTask)]
    if len(runs) > 1 and len({a for run in runs for a in arenas_of(run, arenas)}) > MOST_ARENAS:
        # Results that share an arena keep each other's memory alive, but spare a dispatch each.
        shared = [buffer for buffer in results if buffer not in seen_by_host]
        if sum(graph.buffers[buffer].nbytes for buffer in shared) <= _MOST_SHARED_BYTES:
            arenas |= dict.fromkeys(shared, Arena(Holds.RESULT))
        # So do a few small inputs that lie with them, such as a token's embedding and mask.
        staged = [buffer for buffer, arena in arenas.items() if arena == Arena(Holds.STAGED)]
        is_small = sum(graph.buffers[buffer].nbytes for buffer in staged) <= _MOST_KEPT_INPUT_BYTES
        if is_small and len({a for run in runs for a in arenas_of(run, arenas)}) > MOST_ARENAS:
            arenas |= dict.fromkeys(staged, Arena(Holds.RESULT))
    tasks, graph.tasks = graph.tasks, []
    for task in tasks:
        while isinstance(task, ArrayTask) and len(arenas_of(task, arenas)) > MOST_ARENAS:
            task = _with_one_arena_fewer(graph, task, arenas)
        graph.tasks.append(task)
    return arenas


def arenas_of(task: ArrayTask, arenas: Mapping[int, Arena]) -> list[Arena]:
    """In the order of its operands."""
    used = sorted(task.plan.reads | task.plan.writes)
    return list(dict.fromkeys(arenas[task.operands[index].buffer] for index in used))


def share_by_lifetime(
    graph: Lowering, arenas: Mapping[int, Arena], lifetimes: Mapping[int, tuple[int, int]]
) -> tuple[dict[int, Place], dict[Arena, int]]:
    """A place for each buffer that has a first and a last moment, and each arena's size."""
    events = [(first, False, buffer) for buffer, (first, _) in lifetimes.items()]
    events += [(last, True, buffer) for buffer, (_, last) in lifetimes.items()]
    free: defaultdict[Arena, FreeList] = defaultdict(lambda: FreeList(2**62))
    places: dict[int, Place] = {}
    sizes: dict[Arena, int] = {}
    for _, ends, buffer in sorted(events):
        arena, nbytes = arenas[buffer], graph.buffers[buffer].nbytes
        if ends:
            free[arena].give_back(places[buffer].offset, nbytes)
            continue
        offset = free[arena].take(nbytes)
        assert offset is not None
        places[buffer] = Place(arena, offset)
        sizes[arena] = max(sizes.get(arena, 0), offset + nbytes)
    return places, sizes


def _with_one_arena_fewer(graph: Lowering, task: ArrayTask, arenas: dict[int, Arena]) -> ArrayTask:
    written = [arenas[view.buffer] for view in task.writes]
    target = next((arena for arena in written if arena.holds is Holds.RESULT), Arena(Holds.STAGED))
    movable: defaultdict[Arena, list[View]] = defaultdict(list)
    for view in dict.fromkeys(task.reads):
        arena = arenas[view.buffer]
        if arena not in (target, *written) and arena.holds is not Holds.ACTIVATIONS:
            movable[arena].append(view)
    if not movable:
        # The host cannot copy tensors that are never synced, so two of their arenas become one.
        kept, merged, *_ = (a for a in arenas_of(task, arenas) if a.holds is Holds.ACTIVATIONS)
        arenas |= {buffer: kept for buffer, arena in arenas.items() if arena == merged}
        return task
    smallest = min(movable, key=lambda arena: sum(view.nbytes for view in movable[arena]))
    earlier_runs = (each for each in graph.tasks if isinstance(each, ArrayTask))
    placed = {view.buffer for each in earlier_runs for view in each.operands}
    copies = {}
    for view in movable[smallest]:
        if smallest.holds is Holds.STAGED and view.buffer not in placed:
            arenas[view.buffer] = target  # The host writes it anyway, so it need only move.
            continue
        source = view.covering_bytes()
        copy = graph.copy(source, graph.empty(source.shape, source.dtype))
        arenas[copy.buffer] = target
        copies[view] = view.moved(copy.buffer, -view.first_word * WORD_BYTES)
    return task._replace(operands=tuple(copies.get(view, view) for view in task.operands))
