"""Device buffers on a machine whose NPU sees only what was synced."""

import re
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops.hardware.dma import linear, strided
from npu_ops.hardware.schedule import CONTROL, Port, Schedule, Transfer
from npu_ops.runtime.buffers import HostMemory
from npu_ops.runtime.ranges import Syncs
from npu_ops.runtime.xrt import contexts, memory
from tests.xrt import pyxrt_double
from tests.xrt.copier import check_copy, copied, copy_schedule, on_device, plan_of, visited

MIB = 2**20


@contextmanager
def another_thread():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("skipped", pyxrt_double.xclBOSyncDirection, ids=lambda way: way.name)
def test_the_double_shows_a_missing_sync(opened, monkeypatch, skipped):
    check_copy(opened)
    sync = pyxrt_double.bo.sync
    monkeypatch.setattr(
        pyxrt_double.bo, "sync", lambda bo, way, *span: way is skipped or sync(bo, way, *span)
    )
    with pytest.raises(AssertionError, match="not equal"):
        check_copy(opened, first=9)


def test_a_result_is_passed_on_uncopied_and_a_write_to_it_is_seen(opened):
    first = copied(opened, npu.asarray(np.arange(50, dtype=np.int32), device="npu"))
    first[17] = -1
    with npu.profile() as counts:
        second = copied(opened, npu.asarray(first, device="npu"))
    assert second.tolist() == [-1 if value == 17 else value for value in range(50)]
    assert counts.copied_bytes == 0


def test_parameters_reach_the_array(opened):
    out = on_device(opened, np.zeros(3))
    schedule = copy_schedule(opened.chip, (CONTROL, linear(1, 3)), (1, linear(0, 3)), [5, 6, 7, 8])
    opened.run(plan_of(opened.chip, schedule), [out])
    assert out.tolist() == [6, 7, 8]


def test_views_start_at_any_word_and_their_neighbours_survive(opened):
    source, target = on_device(opened, np.arange(200)), on_device(opened, np.full(200, -1))
    expected = target.copy()
    for start in range(70):
        target[start + 6] = expected[start + 6] = 1000 + start
        copied(opened, source[2 * start + 1 :][:5], target[start + 1 :][:5])
        expected[start + 1 :][:5] = np.arange(5) + 2 * start + 1
        np.testing.assert_array_equal(target, expected)


def test_a_store_by_another_thread_beside_out_does_not_undo_the_result(machine, opened):
    source, target = on_device(opened, np.arange(5)), on_device(opened, np.zeros(64))
    check_copy(opened)
    machine.during_run = lambda: target.__setitem__(8, 99)
    with another_thread():
        copied(opened, source, target[3:8])
    assert target[:10].tolist() == [0, 0, 0, 0, 1, 2, 3, 4, 99, 0]


def test_out_that_only_starts_on_a_cache_line_is_safe_from_a_store_after_it(machine, opened):
    source, target = on_device(opened, np.arange(1, 6)), on_device(opened, np.zeros(64))
    check_copy(opened)
    machine.during_run = lambda: target.__setitem__(21, 99)
    with another_thread():
        copied(opened, source, target[16:21])
    assert target[16:22].tolist() == [1, 2, 3, 4, 5, 99]


def test_a_run_in_place_flushes_the_words_that_it_only_writes(opened):
    data = on_device(opened, np.arange(4000))
    schedule = copy_schedule(opened.chip, (1, linear(0, 4)), (1, linear(3000, 4)))
    opened.run(plan_of(opened.chip, schedule), [data])
    assert data[2999:3005].tolist() == [2999, 0, 1, 2, 3, 3004]


def test_out_on_whole_cache_lines_is_written_directly_among_threads(opened):
    source, target = on_device(opened, np.arange(16)), on_device(opened, np.zeros(64))
    with another_thread(), npu.profile() as counts:
        copied(opened, source, target[16:32])
    assert counts.copied_bytes == 0


