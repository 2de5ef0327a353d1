"""Runs that link several steps, and their arenas."""

import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import devices, post
from npu_ops.designs.gemm.scheduling import rounds
from npu_ops.designs.gemm.scheduling.header import Header
from npu_ops.hardware.schedule import CONTROL, Transfer, Wait
from npu_ops.pipeline import arenas, linking
from npu_ops.pipeline.arenas import Holds
from npu_ops.pipeline.compiler import forget_compiled
from npu_ops.pipeline.graph import Graph
from npu_ops.runtime import budget
from npu_ops.runtime.buffers import HostMemory
from npu_ops.runtime.weights import frozen_bytes, frozen_copy, is_frozen, reserve
from tests.pipeline.test_compile import counted, exact, integers
from tests.xrt.machine import Fault

SIGNS = post.clip(-1, 1)


def chain(device, layers, width=32):
    """A function of that many products, and the same in NumPy."""
    weights = [integers(seed, width, width) for seed in range(layers)]
    packed = [npu.pack(weight, device=device) for weight in weights]

    def on_array(x, out=None):
        for weight in packed[:-1]:
            x = npu.gemm(x, weight, post_ops=SIGNS, device=device)
        return npu.gemm(x, packed[-1], post_ops=SIGNS, out=out, device=device)

    def in_numpy(x):
        for weight in weights:
            x = np.clip(exact(x) @ exact(weight), -1, 1)
        return x

    return on_array, in_numpy


def compiled(function, x):
    graph = Graph()
    with graph.tracing():
        return graph.compile([function(graph.input(x))])


def test_activations_share_memory_by_lifetime():
    x = integers(0, 64, 32)
    sizes = compiled(chain("sim:npu2", 12)[0], x).sizes
    (activations,) = (size for arena, size in sizes.items() if arena.holds is Holds.ACTIVATIONS)
    assert activations <= 3 * x.nbytes


def test_the_next_step_is_fed_before_the_last_one_has_drained():
    (plan,) = compiled(chain("sim:npu2", 2)[0], integers(0, 64, 32)).plans
    (run,) = plan.schedules
    first_tasks = sum(1 for _ in plan.parts[0].schedules[0].transfers())
    starts = [n for n, step in enumerate(run.steps) if isinstance(step, Transfer)]
    waits = [
        n for n, step in enumerate(run.steps) if isinstance(step, Wait) and step.task < first_tasks
    ]
    assert starts[first_tasks] < waits[-1] < starts[-1]


def test_the_simulator_catches_a_missing_wait_between_two_steps(patch):
    patch(linking, "_overlaps", lambda before, after: ())
    with pytest.raises(npu.HardwareRuleError, match="a read races a write"):
        npu.compile(chain("sim:npu2", 2, 256)[0])(integers(0, 256, 256))


def test_independent_steps_start_before_any_wait_for_results(device):
    xs, weight = [integers(seed, 8, 32) for seed in range(2)], integers(2, 32, 32)
    packed = npu.pack(weight, device=device)

    def both(first, second):
        return [npu.gemm(x, packed, post_ops=SIGNS, device=device) for x in (first, second)]

    for got, x in zip(npu.compile(both)(*xs), xs, strict=True):
        assert np.array_equal(exact(got), np.clip(exact(x) @ exact(weight), -1, 1))
    graph = Graph(devices.get_device(device))
    with graph.tracing():
        (plan,) = graph.compile(both(*map(graph.input, xs))).plans
    (run,) = plan.schedules
    first_wait = run.started[~run.fills[run.awaited]][0]
    assert run.fills[:first_wait].sum() == run.fills.sum()


def test_only_the_last_step_awaits_its_padding():
    (plan,) = compiled(chain("sim:npu2", 5)[0], integers(0, 20, 32)).plans
    (run,) = plan.schedules
    padding = [
        (number in run.awaited)
        for number, (port, buffer, _) in enumerate(run.transfers())
        if buffer == CONTROL and not port.fills
    ]
    assert padding == [False] * (4 * len(padding) // 5) + [True] * (len(padding) // 5) != []


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["ascending", "descending"])
def test_two_constant_rows_are_one_transfer_if_the_second_follows_the_first(device, order):
    x, rows = integers(0, 40, 64), np.stack([integers(1, 64), integers(2, 64)])
    weight = integers(3, 64, 64)
    packed, memory = npu.pack(weight, device=device), devices.get_device(device).memory
    frozen = sorted((frozen_copy(memory, row) for row in rows), key=lambda row: row.ctypes.data)
    added, factors = (frozen[index] for index in order)

    def layer(x):
        step = post.mul(factors)
        return npu.gemm(x, packed, c=added, post_ops=step, out_dtype=np.float32, device=device)

    expected = (exact(x) @ exact(weight) + exact(added)) * exact(factors)
    assert np.array_equal(npu.compile(layer)(x), expected)
    graph = Graph(devices.get_device(device))
    with graph.tracing():
        (plan,) = graph.compile([layer(graph.input(x))]).plans
    linked, alone = (len(each.schedules[0].tasks) for each in (plan, *plan.parts))
    assert (linked < alone) == (order == (0, 1))


def test_a_header_with_no_room_to_end_the_streams_is_followed_by_one_that_does(device, patch):
    build = Header.__init__

    def crowded(header, kernel, cores, working=0):
        build(header, kernel, cores, working)
        header.can_pad = not working

    patch(Header, "__init__", crowded)
    on_array, in_numpy = chain(device, 2, 96)
    x = integers(0, 300, 96)
    assert np.array_equal(exact(npu.compile(on_array)(x)), in_numpy(x))


