"""Whatever the driver does to a run, a call gives right values or says what went wrong."""

import gc
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.hardware.chips import CHIPS
from npu_ops.hardware.dma import linear
from npu_ops.pipeline.graph import run_step
from npu_ops.pipeline.lowering import Operation
from npu_ops.runtime.xrt import runs
from tests.xrt import pyxrt_double
from tests.xrt.copier import check_copy, copied, copy_schedule, on_device, plan_of
from tests.xrt.machine import Fault

FAILURES = [Fault.TIMEOUT, Fault.ERROR, Fault.ABORT]
both_chips = pytest.mark.parametrize("machine", CHIPS.values(), ids=CHIPS, indirect=True)


@pytest.fixture
def warm(opened):
    """Past its self-test, so that the next fault meets the test's own run."""
    check_copy(opened)
    return opened


@pytest.mark.parametrize("fault", [*FAILURES, Fault.REFUSED], ids=lambda fault: fault.name)
def test_a_failed_run_is_repeated_on_a_new_context(machine, warm, fault):
    machine.faults.append(fault)
    check_copy(warm, first=7)
    assert machine.contexts_created == 2
    assert len(machine.contexts) == 1


@pytest.mark.parametrize("fault", [Fault.SLOW, Fault.SIGNAL], ids=lambda fault: fault.name)
def test_a_wait_that_ends_early_is_not_a_failure(machine, warm, fault):
    runs_before = machine.runs
    machine.faults.append(fault)
    check_copy(warm, first=7)
    assert (machine.runs - runs_before, machine.contexts_created) == (1, 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(Fault.TIMEOUT, "ERT_CMD_STATE_TIMEOUT"), (Fault.REFUSED, "would not start copy.*err=-2")],
)
def test_a_second_failure_raises_and_the_device_goes_on(machine, warm, fault, message):
    machine.faults.extend([fault, fault])
    with pytest.raises(npu.DeviceError, match=f"{message}.*`out` holds is undefined") as kept:
        check_copy(warm)
    check_copy(warm, first=3)
    assert len(machine.contexts) == 1, kept


@dataclass(frozen=True)
class Copies(Operation):
    """From each view to the next: an input, any temporaries and `out`."""

    temporaries: int = 0

    def lower(self, lowering, inputs, out):
        views = [
            *inputs,
            *(lowering.empty(out.shape, out.dtype) for _ in range(self.temporaries)),
            out,
        ]
        accesses = [(number, linear(0, out.size)) for number in range(1, len(views) + 1)]
        passes = [copy_schedule(lowering.chip, *pair) for pair in itertools.pairwise(accesses)]
        lowering.run(plan_of(lowering.chip, *passes), views)
        return [out]


@pytest.mark.parametrize("source", [np.s_[4:12], np.s_[8:]], ids=["itself", "a view of it"])
def test_a_run_that_reads_its_output_is_never_repeated(machine, warm, source):
    data = on_device(warm, np.arange(16))
    runs_before = machine.runs
    machine.faults.append(Fault.TIMEOUT)
    with pytest.raises(npu.DeviceError, match=r"in place.*`out` holds is undefined"):
        run_step(Copies(), [data[source]], data[4:12], warm)
    assert machine.runs == runs_before + 1
    check_copy(warm)


def test_a_call_that_reads_its_own_temporary_is_repeated(machine, warm):
    source, out = (on_device(warm, np.arange(8) + first) for first in (0, 20))
    machine.faults.append(Fault.TIMEOUT)
    run_step(Copies(temporaries=1), [source], out, warm)
    assert out.tolist() == list(range(8))


def test_a_run_in_place_that_never_started_is_started_again(machine, warm):
    data = on_device(warm, np.arange(8))
    machine.lose_contexts()
    schedule = copy_schedule(warm.chip, (1, linear(4, 4)), (1, linear(0, 4)))
    warm.run(plan_of(warm.chip, schedule), [data])
    assert data.tolist() == [4, 5, 6, 7, 4, 5, 6, 7]


def test_a_plan_of_several_runs_survives_a_failure_in_its_second(machine, warm):
    halves = [copy_schedule(warm.chip, (1, linear(at, 4)), (2, linear(at, 4))) for at in (0, 4)]
    out = on_device(warm, np.zeros(8))
    machine.faults.extend([Fault.NONE, Fault.ERROR])
    warm.run(plan_of(warm.chip, *halves, starts_afresh=True), [on_device(warm, np.arange(8)), out])
    assert out.tolist() == list(range(8))


def test_a_run_that_the_driver_never_ends_keeps_its_buffers(machine, warm, monkeypatch):
    source, out = on_device(warm, np.arange(100)), on_device(warm, np.zeros(100))
    address = out.ctypes.data
    machine.faults.append(Fault.HANG)
    with monkeypatch.context() as patch:
        patch.setattr(runs, "PATIENCE_SECONDS", 0.01)
        with pytest.raises(npu.DeviceError, match="hangs and the driver has not stopped it"):
            copied(warm, source, out)
    del out
    gc.collect()
    assert address not in [copied(warm, source).ctypes.data for _ in range(3)]


def test_a_process_that_was_stopped_during_a_run_does_not_call_it_hung(machine, warm, monkeypatch):
    clock = itertools.chain([0, 0], itertools.repeat(3600))
    monkeypatch.setattr(runs, "time", SimpleNamespace(monotonic=clock.__next__))
    machine.faults.append(Fault.SIGNAL)
    check_copy(warm)


