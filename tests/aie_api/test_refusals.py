"""What the chip lacks does not compile against the model."""

import subprocess

import pytest

from npu_ops.hardware.chips import CHIPS
from npu_ops.simulator.compiler import FOLDER
from tests.aie_api import refusals


@pytest.mark.parametrize("chip", refusals.BOTH)
def test_types_sizes_shapes_and_calls_that_the_chip_lacks(chip, tmp_path):
    command = [
        *("g++", "-std=c++20", "-fsyntax-only", "-w", f"-D__AIE_ARCH__={CHIPS[chip].aie_arch}"),
        *(f"-I{FOLDER / 'include'}", refusals.write_all(tmp_path)),
    ]
    diagnostics = subprocess.run(command, capture_output=True, text=True).stderr
    assert refusals.blamed_in(diagnostics) == refusals.expected_for(chip)
