"""Every program's code and constants fit a core, by Clang's and the cost model's estimate."""

import re
import subprocess

import pytest

from conformance.test_core_types import PROGRAMS
from npu_ops.hardware.chips import L1_BYTES, PROGRAM_BYTES
from npu_ops.hardware.sizes import round_up
from npu_ops.simulator.cost.constants import WORKER_BYTES
from npu_ops.simulator.cost.instrument import instrument
from npu_ops.simulator.cost.timed_cores import optimised_ir
from npu_ops.simulator.image import required_clang
from npu_ops.toolchain.memory import memory_use
from tests.toolchain.golden_files import label

# Types, and the globals that are not the messages and tables of our model of aie_api.
_DATA = re.compile(r"^(?:%.* = type |@(?!\.str|llvm\.|_ZN7npu_sim|_ZN3aie)).*\n", re.MULTILINE)


def constant_bytes(ir):
    """The linker puts them in the L1 that the stack and the buffers leave."""
    module = "".join(_DATA.findall(ir)).replace(", comdat", "")
    command = [*required_clang().command, "-w", "-S", "-x", "ir", "-", "-o", "-"]
    done = subprocess.run(command, input=module, stdout=subprocess.PIPE, text=True, check=True)
    used = 0
    for power, size in re.findall(r"\.p2align\s+(\d+)|\.size\s.*, (\d+)", done.stdout):
        used = round_up(used, 2 ** int(power)) if power else used + int(size)
    return used


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=label)
def test_kernels_fit_a_core(program):
    ir = optimised_ir(required_clang(), program.name, program.source, program.chip, program.defines)
    _, costs = instrument(ir, program.chip, checks_accesses=True)
    assert costs.code_bytes(program) + WORKER_BYTES <= PROGRAM_BYTES, costs.function_bytes
    assert constant_bytes(ir) <= L1_BYTES - memory_use(program).l1_bytes


def test_tables_count_as_constants_with_their_padding():
    table = "@{} = private constant [5 x i32] zeroinitializer, align 64\n"
    assert constant_bytes(table.format("first") + table.format("second")) == 64 + 20
