"""Other libraries' test configurations, which are kept beside the checkout and not in it."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "cases"


def peer_cases(name):
    """Parameters for a test: each case of the file, over its group's and the file's defaults."""
    if not FOLDER.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the peers' cases are absent"))]
    table = json.loads((FOLDER / f"{name}.json").read_text())
    return [
        pytest.param(
            table["defaults"] | table["groups"][case["group"]].get("set", {}) | case, id=case["id"]
        )
        for case in table["cases"]
    ]
