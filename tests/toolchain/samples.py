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
TABLE = Port("table", 1, 0, fills=True)
SUMS = Port("sums", 0, 0, fills=False)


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
    """A split, a broadcast through a mem tile, two stages of cores, and a join."""
    half, table_type = spell((32,), np.int32), spell((4, 16), np.uint8)
    partial_type, counts_type = spell((32,), BF16.type), spell((16,), np.int32)
    rows = iron.ObjectFifo(spell((64,), np.int32), name=ROWS.fifo)
    table = iron.ObjectFifo(table_type, depth=1, name=TABLE.fifo)
    sums = iron.ObjectFifo(spell((64,), np.int32), depth=3, name=SUMS.fifo)
    halves = rows.cons().split(
        [0, 32],
        tile=iron.Tile(0, 1),
        obj_types=[half] * 2,
        names=["half0", "half1"],
        dims_to_stream=[[(4, 2), (4, 8), (2, 1)]] * 2,
    )
    shared = table.cons().forward(
        tile=iron.Tile(1, 1),
        name="shared",
        dims_from_stream=[(4, 4), (4, 16), (4, 1)],
        repeat_count=2,
    )
    results = sums.prod().join(
        [0, 32], tile=iron.Tile(0, 1), depths=[2, 2], obj_types=[half] * 2, names=["sum0", "sum1"]
    )
    first = iron.Kernel("first", KERNEL_OBJECT, [half, table_type, partial_type, *[np.int32] * 3])
    second = iron.Kernel("second", KERNEL_OBJECT, [partial_type, half])

    def first_stage(source, weights, sink, counts, kernel):
        held = weights.acquire(1)
        for step in iron.range_(counts[1]):
            older, newer = source.acquire(2)
            kernel(older, held, sink.acquire(1), step, newer[step], -7)
            source.release(1)
            sink.release(1)
        weights.release(1)

    def second_stage(ends, kernel):
        for _ in iron.range_(4):
            kernel(*[end.acquire(1) for end in ends])
            for end in ends:
                end.release(1)

    workers = []
    # The first pair shares the western core's memory, and the second is joined by a DMA.
    for index, (start, end) in enumerate([((1, 2), (0, 2)), ((0, 3), (0, 5))]):
        between = iron.ObjectFifo(partial_type, name=f"between{index}")
        initial = np.arange(16, dtype=np.int32) * index
        counts = iron.Buffer(counts_type, initial_value=initial, name=f"counts{index}")
        feeding = [halves[index].cons(depth=4), shared.cons(), between.prod(), counts, first]
        draining = [[between.cons(), results[index].prod()], second]
        workers += [
            iron.Worker(first_stage, feeding, tile=iron.Tile(*start), stack_size=2048),
            iron.Worker(second_stage, draining, tile=iron.Tile(*end), stack_size=4096),
        ]
    ports = {
        ROWS: rows.prod(tile=iron.Tile(0, 0), channel=1),
        TABLE: table.prod(tile=iron.Tile(1, 0), channel=0),
        SUMS: sums.cons(tile=iron.Tile(0, 0), channel=0),
    }
    return Wiring(workers, ports)


def linked_sample(chip):
    sequencer = Sequencer()
    drain = sequencer.start(Transfer(SUMS, 4, linear(0, 256)))
    sequencer.start(Transfer(TABLE, 0, linear(0, 16)))
    fill = sequencer.start(Transfer(ROWS, 1, Pattern(4, (2, 4, 4, 8), (0, 64, 16, 1))))
    sequencer.depends(drain, [fill])
    schedule = sequencer.finish(np.zeros(16, np.uint32), scratch_words=0, cores=4)
    return program_of(linked_design, chip, schedule, "sample-linked")


def samples(chip):
    return [lanes_sample(chip), linked_sample(chip)]
