"""What a design may not ask of the chip. Each limit is met exactly and then passed by one."""

import pytest

from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.simulator.design import read_design
from npu_ops.simulator.lowering import lower
from tests.simulator.sketch import CORE, MEM, SHIM, Sketch

AT_CORE, AT_MEM = r"core tile \(0, 2\)", r"mem tile \(0, 1\)"


def l1(sketch, extra_words):
    sketch.fifo("in", [SHIM, CORE], "4096xi32")
    sketch.buffer("table", CORE, f"{7168 + extra_words}xi32")
    sketch.core(CORE, lambda b: None, stack_bytes=4096)


def mem_tile(sketch, extra_words):
    sketch.fifo("in", [SHIM, MEM], f"{65536 + extra_words}xi32")


def core_channels(sketch, extra):
    for n in range(2 + extra):
        sketch.fifo(f"in{n}", [(n, 0), CORE])


def mem_channels(sketch, extra):
    for n in range(6 + extra):
        sketch.fifo(f"out{n}", [MEM, (n, 0)])


def shim_channels(sketch, extra):
    for n in range(2 + extra):
        sketch.fifo(f"in{n}", [SHIM, (n, 2)])


def pinned_channels(sketch, extra):
    for n, channel in enumerate((1, extra)):
        sketch.fifo(f"in{n}", [SHIM, (n, 2)], more=f"prod_dma_channel = {channel} : i32")


def locks(sketch, extra):
    for n in range(8 + extra):
        sketch.fifo(f"on{n}", [CORE, (0, 3)])  # neighbours need no channel


def lock_value(sketch, extra):
    sketch.fifo("on", [CORE, (0, 3)], depth=63 + extra)


def core_descriptors(sketch, extra):
    sketch.fifo("in", [SHIM, CORE], depth=[2, 16 + extra])


def mem_descriptors(sketch, extra):
    sketch.fifo("in", [SHIM, MEM], depth=12 + extra)
    sketch.fifo("out", [MEM, SHIM], depth=12 + extra)
    sketch.link("in", "out")


def acquired(sketch, extra):
    sketch.fifo("in", [SHIM, CORE], depth=[2, 3])

    def body(b):
        b.acquire("in", 3 + extra)

    sketch.core(CORE, body)


def pieces(sketch, extra):
    sketch.fifo("in", [SHIM, MEM], "32xi32")
    for n in range(2):
        sketch.fifo(f"in{n}", [MEM, (n, 2)])
    sketch.link("in", "in0 in1", [0, 16 + extra])


def cores_on_a_tile(sketch, extra):
    for _ in range(1 + extra):
        sketch.core(CORE, lambda b: None)


def columns(sketch, extra):
    sketch.tile((7 + extra, 2))


def reach(sketch, extra):
    table = sketch.buffer("table", (2 * extra, 2), "1xi32")
    sketch.core((1, 2), lambda b: b.store(b.constant(0, "i32"), table, b.constant(0)))


def sent(place, kind, to=()):
    return lambda sketch: sketch.fifo("out", [place, SHIM], kind, depth=1, to=to)


def lowered(build, *arguments):
    sketch = Sketch()
    build(sketch, *arguments)
    return lower(read_design(sketch.mlir()))


LIMITS = {
    l1: f"{AT_CORE} needs 65568 bytes of L1 and has 65536: 32768 for FIFO in, .* buffer table",
    mem_tile: f"{AT_MEM} needs 524296 bytes of memory and has 524288: .* FIFO in",
    core_channels: f"{AT_CORE} needs 3 input channels and has 2: .* FIFO in2",
    mem_channels: f"{AT_MEM} needs 7 output channels and has 6: .* FIFO out6",
    shim_channels: r"shim tile \(0, 0\) needs 3 output channels and has 2: .* FIFO in2",
    pinned_channels: r"FIFO in1 on shim tile \(0, 0\) asks for output channel 1, which is not free",
    locks: f"{AT_CORE} needs 18 locks and has 16: 2 for FIFO on0",
    lock_value: f"FIFO on on {AT_CORE} needs a lock to count to 64",
    core_descriptors: f"{AT_CORE} needs 17 descriptors and has 16: 17 for FIFO in",
    mem_descriptors: f"{AT_MEM} needs 26 descriptors for its even channels and has 24: .* FIFO out",
    acquired: rf"FIFO in on {AT_CORE} has 3 object\(s\), and the core acquires 4",
    pieces: f"the pieces of FIFO in on {AT_MEM} do not tile its 128 bytes",
    cores_on_a_tile: f"{AT_CORE} is given 2 cores",
    columns: r"8 columns of npu2 have no core tile at \(8, 2\)",
    reach: r"core tile \(1, 2\) cannot reach buffer table on core tile \(2, 2\)",
}


@pytest.mark.parametrize("build", LIMITS, ids=lambda build: build.__name__)
def test_a_limit_may_be_met_and_not_passed(build):
    lowered(build, 0)
    with pytest.raises(HardwareRuleError, match=LIMITS[build]):
        lowered(build, 1)


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (sent(CORE, "6xi8"), "the innermost run is 6 bytes, and a DMA moves whole words"),
        (sent(MEM, "16xi8", [(2, 6), (8, 1)]), "a stride is 6 bytes"),
        (sent(MEM, "16xi8", [(8, 2), (2, 1)]), "the innermost run is 2 bytes"),
        (
            sent(MEM, "16xi16", [(4, 1), (4, 4)]),
            "elements of 2 bytes need an innermost stride of 1",
        ),
        (
            sent(CORE, "16xi32", [(2, 8), (2, 4), (2, 2), (2, 1)]),
            "4 dimensions, and a core tile has 3",
        ),
        (sent(CORE, "512xi32", [(2, 256), (256, 1)]), "256 steps, and a core tile wraps at 255"),
        (sent(MEM, "1026xi32", [(2, 513), (513, 1)]), "513 elements, and mlir-aie allows 512"),
        (sent(MEM, "16xi32", [(2, 0), (8, 1)]), "a stride is 0 words"),
        (sent(CORE, "16384xi32"), "it moves 16384 words"),
        (sent(MEM, "16xi32", [(2, 9), (8, 1)]), "it reaches word 17"),
        (sent(MEM, "16xi32", [(2, 4), (4, 1)]), "visit 8 elements of a transfer of 16"),
    ],
)
def test_a_transform_that_the_dma_cannot_do(build, rule):
    with pytest.raises(HardwareRuleError, match=rf"FIFO out on \w+ tile \(0, \d\) has a .*{rule}"):
        lowered(build)


@pytest.mark.parametrize(
    ("depth", "transform", "most", "objects"),
    [(4, (), 1, 2), (2, (), 2, 3), (1, (), 1, 1), ([2, 4], (), 1, 4), ([2, 4], [(16, 1)], 1, 2)],
)
def test_a_core_gets_as_many_objects_as_mlir_aie_gives_it(depth, transform, most, objects):
    def build(sketch):
        def body(b):
            b.acquire("in", most)

        sketch.fifo("in", [SHIM, CORE], depth=depth, back=transform)
        sketch.core(CORE, body)

    assert len(lowered(build).netlist.buffers) == objects