def test_a_run_in_place_is_not_repeated_when_the_sync_after_it_fails(machine, warm, monkeypatch):
    sync = pyxrt_double.bo.sync

    def failing_sync(bo, way, *span):
        if way.name.endswith("FROM_DEVICE"):
            raise RuntimeError("DRM_IOCTL_AMDXDNA_SYNC_BO IOCTL failed")
        sync(bo, way, *span)

    monkeypatch.setattr(pyxrt_double.bo, "sync", failing_sync)
    schedule = copy_schedule(warm.chip, (1, linear(4, 4)), (1, linear(0, 4)))
    runs_before = machine.runs
    with pytest.raises(npu.DeviceError, match=r"could not be synced.*in place"):
        warm.run(plan_of(warm.chip, schedule), [on_device(warm, np.arange(8))])
    assert machine.runs == runs_before + 1


def test_ctrl_c_waits_for_the_run(machine, warm):
    machine.faults.append(Fault.CTRL_C)
    with pytest.raises(KeyboardInterrupt) as kept:
        check_copy(warm)
    check_copy(warm, first=5)
    assert len(machine.contexts) == 1, kept


@both_chips
def test_many_programs_leave_a_context_for_other_processes(machine, opened):
    for number in 2 * list(range(machine.chip.contexts + 1)):
        check_copy(opened, name=f"copy{number}", first=number)
        assert len(machine.contexts) < machine.chip.contexts


def test_contexts_are_kept_and_switches_are_counted(machine, opened):
    with npu.profile() as counts:
        for name in "aabab":
            check_copy(opened, name=name)
    assert (machine.contexts_created, counts.context_switches, counts.dispatches) == (2, 3, 5)
    assert counts.measured_us > 0
    assert counts.modelled_us is None


def test_one_free_context_is_enough_and_none_is_explained(machine, opened):
    machine.foreign_contexts = machine.chip.contexts
    with pytest.raises(npu.DeviceError, match="other processes hold all 6 hardware contexts"):
        check_copy(opened)
    machine.foreign_contexts -= 1
    for name in "aba":
        check_copy(opened, name=name)


def test_threads_share_the_device(machine, opened):
    def work(number):
        for turn in range(10):
            check_copy(opened, name=f"copy{number % 7}", first=1000 * number + turn)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
    assert machine.runs >= 120


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_what_to_do_and_closes_nothing(machine, warm):
    inherited = on_device(warm, np.arange(100))
    read_end, write_end = os.pipe()
    if not (child := os.fork()):
        try:
            copied(warm, inherited)
        except npu.DeviceError as error:
            message = str(error)
        else:
            message = "it ran"
        finally:
            del inherited
            gc.collect()
            os.write(write_end, f"{message} {machine.misuses}".encode())
            os._exit(0)
    os.close(write_end)
    with os.fdopen(read_end) as pipe:
        said = pipe.read()
    os.waitpid(child, 0)
    assert "get_context('spawn')" in said
    assert said.endswith("[]")
    pages_before = len(machine.pinned)
    del inherited
    assert len(machine.pinned) == pages_before - 1, "the pool would write to it again"
    check_copy(warm)


def test_the_self_test_is_remembered_until_a_version_changes(machine):
    def runs_of_first_call():
        before = machine.runs
        check_copy(machine.open())
        gc.collect()
        return machine.runs - before

    assert [runs_of_first_call(), runs_of_first_call()] == [3, 1]
    (machine.folder / "fw_version").write_text("1.2.3.4\n")
    assert runs_of_first_call() == 3


@pytest.mark.parametrize("faults", [[Fault.WRONG_VALUES], [Fault.NONE, Fault.WRONG_VALUES]])
def test_a_failed_self_test_refuses_the_program(machine, opened, faults):
    out = on_device(opened, np.zeros(4))
    for _ in range(2):
        machine.faults.extend(faults)
        with pytest.raises(npu.DeviceError, match=r"copy gave wrong values.*doctor --run"):
            copied(opened, on_device(opened, np.ones(4)), out)
    assert not out.any()


def test_a_self_test_that_times_out_is_named_and_the_call_has_touched_nothing(machine, opened):
    data = on_device(opened, np.arange(8))
    plan = plan_of(opened.chip, copy_schedule(opened.chip, (1, linear(4, 4)), (1, linear(0, 4))))
    machine.faults.extend([Fault.TIMEOUT] * 2)
    with pytest.raises(npu.DeviceError, match=r"TIMEOUT\) in self-test 1 of 1.*-O1"):
        opened.run(plan, [data])
    assert data.tolist() == list(range(8))
    machine.faults.append(Fault.TIMEOUT)
    opened.run(plan, [data])
    assert data.tolist() == [4, 5, 6, 7] * 2


def test_the_self_test_of_one_xclbin_does_not_vouch_for_another(machine):
    check_copy(machine.open())
    machine.compiler = "another Peano"
    machine.faults.append(Fault.WRONG_VALUES)
    gc.collect()
    with pytest.raises(npu.DeviceError, match="gave wrong values in self-test"):
        check_copy(machine.open())


def test_the_self_test_needs_no_cache(machine, opened):
    (machine.folder / "cache").write_text("a file, in which no folder can be made")
    for _ in range(2):
        check_copy(opened)
    assert machine.runs == 2 + 2
