"""The time that the host would spend flushing its caches before and after a run on an NPU."""

from collections import Counter
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.buffers import Region
from npu_ops.runtime.ranges import Syncs
from npu_ops.simulator.cost.constants import SYNC_US_PER_MB

_words_by_operand: WeakKeyDictionary[Schedule, Counter[int]] = WeakKeyDictionary()


def sync_us(schedule: Schedule, operands: Sequence[Region]) -> float:
    if (words := _words_by_operand.get(schedule)) is None:
        words = Counter[int]()
        for spans_by_operand in Syncs.of(schedule, [True] * len(operands)):
            for operand, spans in spans_by_operand.items():
                words[operand] += sum(end - start for start, end in spans)
        _words_by_operand[schedule] = words
    synced = sum(count for operand, count in words.items() if operands[operand].block.synced)
    return SYNC_US_PER_MB * WORD_BYTES * synced / 1e6
