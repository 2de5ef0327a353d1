"""Checks a program's cores as far as can be done without Peano, on the IR that stock Clang makes.

`python -m tests.cores.survey 'pool-max*' dropout-npu1` prints the sizes and faults of the programs
whose names match.
"""

import json
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from npu_ops.designs.catalog import all_programs
from npu_ops.hardware.chips import CHIPS, KIB, L1_BYTES
from npu_ops.simulator.compiler import sources_key
from npu_ops.simulator.cost.breakdown import read_costs
from npu_ops.simulator.cost.constants import WORKER_BYTES
from npu_ops.simulator.cost.instrument import instrument
from npu_ops.simulator.cost.ir import read_functions
from npu_ops.simulator.cost.timed_cores import optimised_ir
from npu_ops.simulator.image import required_clang
from npu_ops.toolchain.cache import cached
from npu_ops.toolchain.emit import trace
from npu_ops.toolchain.keys import cores_key
from npu_ops.toolchain.memory import memory_use
from tests.cores.data_sizes import WORKER_FRAME_BYTES, Types, constant_bytes, stack_depths
from tests.cores.peano_rules import faults_in, variables_in
from tests.toolchain.golden_files import label

MOST_CODE_BYTES = 14 * KIB
# The estimate knows nothing of Peano's scheduling, which adds spills of its own.
MOST_OF_STACK = 0.5

PROGRAMS = [program for chip in CHIPS.values() for program in all_programs(chip)]


class Survey(NamedTuple):
    """Of the fullest core, in bytes."""

    code: int
    stack: int
    constants: int
    faults: list[str]


def survey(program):
    folder = _read_cores(program)
    faults, depths, constants = json.loads((folder / "findings.json").read_bytes())
    costs = read_costs(folder)
    code = costs.code_bytes(program) + WORKER_BYTES
    if code > MOST_CODE_BYTES:
        faults.append(f"{code} B of code is past {MOST_CODE_BYTES}: {costs.function_bytes}")
    stack = 0
    for worker in trace(program).workers:
        kernels = [kernel.name for kernel in worker.kernels]
        deepest = max(kernels, key=depths.get)
        needed = WORKER_FRAME_BYTES + depths[deepest]
        if needed > MOST_OF_STACK * worker.stack_size:
            faults.append(f"{deepest} needs {needed} B of stack, past half of {worker.stack_size}")
        stack = max(stack, needed)
    if constants > (spare := L1_BYTES - memory_use(program).l1_bytes):
        faults.append(f"the constants take {constants} B, and the buffers leave {spare}")
    return Survey(code, stack, constants, list(dict.fromkeys(faults)))


def _read_cores(program):
    clang, chip = required_clang(), program.chip

    def read(*options):
        arguments = clang, program.name, program.source, chip, program.defines
        ir = optimised_ir(*arguments, options=("-DNPU_SIM_SKIP_BODIES", *options))
        _, costs = instrument(ir, chip, checks_accesses=False)
        linked = {name for names in costs.kernel_code.values() for name in names}
        functions = {n: f for n, f in read_functions(ir.splitlines()).items() if n in linked}
        faults = [fault for f in functions.values() for fault in faults_in(f, functions, chip)]
        return ir, costs, functions, faults

    def build(folder):
        # Line numbers take a third longer, so they are asked for only to place a fault.
        ir, costs, functions, faults = read("-g0")
        faults = (read()[-1] or faults) if faults else []
        depths = stack_depths(functions, Types(ir), chip)
        findings = faults + variables_in(ir), depths, constant_bytes(ir)
        (folder / "findings.json").write_text(json.dumps(findings))
        costs.write(folder)

    checks = ("peano_rules.py", "data_sizes.py")
    key = [cores_key(program), clang.key, sources_key("include/**/*", "cost/*.py")]
    key += [Path(__file__).with_name(name).read_bytes() for name in checks]
    return cached("survey", key, build).folder


if __name__ == "__main__":
    for program in PROGRAMS:
        if any(fnmatch(label(program), f"{pattern}*") for pattern in sys.argv[1:]):
            code, stack, constants, faults = survey(program)
            sizes = f"{label(program)}: code {code} B, stack {stack} B, constants {constants} B"
            print(sizes, *faults, sep="\n  ", flush=True)