def test_a_step_with_more_transfers_than_a_run_holds_is_split(patch):
    patch(budget, "RUN_TRANSFER_BUDGET", 100)
    patch(rounds, "RUN_TRANSFER_BUDGET", 100)
    a, b = integers(0, 2100, 32), integers(1, 32, 700)
    (plan,) = compiled(lambda x: npu.gemm(x, b, variant="direct"), a).plans
    assert len(plan.schedules) > 1
    assert max(len(each.tasks) for each in plan.schedules) <= 100
    assert np.array_equal(exact(npu.gemm(a, b, variant="direct")), exact(a) @ exact(b))


def test_a_graph_past_the_budget_of_a_run_is_split(device, patch):
    on_array, in_numpy = chain(device, 8)
    x = integers(0, 20, 32)
    (plan,) = compiled(on_array, x).plans
    patch(budget, "RUN_CYCLE_BUDGET", plan.schedules[0].cycles // 2)
    forget_compiled()
    got, counts = counted(npu.compile(on_array), x)
    assert np.array_equal(exact(got), in_numpy(x))
    assert 2 <= counts.dispatches <= 3


def test_a_graph_with_more_arrays_than_a_run_has_buffers_is_split(device):
    arrays = [npu.asarray(integers(seed, 8, 8), device=device) for seed in range(7)]

    def product(multiply, first, *others):
        for other in others:
            first = multiply(first, other)
        return first

    on_array = npu.compile(product)
    got, counts = counted(
        on_array, lambda a, b: npu.gemm(a, b, post_ops=SIGNS, device=device), *arrays
    )
    expected = product(lambda a, b: np.clip(a @ b, -1, 1), *map(exact, arrays))
    assert np.array_equal(exact(got), expected)
    assert 1 < counts.dispatches < 6


def test_a_step_that_reads_more_large_activations_than_a_run_has_buffers(patch):
    patch(arenas, "_MOST_SHARED_BYTES", 0)
    x, weights = integers(0, 32, 32), [integers(seed, 32, 32) for seed in range(1, 5)]

    @npu.compile
    def combined(x):
        a, b, c, d = (npu.gemm(x, weight, post_ops=SIGNS) for weight in weights)
        return npu.gemm(a, b, c, post_ops=post.add(d))

    a, b, c, d = (np.clip(exact(x) @ exact(weight), -1, 1) for weight in weights)
    assert np.array_equal(exact(combined(x)), a @ b + c + d)


def test_weights_and_activations_are_not_synced(laptop):
    on_array, in_numpy = chain("npu", 6, width=128)
    step, x = npu.compile(on_array), integers(0, 16, 128)
    step(x)
    before = laptop.synced_bytes
    assert np.array_equal(exact(step(x)), in_numpy(x))
    # The input once, and the result before the run and after it.
    assert laptop.synced_bytes - before == 3 * x.nbytes


def test_a_linked_run_that_fails_is_repeated_and_then_leaves_the_inputs(laptop):
    on_array, in_numpy = chain("npu", 6)
    step, x = npu.compile(on_array), npu.asarray(integers(0, 16, 32), device="npu")
    step(x)
    laptop.faults.append(Fault.TIMEOUT)
    assert np.array_equal(exact(step(x)), in_numpy(x))
    laptop.faults.extend([Fault.TIMEOUT] * 2)
    with pytest.raises(npu.DeviceError, match="arguments are as they were"):
        step(x)
    assert np.array_equal(x, integers(0, 16, 32))


def test_a_linked_run_that_overwrites_its_input_is_not_repeated(laptop):
    on_array, _ = chain("npu", 3)
    step, x = npu.compile(on_array), npu.asarray(integers(0, 16, 32), device="npu")
    step(x, out=x)
    laptop.faults.append(Fault.TIMEOUT)
    with pytest.raises(npu.DeviceError, match=r"(?s)not tried again.*passes as `out` is undefined"):
        step(x, out=x)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 2**20), st.booleans()), max_size=40))
def test_weights_that_come_and_go_keep_their_values(sizes):
    memory, kept = devices.get_device("sim:npu2").memory, []
    for number, (size, keep) in enumerate(sizes):
        weight = frozen_copy(memory, np.full(size + 1, number, np.uint8))
        kept += [(number, weight)] * keep
    assert all((w == n).all() and is_frozen(memory, w) and not w.flags.writeable for n, w in kept)


def test_a_weight_whose_filling_is_interrupted_is_flushed_and_freed(patch):
    memory, flushed = HostMemory(), []
    anchor = frozen_copy(memory, np.zeros(1, np.uint8))
    patch(memory, "flush", lambda block, offset, count: flushed.append((offset, count)))
    with pytest.raises(ZeroDivisionError):
        frozen_bytes(memory, 100, lambda flat: 1 / 0)
    assert flushed == [(64, 100)]
    assert frozen_copy(memory, np.zeros(1, np.uint8)).ctypes.data == anchor.ctypes.data + 64


def test_weights_that_outgrow_their_arena_do_not_scatter_over_those_of_other_models():
    memory = HostMemory()
    *others, own = (reserve(memory, 1024) for _ in range(6))
    weights = [frozen_copy(memory, np.zeros(1024, np.uint8)) for _ in range(6)]
    first, *later = (memory.locate(weight).block.address for weight in weights)
    assert first == own.block.address
    assert len({*later}) == 1
    assert later[0] not in [each.block.address for each in others]


def test_the_room_of_a_freed_weight_is_used_again():
    memory = devices.get_device("sim:npu2").memory
    anchor, large = (frozen_copy(memory, np.zeros(size, np.uint8)) for size in (1, 2**20))
    gc.collect()
    addresses = set()
    for _ in range(50):
        large = frozen_copy(memory, np.zeros(2**20, np.uint8))
        addresses.add(large.ctypes.data)
    assert len(addresses) <= 3
    assert not anchor.any()
