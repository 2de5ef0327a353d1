"""The cores type-check against the real aie_api headers, and wrong kernels do not."""

import pytest

from conformance.core_types import type_errors
from npu_ops.designs.catalog import all_programs
from npu_ops.hardware.chips import CHIPS
from npu_ops.toolchain.keys import cores_key
from tests.aie_api import refusals
from tests.aie_api.cases import EXACT, NPU2_ONLY, SPECIAL
from tests.toolchain.golden_files import label

# Programs that differ only in their design share a check.
PROGRAMS = {cores_key(each): each for chip in CHIPS.values() for each in all_programs(chip)}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=label)
def test_cores_type_check(program):
    errors = type_errors(program.source, program.chip, program.defines)
    assert not errors, "".join(errors)


@pytest.mark.parametrize("chip", CHIPS)
def test_wrong_kernels_are_rejected(chip, tmp_path):
    errors = type_errors(refusals.write_all(tmp_path), CHIPS[chip], {})
    assert refusals.blamed_in("".join(errors)) == refusals.expected_for(chip)


@pytest.mark.parametrize("chip", CHIPS)
def test_the_calls_that_the_model_is_tested_on_exist(chip, tmp_path):
    cases = EXACT | SPECIAL | (NPU2_ONLY if chip == "npu2" else {})
    kernels = "\n".join(
        f"void case_{name}(void *out, void *x, void *y, void *z, int n) {{ {case.body()} }}"
        for name, case in cases.items()
    )
    source = tmp_path / "cases.cc"
    source.write_text(f"namespace aie {{\n{kernels}\n}}\n")
    errors = type_errors(source, CHIPS[chip], {})
    assert not errors, "".join(errors)
