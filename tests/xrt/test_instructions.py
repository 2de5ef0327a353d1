"""The encoder, against streams that aiecc made. `make conformance` checks those files too."""

import numpy as np
import pytest

from npu_ops.designs.lane_jobs import Job, lane_schedules
from npu_ops.hardware.chips import NPU1, NPU2, RUN_TRANSFER_BUDGET
from npu_ops.hardware.dma import Pattern, linear
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.schedule import Schedule, Transfer, Wait
from npu_ops.runtime.instructions import encode
from tests.xrt.firmware import decode
from tests.xrt.schedules import SIZES, golden_path, golden_schedule, ports, random_schedule

PORT = ports(NPU1)[0]


def schedule_of(*steps):
    return Schedule.of(steps, np.zeros(0, np.uint32), 0, 1)


def test_the_stream_is_the_one_that_aiecc_made(chip):
    assert encode(golden_schedule(chip), chip) == golden_path(chip).read_bytes()


def sampled_words(pattern):
    positions = np.linspace(0, pattern.words - 1, 97).astype(np.int64)
    return pattern.offset + np.dot(pattern.strides, np.unravel_index(positions, pattern.sizes))


@pytest.mark.parametrize("seed", range(3))
def test_the_double_reads_back_the_same_transfers_and_waits(chip, seed):
    schedule = random_schedule(chip, seed, transfers=80)
    decoded = decode(encode(schedule, chip), chip, ports(chip))
    for ours, theirs in zip(schedule.steps, decoded, strict=True):
        if isinstance(ours, Wait):
            assert ours.task == theirs.task
        else:
            assert (*ours[:2], ours.pattern.words) == (*theirs[:2], theirs.pattern.words)
            assert (sampled_words(ours.pattern) == sampled_words(theirs.pattern)).all()


def test_the_double_refuses_the_other_chips_stream():
    with pytest.raises(AssertionError, match="another chip"):
        decode(golden_path(NPU1).read_bytes(), NPU2, ports(NPU2))


@pytest.mark.parametrize(
    "pattern",
    [
        linear(2**30, 1),
        linear(2**30 - 1, 2),
        linear(-1, 4),
        linear(0, 0),
        Pattern(0, (65, 1, 1, 4), (8, 0, 0, 1)),
        Pattern(0, (1, 1, 1024, 4), (0, 0, 8, 1)),
        Pattern(0, (1, 2, 1, 1024), (0, 2048, 0, 1)),
        Pattern(0, (1, 2, 1, 4), (0, 2**20 + 1, 0, 1)),
        Pattern(0, (1, 1, 2, 4), (0, 0, 0, 1)),
        Pattern(0, (1, 1025, 1, 4), (0, 2**20, 0, 1)),
        Pattern(0, (1, 1, 1, 4), (0, 0, 0, 2)),
    ],
    ids=str,
)
def test_no_field_overflows_silently(pattern):
    with pytest.raises(HardwareRuleError, match=PORT.fifo):
        encode(schedule_of(Transfer(PORT, 1, pattern), Wait(0, (0,))), NPU1)


SMALL = Transfer(PORT, 1, linear(0, 1))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([SMALL] * 17, "only 16 descriptors"),
        ([SMALL._replace(buffer=5)], "5 host buffers"),
        ([SMALL, SMALL, Wait(1, (1,)), Wait(0, (0,))], "out of turn"),
    ],
)
def test_schedules_that_would_hang_or_corrupt_are_refused(steps, message):
    with pytest.raises(HardwareRuleError, match=message):
        encode(schedule_of(*steps), NPU1)


def test_lanes_split_runs_whose_stream_would_outgrow_the_device_heap():
    job = Job([1], [(1, linear(0, 1))] * 1000, [(2, linear(0, 1))], cycles=1)
    schedules = lane_schedules(NPU2, SIZES, [[job] * 9])
    counts = [len(list(schedule.transfers())) for schedule in schedules]
    assert sum(counts) == 9 * 1004
    assert max(counts) <= RUN_TRANSFER_BUDGET // 16
