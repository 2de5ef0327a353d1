"""Every array program, on both chips, against real IRON and real aiecc."""

import pytest

from conformance import real_tools
from conformance.programs import PROGRAMS, schedules
from npu_ops.runtime.instructions import encode
from npu_ops.toolchain.emit import emit_mlir
from npu_ops.toolchain.memory import memory_use


@pytest.fixture(scope="module", params=PROGRAMS.values(), ids=PROGRAMS)
def program(request):
    return request.param


@pytest.fixture(scope="module")
def modules(program):
    return real_tools.real_modules(program)


def test_real_iron_prints_the_same_mlir(program, modules):
    for schedule, real in zip(schedules(program), modules, strict=True):
        ours = emit_mlir(program, schedule)
        assert real_tools.normalised(ours).splitlines() == real_tools.normalised(real).splitlines()


def test_aiecc_places_routes_and_packages_it(modules):
    xclbin = real_tools.built_without_cores(modules[0]) / "design.xclbin"
    assert xclbin.read_bytes().startswith(b"xclbin2\0")


def test_the_memory_report_is_what_aiecc_allocates(program, modules):
    assert memory_use(program)[:2] == real_tools.allocated_bytes(modules[0])


def test_aiecc_gives_each_known_answer_our_instruction_stream(program, modules):
    _, *runs = zip(schedules(program), modules, strict=True)
    assert runs, "the program has no known answer"
    for schedule, real in runs:
        assert real_tools.instruction_stream(real) == encode(schedule, program.chip)
