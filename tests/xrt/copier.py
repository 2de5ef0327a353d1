"""An array program that copies, and an array for the double that runs it without the simulator."""

from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.lanes import lane_design, lanes
from npu_ops.designs.sequencer import Sequencer
from npu_ops.hardware.dma import linear
from npu_ops.hardware.schedule import Transfer
from npu_ops.runtime.plan import Choice, Plan
from npu_ops.toolchain.program import ArrayProgram, KnownAnswer
from tests.xrt.firmware import decode
from tests.xrt.machine import ports_of
from tests.xrt.schedules import SIZES


def copying_array(program, instructions, buffers):
    transfers = [
        step
        for step in decode(instructions, program.chip, ports_of(program))
        if isinstance(step, Transfer)
    ]
    drains, fills = transfers[::2], transfers[1::2]
    for drain, fill in zip(drains, fills, strict=True):
        target = visited(buffers[drain.buffer], drain.pattern)
        target[...] = visited(buffers[fill.buffer], fill.pattern).reshape(target.shape)
    return drains


def visited(words, pattern):
    assert pattern.end <= len(words)
    strides = [stride * words.itemsize for stride in pattern.strides]
    return as_strided(words[pattern.offset :], pattern.sizes, strides)


@cache
def copy_program(chip, name="copy"):
    def known_answers():
        source = np.arange(8, dtype=np.int32)
        schedule = copy_schedule(chip, (1, linear(0, 8)), (2, linear(0, 8)))
        return [KnownAnswer(schedule, [source, -source], lambda after: (after[1] == source).all())]

    design = partial(lane_design, chip, SIZES)
    return ArrayProgram(name, chip, design, CORES_FOLDER / "lane.h", {}, known_answers)


def copy_schedule(chip, read, write, parameters=()):
    sequencer = Sequencer()
    lane = lanes(chip)[-1]
    drain = sequencer.start(Transfer(lane.result, *write))
    sequencer.depends(drain, [sequencer.start(Transfer(lane.feed, *read))])
    return sequencer.finish(np.array(parameters, np.uint32), scratch_words=0, cores=1)


def plan_of(chip, *schedules, name="copy", starts_afresh=False):
    program = copy_program(chip, name)
    return Plan(program, schedules, Choice("copy", {}), "", 0, 0, starts_afresh=starts_afresh)


@cache
def whole_copy(chip, words, name="copy"):
    schedule = copy_schedule(chip, (1, linear(0, words)), (2, linear(0, words)))
    return plan_of(chip, schedule, name=name, starts_afresh=True)


def on_device(device, values):
    array = device.memory.empty(np.shape(values), np.dtype(np.int32))
    array[...] = values
    return array


def copied(device, source, out=None, name="copy"):
    """A whole call, as an operator would make it."""
    out = device.memory.empty(source.shape, source.dtype) if out is None else out
    device.run(whole_copy(device.chip, source.size, name), [source, out])
    return out


def check_copy(device, name="copy", first=0):
    values = np.arange(first, first + 100)
    np.testing.assert_array_equal(copied(device, on_device(device, values), name=name), values)
