"""Seeded schedules that use every field of a descriptor, for a program that only has ports."""

import random
from functools import partial
from pathlib import Path

import numpy as np

from npu_ops.designs.lanes import LaneSizes, lane_design, lanes
from npu_ops.designs.sequencer import Sequencer
from npu_ops.hardware.dma import strided
from npu_ops.hardware.schedule import Transfer
from npu_ops.toolchain.program import ArrayProgram

SIZES = LaneSizes(in_bytes=1024, out_bytes=1024, state_bytes=64)
ADDRESSABLE_WORDS = 2**30

# Each list straddles the limits of a descriptor's fields.
RUNS = (1, 2, 7, 511, 512, 513, 1022, 1023, 1024, 1025, 1031, 4096, 1023 * 1023, 2**20 + 1)
COUNTS = (1, 2, 3, 63, 64, 65, 511, 513, 1023, 1024, 5000)
STRIDES = (0, 1, 5, 1023, 1024, 4099, 2**20 - 1, 2**20, 2**20 + 1, -8)
OFFSETS = (0, 1, 12345, 2**29 - 1, 2**29, 2**29 + 2**28 + 3)


def wired_program(chip):
    design = partial(lane_design, chip, SIZES)
    return ArrayProgram("wired", chip, design, source=None, defines={}, known_answers=list)


def ports(chip):
    return [port for lane in lanes(chip) for port in lane]


def random_patterns(rng):
    """Some of what `strided` makes of one random nest of loops."""
    while True:
        run = rng.choice(RUNS)
        loops = [(rng.choice(COUNTS), rng.choice(STRIDES)) for _ in range(rng.randrange(4))]
        if np.prod([count for count, _ in loops]) > 20_000:
            continue
        patterns = strided(rng.choice(OFFSETS), run, loops)
        if all(p.offset >= 0 and max(p.end, p.words) <= ADDRESSABLE_WORDS for p in patterns):
            return patterns[:1] + patterns[1:][-1:]


def random_schedule(chip, seed, transfers):
    """Most transfers go to the last shim, so that its descriptors are used many times over."""
    rng = random.Random(seed)
    busy = [port for port in ports(chip) if port.column == chip.columns - 1]
    sequencer = Sequencer()
    task = 0
    while task < transfers:
        for pattern in random_patterns(rng):
            port = rng.choice(busy if rng.random() < 0.7 else ports(chip))
            task = sequencer.start(Transfer(port, rng.randrange(1, 5), pattern))
            if rng.random() < 0.1:
                sequencer.wait(rng.randrange(task + 1))
    return sequencer.finish(np.zeros(1, np.uint32), scratch_words=0, cores=1)


def golden_schedule(chip):
    return random_schedule(chip, seed=chip.name, transfers=60)


def golden_path(chip):
    return Path(__file__).with_name("golden") / f"{chip.name}.insts.bin"
