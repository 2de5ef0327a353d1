"""Every array program, on both chips, against real IRON and real aiecc."""

import pytest

from conformance import real_tools
from conformance.programs import FAMILIES, designs, every_run, schedules
from npu_ops.runtime.instructions import encode
from npu_ops.toolchain.emit import emit_mlir
from npu_ops.toolchain.memory import memory_use

pytestmark = pytest.mark.parametrize("family", FAMILIES)


def test_real_iron_prints_the_same_mlir(family):
    for programs in designs(family):
        modules = real_tools.real_modules(programs)
        for schedule, real in zip(schedules(programs), modules, strict=True):
            ours, theirs = map(real_tools.normalised, (emit_mlir(programs[0], schedule), real))
            assert ours.splitlines() == theirs.splitlines(), programs[0].name


def test_aiecc_builds_it_with_our_memory_report_and_our_instruction_stream(family):
    for programs in designs(family):
        _, mlir = real_tools.real_modules(programs)
        first = programs[0]
        built = real_tools.built_without_cores(first, mlir)
        assert (built / "design.xclbin").read_bytes().startswith(b"xclbin2\0"), first.name
        ours = encode(every_run(programs), first.chip)
        assert (built / "insts.bin").read_bytes() == ours, first.name
        allocated = real_tools.allocated_bytes(first, mlir)
        for program in programs:
            assert memory_use(program)[:2] == allocated, program.name
