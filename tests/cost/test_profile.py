"""What `npu.profile()` reports of modelled time, and what a call without it is spared."""

import logging

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.designs.lane_jobs import lane_schedules
from npu_ops.hardware.chips import NPU1
from npu_ops.hardware.dma import linear
from npu_ops.runtime.plan import Choice, Plan
from npu_ops.runtime.profiling import count_host_work
from npu_ops.simulator import device as simulator
from npu_ops.simulator.image import Build
from tests.aie_api.harness import timed_compiler
from tests.simulator.lane_program import SIZES, WORDS, Rig, job, lane_program


@pytest.fixture
def add():
    """Runs a lane program, and checks its result."""
    rig = Rig(NPU1)
    source, whole = rig.array(np.arange(100 * WORDS)), linear(0, 100 * WORDS)
    schedules = lane_schedules(NPU1, SIZES, [[job([(1, whole)], [(2, whole)], addend=5)]])

    def run(name="adder"):
        result = rig.array(np.zeros(len(source)))
        plan = Plan(lane_program(NPU1, name), schedules, Choice("only", {}), "", 0, 0)
        rig.device.run(plan, [source, result])
        assert np.array_equal(result, source + 5)

    return run


def modelled(*calls):
    timed_compiler()
    with npu.profile() as counts:
        for call in calls:
            call()
    return counts


def test_calls_add_up_and_take_the_same_time_after_a_plain_one(add):
    once = modelled(add)
    assert 108 < once.modelled_us < 130
    assert once.bound == "dispatch"
    add()
    assert modelled(add, add).modelled_us == pytest.approx(2 * once.modelled_us)


def test_the_hosts_work_is_charged_before_a_run_and_after_it(add):
    def work():
        count_host_work(5_000_000)

    counts = modelled(work, add, work)
    assert counts.modelled_us == pytest.approx(modelled(add).modelled_us + 1000)
    assert counts.bound == "host"


def test_a_change_of_program_is_charged_for_each_lock(add):
    alone = modelled(add).modelled_us
    switched = modelled(lambda: add("another"))
    lanes, locks_per_lane = 8, 8
    assert switched.modelled_us == pytest.approx(alone + 25 + 7.2 * lanes * locks_per_lane)
    assert switched.bound == "context switch"


def test_only_a_timed_profile_builds_timed_cores(add, monkeypatch):
    kinds, build = [], simulator.cached_image
    monkeypatch.setattr(simulator, "cached_image", lambda p, k: kinds.append(k) or build(p, k))
    add()
    with npu.profile(timed=False) as counts:
        add()
    assert kinds == [Build.PLAIN]
    assert (counts.dispatches, counts.modelled_us, counts.bound) == (1, None, None)


def test_without_clang_a_profile_counts_and_says_once_why_it_has_no_time(add, monkeypatch, caplog):
    add()
    monkeypatch.setattr(simulator, "clang", lambda: None)
    simulator.can_time.cache_clear()
    caplog.clear()
    with caplog.at_level(logging.WARNING, "npu_ops"), npu.profile() as counts:
        add()
        add()
    simulator.can_time.cache_clear()
    assert (counts.dispatches, counts.modelled_us) == (2, None)
    assert ["needs Clang" in message for message in caplog.messages] == [True]


def test_syncs_are_charged_for_what_the_host_sees_and_not_for_a_packed_weight():
    timed_compiler()
    a, b = np.ones((64, 256), np.int8), np.ones((256, 512), np.int8)

    def synced_bytes(weight):
        with npu.profile() as p:
            npu.gemm(a, weight, device="sim:npu2")
        return p.sync_us / 13 * 1e6

    # The result's 64 x 512 words are flushed before the run and after it.
    seen_bytes = a.nbytes + 2 * 4 * 64 * 512
    assert synced_bytes(b) == pytest.approx(seen_bytes + b.nbytes, rel=0.02)
    assert synced_bytes(npu.pack(b, device="sim:npu2")) == pytest.approx(seen_bytes, rel=0.02)
