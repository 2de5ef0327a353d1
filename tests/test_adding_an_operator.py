"""Follows docs/adding-an-operator.md in a copy of the package."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "adding-an-operator.md").read_text(encoding="utf-8")


def test_the_page_makes_a_working_operator(tmp_path):
    package = tmp_path / "npu_ops"
    shutil.copytree(ROOT / "npu_ops", package)
    for name, text in re.findall(r"^```(?:py|cpp)\n(?:#|//) (\S+)\n(.*?)^```", PAGE, re.S | re.M):
        path = package / name.removeprefix("npu_ops/")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    entry, table = re.search(r"add `(.*)` to `(\w+)`", PAGE).groups()
    names = package / "__init__.py"
    names.write_text(names.read_text().replace(f"{table} = {{", f"{table} = {{{entry}"))

    x = np.random.default_rng(0).integers(-999, 999, (7, 5001), np.int16)
    np.save(tmp_path / "x.npy", x)
    command = [sys.executable, "-c", "from npu_ops.cli.main import main; main()"]
    command += ["run", "clamp", "x.npy", "y.npy", "--low", "-300", "--device", "sim:npu2"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "y.npy"), x.clip(-300, 255))
