"""The report of `make test-hw`, for the owner of an NPU to send to the maintainers."""

import json
from collections import Counter
from pathlib import Path

from npu_ops.cli.commands.doctor import as_json, findings

_FAILURE_CHARACTERS = 4000


class HardwareReport:
    """A pytest plug-in. A test adds a row of times with `record_property("timing", row)`."""

    def __init__(self, path):
        self.path = Path(path)
        self.results = {}
        self.failures = {}
        self.timings = []

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.results[report.nodeid] = report.outcome
        if report.failed:
            self.failures[report.nodeid] = report.longreprtext[-_FAILURE_CHARACTERS:]
        if report.when == "call":
            self.timings += [row for name, row in report.user_properties if name == "timing"]

    def pytest_sessionfinish(self):
        report = {
            **as_json(findings()),
            "totals": Counter(self.results.values()),
            "timings": self.timings,
            "failures": self.failures,
            "results": self.results,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")

    def pytest_unconfigure(self):
        print(f"The report is in {self.path}")
