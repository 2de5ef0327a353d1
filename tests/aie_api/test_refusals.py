"""What the chip lacks does not compile against the model."""

import subprocess

import pytest

from tests.aie_api import refusals
from tests.aie_api.harness import compiler_command


@pytest.mark.parametrize("chip", refusals.BOTH)
def test_types_sizes_shapes_and_calls_that_the_chip_lacks(chip, tmp_path):
    command = compiler_command("g++", chip, "-fsyntax-only", "-w", refusals.write_all(tmp_path))
    diagnostics = subprocess.run(command, capture_output=True, text=True).stderr
    assert refusals.blamed_in(diagnostics) == refusals.expected_for(chip)
