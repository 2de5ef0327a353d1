"""The plans' own estimates of their cycles keep each run inside the driver's time-out."""

import json
import subprocess
import sys

from tests.aie_api.harness import timed_compiler
from tests.cost import small_budget

# The budget is half of the time-out.
TIME_OUT_CYCLES = 2 * small_budget.BUDGET_CYCLES


def test_calls_longer_than_the_time_out_are_split_into_runs_that_are_not():
    timed_compiler()
    command = [sys.executable, small_budget.__file__, "npu1"]  # the slower chip
    runs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert {name for name, cycles in runs.items() if sum(cycles) > TIME_OUT_CYCLES} == {*runs}
    assert {name: max(each) for name, each in runs.items() if max(each) > TIME_OUT_CYCLES} == {}
