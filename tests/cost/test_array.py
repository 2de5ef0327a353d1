"""The array's time obeys its limits, and each known way to slow a design down slows it down."""

import numpy as np
import pytest

from npu_ops.simulator.foreign import Kernels
from tests.aie_api.harness import timed_compiler
from tests.simulator.sketch import CORE, SHIM, Sketch, plus

NPU1_DEVICE, NPU2_DEVICE = 4, 8
OBJECT_WORDS = 512
OBJECT = f"{OBJECT_WORDS}xi32"
WORDS = 512 * OBJECT_WORDS
# Published, and written out here so that a slip in the model's own table shows.
NPU2_CYCLES_PER_US = 1760
SHIM_WORDS_PER_CYCLE = 1.92
START_US, TOKEN_US, AWAIT_US = 0.33, 0.1, 0.3


def timed(sketch, *sources):
    return sketch.loaded().time(None, Kernels(sources))


def copier(columns, device=NPU2_DEVICE):
    """Each column passes WORDS through its mem tile."""
    sketch = Sketch(device)
    for column in range(columns):
        shim, mem = (column, 0), (column, 1)
        sketch.fifo(f"in{column}", [shim, mem], OBJECT)
        sketch.fifo(f"out{column}", [mem, shim], OBJECT)
        sketch.link(f"in{column}", f"out{column}")

    def steps(b, source, *results):
        drains = [b.task(f"out{n}", each, WORDS, token=True) for n, each in enumerate(results)]
        for column in range(columns):
            b.task(f"in{column}", source, WORDS)
        for drain in drains:
            b.op("aiex.dma_await_task", [drain])

    sketch.sequence([f"{WORDS}xi32"] * (1 + columns), steps)
    return sketch


def gb_s(timing, columns):
    return columns * 4 * WORDS / timing.array_us / 1000


def test_one_channel_takes_what_its_parts_add_up_to():
    timing = timed(copier(1))
    # The last object leaves after all have come in.
    cycles = 3050 + 750 + (WORDS + OBJECT_WORDS) / SHIM_WORDS_PER_CYCLE
    issuing_us = 2 * START_US + TOKEN_US
    assert timing.array_us == pytest.approx(issuing_us + cycles / NPU2_CYCLES_PER_US, 1e-4)
    assert timing.total_us == pytest.approx(60 + timing.array_us)
    assert max(timing.busy_us, key=timing.busy_us.get) == "streams"


@pytest.mark.parametrize(
    ("device", "columns", "limit"), [(NPU1_DEVICE, 4, 27), (NPU2_DEVICE, 8, 31)]
)
def test_many_channels_come_close_to_the_limit_of_dram_and_never_pass_it(device, columns, limit):
    timing = timed(copier(columns, device))
    assert 0.95 * limit < gb_s(timing, columns) < limit
    assert max(timing.busy_us, key=timing.busy_us.get) == "DRAM"


def adder(depth):
    sketch = Sketch()
    sketch.fifo("in", [SHIM, CORE], OBJECT, depth)
    sketch.fifo("out", [CORE, SHIM], OBJECT, depth)
    sketch.mapper(CORE, "in", "out", plus(1), count=32)
    sketch.stream(WORDS)
    return sketch


def test_a_single_buffer_is_slower_by_the_transfers_that_it_cannot_hide():
    single, double = timed(adder(1)), timed(adder(2))
    assert single.busy_us["cores"] == pytest.approx(double.busy_us["cores"], rel=0.01)
    assert double.busy_us["waiting"] < 0.03 * double.array_us
    transfers_us = WORDS / SHIM_WORDS_PER_CYCLE / NPU2_CYCLES_PER_US
    assert single.array_us == pytest.approx(single.busy_us["cores"] + transfers_us, rel=0.05)


def test_the_order_in_which_the_simulator_takes_turns_changes_no_time(monkeypatch):
    usual = timed(adder(2))
    monkeypatch.setenv("NPU_OPS_SIM_SEED", "7")
    assert timed(adder(2)).array_us == pytest.approx(usual.array_us, rel=1e-9)


def reader(queued):
    """Reads 64 objects, a task each, and awaits each task once `queued` more have started."""
    sketch = Sketch()
    sketch.fifo("in", [SHIM, CORE], OBJECT)

    def discard(b):
        b.acquire("in")
        b.release("in")

    def steps(b, source):
        tasks = []
        for index in range(64 + queued):
            if index < 64:
                tasks.append(b.task("in", source, OBJECT_WORDS, token=True))
            if index >= queued:
                b.op("aiex.dma_await_task", [tasks[index - queued]])

    sketch.core(CORE, discard)
    sketch.sequence([OBJECT], steps)
    return sketch


def test_a_task_on_an_idle_channel_starts_later_than_a_queued_one():
    moving_us = OBJECT_WORDS / SHIM_WORDS_PER_CYCLE / NPU2_CYCLES_PER_US
    from_idle_us = START_US + TOKEN_US + 3800 / NPU2_CYCLES_PER_US + moving_us
    assert timed(reader(0)).array_us == pytest.approx(64 * from_idle_us, rel=1e-3)
    queued = timed(reader(3))
    issuing_us = 64 * (START_US + TOKEN_US + AWAIT_US)
    assert queued.busy_us["instructions"] == pytest.approx(issuing_us, rel=0.01)
    assert queued.busy_us["instructions"] < queued.array_us < 32 * from_idle_us


def with_kernel(folder, body):
    timed_compiler()
    source = folder / "kernel.cc"
    head = 'extern "C" void kernel(int *__restrict in, int *__restrict out)'
    source.write_text(f"#include <aie_api/aie.hpp>\nusing namespace aie;\n{head} {{ {body} }}")
    sketch = Sketch()
    sketch.fifo("in", [SHIM, CORE], OBJECT)
    sketch.fifo("out", [CORE, SHIM], OBJECT)
    sketch.kernel("kernel")
    sketch.caller("kernel")
    sketch.stream(WORDS)
    return sketch.loaded(), Kernels([source])


def test_a_scalar_rewrite_is_slower(tmp_path):
    loop = f"for (int i = 0; i < {OBJECT_WORDS}; "
    bodies = (
        loop + "i += 16) store_v(out + i, max(load_v<16>(in + i), 3));",
        loop + "++i) out[i] = in[i] < 3 ? 3 : in[i];",
    )
    built = (with_kernel(tmp_path, body) for body in bodies)
    vector, scalar = (design.time(None, kernels) for design, kernels in built)
    assert vector.busy_us["cores"] < vector.busy_us["streams"]
    assert scalar.array_us > 1.5 * vector.array_us


def test_skipping_the_products_changes_no_time(tmp_path):
    design, kernels = with_kernel(
        tmp_path,
        """mmul<8, 8, 8, int8> sums;
        for (int i = 0; i < 1024; ++i)
            sums.mac(load_v<64>((int8 *)(in + i % 32 * 16)), load_v<64>((int8 *)in));
        store_v(out, sums.to_vector<int32>());""",
    )
    in_full = design.time([np.arange(WORDS, dtype=np.int32)], kernels)
    assert in_full.busy_us["cores"] > 512 * 1024 / NPU2_CYCLES_PER_US
    assert design.time(None, kernels) == in_full
