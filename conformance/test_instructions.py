"""The encoder against aiecc, on schedules that reach the limits of every field."""

import random

import numpy as np
import pytest

import npu_ops as npu
from conformance.real_tools import built_without_cores, instruction_stream
from npu_ops.designs.sequencer import Sequencer
from npu_ops.devices import get_device
from npu_ops.hardware.chips import CHIPS, NPU1
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.schedule import Transfer
from npu_ops.pipeline.graph import Graph
from npu_ops.runtime.instructions import encode
from npu_ops.toolchain.emit import emit_mlir
from tests.xrt.firmware import decode
from tests.xrt.schedules import (
    golden_path,
    golden_schedule,
    ports,
    random_patterns,
    random_schedule,
    wired_program,
)

both_chips = pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)


def from_aiecc(schedule, chip):
    return instruction_stream(emit_mlir(wired_program(chip), schedule))


@both_chips
def test_the_golden_stream_is_what_aiecc_makes(chip):
    assert from_aiecc(golden_schedule(chip), chip) == golden_path(chip).read_bytes()


@both_chips
@pytest.mark.parametrize("seed", range(4))
def test_random_schedules_encode_byte_for_byte(chip, seed):
    schedule = random_schedule(chip, seed, transfers=200)
    assert encode(schedule, chip) == from_aiecc(schedule, chip)


@both_chips
def test_the_linked_run_of_a_small_network_encodes_byte_for_byte(chip):
    image, weight = np.ones((1, 16, 12, 12), BF16), np.ones((16, 16, 3, 3), BF16)
    graph = Graph(get_device(f"sim:{chip.name}"))
    with graph.tracing():
        y = npu.max_pool2d(npu.conv2d(image, weight, padding="same"), 2)
        z = npu.element_wise(npu.conv2d(y, weight[:, :1], padding=1, groups=16), npu.post.add(y))
        result = npu.global_avg_pool2d(npu.cat([y, z], 1))
    (plan,) = graph.compile([result]).plans
    (schedule,) = plan.schedules
    assert len(plan.parts) == 6
    built = built_without_cores(plan.program, emit_mlir(plan.program, schedule))
    assert encode(schedule, chip) == (built / "insts.bin").read_bytes()


def test_aiecc_keeps_each_strided_pattern_in_one_descriptor():
    """The double's firmware refuses a chain of descriptors."""
    rng = random.Random(0)
    patterns = {pattern for _ in range(1500) for pattern in random_patterns(rng)}
    sequencer = Sequencer()
    for pattern in sorted(patterns):
        sequencer.start(Transfer(ports(NPU1)[0], 1, pattern))
    stream = from_aiecc(sequencer.finish(np.zeros(1, np.uint32), 0, 1), NPU1)
    transfers = [step for step in decode(stream, NPU1, ports(NPU1)) if isinstance(step, Transfer)]
    assert [(step.pattern.offset, step.pattern.words) for step in transfers] == [
        (pattern.offset, pattern.words) for pattern in sorted(patterns)
    ]
