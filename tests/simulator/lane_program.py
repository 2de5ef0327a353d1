"""A lane program whose cores add a number, or misbehave as they are told."""

from enum import IntEnum, auto
from functools import partial
from pathlib import Path

import numpy as np

from npu_ops.designs.lane_jobs import Job, lane_schedules
from npu_ops.designs.lanes import LaneSizes, lane_design, lanes
from npu_ops.hardware.dma import linear
from npu_ops.hardware.sizes import ceildiv
from npu_ops.runtime.buffers import HostMemory
from npu_ops.simulator.device import Simulator
from npu_ops.toolchain.program import ArrayProgram

SIZES = LaneSizes(in_bytes=256, out_bytes=256, state_bytes=64)
WORDS = SIZES.in_words


class Trick(IntEnum):
    NONE = 0
    COUNT_JOBS = auto()
    REPORT_MODES = auto()
    WRITE_NOTHING = auto()
    MISALIGN = auto()
    OVERREAD = auto()
    STORE_FAR_AWAY = auto()
    USE_OLD_INPUT = auto()
    STRAY_SCALAR = auto()
    CRASH = auto()
    DAWDLE = auto()


def lane_program(chip, name="adder"):
    design = partial(lane_design, chip, SIZES)
    return ArrayProgram(
        name, chip, design, Path(__file__).with_name("lane.cc"), SIZES.defines, list
    )


def job(reads, writes, addend=0, trick=Trick.NONE):
    objects = ceildiv(sum(pattern.words for _, pattern in reads), WORDS)
    return Job([objects, 1, addend, trick], reads, writes, cycles=1)


class Rig:
    """A simulator of its own, so that every core starts afresh."""

    def __init__(self, chip):
        self.chip = chip
        self.device = Simulator(chip, HostMemory())
        self.program = lane_program(chip)

    def array(self, values):
        array = self.device.memory.empty((len(values),), np.dtype(np.int32))
        array[:] = values
        return array

    def dispatch(self, schedule, *arrays, program=None):
        regions = [self.device.memory.locate(array) for array in arrays]
        return self.device.dispatch(program or self.program, schedule, regions, timed=False)

    def run_jobs(self, jobs, *arrays, program=None):
        (schedule,) = lane_schedules(self.chip, SIZES, jobs)
        return self.dispatch(schedule, *arrays, program=program)

    def one_object(self, trick, addend=0, program=None):
        source, result = self.array(np.arange(WORDS)), self.array(np.zeros(WORDS))
        whole = linear(0, WORDS)
        jobs = [[job([(1, whole)], [(2, whole)], addend, trick)]]
        self.report = self.run_jobs(jobs, source, result, program=program)
        return result

    def add_on_every_lane(self, words_per_job=1000, jobs_per_lane=3, addend=5):
        count = len(lanes(self.chip))
        source = self.array(np.arange(count * jobs_per_lane * words_per_job))
        result = self.array(np.zeros(len(source)))
        spans = [linear(first, words_per_job) for first in range(0, len(source), words_per_job)]
        jobs = [job([(1, span)], [(2, span)], addend) for span in spans]
        self.run_jobs([jobs[lane::count] for lane in range(count)], source, result)
        np.testing.assert_array_equal(result, source + addend)
