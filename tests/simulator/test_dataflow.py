"""Links, broadcasts, transforms and neighbours, against NumPy."""

import numpy as np
import pytest

from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.simulator.foreign import Kernels
from tests.simulator.sketch import (
    ACQUIRE_EQUAL,
    CORE,
    MEM,
    RELEASE,
    SHIM,
    Sketch,
    plus,
    through_one_core,
)

DATA = np.arange(192, dtype=np.int32)


def split_and_join():
    sketch = Sketch()
    sketch.fifo("in", [SHIM, MEM], "48xi32")
    sketch.fifo("out", [MEM, SHIM], "48xi32")
    for n in range(3):
        sketch.fifo(f"in{n}", [MEM, (n, 2)])
        sketch.fifo(f"out{n}", [(n, 2), MEM])
        sketch.mapper((n, 2), f"in{n}", f"out{n}", plus(1000 * n))
    sketch.link("in", "in0 in1 in2", [0, 16, 32])
    sketch.link("out0 out1 out2", "out", [0, 16, 32])
    return sketch


@pytest.mark.parametrize("seed", ["0", "5"])
def test_a_split_and_a_join(seed, monkeypatch):
    monkeypatch.setenv("NPU_OPS_SIM_SEED", seed)
    sketch = split_and_join()
    sketch.stream(len(DATA))
    expected = DATA.reshape(-1, 3, 16) + np.array([0, 1000, 2000])[:, None]
    assert np.array_equal(sketch.run(DATA, runs=2), expected.ravel())


def test_a_split_that_stops_between_pieces_leaves_data():
    sketch = split_and_join()
    sketch.stream(16)
    with pytest.raises(
        HardwareRuleError, match=r"FIFO in on mem tile \(0, 1\) .* only some pieces"
    ):
        sketch.run(DATA[:16])


def test_a_broadcast_reaches_every_core():
    sketch = Sketch()
    sketch.fifo("in", [SHIM, (0, 2), (3, 5)])
    sketch.fifo("out", [MEM, SHIM], "32xi32")
    for n, place in enumerate([(0, 2), (3, 5)]):
        sketch.fifo(f"out{n}", [place, MEM])
        sketch.mapper(place, "in", f"out{n}", plus(1000 * n))
    sketch.link("out0 out1", "out", [0, 16])
    sketch.stream(len(DATA), 2 * len(DATA))
    expected = DATA.reshape(-1, 1, 16) + np.array([0, 1000])[:, None]
    assert np.array_equal(sketch.run(DATA), expected.ravel())


def forwarded(kind, out_kind=None, to=(), back=(), more=""):
    sketch = Sketch()
    sketch.fifo("in", [SHIM, MEM], kind, back=back)
    sketch.fifo("out", [MEM, SHIM], out_kind or kind, to=to, more=more)
    sketch.link("in", "out")
    return sketch


TILED = [(2, 48), (3, 4), (4, 12), (4, 1)]  # 8 rows of 12, as tiles of 4 by 4


@pytest.mark.parametrize(("element", "dtype"), [("i8", np.int8), ("i32", np.int32)])
def test_transforms_tile_on_the_way_out_and_untile_on_the_way_in(element, dtype):
    data = DATA.astype(dtype)
    tiled = data.reshape(2, 2, 4, 3, 4).swapaxes(2, 3).ravel()
    tiler = forwarded(f"96x{element}", f"16x{element}", to=TILED)
    untiler = forwarded(f"96x{element}", back=TILED)
    for sketch in (tiler, untiler):
        sketch.stream(len(data), element=element)
    assert np.array_equal(tiler.run(data), tiled)
    assert np.array_equal(untiler.run(tiled), data)


def test_a_mem_tile_repeats_each_object():
    sketch = forwarded("16xi32", more="repeat_count = 3 : i32")
    sketch.stream(len(DATA), 3 * len(DATA))
    assert np.array_equal(sketch.run(DATA), DATA.reshape(-1, 16).repeat(3, axis=0).ravel())


@pytest.mark.parametrize("second", [(1, 3), (0, 2), (2, 2), (5, 5)])
def test_a_pipeline_of_two_cores(second):
    sketch = Sketch()
    sketch.fifo("in", [SHIM, (1, 2)])
    sketch.fifo("on", [(1, 2), second])
    sketch.fifo("out", [second, SHIM])
    sketch.mapper((1, 2), "in", "on", plus(1))
    sketch.mapper(second, "on", "out", plus(10))
    sketch.stream(len(DATA))
    assert np.array_equal(sketch.run(DATA), DATA + 11)


def sliding_window(drops_the_last):
    sketch = through_one_core("1xi32")

    def add_pair(b, _):
        first = b.constant(0)
        pair = [b.load(each, first) for each in b.acquire("in", 2)]
        b.store(b.op("arith.addi", pair, "i32"), *b.acquire("out", produces=True), first)
        b.release("in")
        b.release("out", produces=True)

    def body(b):
        b.loop(9, add_pair)
        if drops_the_last:
            b.release("in")

    sketch.core(CORE, body)
    sketch.stream(10, 9)
    return sketch


def test_an_acquire_counts_the_objects_already_held():
    assert np.array_equal(sliding_window(True).run(DATA[:10], runs=2), DATA[:9] + DATA[1:10])


