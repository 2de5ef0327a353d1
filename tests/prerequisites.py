"""Names what the tests need before they start, and says at the end how many skipped and why."""

from collections import Counter

import pytest

from npu_ops import BuildError
from npu_ops.simulator.compiler import host_compiler
from npu_ops.simulator.image import clang


def pytest_configure():
    try:
        host_compiler()
    except BuildError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_report_header():
    if not clang():
        return (
            "There is no Clang 19 or later, so the checks of the cores and of modelled times will "
            "skip. On Debian or Ubuntu: sudo apt install clang-19"
        )


def pytest_terminal_summary(terminalreporter):
    """By reason, where pytest's own summary has a line for each place that skips."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason}")
