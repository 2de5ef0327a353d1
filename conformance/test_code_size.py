"""Every program's kernels fit the program memory, by the cost model's estimate."""

import pytest

from conformance.test_core_types import PROGRAMS
from npu_ops.hardware.chips import PROGRAM_BYTES
from npu_ops.simulator.cost.breakdown import read_costs
from npu_ops.simulator.cost.constants import WORKER_BYTES
from npu_ops.simulator.cost.timed_cores import find_clang, timed_kernels
from tests.toolchain.golden_files import label


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=label)
def test_kernels_fit_the_program_memory(program):
    clang = find_clang()
    assert clang, "conformance needs Clang 19 or later; see docs/cost-model.md"
    costs = read_costs(timed_kernels(clang, program))
    assert costs.code_bytes + WORKER_BYTES <= PROGRAM_BYTES, costs.function_bytes