def test_a_staged_view_gets_only_its_own_elements_back(machine, opened):
    source, target = on_device(opened, np.arange(12)), on_device(opened, np.zeros((4, 8)))
    check_copy(opened)
    (rows,) = strided(0, 3, [(4, 8)])
    machine.during_run = lambda: target.__setitem__((1, 5), 99)
    plan = plan_of(opened.chip, copy_schedule(opened.chip, (1, linear(0, 12)), (2, rows)))
    with another_thread():
        opened.run(plan, [source, target[::-1, 1:4]])
    np.testing.assert_array_equal(target[:, 1:4], np.arange(12).reshape(4, 3))
    assert target.sum() == sum(range(12)) + 99


def test_a_transfer_one_word_past_its_operand_never_reaches_the_npu(machine, opened):
    source, target = on_device(opened, np.ones(5)), on_device(opened, np.zeros(8))
    with pytest.raises(npu.NpuError, match="reaches word 5 of host buffer 2, which has 4"):
        copied(opened, source, target[:4])
    assert (machine.runs, target.any()) == (0, False)


def advised_huge(address):
    """Whether the kernel has been asked for huge pages in the mapping around this address."""
    areas = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    (flags,) = (each for low, high, each in areas if int(low, 16) <= address < int(high, 16))
    return "hg" in flags.split()


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs Linux's huge pages"
)
def test_buffers_from_two_mebibytes_up_lie_in_huge_pages(machine, opened):
    small, large = (on_device(opened, np.arange(size // 4)) for size in (MIB, 3 * MIB))
    assert {pages.size: pages.is_wrapped for pages in machine.pinned} == {MIB: False, 3 * MIB: True}
    start = large.ctypes.data
    assert start % (2 * MIB) == 0 and advised_huge(start) and advised_huge(start + 3 * MIB - 1)
    assert not advised_huge(small.ctypes.data)
    copied(opened, large[-9:], large[1:10])
    assert large[:11].tolist() == [0, *range(large.size - 9, large.size), 10]


@pytest.mark.parametrize("lacking", ["pyxrt", "driver"])
def test_large_buffers_are_xrts_own_where_it_cannot_wrap_ours(
    machine, opened, monkeypatch, lacking
):
    if lacking == "pyxrt":
        monkeypatch.delattr(pyxrt_double, "ext")
    else:
        machine.wraps_user_memory = False
    large = on_device(opened, np.arange(MIB))
    assert [(pages.size, pages.is_wrapped) for pages in machine.pinned] == [(4 * MIB, False)]
    assert copied(opened, large[-2:]).tolist() == [MIB - 2, MIB - 1]


def test_offsets_past_two_gibibytes(machine):
    opened = machine.open()
    large = opened.memory.empty((2**30 - 2**18,), np.dtype(np.int32))
    large[-4:] = [1, 2, 3, 4]
    far = 2**29 + 3
    schedule = copy_schedule(opened.chip, (1, linear(large.size - 4, 4)), (2, linear(0, 4)))
    opened.run(plan_of(opened.chip, schedule), [large, large[far:]])
    assert large[far : far + 4].tolist() == [1, 2, 3, 4]


def test_only_the_words_that_a_run_touches_are_synced(machine, opened):
    source, out = on_device(opened, np.arange(2**18)), on_device(opened, np.zeros(2**18))
    (sparse,) = strided(7, 4, [(3, 100_000)])
    plan = plan_of(opened.chip, copy_schedule(opened.chip, (1, sparse), (2, linear(500, 12))))
    opened.run(plan, [source, out])
    machine.synced_bytes = 0
    opened.run(plan, [source, out])
    assert machine.synced_bytes == 3 * 12 * 4  # read before; written before and after
    assert out[500:512].tolist() == [7 + row * 100_000 + i for row in range(3) for i in range(4)]


loops = st.lists(st.tuples(st.integers(1, 5), st.sampled_from([0, 1, 9, 300, 2000])), max_size=3)


@given(
    st.lists(st.tuples(st.integers(0, 5000), st.integers(1, 400), loops), min_size=1, max_size=4)
)
def test_spans_hold_every_word_and_stay_within_the_patterns(nests):
    patterns = [pattern for nest in nests for pattern in strided(*nest)]
    missed = np.zeros(max(pattern.end for pattern in patterns), bool)
    for pattern in patterns:
        visited(missed, pattern)[...] = True
    drains = (Transfer(Port("result", 0, 0, fills=False), 1, pattern) for pattern in patterns)
    before, after = Syncs.of(Schedule.of(drains, np.zeros(0, np.uint32), 0, 1), [True])
    assert before == after
    for start, end in after[0]:
        assert missed[start] and missed[end - 1]
        missed[start:end] = False
    assert not missed.any()


def test_a_repeated_call_allocates_nothing(machine, opened):
    check_copy(opened)
    before = machine.allocations
    for first in range(5):
        check_copy(opened, first=first)
    assert machine.allocations == before


def test_a_view_keeps_its_buffer_out_of_the_pool(opened):
    view = copied(opened, on_device(opened, np.arange(100)))[10:20]
    for first in range(3):
        check_copy(opened, first=500 + first)
    assert view.tolist() == list(range(10, 20))


@pytest.mark.parametrize("limit", ["bytes", "buffers"])
def test_held_results_neither_exhaust_pinned_memory_nor_change(machine, monkeypatch, limit):
    machine.lockable_bytes = 2 * MIB
    if limit == "buffers":
        monkeypatch.setattr(memory, "MAX_PINNED_BUFFERS", 16)
    opened = machine.open(pinning_budget_bytes=MIB if limit == "bytes" else 2**30)
    held = [copied(opened, on_device(opened, np.full(2**14, number))) for number in range(60)]
    for number, result in enumerate(held):
        assert (result == number).all()
        assert (copied(opened, result[5:]) == number).all()


def test_an_unpinned_array_that_is_passed_twice_stays_one_array(machine):
    opened = machine.open(pinning_budget_bytes=0)
    data = on_device(opened, [5, 0, 0])
    shifts = [copy_schedule(opened.chip, (1, linear(i, 1)), (2, linear(i + 1, 1))) for i in (0, 1)]
    opened.run(plan_of(opened.chip, *shifts), [data, data])
    assert data.tolist() == [5, 5, 5]


def test_idle_buffers_make_way_and_a_real_shortage_is_explained(machine, opened):
    machine.lockable_bytes = MIB
    for kibibytes in range(100, 400, 20):
        assert copied(opened, on_device(opened, np.ones(256 * kibibytes))).all()
    with pytest.raises(npu.DeviceError, match=r"cannot pin .* memlock unlimited"):
        copied(opened, on_device(opened, np.ones(MIB)))


def test_idle_buffers_are_bounded(machine, opened, monkeypatch):
    monkeypatch.setattr(memory, "MAX_IDLE_BYTES", MIB)
    held = [npu.empty(100_000 + 9000 * number, np.uint8, device="npu") for number in range(30)]
    assert machine.pinned_bytes > 4 * MIB
    del held
    assert machine.pinned_bytes <= MIB


@pytest.mark.parametrize("bound", [("MAX_STREAMS", 4), ("MAX_STREAM_BYTES", 1300)])
def test_instruction_streams_are_bounded(machine, opened, monkeypatch, bound):
    monkeypatch.setattr(contexts, *bound)
    for words in range(1, 12):
        assert copied(opened, on_device(opened, np.ones(words))).all()
    assert len(machine.heap) == 4


def test_an_array_is_found_only_in_its_own_memory(opened):
    array = on_device(opened, np.zeros((4, 6)))
    through_dlpack = np.from_dlpack(array)
    assert opened.memory.locate(array) == opened.memory.locate(through_dlpack)
    assert opened.memory.locate(array.reshape(-1)[::-1]).words == 24
    assert opened.memory.locate(np.broadcast_to(array[1], (4, 6)))[1:3] == (6, 6)
    assert opened.memory.locate(array.copy()) is None
    assert HostMemory().locate(array) is None


def test_ordinary_memory_is_used_again_only_while_it_is_pooled():
    ordinary, shape, dtype = HostMemory(), (1000,), np.dtype(np.uint8)
    with ordinary.pooled():
        kept = ordinary.empty(shape, dtype)
        kept[:] = 1
        ordinary.empty(shape, dtype)[:] = 2
        again = ordinary.empty(shape, dtype)
        assert (again == 2).all() and (kept == 1).all() and ordinary.locate(again[1:])
    del again
    assert (ordinary.empty(shape, dtype) == 255).all()
