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
from npu_ops.designs.gemm.scheduling.queues import Queue
from npu_ops.hardware.dma import QUEUE_DEPTH
from npu_ops.hardware.schedule import BUFFER, CONTROL, PORT, Integers, table_of, words_of
from npu_ops.hardware.sizes import WORD_BYTES

# So many drains at a time write at about the rate that DRAM can spare while it reads.
_DRAINS_AT_ONCE = 4
_AT_ONCE = -1
# Moments are whole multiples of one over this, so that sums of them are exact and ties stay ties.
_FRACTIONS = 2**16
# A longer queue is awaited even if a drain proves it, to make room for the next step's fills.
_UNAWAITED_FILLS = 2

_Moments = NDArray[np.float64]


class Order(NamedTuple):
    """As a schedule has them."""

    tasks: Integers
    awaited: Integers
    started: Integers
    finished_by: Integers


class Ordering:
    """What the cores do with the queues' bytes, and when, however those are cut into tasks.

    The queues are in the order of their numbers, with the fills first. `proofs` names, for some
    queues of fills, one of drains that cannot end before they have.
    """

    def __init__(self, queues: Sequence[Queue], proofs: Mapping[int, int], round_moments: int):
        self._proofs, self._round_moments = proofs, round_moments
        self._taking_turns = [queue.number for queue in queues if queue.takes_turns]
        sent, self._batches, fills = np.array([(q.sent, q.batch, q.port.fills) for q in queues]).T
        # Bytes are counted through all the streams, one after another.
        self._bases, self._fills = sent.cumsum() - sent, fills > 0
        pace = [*chain.from_iterable(queue.pace for queue in queues)]
        self._moments, sizes, chunks = table_of(pace, 3).T
        self._starts, self._chunk_bytes = sizes.cumsum() - sizes, sizes // chunks

    def in_order(self, tasks: Integers) -> Order:
        """The tasks are those of one queue after another."""
        port = tasks[:, PORT]
        counts = np.bincount(port, minlength=len(self._bases))
        stops, batch, is_fill = counts.cumsum(), self._batches[port], self._fills[port]
        sizes = WORD_BYTES * words_of(tasks)
        end = sizes.cumsum() - self._bases[port]
        start = end - sizes
        # A fill is in the mem tile well before it is used, and a drain waits for a whole batch. The
        # two batches by which fills are said to be early keep every stream that far ahead, so that
        # no core waits for a batch that transfers not yet started would complete.
        ends_at = self._moments_of(port, np.where(is_fill, end - 2 * batch, end + -end % batch) - 1)
        needed_at = self._moments_of(port, start - is_fill * (start % batch)) // 1
        in_line, gate = self._lines(stops - counts, stops, end % batch == 0, ends_at)
        ends_at, needed_at = (_never_falling(moments, port) for moments in (ends_at, needed_at))

        # Each task's gate is the one whose wait it follows. Awaiting the second of a full queue
        # frees two places, and leaves the channel two tasks to run.
        head = (stops - counts + in_line)[port]
        place, has_line = np.arange(len(tasks)) - head, in_line[port] > 0
        gate = np.where(has_line & (place >= 0), head - 1, gate)
        # An earlier schedule's padding may hold a place in a drain's queue.
        waits = place >= QUEUE_DEPTH - ~(is_fill | has_line)
        gate = np.where(waits, head + (np.maximum(place - QUEUE_DEPTH, 0) | 1), gate)
        is_gate = np.append(place < 0, False)
        is_gate[gate] = True
        (gates,) = np.nonzero(is_gate[:-1])
        gates = gates[np.argsort(ends_at[gates], kind="stable")]

        # A port that has fewer results is likely to end sooner.
        lasts = stops[counts > 0] - 1
        results = np.where(tasks[lasts, BUFFER] == CONTROL, start[lasts], end[lasts])
        lasts = lasts[np.argsort(results * ~is_fill[lasts], kind="stable")]
        last_of = dict(zip(port[lasts].tolist(), lasts.tolist(), strict=True))
        awaited, turn = self._with_last_waits(gates, is_gate, counts.tolist(), last_of)
        # Fills that a mem tile has room for end by themselves, so no drain need start before them.
        is_prompt = is_fill & (end <= MEM_TILE_DEPTH * batch)
        is_prompt &= ends_at < needed_at[~is_fill].min(initial=np.inf)
        last_prompt = turn[gates[is_prompt[gates]]].max(initial=-1)
        follows = np.where(is_fill, turn[gate], np.maximum(turn[gate], last_prompt))
        order = np.lexsort((needed_at, follows))
        started = np.searchsorted(follows[order], turn[awaited])
        (proving,) = np.nonzero(turn[:-1] >= 0)
        finished_by = turn[proving[np.searchsorted(proving, order)]]
        return Order(tasks[order], np.argsort(order)[awaited], started, finished_by)

    def _moments_of(self, port: Integers, byte: Integers) -> _Moments:
        """The fraction is how far into its chunk a byte lies. Those before a stream come first."""
        at = self._bases[port] + np.maximum(byte, 0)
        region = np.searchsorted(self._starts, at, "right") - 1
        chunk, rest = np.divmod(at - self._starts[region], size := self._chunk_bytes[region])
        fraction = rest * _FRACTIONS // size / _FRACTIONS
        return np.where(byte < 0, byte, self._moments[region] + 2 * chunk + fraction)

    def _lines(
        self, firsts: Integers, stops: Integers, ends_batch: NDArray[np.bool_], ends_at: _Moments
    ) -> tuple[Integers, Integers]:
        """How many of each queue's drains take turns, and the gate of each of those.

        Only those that end on a batch can, as any other waits for the results of later rounds. Each
        is given a later moment in `ends_at`, which spreads them over the next round.
        """
        counts, gates = np.zeros_like(stops), np.full(len(ends_at), _AT_ONCE)
        lines: list[list[int]] = [[] for _ in range(_DRAINS_AT_ONCE)]
        for place, queue in enumerate(self._taking_turns):
            first = firsts[queue]
            counts[queue] = count = np.append(ends_batch[first : stops[queue]], False).argmin()
            share = (place // _DRAINS_AT_ONCE + 0.5) * _DRAINS_AT_ONCE / len(self._taking_turns)
            ends_at[first : first + count] += self._round_moments * share
            lines[place % _DRAINS_AT_ONCE] += range(first, first + count)
        for line in filter(None, lines):
            turns = np.array(line)[np.argsort(ends_at[line], kind="stable")]
            gates[turns[1:]] = turns[:-1]
        return counts, gates

    def _with_last_waits(
        self, gates: Integers, is_gate: NDArray[np.bool_], counts: list[int], lasts: dict[int, int]
    ) -> tuple[Integers, Integers]:
        """All the awaited tasks, and the wait for each task that has one, or else -1.

        The last of a queue has the wait for the drain that proves it.
        """
        proved = {
            n: drain for n, drain in self._proofs.items() if 0 < counts[n] <= _UNAWAITED_FILLS
        }
        final = [last for n, last in lasts.items() if n not in proved and not is_gate[last]]
        awaited = np.concatenate([gates, np.array(final, np.int64)])
        turn = np.full(len(is_gate), -1)
        turn[awaited] = np.arange(len(awaited))
        for queue, drain in proved.items():
            turn[lasts[queue]] = turn[lasts[drain]]
        return awaited, turn


def _never_falling(moments: _Moments, port: Integers) -> _Moments:
    """Within each queue, whose tasks must keep their order."""
    lift = port * 2.0 ** math.ceil(math.log2(moments.max() - moments.min() + 1))
    return np.asarray(np.maximum.accumulate(moments + lift) - lift)
