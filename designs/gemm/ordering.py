"""An order of starts and waits for the queues' transfers that cannot deadlock.

Every transfer starts as soon as its queue has room, and the wait that will end first comes first.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.designs.gemm.design import MEM_TILE_DEPTH
from npu_ops.designs.gemm.queues import Queue
from npu_ops.hardware.dma import QUEUE_DEPTH
from npu_ops.hardware.schedule import PORT, TASK_FIELDS, Integers, table_of, words_of
from npu_ops.hardware.sizes import WORD_BYTES

# So many drains at a time write at about the rate that DRAM can spare while it reads.
_DRAINS_AT_ONCE = 4
_AT_ONCE = -1

_Moments = NDArray[np.float64]


class Order(NamedTuple):
    """As a schedule has them."""

    tasks: Integers
    awaited: Integers
    started: Integers
    finished_by: Integers


def in_order(queues: Sequence[Queue], proofs: Mapping[int, int], round_moments: int) -> Order:
    """The queues are in the order of their numbers, with the fills first.

    `proofs` names, for some queues of fills, one of drains that cannot end before they have.
    """
    tasks = table_of([*chain.from_iterable(queue.tasks for queue in queues)], TASK_FIELDS)
    about = [(len(q.tasks) // TASK_FIELDS, q.sent, q.batch, q.port.fills) for q in queues]
    counts, sent, batches, fills = np.array(about).T
    port, numbers, stops = tasks[:, PORT], np.arange(len(tasks)), counts.cumsum()
    # Bytes are counted through all the streams, one after another.
    base, batch, is_fill = (sent.cumsum() - sent)[port], batches[port], fills[port] > 0
    sizes = WORD_BYTES * words_of(tasks)
    end = sizes.cumsum() - base
    start = end - sizes
    moment_of = _Pace(queues, base).moment_of

    # A fill is in the mem tile well before it is used, and a drain waits for a whole batch. The two
    # batches by which fills are said to be early keep every stream that far ahead, so that no core
    # waits for a batch that transfers not yet started would complete.
    ends_at = moment_of(np.where(is_fill, end - 2 * batch, end + -end % batch) - 1)
    needed_at = moment_of(start - is_fill * (start % batch)) // 1

    # Each task's gate is the one whose wait it follows. Awaiting the second of a full queue frees
    # two places, and leaves the channel two tasks to run.
    first = (stops - counts)[port]
    in_line, line_gates = _lines(queues, stops, end % batch == 0, ends_at, round_moments)
    ends_at, needed_at = (_never_falling(moments, port) for moments in (ends_at, needed_at))
    head = first + in_line[port]
    place = numbers - head
    # An earlier schedule's padding may hold a place in a drain's queue.
    waits = place >= QUEUE_DEPTH - (~is_fill & (head == first))
    gate = np.where(head > first, head - 1, _AT_ONCE)
    gate = np.where(waits, head + (np.maximum(place - QUEUE_DEPTH, 0) | 1), gate)
    gate[place < 0] = line_gates[place < 0]
    is_awaited = np.append(place < 0, False)
    is_awaited[gate] = True
    (gates,) = np.nonzero(is_awaited[:-1])
    gates = gates[np.argsort(ends_at[gates], kind="stable")]

    lasts = {number: stop - 1 for number, stop in enumerate(stops.tolist()) if counts[number]}
    # A long queue is awaited in any case, as the next schedule's header needs a place in it.
    proved = {n: drain for n, drain in proofs.items() if 0 < counts[n] < QUEUE_DEPTH}
    final = [last for n, last in lasts.items() if n not in proved and not is_awaited[last]]
    awaited = np.concatenate([gates, np.array(final, np.int64)])
    turn = np.full(len(tasks) + 1, len(awaited))
    turn[awaited], turn[_AT_ONCE] = np.arange(len(awaited)), -1
    # Fills that a mem tile has room for end by themselves, so no drain need start before them.
    is_prompt = is_fill & (end <= MEM_TILE_DEPTH * batch)
    is_prompt &= ends_at < needed_at[~is_fill].min(initial=np.inf)
    last_prompt = turn[gates[is_prompt[gates]]].max(initial=-1)
    follows = np.where(is_fill, turn[gate], np.maximum(turn[gate], last_prompt))
    order = np.lexsort((needed_at, follows))
    started = np.searchsorted(follows[order], turn[awaited])

    for number, drain in proved.items():
        turn[lasts[number]] = turn[lasts[drain]]
    (proving,) = np.nonzero(turn[:-1] < len(awaited))
    finished_by = turn[proving[np.searchsorted(proving, numbers)]]
    return Order(tasks[order], np.argsort(order)[awaited], started, finished_by[order])


def _never_falling(moments: _Moments, port: Integers) -> _Moments:
    """Within each queue, whose tasks must keep their order."""
    lift = port * 2.0 ** math.ceil(math.log2(np.ptp(moments) + 1))
    return np.asarray(np.maximum.accumulate(moments + lift) - lift)


class _Pace:
    def __init__(self, queues: Sequence[Queue], base: Integers) -> None:
        fields = [*chain.from_iterable(queue.pace for queue in queues)]
        self._moments, sizes, chunks = table_of(fields, 3).T
        self._base, self._starts, self._chunk_bytes = base, sizes.cumsum() - sizes, sizes // chunks

    def moment_of(self, byte: Integers) -> _Moments:
        """For a byte of each task's stream. The fraction is how far into its chunk it lies."""
        at = self._base + np.maximum(byte, 0)
        region = np.searchsorted(self._starts, at, "right") - 1
        chunk, rest = np.divmod(at - self._starts[region], size := self._chunk_bytes[region])
        return np.where(byte < 0, byte, self._moments[region] + 2 * chunk + rest / size)


def _lines(
    queues: Sequence[Queue],
    stops: Integers,
    ends_batch: NDArray[np.bool_],
    ends_at: _Moments,
    round_moments: int,
) -> tuple[Integers, Integers]:
    """How many of each queue's drains take turns, and the gate of each of those.

    Only those that end on a batch can, as any other waits for the results of later rounds. Each is
    given a later moment in `ends_at`, which spreads them over the next round.
    """
    counts, gates = np.zeros(len(queues), np.int64), np.full(len(ends_at), _AT_ONCE)
    lines: list[list[int]] = [[] for _ in range(_DRAINS_AT_ONCE)]
    taking_turns = [queue for queue in queues if queue.takes_turns]
    for place, queue in enumerate(taking_turns):
        stop = stops[queue.number]
        first = stop - len(queue.tasks) // TASK_FIELDS
        counts[queue.number] = count = np.append(ends_batch[first:stop], False).argmin()
        share = (place // _DRAINS_AT_ONCE + 0.5) * _DRAINS_AT_ONCE / len(taking_turns)
        ends_at[first : first + count] += round_moments * share
        lines[place % _DRAINS_AT_ONCE] += range(first, first + count)
    for line in filter(None, lines):
        turns = np.array(line)[np.argsort(ends_at[line], kind="stable")]
        gates[turns[1:]] = turns[:-1]
    return counts, gates