def test_an_object_that_a_core_still_holds_is_data_left():
    with pytest.raises(HardwareRuleError, match=r"FIFO in after .* \(0, 2\) still holds 1 object"):
        sliding_window(False).run(DATA[:10])


def test_a_ring_of_cores_that_wait_for_each_other_is_a_deadlock():
    sketch = through_one_core()
    sketch.fifo("there", [CORE, (0, 3)])
    sketch.fifo("back", [(0, 3), CORE])
    sketch.mapper((0, 3), "there", "back", plus(0))

    def body(b):
        b.acquire("back")
        b.acquire("there", produces=True)
        b.acquire("out", produces=True)

    sketch.core(CORE, body)
    sketch.stream(16)
    chain = r"\(0, 2\) waits for an object from FIFO back; .* \(0, 3\) waits for .* FIFO there$"
    with pytest.raises(HardwareRuleError, match=f"deadlock: .*{chain}"):
        sketch.run(DATA[:16])


@pytest.mark.parametrize(("consumes_the_barrier", "second_addend"), [(True, 200), (False, 100)])
def test_a_barrier_that_is_not_consumed_lets_old_parameters_through(
    consumes_the_barrier, second_addend
):
    sketch = through_one_core("1xi32")
    parameter = sketch.buffer("parameter", CORE, "1xi32")
    barrier = sketch.op("aie.lock", [sketch.tile(CORE)], "index")

    def body(b):
        first = b.constant(0)
        b.use_lock(barrier, ACQUIRE_EQUAL, 1)
        addend = b.load(parameter, first)
        if consumes_the_barrier:
            b.use_lock(barrier, RELEASE, 1)
        total = b.op("arith.addi", [b.load(*b.acquire("in"), first), addend], "i32")
        b.store(total, *b.acquire("out", produces=True), first)
        b.release("in")
        b.release("out", produces=True)

    def steps(b, source, *results):
        for addend, result in zip((100, 200), results, strict=True):
            where = "buffer = @parameter, index = 0 : ui32"
            b.op("aiex.npu.rtp_write", [b.constant(addend, "i32")], None, where)
            b.op("aiex.set_lock", [barrier], None, "value = 1 : i32")
            b.task("in", source, 1)
            b.op("aiex.dma_await_task", [b.task("out", result, 1, token=True)])

    sketch.core(CORE, body)
    sketch.sequence(["1xi32"] * 3, steps)
    assert np.ravel(sketch.loaded().run([DATA[1:2]], Kernels())).tolist() == [
        101,
        1 + second_addend,
    ]


def test_a_task_repeats_and_strides_in_elements():
    def steps(b, source, result):
        b.task("in", source, 8, sizes=(2, 1, 2, 4), strides=(4, 0, 16, 1), runs=2)
        b.task("in", source, 16, runs=3)
        b.op("aiex.dma_await_task", [b.task("out", result, 64, token=True)])

    sketch = forwarded("16xi16")
    sketch.sequence(["32xi16", "64xi16"], steps)
    data = np.arange(32, dtype=np.int16)
    strided = data.reshape(2, 4, 4)[:, :2].swapaxes(0, 1).ravel()
    assert np.array_equal(sketch.run(data), np.concatenate([strided, *[data[:16]] * 3]))


@pytest.mark.parametrize("drain_descriptor", [1, 0])
def test_the_older_memcpy_ops_and_their_descriptor_numbers(drain_descriptor):
    def memcpy(b, fifo, buffer, descriptor, offset):
        layout = (
            f"metadata = @{fifo}, id = {descriptor} : i64, "
            f"static_offsets = array<i64: 0, 0, 0, {offset}>, "
            "static_sizes = array<i64: 1, 1, 1, 16>, static_strides = array<i64: 0, 0, 0, 1>"
        )
        b.op("aiex.npu.dma_memcpy_nd", [buffer], None, layout)

    def steps(b, source, result):
        memcpy(b, "in", source, 0, offset=5)
        memcpy(b, "out", result, drain_descriptor, offset=0)
        b.op("aiex.npu.dma_wait", properties="symbol = @out")

    sketch = forwarded("16xi32")
    sketch.sequence(["192xi32", "16xi32"], steps)
    if drain_descriptor == 0:
        with pytest.raises(HardwareRuleError, match=r"task 0 .* is freed before a wait"):
            sketch.run(DATA)
    else:
        assert np.array_equal(sketch.run(DATA), DATA[5:21])


def test_open_tiles_are_placed_where_they_fit():
    sketch = Sketch(device=4)

    def open_tile(kind):
        return sketch.op("aie.logical_tile", (), "index", f"tile_type = {kind} : i32")

    for n in range(8):
        memory = open_tile(1)
        sketch.fifo(f"in{n}", [open_tile(2), memory])
        sketch.fifo(f"out{n}", [memory, open_tile(2)])
        sketch.link(f"in{n}", f"out{n}")

    def steps(b, source, result):
        b.task("in7", source, 16)
        b.op("aiex.dma_await_task", [b.task("out7", result, 16, token=True)])

    sketch.sequence(["16xi32"] * 2, steps)
    assert np.array_equal(sketch.run(DATA[:16]), DATA[:16])
