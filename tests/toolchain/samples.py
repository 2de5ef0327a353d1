"""Two small array programs that between them use all of the built-in front end."""

from functools import partial

import numpy as np

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.lane_jobs import Job, lane_schedules
from npu_ops.designs.lanes import LaneSizes, lane_design
from npu_ops.designs.sequencer import Sequencer
from npu_ops.hardware.dma import Pattern, linear
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.schedule import Port, Transfer
from npu_ops.toolchain.iron.arrays import spell
from npu_ops.toolchain.program import KERNEL_OBJECT, ArrayProgram, KnownAnswer, Wiring

SOURCE = CORES_FOLDER / "lane.h"
ROWS = Port("rows", 0, 1, fills=True)
SUMS = [Port(f"sums{channel}", 1, channel, fills=False) for channel in range(2)]


def program_of(design, chip, schedule=None, name="sample", source=SOURCE, defines=()):
    """These programs are built but never run, so their known answers hold a schedule alone."""
    answers = [KnownAnswer(schedule, [], None)] if schedule else []
    return ArrayProgram(name, chip, design, source, dict(defines), lambda: answers)


def lanes_sample(chip, in_bytes=1024):
    sizes = LaneSizes(in_bytes, 512, 256, in_depth=3)
    job = Job([1, 2], [(1, linear(0, 300))], [(2, linear(4, 100))], cycles=1)
    (schedule,) = lane_schedules(chip, sizes, [[job] * 3])
    design = partial(lane_design, chip, sizes)
    return program_of(design, chip, schedule, "sample-lanes", defines=sizes.defines)


def linked_design(iron):
    """A mem tile cuts each object up, and sends every piece to two pairs of cores."""
    piece_type, partial_type = spell((4, 16), np.uint8), spell((32,), BF16.type)
    words_type = spell((16,), np.int32)
    rows = iron.ObjectFifo(spell((256,), np.uint8), depth=3, name=ROWS.fifo)
    pieces = rows.cons().forward(
        tile=iron.Tile(0, 1),
        obj_type=piece_type,
        depth=1,
        name="pieces",
        dims_to_stream=[(4, 16), (4, 64), (16, 1)],
    )
    first = iron.Kernel("first", KERNEL_OBJECT, [piece_type, partial_type, words_type, np.int32])
    second = iron.Kernel("second", KERNEL_OBJECT, [partial_type, words_type])

    def first_stage(source, sink, counts, kernel):
        for _ in iron.range_(counts[1]):
            kernel(source.acquire(1), sink.acquire(1), counts, -7)
            source.release(1)
            sink.release(1)

    def second_stage(ends, kernel):
        for _ in iron.range_(4):
            kernel(*[end.acquire(1) for end in ends])
            for end in ends:
                end.release(1)

    workers, ports = [], {ROWS: rows.prod(tile=iron.Tile(0, 0), channel=1)}
    # The first pair shares the western core's memory, and the second is joined by a DMA.
    for port, start, end in zip(SUMS, [(1, 2), (0, 3)], [(0, 2), (0, 5)], strict=True):
        between = iron.ObjectFifo(partial_type, name=f"between{port.channel}")
        sums = iron.ObjectFifo(words_type, name=port.fifo)
        counts = iron.Buffer(words_type, name=f"counts{port.channel}")
        feeding = [pieces.cons(depth=4), between.prod(), counts, first]
        draining = [[between.cons(), sums.prod()], second]
        workers += [
            iron.Worker(first_stage, feeding, tile=iron.Tile(*start), stack_size=2048),
            iron.Worker(second_stage, draining, tile=iron.Tile(*end), stack_size=4096),
        ]
        ports[port] = sums.cons(tile=iron.Tile(port.column, 0), channel=port.channel)
    return Wiring(workers, ports)


def linked_sample(chip):
    sequencer = Sequencer()
    sequencer.start(Transfer(SUMS[0], 2, Pattern(0, (1, 1, 16, 16), (8, 8, 32, 1))))
    drain = sequencer.start(Transfer(SUMS[1], 4, linear(0, 256)))
    fill = sequencer.start(Transfer(ROWS, 1, Pattern(4, (2, 4, 4, 8), (0, 64, 16, 1))))
    sequencer.depends(drain, [fill])
    schedule = sequencer.finish(np.zeros(16, np.uint32), scratch_words=0, cores=4)
    return program_of(linked_design, chip, schedule, "sample-linked")


def samples(chip):
    return [lanes_sample(chip), linked_sample(chip)]
