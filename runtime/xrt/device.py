"""Runs schedules on the NPU, one at a time, and recovers from what the driver can do to a run."""

import os
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from npu_ops.hardware.errors import DeviceError
from npu_ops.hardware.formats import Array
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.buffers import Region
from npu_ops.runtime.device import Device, Meanwhile, RunReport
from npu_ops.runtime.locks import FORK_ADVICE
from npu_ops.runtime.plan import Plan
from npu_ops.runtime.ranges import Span
from npu_ops.runtime.xrt.contexts import FIRST_OPERAND_ARGUMENT, Contexts
from npu_ops.runtime.xrt.memory import PinnedMemory
from npu_ops.runtime.xrt.runs import RunError, do_all, keep_forever, run_to_end
from npu_ops.runtime.xrt.self_test import tested_artifacts
from npu_ops.runtime.xrt.stack import NpuStack
from npu_ops.runtime.xrt.staging import needs_staging, stage, unstage
from npu_ops.toolchain.artifacts import Artifacts, artifacts_for
from npu_ops.toolchain.program import ArrayProgram

_UNDEFINED = "what `out` holds is undefined"
_FORKED = (
    "npu: the device was opened before this process forked, and XRT cannot open it again in the "
    f"child; {FORK_ADVICE}"
)
# The host's tasks that are to be done once the next run has started.
_meanwhile: ContextVar[list[Meanwhile]] = ContextVar("meanwhile")


