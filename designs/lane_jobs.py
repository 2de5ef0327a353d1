"""From each lane's jobs to schedules."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from npu_ops.designs.lanes import Lane, LaneSizes, lanes
from npu_ops.designs.sequencer import Sequencer, take_turns
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.dma import QUEUE_DEPTH, Pattern, linear
from npu_ops.hardware.formats import Array
from npu_ops.hardware.schedule import CONTROL, Port, Schedule, Transfer
from npu_ops.hardware.sizes import round_up
from npu_ops.runtime.budget import within_budget

Access = tuple[int, Pattern]  # a host buffer, and words in it


class Job(NamedTuple):
    """The core sees the header in whole objects, then the reads as one stream of whole objects.

    Whatever follows the header or the last read in its object is padding, and so is whatever
    the core emits after the last write.
    """

    header: Sequence[int] | Array  # 32-bit words, signed or not
    reads: Sequence[Access]
    writes: Sequence[Access]  # at least one word
    cycles: int  # an upper estimate, within RUN_CYCLE_BUDGET
    # Exactly how many objects of reads the core has taken when its n-th output object, from 1,
    # leaves. A job that says so may have more drains than a shim queues.
    inputs_before: Callable[[int], int] | None = None


Queues = Sequence[Sequence[Job]]  # each lane's jobs, in order


def lane_schedules(chip: Chip, sizes: LaneSizes, *stages: Queues) -> tuple[Schedule, ...]:
    """Run `stage[i]` on lane i, in as many runs as the driver's time-out asks for.

    A stage starts when every lane has finished the one before, and so may read what it wrote.
    """
    wired = lanes(chip)

    def job_cost(job: Job) -> tuple[int, int]:
        # Every lane may have as many transfers. Three are the header, and padding each way.
        return job.cycles, len(wired) * (len(job.reads) + len(job.writes) + 3)

    def stage_cost(stage: Queues) -> tuple[int, int]:
        costs = [[*map(job_cost, queue)] for queue in stage]
        cycles, transfers = (max(sum(job[n] for job in queue) for queue in costs) for n in (0, 1))
        return cycles, transfers

    parts = (
        part
        for stage in stages
        for part in zip_longest(*(within_budget(queue, job_cost) for queue in stage), fillvalue=())
    )
    return tuple(_schedule(wired, sizes, run) for run in within_budget(parts, stage_cost))


def _schedule(wired: Sequence[Lane], sizes: LaneSizes, stages: Sequence[Queues]) -> Schedule:
    # Headers lie back to back. A header's object reads on into what follows, and padding is read
    # from the zeros at the end, so no job needs a whole object of parameters.
    headers = [np.asarray(job.header) for stage in stages for queue in stage for job in queue]
    zeros = np.zeros(sizes.in_words, np.uint32)
    parameters = np.concatenate([*headers, zeros], dtype=np.uint32, casting="unsafe")
    zeros_word = len(parameters) - len(zeros)

    sequencer = Sequencer()
    header_word = 0
    for stage in stages:
        sequencer.wait_for_all()
        feeders = []
        for index, queue in enumerate(stage):
            scratch_word = len(parameters) + index * sizes.out_words
            feeder = _Feeder(sequencer, wired[index], sizes, zeros_word, scratch_word)
            feeders.append(feeder.start_jobs(queue, header_word))
            header_word += sum(len(job.header) for job in queue)
        take_turns(feeders)
    cores = sizes.cores * max(sum(map(bool, stage)) for stage in stages)
    cycles = sum(max(sum(job.cycles for job in queue) for queue in stage) for stage in stages)
    return sequencer.finish(parameters, max(map(len, stages)) * sizes.out_words, cores, cycles)


class _Feeder(NamedTuple):
    sequencer: Sequencer
    lane: Lane
    sizes: LaneSizes
    zeros_word: int
    scratch_word: int

    def start_jobs(self, jobs: Sequence[Job], header_word: int) -> Iterator[int]:
        """Start the lane's transfers, pausing so that other lanes have a turn."""
        for job in jobs:
            header = (CONTROL, linear(header_word, round_up(len(job.header), self.sizes.in_words)))
            header_word += len(job.header)
            fills = [header, *_whole_objects(job.reads, self.sizes.in_words, self.zeros_word)]
            drains = _whole_objects(job.writes, self.sizes.out_words, self.scratch_word)
            if job.inputs_before:
                yield from self._interleave(fills, drains, job.inputs_before)
                continue
            if len(drains) > QUEUE_DEPTH:
                # Awaiting a drain before the fills that it needs have started would hang.
                raise ValueError(f"a job has {len(drains)} drains, and a shim queues {QUEUE_DEPTH}")
            for access in drains:
                drain = self.sequencer.start(Transfer(self.lane.result, *access))
            for access in fills:
                fill = self.sequencer.start(Transfer(self.lane.feed, *access))
                if access is not header:
                    yield 0
            self.sequencer.depends(drain, [fill])

    def _interleave(
        self, fills: Sequence[Access], drains: Sequence[Access], inputs_before: Callable[[int], int]
    ) -> Iterator[int]:
        in_words, out_words = self.sizes.in_words, self.sizes.out_words
        header_words = fills[0][1].words
        return self.sequencer.interleave(
            _transfers(self.lane.feed, fills),
            _transfers(self.lane.result, drains),
            lambda drained: header_words + inputs_before(-(-drained // out_words)) * in_words,
        )


def _transfers(port: Port, accesses: Sequence[Access]) -> list[Transfer]:
    # As in `linear`, the class's own constructor would take twice as long.
    return [tuple.__new__(Transfer, (port, buffer, pattern)) for buffer, pattern in accesses]


def _whole_objects(accesses: Sequence[Access], object_words: int, spare_word: int) -> list[Access]:
    missing = -sum([pattern.words for _, pattern in accesses]) % object_words
    return [*accesses, (CONTROL, linear(spare_word, missing))] if missing else list(accesses)
