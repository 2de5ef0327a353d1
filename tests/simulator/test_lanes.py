"""The simulator as a device: state, faults of cores, and the life of a process."""

import _thread
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from npu_ops.hardware.chips import NPU1, NPU2
from npu_ops.hardware.dma import linear
from npu_ops.hardware.errors import BuildError, HardwareRuleError
from npu_ops.simulator.compiler import host_compiler
from tests.simulator.lane_program import WORDS, Rig, Trick, job, lane_program

ROOT = Path(__file__).parents[2]
POISON = -1


@pytest.fixture
def rig():
    return Rig(NPU2)


@pytest.mark.parametrize("seed", ["0", "1", "12345"])
def test_every_lane_runs_its_jobs_in_any_order_of_scheduling(chip, seed, monkeypatch):
    monkeypatch.setenv("NPU_OPS_SIM_SEED", seed)
    rig = Rig(chip)
    rig.add_on_every_lane(words_per_job=1000)
    rig.add_on_every_lane(words_per_job=77, jobs_per_lane=9)


def test_a_seed_must_be_a_number(rig, monkeypatch):
    monkeypatch.setenv("NPU_OPS_SIM_SEED", "soon")
    with pytest.raises(ValueError, match="NPU_OPS_SIM_SEED"):
        rig.one_object(Trick.NONE)


def test_memory_starts_poisoned_and_lasts_from_run_to_run(rig):
    counts = [rig.one_object(Trick.COUNT_JOBS)[0] for _ in range(3)]
    assert counts == [POISON + 1, POISON + 2, POISON + 3]
    assert (Rig(NPU2).one_object(Trick.WRITE_NOTHING) == POISON).all()


def test_modes_start_at_reset_and_each_core_keeps_its_own(rig):
    assert list(rig.one_object(Trick.REPORT_MODES)[:2]) == [1, 1]
    source, result = rig.array(np.zeros(WORDS)), rig.array(np.zeros(2 * WORDS))
    reads = [(1, linear(0, WORDS))]
    jobs = [[job(reads, [(2, linear(n * WORDS, WORDS))], 0, Trick.REPORT_MODES)] for n in (0, 1)]
    rig.run_jobs(jobs, source, result)
    assert result.reshape(2, WORDS)[:, :2].tolist() == [[0, 0], [1, 1]]


INPUT = r"object \d of FIFO feed0_0 on core tile \(0, 2\)"
OUTPUT = r"object \d of FIFO result0_0 on core tile \(0, 2\)"
IN_KERNEL = r"adder: core tile \(0, 2\), in lane_take: "


@pytest.mark.parametrize(
    ("trick", "number", "message"),
    [
        (Trick.MISALIGN, 1, f"{IN_KERNEL}a 64-byte vector load at byte 4 of {INPUT} is misaligned"),
        (Trick.MISALIGN, 8, f"at byte 32 of {INPUT} is misaligned: it needs 64 bytes"),
        (Trick.OVERREAD, 0, f"{IN_KERNEL}.* load at byte 256 of {INPUT} is out of bounds"),
        (
            Trick.STORE_FAR_AWAY,
            0,
            f"{IN_KERNEL}.* store at byte 10240 of {OUTPUT} is out of bounds",
        ),
        (Trick.USE_OLD_INPUT, 0, f"{IN_KERNEL}.* of {INPUT} touches an object .* does not hold"),
        (Trick.STRAY_SCALAR, WORDS, f"{IN_KERNEL}a store outside {OUTPUT}, at byte 256"),
        (Trick.STRAY_SCALAR, -1, f"{IN_KERNEL}a store outside {OUTPUT}, at byte -4"),
        (Trick.STRAY_SCALAR, WORDS + 100, f"a store outside {OUTPUT}, at byte 656"),
        pytest.param(
            Trick.CRASH,
            8,
            f"{IN_KERNEL}it crashed on an access",
            marks=pytest.mark.skipif(os.name != "posix", reason="it takes POSIX signals"),
        ),
    ],
)
def test_a_core_that_breaks_a_rule_is_named_and_the_next_call_is_right(rig, trick, number, message):
    with pytest.raises(HardwareRuleError, match=message):
        rig.one_object(trick, number)
    rig.add_on_every_lane()