class XrtDevice(Device):
    memory: PinnedMemory
    asynchronous = True

    def __init__(
        self,
        stack: NpuStack,
        pinning_budget_bytes: int,
        artifacts: Callable[[ArrayProgram], Artifacts] = artifacts_for,
    ) -> None:
        super().__init__("npu", stack.chip, PinnedMemory(stack, pinning_budget_bytes))
        self.stack = stack
        self._artifacts = artifacts
        self._lock = threading.Lock()
        self._contexts = Contexts(stack, self.memory)
        self._tested: dict[str, Path] = {}
        self._last_program: str | None = None
        self._forked = False
        self._to_device = stack.pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE
        self._from_device = stack.pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_FROM_DEVICE
        self._completed = stack.pyxrt.ert_cmd_state.ERT_CMD_STATE_COMPLETED
        _open_devices.add(self)

    def run(self, plan: Plan, operands: Sequence[Array]) -> None:
        if self._forked:
            raise DeviceError(_FORKED)
        regions = self._regions(operands)
        written = plan.writes
        staged = needs_staging(operands, regions, written)
        if staged:
            # An arena that is copied back whole would undo what the host wrote to it meanwhile.
            do_all(_meanwhile.get([]))
            # By region, so that an array that is passed twice is still one array.
            copies = {region: stage(self.memory, region) for region in {regions[i] for i in staged}}
            regions = [copies.get(region, region) for region in regions]
        try:
            self._run_on(plan, regions)
        except RunError as error:
            self._retry(plan, regions, error)
        for index in staged:
            if index in written:
                unstage(regions[index], operands[index])

    def run_beside(self, plan: Plan, operands: Sequence[Array], meanwhile: Meanwhile) -> None:
        token = _meanwhile.set([meanwhile])
        try:
            self.run(plan, operands)
        finally:
            _meanwhile.reset(token)

    def dispatch(
        self, program: ArrayProgram, schedule: Schedule, operands: Sequence[Region], *, timed: bool
    ) -> RunReport:
        built = program.name not in self._tested and self.prepare(program).built
        measured_us = self._execute(program.name, self._tested[program.name], schedule, operands)
        switched = self._last_program not in (None, program.name)
        self._last_program = program.name
        return RunReport(built, switched, None, measured_us)

    def build(self, program: ArrayProgram, *, timed: bool) -> bool:
        return self._artifacts(program).built

    def prepare(self, program: ArrayProgram, *, afresh: bool = False) -> Artifacts:
        """Find and test the program's xclbin, while other threads go on running theirs."""
        execute = partial(self._execute, program.name)
        artifacts = tested_artifacts(
            program, self._artifacts, self.stack, self.memory, execute, afresh=afresh
        )
        self._tested[program.name] = artifacts.xclbin
        return artifacts

    def _retry(self, plan: Plan, regions: Sequence[Region], failure: RunError) -> None:
        if not plan.starts_afresh:
            raise DeviceError(
                f"{failure}. It updates its result in place, so it was not tried again: "
                f"{_UNDEFINED}, and no other array has changed"
            ) from None
        try:
            self._run_on(plan, regions)
        except RunError as error:
            raise DeviceError(
                f"{error}, and had failed once before, so {_UNDEFINED}; "
                "`dmesg` has the driver's account"
            ) from None

    def _execute(
        self, name: str, xclbin: Path, schedule: Schedule, regions: Sequence[Region]
    ) -> float:
        """Do one whole run, and return its time in microseconds."""
        with self._lock:
            try:
                state, measured_us = self._launch(xclbin, schedule, regions)
            except BaseException as error:
                # A traceback that someone keeps would keep the run, and with it a context.
                traceback.clear_frames(error.__traceback__)
                if not isinstance(error, RuntimeError):
                    raise
                raise DeviceError(
                    f"npu: the driver would not start {name} ({error}), so {_UNDEFINED}"
                ) from error
        if state is None:
            raise DeviceError(
                f"npu: {name} hangs and the driver has not stopped it, so {_UNDEFINED} and may "
                "yet change; reload the amdxdna module or restart the machine"
            )
        if state != self._completed:
            raise RunError(f"npu: a run of {name} ended in {state.name}")
        return measured_us

    def _launch(
        self, xclbin: Path, schedule: Schedule, regions: Sequence[Region]
    ) -> tuple[Any, float]:
        try:
            return self._submit(xclbin, schedule, regions)
        except RuntimeError:
            # The context did not outlive a suspend or another process. Nothing has run.
            self._contexts.close_all()
        return self._submit(xclbin, schedule, regions)

    def _submit(
        self, xclbin: Path, schedule: Schedule, regions: Sequence[Region]
    ) -> tuple[Any, float]:
        stream = self._contexts.stream(
            xclbin, schedule, [region.block.synced for region in regions]
        )
        run = self._contexts.new_run(xclbin, stream)
        for argument, region in enumerate(regions, FIRST_OPERAND_ARGUMENT):
            buffer: Any = region.block.handle
            run.set_arg(argument, buffer.from_word(region.first_word))
        _sync(regions, stream.syncs.before, self._to_device)
        state = None
        try:
            started_ns = time.perf_counter_ns()
            state = run_to_end(run, self._completed, (stream, regions), _meanwhile.get([]))
            return state, (time.perf_counter_ns() - started_ns) / 1000
        finally:
            if state is None or state != self._completed:
                # Cores stop wherever they were, and only a new context starts them afresh.
                self._contexts.close_all()
            try:
                _sync(regions, stream.syncs.after, self._from_device)
            except RuntimeError as error:
                # As a RuntimeError it would pass for a run that never started.
                raise RunError(f"npu: a run's results could not be synced ({error})") from None

    def _after_fork_in_child(self) -> None:
        # The child shares the parent's file descriptor, so a destructor would close the parent's.
        keep_forever((self, self._contexts.handles(), list(self.memory.buffers)))
        self.memory.after_fork_in_child()
        self._forked = True


def _sync(regions: Sequence[Any], spans: Mapping[int, Sequence[Span]], direction: Any) -> None:
    for operand, pieces in spans.items():
        region = regions[operand]
        sync = region.block.handle.bo.sync
        for start, end in pieces:
            sync(direction, (end - start) * WORD_BYTES, (region.first_word + start) * WORD_BYTES)


_open_devices: weakref.WeakSet[XrtDevice] = weakref.WeakSet()


def _before_fork() -> None:
    for device in _open_devices:
        device.memory.before_fork()


def _after_fork_in_child() -> None:
    for device in _open_devices:
        device._after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
