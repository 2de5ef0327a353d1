"""A device that runs nothing, so that what a call on it takes is the host's share."""

import time
from collections.abc import Sequence

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import Array
from npu_ops.hardware.schedule import Schedule
from npu_ops.runtime.buffers import HostMemory, Memory, Region
from npu_ops.runtime.device import Device, Meanwhile, RunReport
from npu_ops.runtime.plan import Plan
from npu_ops.toolchain.program import ArrayProgram


class IdleDevice(Device):
    """Its results are garbage."""

    def __init__(self, chip: Chip, memory: Memory | None = None) -> None:
        super().__init__(chip.name, chip, memory or HostMemory())
        self.meanwhile_us: list[float] = []  # of the host's tasks beside each plan
        self.last_plan: Plan | None = None

    def run(self, plan: Plan, operands: Sequence[Array]) -> None:
        super().run(plan, operands)
        self.meanwhile_us.append(0)
        self.last_plan = plan

    def run_beside(self, plan: Plan, operands: Sequence[Array], meanwhile: Meanwhile) -> None:
        self.run(plan, operands)
        start = time.perf_counter()
        meanwhile()
        self.meanwhile_us[-1] = 1e6 * (time.perf_counter() - start)

    def dispatch(
        self, program: ArrayProgram, schedule: Schedule, operands: Sequence[Region], *, timed: bool
    ) -> RunReport:
        return RunReport()
