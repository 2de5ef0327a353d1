"""Every program's cores, on both chips, are within what Peano can build and a core can hold."""

import pytest

from npu_ops.simulator.image import NO_CLANG, clang
from tests.cores.survey import PROGRAMS, survey
from tests.toolchain.golden_files import label


@pytest.mark.skipif(not clang(), reason=NO_CLANG)
@pytest.mark.parametrize("program", PROGRAMS, ids=label)
def test_the_cores_have_no_fault(program):
    assert survey(program).faults == []