def test_a_program_for_the_other_chip_is_refused(rig):
    with pytest.raises(HardwareRuleError, match="adder is for npu1, not sim:npu2"):
        rig.one_object(Trick.NONE, program=lane_program(NPU1))


def test_switches_are_reported_and_only_so_many_programs_stay_loaded():
    rig = Rig(NPU1)
    others = [lane_program(NPU1, f"adder{n}") for n in range(NPU1.contexts)]

    def jobs_so_far():
        return rig.one_object(Trick.COUNT_JOBS)[0] - POISON, rig.report.switched

    assert [jobs_so_far(), jobs_so_far()] == [(1, False), (2, False)]
    for other in others[:-1]:
        rig.one_object(Trick.NONE, program=other)
    assert jobs_so_far() == (3, True)
    for other in others:
        rig.one_object(Trick.NONE, program=other)
    assert jobs_so_far() == (1, True)


def test_a_second_process_builds_nothing_and_does_without_xdsl(rig):
    rig.add_on_every_lane()
    script = """
import sys
from npu_ops.hardware.chips import NPU2
from tests.simulator.lane_program import Rig, Trick
rig = Rig(NPU2)
print(rig.one_object(Trick.NONE, 4)[1], rig.report.built, "xdsl" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["5", "False", "False"], done.stderr


def test_a_new_program_is_reported_as_built_once(rig, tmp_path, monkeypatch, caplog):
    rig.add_on_every_lane()  # the engine is loaded by now, and is not built again
    monkeypatch.setenv("NPU_OPS_CACHE", str(tmp_path))
    caplog.clear()
    built = []
    for fresh in (Rig(NPU2), Rig(NPU2)):
        fresh.one_object(Trick.NONE)
        built.append(fresh.report.built)
    assert built == [True, False]
    assert caplog.messages == ["npu-ops: building adder for sim:npu2, once"]


def test_threads_share_a_simulator_and_a_library_of_cores(rig):
    rigs = [rig, rig, Rig(NPU2), Rig(NPU2)] * 4
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: rigs[n].add_on_every_lane(20_000, 1, n), range(len(rigs))))


def dawdle(rig, objects):
    """A run of about a millisecond an object."""
    data = rig.array(np.zeros(objects * WORDS))
    whole = [(1, linear(0, len(data)))]
    rig.run_jobs([[job(whole, whole, 3_000_000, Trick.DAWDLE)]], data)


@pytest.fixture
def ctrl_c_raises():
    """A test run in the background starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_interrupts_a_long_run(rig):
    rig.add_on_every_lane()
    timer = threading.Timer(0.3, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        dawdle(rig, objects=100_000)
    # Had the run ended first, the core would have been kept, with its count.
    assert rig.one_object(Trick.COUNT_JOBS)[0] == POISON + 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_run_can_run(rig):
    rig.add_on_every_lane()
    busy = threading.Thread(target=dawdle, args=(rig, 600))
    busy.start()
    busy.join(0.05)
    child = multiprocessing.get_context("fork").Process(target=rig.add_on_every_lane, daemon=True)
    child.start()
    child.join(60)
    busy.join()
    assert child.exitcode == 0


def test_a_missing_compiler_is_one_line(rig, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler -m64")
    with pytest.raises(BuildError, match=r"^the simulator needs .* no-such-compiler; .* CXX$"):
        rig.one_object(Trick.NONE)


def test_extra_flags_reach_the_compiler_and_the_cache_key(rig, monkeypatch):
    usual = host_compiler().key
    monkeypatch.setenv("NPU_OPS_SIM_FLAGS", "-g")
    assert host_compiler().key != usual
    monkeypatch.setenv("NPU_OPS_SIM_FLAGS", "-fno-such-flag")
    with pytest.raises(BuildError, match="-fno-such-flag"):
        rig.one_object(Trick.NONE)
