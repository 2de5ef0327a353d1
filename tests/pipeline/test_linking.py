"""Runs that link several steps, their arenas, and calls whose copies overlap their runs."""

import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import devices, post
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.schedule import Transfer, Wait
from npu_ops.pipeline import arenas, linking, steps
from npu_ops.pipeline.arenas import Holds
from npu_ops.pipeline.compiler import forget_compiled
from npu_ops.pipeline.graph import Graph
from npu_ops.runtime import budget
from npu_ops.runtime.buffers import HostMemory
from npu_ops.runtime.weights import frozen_bytes, frozen_copy, is_frozen
from tests.gemm.oracle import BF16
from tests.pipeline.test_compile import counted, exact, integers
from tests.xrt.machine import Fault, Machine

SIGNS = post.clip(-1, 1)


@pytest.fixture
def patch(monkeypatch):
    """For a change to the pipeline itself, which its caches know nothing of."""
    forget_compiled()
    yield monkeypatch.setattr
    monkeypatch.undo()
    forget_compiled()


@pytest.fixture
def laptop(tmp_path, monkeypatch, only_own_threads):
    machine = Machine(NPU2, tmp_path)
    monkeypatch.setitem(devices._opened, "npu", machine.open())
    yield machine
    assert not machine.misuses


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
    patch(linking, "_ready_buffers", lambda task, previous: frozenset(range(9)))
    with pytest.raises(npu.HardwareRuleError):
        npu.compile(chain("sim:npu2", 2)[0])(integers(0, 64, 32))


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


@pytest.mark.parametrize("out", [None, np.asarray, npu.asarray], ids=["new", "host", "device"])
@pytest.mark.parametrize("fault", [Fault.NONE, Fault.TIMEOUT, Fault.REFUSED], ids=lambda f: f.name)
def test_a_large_call_copies_while_it_runs(laptop, patch, monkeypatch, out, fault):
    monkeypatch.setenv("NPU_OPS_DEVICE", "npu")
    patch(steps, "_LEAST_PART_BYTES", 4096)
    a, b, c = integers(0, 301, 32), integers(1, 32, 22), integers(2, 301, 22)
    out = out and out(np.zeros((301, 22), BF16))
    npu.gemm(a, b, c, out=out)
    laptop.faults.extend([Fault.NONE, fault])
    copied = []
    with npu.profile(timed=False) as counts:
        laptop.during_run = lambda: copied.append(counts.copied_bytes)
        got = npu.gemm(a, b, c, out=out)
    assert np.array_equal(exact(got), exact(a) @ exact(b) + exact(c))
    assert counts.dispatches > 3
    assert copied[0] < copied[1] < counts.copied_bytes


@given(
    st.integers(2, 21),
    st.sampled_from([None, np.asarray, npu.asarray]),
    st.sampled_from(["no batch", "batch of one", "whole batch", "pool"]),
)
def test_parts_of_any_size_make_up_the_call(laptop, patch, count, place, operand):
    patch(steps, "_LEAST_PART_BYTES", 16)
    a, b, c = integers(0, count, 3, 3, 3), integers(1, 3, 3), integers(2, count, 3, 3, 3)
    with devices.every_call_on(devices.get_device("npu")):
        out = place and place(np.zeros_like(a))
        if operand == "pool":
            got, expected = npu.max_pool2d(a, 1, layout="NCHW", out=out), exact(a)
        else:
            c = {"no batch": c[0], "batch of one": c[:1], "whole batch": c}[operand]
            got, expected = npu.gemm(a, b, c, out=out), exact(a) @ exact(b) + exact(c)
    assert np.array_equal(exact(got), expected)


def test_the_host_does_not_write_beside_a_run_in_the_same_cache_line(laptop, patch):
    """Of three parts of 54 bytes, only the last can be written by the array where it belongs."""
    patch(steps, "_LEAST_PART_BYTES", 16)
    x, out = integers(0, 3, 3, 3, 3), npu.empty((3, 3, 3, 3), BF16, device="npu")
    graph = Graph(devices.get_device("npu"))
    with graph.tracing():
        npu.max_pool2d(x, 1, layout="NCHW", out=out)
    stages = graph.compile().stages
    for stage in stages:
        by_host, by_array = (
            {view.buffer for task in tasks for view in task.writes}
            for tasks in (stage.meanwhile, stage.on_array)
        )
        assert not by_host & by_array
    assert any(stage.meanwhile for stage in stages)


def test_a_large_call_past_the_pinning_budget(laptop, patch, monkeypatch):
    monkeypatch.setitem(devices._opened, "npu", laptop.open(pinning_budget_bytes=0))
    patch(steps, "_LEAST_PART_BYTES", 4096)
    a, b, out = integers(0, 301, 32), integers(1, 32, 22), np.zeros((301, 22), BF16)
    npu.gemm(a, b, out=out, device="npu")
    assert np.array_equal(exact(out), exact(a) @ exact(b))


def test_ctrl_c_in_a_copy_waits_for_the_run_beside_it(laptop, patch):
    patch(steps, "_LEAST_PART_BYTES", 4096)
    a, b = integers(0, 300, 32), npu.pack(integers(1, 32, 32), device="npu")
    expected, runs_before, copyto = npu.gemm(a, b, device="npu"), laptop.runs, np.copyto

    def interrupted(*arguments, **options):
        if laptop.runs == runs_before + 2:
            raise KeyboardInterrupt
        copyto(*arguments, **options)

    with pytest.MonkeyPatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(np, "copyto", interrupted)
        npu.gemm(a, b, device="npu")
    assert np.array_equal(npu.gemm(a, b, device="npu"), expected)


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


def test_a_product_with_a_large_b_is_not_cut_into_parts(laptop, patch):
    patch(steps, "_LEAST_PART_BYTES", 4096)
    a, b = integers(0, 300, 32), integers(1, 32, 200)
    got, counts = counted(lambda: npu.gemm(a, b, device="npu"))
    assert np.array_equal(exact(got), exact(a) @ exact(b))
    assert counts.dispatches == 1
